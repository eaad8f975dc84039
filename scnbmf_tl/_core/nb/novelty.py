"""Scoring how unlike the reference a query's cells are, when their whole batch is unlike it too.

Every cell of a new batch fits worse, and a response to treatment can look stranger than a new type.
Two signs hold up. A new type lands beside reference cells that have nearer counterparts in the
query. And its cells share residuals, in genes that the factors can't move.
"""

import numpy as np
from scipy import sparse

from ..blocks import row_slices
from ..neighbours import find_neighbours
from ..svd import randomized_svd
from .model.parameters import GeneModel
from .model.predictor import Design

_LEAST_CELLS, _MOST_GENES = 50, 4000
_N_NEIGHBOURS, _N_RESIDUAL_AXES, _RESIDUAL_WEIGHT = 10, 8, 0.5
# How much more coherence counts where it exceeds that of the cell's rivals for the same references.
_RIVALRY_WEIGHT = 4.0
# About three in a hundred cells of known types exceed a typical cell by this much.
_MARGIN = 0.21


def score_novelty(
    counts: sparse.csr_array,
    design: Design,
    model: GeneModel,
    *,
    free: np.ndarray,
    shifted: np.ndarray,
    references: np.ndarray,
) -> np.ndarray:
    """Return about 0 for a typical cell, and above 1 for one that is probably of a new type.

    `shifted` are the cells' factors with only their batch's shift removed. `references` stand
    for the reference's cells.
    """
    if len(shifted) < _LEAST_CELLS:
        return np.zeros(len(shifted))
    forth = find_neighbours(references, shifted, _N_NEIGHBOURS)
    n_back = max(round(_N_NEIGHBOURS * len(shifted) / len(references)), 3)
    back = find_neighbours(shifted, references, n_back)

    def of_rivals(values: np.ndarray) -> np.ndarray:
        """Average over the cells nearest to each cell's nearest references."""
        return values.mean(axis=1)[forth.positions].mean(axis=1)

    one_sidedness = forth.distances.mean(axis=1) / (of_rivals(back.distances) + 1e-30)

    residuals = _pearson_residuals(counts, design, model, free)
    probes = np.random.default_rng(0).standard_normal((residuals.shape[1], 16), np.float32)
    axes, singular_values, _ = randomized_svd(
        residuals.__matmul__, residuals.T.__matmul__, probes, rank=_N_RESIDUAL_AXES, n_power_steps=2
    )
    both = np.hstack([_unit(shifted), _RESIDUAL_WEIGHT * _unit(axes * singular_values)])
    alike = find_neighbours(both).positions
    starts = np.arange(0, alike.size + 1, alike.shape[1])
    weights = np.full(alike.size, 1 / alike.shape[1], np.float32)
    theirs = sparse.csr_array((weights, alike.ravel(), starts), (len(alike),) * 2) @ residuals
    # The share of each cell's residual that the cells like it have too.
    coherence = np.einsum("cg,cg->c", residuals, theirs)
    coherence /= np.einsum("cg,cg->c", residuals, residuals) + 1e-30

    coherence = np.median(coherence[alike], axis=1)
    excess = coherence - of_rivals(coherence[back.positions])
    scores = np.median((one_sidedness + coherence + _RIVALRY_WEIGHT * excess)[alike], axis=1)
    # Below the median, since a new type may be half of the query.
    return (scores - np.quantile(scores, 0.4)) / _MARGIN


def _pearson_residuals(
    counts: sparse.csr_array, design: Design, model: GeneModel, free: np.ndarray
) -> np.ndarray:
    """Return centred Pearson residuals of the most abundant genes, with their tails drawn in."""
    # In an order of their own, since the SVD's random numbers go by position.
    genes = np.argsort(-model.intercepts, kind="stable")[:_MOST_GENES]
    model, residuals = model.of_genes(genes), counts[:, genes].toarray()
    family = model.family.narrowed()
    for rows in row_slices(len(residuals), len(genes), 2**18):
        means = model.means(free[rows], design.of_cells(rows))
        errors = residuals[rows] - family.expectation(means)
        residuals[rows] = np.arcsinh(errors / np.sqrt(family.variance(means) + 0.05))
    return residuals - residuals.mean(axis=0)


def _unit(points: np.ndarray) -> np.ndarray:
    return points / (np.sqrt(points.var(axis=0).sum()) + 1e-30)
