"""Telling classes of samples from a gradient.

Restarts cut a gradient at the same place every time, so the consensus can't tell the two apart.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata

from ..blocks import Matrix, as_sparse, evenly_spaced

_MOST_SAMPLES, _LEAST_SAMPLES = 300, 16
_NOISE_MARGIN = 1.25  # the leading variance of pure noise is as often above as below a shuffle's
_N_NEIGHBOURS = 8
_LEAST_SHARE_ON_CURVE = 0.98
_LEAST_DEPTH_CORRELATION = 0.8
# In standard deviations. The centres of two halves of an even gradient are 3.5 apart.
_CLASS_SEPARATION = 5


class Gradients(NamedTuple):
    """The ways in which samples vary with no gaps between them."""

    is_all: bool  # they lie along one curve
    follows_depth: bool  # their largest difference goes with their totals


def find_gradients(matrix: Matrix, rng: np.random.Generator) -> Gradients:
    """Look at the principal components of the samples' profiles that stand above the noise."""
    rows = evenly_spaced(np.arange(matrix.shape[0]), _MOST_SAMPLES)
    values = as_sparse(matrix[rows]).toarray().astype(np.float64)
    depths = values.sum(axis=1)
    profiles = np.sqrt(values / depths[:, None])
    profiles -= profiles.mean(axis=0)
    shuffled = rng.permuted(profiles, axis=0)
    variances, axes = np.linalg.eigh(profiles @ profiles.T)
    signal = variances - _NOISE_MARGIN * np.linalg.eigvalsh(shuffled @ shuffled.T)[-1]
    if len(rows) < _LEAST_SAMPLES or signal[-1] <= 0:
        return Gradients(is_all=False, follows_depth=False)
    positions, share = _along_curve(axes[:, signal > 0] * np.sqrt(signal[signal > 0]))
    correlation = np.corrcoef(rankdata(axes[:, -1]), rankdata(depths, "ordinal"))[0, 1]
    # The few shallowest samples often stand apart, and they are no class.
    has_deep_class = _has_gaps(axes[:, -1], least=len(rows) // 6)
    return Gradients(
        is_all=bool(share > _LEAST_SHARE_ON_CURVE) and not _has_gaps(positions, least=2),
        follows_depth=bool(abs(correlation) > _LEAST_DEPTH_CORRELATION) and not has_deep_class,
    )


def _along_curve(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Return Isomap's first axis (Tenenbaum et al. 2000), and its share of the first two."""
    distances = squareform(pdist(points)) + 1e-6  # to scipy, a distance of 0 is no edge
    reach = np.sort(distances, axis=1)[:, _N_NEIGHBOURS, None]
    # The spanning tree joins groups that have no neighbour in common.
    is_edge = (distances <= reach) | (minimum_spanning_tree(distances).toarray() > 0)
    squares = shortest_path(distances * is_edge, directed=False) ** 2
    squares -= squares.mean(axis=0)
    variances, axes = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)
    return axes[:, -1], variances[-1] / variances[-2:].sum()


def _has_gaps(positions: np.ndarray, least: int) -> bool:
    """Tell whether numbers fall into groups, none smaller than `least`, that are well apart."""
    # Among smaller groups, gaps come by chance.
    n_groups = range(2, min(len(positions) // 7, 10) + 1)
    for labels in cut_tree(ward(positions[:, None]), n_groups).T:
        groups = (positions[labels == label] for label in np.unique(labels))
        centres, variances = np.array(sorted((group.mean(), group.var()) for group in groups)).T
        spreads = np.sqrt((variances[:-1] + variances[1:]) / 2)
        is_apart = (np.diff(centres) > _CLASS_SEPARATION * spreads).all()
        if is_apart and np.bincount(labels).min() >= least:
            return True
    return False
