"""Clusters of cells, found without chance so that the order of the cells can't matter."""

import numpy as np
from scipy import linalg, sparse

# Added to a covariance, as a share of its trace, so that it can be inverted.
_JITTER = 1e-6


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return centres x points. Reductions along that first axis are far faster than along rows."""
    squares = np.einsum("jk,jk->j", centres, centres)[:, None] - 2 * centres @ points.T
    squares += np.einsum("ck,ck->c", points, points)
    return np.maximum(squares, 0, out=squares)


def spread_out(points: np.ndarray, n_centres: int, *, quantile: float) -> np.ndarray:
    """Pick points far from each other: each at a `quantile` of the distance to those before it.

    The very farthest point is likely to be a lone outlier.
    """
    squares = np.einsum("ck,ck->c", points, points)
    distances, picked, rank = squares, [], int(quantile * len(points))
    for _ in range(n_centres):
        picked.append(point := np.argpartition(distances, rank)[rank])
        distances = np.minimum(distances, squares - points @ (2 * points[point]) + squares[point])
    return points[picked]


def k_means(points: np.ndarray, n_clusters: int, n_rounds: int = 8) -> np.ndarray:
    """Return each point's cluster. Some clusters may be empty."""
    centres = spread_out(points, n_clusters, quantile=0.8)
    for _ in range(n_rounds):
        clusters = squared_distances(points, centres).argmin(axis=0)
        sizes, means = group_means(points, clusters, n_clusters)
        centres = np.where(sizes[:, None] > 0, means, centres)
    return clusters


def soft_memberships(points: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """Return centres x points weights in proportion to exp(-distance² / width)."""
    weights = squared_distances(points, centres)
    weights -= weights.min(axis=0)
    # The floor keeps the weights from becoming subnormal numbers, which are slow.
    np.exp(np.maximum(weights / -width, -50, out=weights), out=weights)
    return weights / weights.sum(axis=0)


def group_means(
    points: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's size and mean, which is zero if it is empty."""
    sizes = np.bincount(groups, minlength=n_groups)
    return sizes, indicators(groups, n_groups) @ points / np.maximum(sizes, 1)[:, None]


def indicators(
    groups: np.ndarray, n_groups: int, weights: np.ndarray | None = None
) -> sparse.csc_array:
    """Return the groups x cells matrix that sums the cells of each group."""
    weights = np.ones(len(groups), np.float32) if weights is None else weights
    entries = weights, (groups, np.arange(len(groups)))
    return sparse.csc_array(entries, (n_groups, len(groups)))


def scatter(deviations: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mean outer product of the rows, made invertible."""
    weights = np.ones(len(deviations)) if weights is None else weights
    covariance = (deviations.T * weights) @ deviations / max(weights.sum(), 1e-30)
    return covariance + (_JITTER * np.trace(covariance) + 1e-30) * np.eye(len(covariance))


def damping(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Return the matrix that shrinks each direction by 1 / √(1 + between / within)."""
    ratios, axes = linalg.eigh(between, within)
    return (axes / np.sqrt(1 + np.maximum(ratios, 0))) @ np.linalg.inv(axes)
