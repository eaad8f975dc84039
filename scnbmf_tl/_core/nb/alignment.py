"""Choosing the shift of each batch's factors, which the likelihood leaves open.

A shift can be undone exactly by the batch's effects on the genes. The Gaussian prior resolves that
by giving all batches the same mean, which pulls shared types apart when batches differ in make-up.
"""

import numpy as np
from scipy import sparse
from scipy.special import softmax

_N_CLUSTERS = 20
_N_ROUNDS = 15
# Of the soft clusters, as a share of the factors' total variance.
_WIDTH = 0.1


def level_shifts(factors: np.ndarray, indicators: sparse.csr_array) -> np.ndarray:
    """Return the levels x components shifts that best align the batches within soft clusters.

    Each round regresses the factors on cluster and batch. A cluster that only one batch has says
    nothing about the shifts, and so stays where it is relative to that batch's other cells.
    """
    shifts = np.zeros((indicators.shape[1], factors.shape[1]))
    width = _WIDTH * factors.var(axis=0).sum()
    if not (shifts.size and width):
        return shifts
    # One pseudo-cell a level ties the shifts to zero where nothing else does.
    overlaps = (indicators.T @ indicators).toarray() + np.eye(len(shifts))
    sums, centres = indicators.T @ factors, _spread_out(factors)
    for _ in range(_N_ROUNDS):
        closeness = 2 * (factors - indicators @ shifts) @ centres.T - (centres**2).sum(axis=1)
        members = softmax(closeness / width, axis=1)
        sizes, counts = members.sum(axis=0)[:, None] + 1e-9, indicators.T @ members
        means, make_up = members.T @ factors / sizes, counts.T / sizes
        shifts = np.linalg.solve(overlaps - counts @ make_up, sums - counts @ means)
        centres = means - make_up @ shifts
    return shifts


def _spread_out(factors: np.ndarray) -> np.ndarray:
    """Pick cells that are far from each other, without chance, so that their order can't matter."""
    distances, picked = (factors**2).sum(axis=1), []
    for _ in range(_N_CLUSTERS):
        # Not the very farthest cell, which is likely to be a lone outlier.
        picked.append(
            np.argpartition(distances, int(0.95 * len(factors)))[int(0.95 * len(factors))]
        )
        distances = np.minimum(distances, ((factors - factors[picked[-1]]) ** 2).sum(axis=1))
    return factors[picked]
