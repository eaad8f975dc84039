"""Held-out deviances of one fit, cut to each of several ranks."""

from collections.abc import Callable, Sequence

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..held_out import gene_folds
from .inference.projection import place_cells
from .model.parameters import GeneModel
from .model.predictor import Design


def held_out_deviances(
    counts: sparse.csr_array,
    design: Design,
    model: GeneModel,
    ranks: Sequence[int],
    *,
    seed: int,
    mesh: Mesh,
    advance: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deviances of cells that the fit never saw, as ranks x cells, and with no factors.

    The factors come in order, so zeroing the later loadings gives a smaller model of the same
    shape, and one compiled program serves every rank.
    """
    folds = [
        (shown, hidden, counts[:, shown], counts[:, hidden].toarray())
        for shown, hidden in gene_folds(counts.shape[1], np.random.default_rng(seed))
    ]
    deviances = np.zeros((len(ranks) + 1, counts.shape[0]))
    for row, rank in zip(deviances, [0, *ranks], strict=True):
        cut = model._replace(loadings=model.loadings * (np.arange(model.n_comps) < rank))
        for shown, hidden, visible, truth in folds:
            free = place_cells(visible, design, cut.of_genes(shown), mesh).free
            judged = cut.of_genes(hidden)
            row += judged.family.deviance(truth, judged.means(free, design)).sum(axis=1)
        advance(rank > 0)
    return deviances[1:], deviances[0]
