"""Each batch's effect on each gene, from the cells that have counterparts in other batches."""

import numpy as np
from scipy import sparse

from ..embedding.clusters import indicators
from ..model.family import Family
from ..model.predictor import Design

_N_SWEEPS = 6
_LEAST_VARIANCE = 0.01


def estimate_batch_effects(
    counts: sparse.csr_array,
    design: Design,
    family: Family,
    *,
    clusters: np.ndarray,
    is_matched: np.ndarray,
) -> np.ndarray:
    """Return levels x genes log fold changes, which average zero over each column's matched cells.

    A matched cell's mean is its library size x its cluster's rate x its levels' effects. That is
    fitted by iterative proportional fitting, on sums of cells.
    """
    weights, n_levels = is_matched.astype(np.float32), design.n_levels
    # A batch with no level is one of cells that were left out, so any level will do for it.
    combinations, batches = np.maximum(design.levels, 0), design.batches
    by_batch = indicators(batches, len(combinations), weights).tocsr()
    by_cluster = indicators(clusters, clusters.max() + 1, weights).tocsr()
    observed, cluster_totals = (by_batch @ counts).toarray(), (by_cluster @ counts).toarray()
    exposures = (
        by_batch @ indicators(clusters, by_cluster.shape[0], design.library_sizes).T
    ).toarray()
    columns = [indicators(levels, n_levels).tocsr() for levels in combinations.T]
    effects = np.zeros((n_levels, counts.shape[1]), np.float32)
    for _ in range(_N_SWEEPS):
        for levels, by_level in zip(combinations.T, columns, strict=True):
            own, n_cells = np.unique(levels), by_level @ by_batch.sum(axis=1)
            logs = sum(effects[column] for column in combinations.T)
            rates = cluster_totals / (exposures.T @ np.exp(logs) + 1e-30)
            expected = by_level @ (exposures @ rates * np.exp(logs - effects[levels]))
            sizes = np.maximum(n_cells[own, None], 1)
            means = expected[own] / sizes + 1e-12
            ratios = shrunken_log_ratios(
                (by_level @ observed)[own] / sizes / means, sizes * family.information(means)
            )
            average = n_cells[own] @ ratios / max(n_cells.sum(), 1)
            effects[own] = (ratios - average) * (n_cells[own, None] > 0)
    return effects


def shrunken_log_ratios(ratios: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return the logs of groups x genes ratios of observed to expected counts, shrunk towards 1.

    The ratios have a gamma prior, whose variance is what they scatter beyond their noise.
    """
    # On this scale, unlike the log, the noise of a small count has a known variance.
    squares = 4 * (np.sqrt(ratios) - 1) ** 2
    weights = information / (information + 1 / _LEAST_VARIANCE**0.5)
    excess = (weights * (squares - 1 / information)).sum(axis=1) / weights.sum(axis=1)
    prior = 1 / np.maximum(excess, _LEAST_VARIANCE)[:, None]
    return np.log((information * ratios + prior) / (information + prior))
