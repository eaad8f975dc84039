"""How well an embedding mixes batches and keeps types apart, judged by cells' nearest neighbours.

Only a sample of cells looks for neighbours, so time and memory grow linearly with the cells.
"""

from typing import NamedTuple

import numpy as np

from .groups import fill_up, group_rows, top_up_groups
from .nb.embedding.clusters import k_means
from .neighbours import find_neighbours

_N_NEIGHBOURS = 15
# Enough to know a score to about 0.02.
_MOST_JUDGED, _LEAST_JUDGED_PER_TYPE = 1000, 50
_MOST_SEARCHED = 100_000
_MOST_CLUSTERS, _LEAST_CELLS_PER_CLUSTER = 15, 50
# A group with less than this share of the whole data's diversity of batches is one batch's own.
_LEAST_DIVERSITY = 0.1


class Mixing(NamedTuple):
    """For each group: its size, and the share of its cells' neighbours from another batch."""

    sizes: np.ndarray
    observed: np.ndarray
    expected: np.ndarray  # if the group's batches were shuffled; 0 if it is one batch's own

    @property
    def by_group(self) -> np.ndarray:
        """From 0 for batches that lie apart to 1, or NaN for a group of one batch."""
        return np.minimum(self.observed / np.where(self.expected > 0, self.expected, np.nan), 1)

    @property
    def overall(self) -> float:
        """The same over all shared groups, or 0 if there are none."""
        expected = self.sizes @ self.expected
        return float(min(self.sizes @ self.observed / expected, 1)) if expected else 0.0

    @property
    def shared(self) -> float:
        """The share of cells that are in groups with several batches."""
        return float(np.average(self.expected > 0, weights=self.sizes))


def find_clusters(points: np.ndarray, most: int = _MOST_CLUSTERS) -> np.ndarray:
    """Return coarse clusters that can stand in for types, numbered from the largest."""
    n_clusters = int(np.clip(len(points) // _LEAST_CELLS_PER_CLUSTER, 1, most))
    clusters = k_means(points - points.mean(axis=0), n_clusters)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def measure_mixing(points: np.ndarray, batches: np.ndarray, groups: np.ndarray) -> Mixing:
    """Compare each group's neighbourhoods with its own make-up. Codes run from 0, with no gaps."""
    sizes = np.bincount(groups)
    observed, expected = np.zeros((2, len(sizes)))
    least = _LEAST_DIVERSITY * _chance_of_other(batches).mean()
    for group, rows in enumerate(group_rows(groups)):
        own = batches[rows]
        chance, has_peers = _chance_of_other(own), np.bincount(own)[own] > 1
        if chance.mean() > least and has_peers.any():
            judged = np.flatnonzero(has_peers)
            judged = judged[fill_up(np.zeros(len(judged), bool), _MOST_JUDGED, seed=0)]
            observed[group] = 1 - _share_alike(points[rows], own, judged).mean()
            expected[group] = chance[judged].mean()
    return Mixing(sizes, observed, expected)


def type_purity(points: np.ndarray, types: np.ndarray) -> float:
    """Return the share of a cell's neighbours that are of its type. Each type counts equally."""

    def sample(codes: np.ndarray, n_cells: int) -> np.ndarray:
        chosen = fill_up(np.zeros(len(codes), bool), n_cells, seed=0)
        return top_up_groups(chosen, codes, _LEAST_JUDGED_PER_TYPE, seed=0)

    searched = sample(types, _MOST_SEARCHED)
    points, types = points[searched], types[searched]
    judged = np.flatnonzero(sample(types, _MOST_JUDGED) & (np.bincount(types)[types] > 1))
    shares = _share_alike(points, types, judged)
    return float(np.mean([shares[rows].mean() for rows in group_rows(types[judged])]))


def _chance_of_other(codes: np.ndarray) -> np.ndarray:
    """Return for each cell the chance that another, drawn at random, has a different code."""
    return (len(codes) - np.bincount(codes)[codes]) / max(len(codes) - 1, 1)


def _share_alike(points: np.ndarray, codes: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Return the share of each `judged` cell's neighbours that have its code.

    A cell with few peers gets as few neighbours, or else a small batch would always look mixed.
    """
    # Shuffled, since ties go to the first cells and files are often sorted by batch.
    order, points = np.random.default_rng(0).permutation(len(points)), points - points.mean(axis=0)
    found = order[find_neighbours(points[order], points[judged], _N_NEIGHBOURS + 1).positions]
    n_counted = np.minimum(np.bincount(codes)[codes[judged]] - 1, _N_NEIGHBOURS)
    is_other = found != judged[:, None]
    is_counted = is_other & (is_other.cumsum(axis=1) <= n_counted[:, None])
    return (is_counted & (codes[found] == codes[judged, None])).sum(axis=1) / n_counted
