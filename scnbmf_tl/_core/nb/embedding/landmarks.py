"""A reference's cells summed up as a Gaussian mixture, which is small and holds no single cell."""

from typing import NamedTuple

import numpy as np

from ...groups import fill_up
from .clusters import group_means, k_means, scatter

_MOST_CLUSTERS, _CELLS_PER_CLUSTER, _MOST_CELLS = 150, 10, 10_000
# The mean of fewer cells would say too much about each.
_LEAST_CELLS = 3


class Landmarks(NamedTuple):
    """Clusters whose covariances differ only in scale."""

    centres: np.ndarray
    sizes: np.ndarray  # in cells
    scales: np.ndarray  # of each cluster's standard deviations
    covariance: np.ndarray

    def draw(self, n_points: int) -> np.ndarray:
        """Return about this many made-up cells, in opposite pairs so that the centres are exact."""
        n_pairs = np.ceil(self.sizes * n_points / self.sizes.sum() / 2).astype(int)
        clusters = np.repeat(np.arange(len(n_pairs)), n_pairs)
        noise = np.random.default_rng(0).standard_normal((len(clusters), len(self.covariance)))
        steps = noise @ np.linalg.cholesky(self.covariance).T * self.scales[clusters, None]
        return np.vstack([self.centres[clusters] + steps, self.centres[clusters] - steps])


def find_landmarks(factors: np.ndarray) -> Landmarks:
    """Cluster a reference's cells."""
    factors = factors[fill_up(np.zeros(len(factors), bool), _MOST_CELLS, seed=0)].astype(np.float64)
    n_clusters = int(np.clip(len(factors) // _CELLS_PER_CLUSTER, 1, _MOST_CLUSTERS))
    clusters = k_means(factors, n_clusters)
    sizes, centres = group_means(factors, clusters, n_clusters)
    deviations = factors - centres[clusters]
    covariance, kept = scatter(deviations), sizes >= min(_LEAST_CELLS, sizes.max())
    squares = np.bincount(clusters, (deviations**2).sum(axis=1), n_clusters)[kept]
    scales = np.sqrt(squares / np.maximum(sizes[kept] - 1, 1) / np.trace(covariance))
    return Landmarks(centres[kept], sizes[kept], scales, covariance)
