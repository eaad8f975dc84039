"""Telling genes that a query never measured, and that were filled with zeros, from silent ones."""

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from .inference.projection import place_cells
from .model.parameters import GeneModel
from .model.predictor import Design

# Enough to fill a block, whose compiled program the projection then uses too.
_MOST_CELLS = 1000
# A gene is missed if the log-probability of never seeing it is below this.
_LEAST_LOG_PROBABILITY = -15.0
# Sex and genotype silence a few genes. Padding is suspected from this share of the expected counts.
_LEAST_SHARE, _LEAST_GENES = 0.005, 10


def has_unmeasured(
    counts: sparse.csr_array,
    design: Design,
    model: GeneModel,
    *,
    is_empty: np.ndarray,
    n_cells: int,
    mesh: Mesh,
) -> bool:
    """Tell whether many genes that `is_empty` in all `n_cells` should have been seen.

    `counts` are a sample of those cells. They are placed without the empty genes, since a sorted
    query rightly lacks the markers of other types.
    """
    if is_empty.sum() < _LEAST_GENES or model.mean_counts[is_empty].sum() * n_cells < 100:
        return False
    cells = slice(None, None, -(-counts.shape[0] // _MOST_CELLS))
    design = design.of_cells(cells)
    # Zero loadings take the empty genes out without changing the compiled program's shape.
    blind = model._replace(
        loadings=model.loadings * ~is_empty[:, None],
        gene_covariates=model.gene_covariates * ~is_empty[:, None],
    )
    placed = place_cells(counts[cells], design, blind, mesh, with_deviance=True)
    means = model.means(placed.free, design)
    zeros = model.of_genes(is_empty).family.zero_probability(means[:, is_empty].astype(np.float64))
    is_missed = n_cells * np.log(zeros + 1e-30).mean(axis=0) < _LEAST_LOG_PROBABILITY
    share = means[:, is_empty][:, is_missed].sum() / means.sum()
    return bool(is_missed.sum() >= _LEAST_GENES and share > _LEAST_SHARE)
