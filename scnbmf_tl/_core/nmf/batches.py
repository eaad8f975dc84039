"""Taking batches' effects on genes out of a matrix, so that its programmes are shared.

An effect multiplies a gene, so dividing by it keeps the matrix non-negative and sparse. There are
two steps. The first gives all batches the same mean in each broad cell type. That also spreads a
programme of a few batches over every cell of the others, so the second takes it back from them.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from ..blocks import Matrix, as_sparse, totals
from .scores import row_shares

_N_CLUSTERS = 4, 8, 12  # in successive rounds, as the batches come together
_LEAST_CELLS_A_CLUSTER = 50
_TYPE_SEPARATION = 4.5  # in standard deviations
_N_SCALINGS, _N_ASSIGNMENTS, _N_LEVELLINGS = 12, 6, 3
# An effect is shrunk towards none as if so many more cells, and so many more counts, showed none.
_PRIOR_CELLS, _PRIOR_COUNTS = 3, 3
_BASELINE_QUANTILE = 0.15
_LEAST_USERS = 0.1  # of the share in the batch that has most

# From a corrected matrix to usages, cells x programmes, and profiles, genes x programmes.
Solve = Callable[[Matrix], tuple[np.ndarray, np.ndarray]]


class BatchCorrection(NamedTuple):
    """All that corrects any cell of some batches."""

    profiles: np.ndarray  # types x genes, to which every batch is scaled
    overall: np.ndarray  # batches x genes: the effects by which a cell's type is recognised
    by_type: np.ndarray  # batches x types x genes: those by which it is divided

    def types(self, cells: sparse.csr_array, batches: np.ndarray) -> np.ndarray:
        """Return each cell's type."""
        types = np.zeros_like(batches)
        for batch in np.unique(batches):
            members = batches == batch
            types[members] = _nearest(cells[members], self.profiles, self.overall[batch])
        return types

    def uniform_batches(self, matrix: Matrix, batches: np.ndarray) -> np.ndarray:
        """List the sizeable batches whose cells are nearly all of one type."""
        members = np.eye(len(self.profiles))[self.types(as_sparse(matrix), batches)]
        counts = _sum_rows(members, batches, len(self.overall))
        n_cells = counts.sum(axis=1)
        return np.flatnonzero(
            (n_cells >= _LEAST_CELLS_A_CLUSTER) & (counts.max(axis=1) > 0.9 * n_cells)
        )

    def apply(self, matrix: Matrix, batches: np.ndarray) -> Matrix:
        """Divide each cell by the effect of its batch in its type."""
        cells = as_sparse(matrix)
        divisors = self.by_type.reshape(-1, matrix.shape[1])
        corrected = _divided(
            cells, divisors, batches * len(self.profiles) + self.types(cells, batches)
        )
        return corrected.toarray() if isinstance(matrix, np.ndarray) else corrected


def find_type_profiles(matrix: Matrix, batches: np.ndarray, seed: int) -> np.ndarray:
    """Cluster the cells and take out the batches' effects in turn. Return types x genes."""
    matrix = as_sparse(matrix)
    profiles, corrected = _scale_jointly(matrix, batches, np.zeros_like(batches))
    most = min(len(batches) // _LEAST_CELLS_A_CLUSTER, matrix.shape[1] - 1)
    for n_clusters in np.minimum(_N_CLUSTERS, most) if most > 1 else ():
        points = _embed(corrected, n_clusters + 1, seed)
        clusters = KMeans(n_clusters, n_init=3, random_state=seed).fit_predict(points)
        profiles, corrected = _scale_jointly(matrix, batches, _join_touching(points, clusters))
    return profiles.astype(np.float32)


def fit_correction(
    matrix: Matrix, batches: np.ndarray, n_batches: int, profiles: np.ndarray
) -> BatchCorrection:
    """Find the effects that bring each batch, on its own, to the types' profiles."""
    matrix = as_sparse(matrix)
    prior = _PRIOR_COUNTS * _one_count(matrix)
    effects = [_scale_to(matrix[batches == batch], profiles, prior) for batch in range(n_batches)]
    overall, by_type = (np.array(kind, np.float32) for kind in zip(*effects, strict=True))
    return BatchCorrection(profiles, overall, by_type)


def level_baselines(
    correction: BatchCorrection,
    matrix: Matrix,
    batches: np.ndarray,
    solve: Solve,
    target: np.ndarray | None = None,
) -> BatchCorrection:
    """Count as a batch's effect the share of a programme that even its least users have.

    What is left is the `target` share, by default the lowest of any batch.
    """
    n_batches = len(correction.overall)
    n_cells = np.bincount(batches, minlength=n_batches)
    for _ in range(_N_LEVELLINGS if (n_cells >= _LEAST_CELLS_A_CLUSTER).any() else 0):
        usages, profiles = solve(correction.apply(matrix, batches))
        means = _sum_rows(row_shares(usages), batches, n_batches) / np.maximum(n_cells, 1)[:, None]
        lowest = lowest_baseline(usages, batches) if target is None else target
        excess = np.nan_to_num(_baselines(usages, batches, n_batches) - lowest).clip(min=0)
        # A batch of one cell type uses that type's programme throughout, and must keep it.
        excess[excess > 0.5] = 0
        floor = 1e-4 * profiles.mean()
        ratios = (means @ profiles.T + floor) / (row_shares(means - excess) @ profiles.T + floor)
        if target is None:
            ratios *= np.average(1 / ratios, axis=0, weights=n_cells)
        correction = correction._replace(by_type=correction.by_type * ratios[:, None].astype("f4"))
    return correction


def lowest_baseline(usages: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Return the lowest share of each programme that any batch's least users have."""
    return np.fmin.reduce(_baselines(usages, batches, batches.max() + 1), axis=0, initial=1)


def active_batches(usages: np.ndarray, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of each batch's cells that use each programme, and where that is active.

    A user's share of the programme is nearer to the strongest users' than to the weakest cells'.
    """
    shares, n_batches = row_shares(usages), batches.max() + 1
    is_user = shares > np.quantile(shares, [0.1, 0.995], axis=0).mean(axis=0)
    users = _sum_rows(is_user, batches, n_batches) / np.maximum(np.bincount(batches), 1)[:, None]
    return users, users > _LEAST_USERS * users.max(axis=0)


def _baselines(usages: np.ndarray, batches: np.ndarray, n_batches: int) -> np.ndarray:
    shares, baselines = row_shares(usages), np.full((n_batches, usages.shape[1]), np.nan)
    for batch in np.flatnonzero(np.bincount(batches) >= _LEAST_CELLS_A_CLUSTER):
        baselines[batch] = np.quantile(shares[batches == batch], _BASELINE_QUANTILE, axis=0)
    return baselines


def _scale_jointly(
    matrix: sparse.csr_array, batches: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the clusters' profiles, and the matrix without the batches' effects.

    This is iterative proportional fitting of depth x profile x effect, on the sums of the cells of
    each pair of cluster and batch.
    """
    n_batches, prior = batches.max() + 1, _PRIOR_COUNTS * _one_count(matrix)
    pairs, groups, n_cells = np.unique(
        clusters * n_batches + batches, return_inverse=True, return_counts=True
    )
    of_batch, of_cluster = pairs % n_batches, np.unique(pairs // n_batches, return_inverse=True)[1]
    observed, n_cells = _sum_rows(matrix, groups, len(pairs)), n_cells[:, None]

    def by_clusters(values: np.ndarray) -> np.ndarray:
        return _sum_rows(values, of_cluster, of_cluster.max() + 1)

    def by_batches(values: np.ndarray) -> np.ndarray:
        return _sum_rows(values, of_batch, n_batches)

    effects, depths = np.ones_like(observed), observed.sum(axis=1, keepdims=True)
    for _ in range(_N_SCALINGS):
        profiles = by_clusters(observed) / by_clusters(depths * effects)
        expected = depths * profiles[of_cluster]
        overall = _shrunk_ratio(
            by_batches(observed), by_batches(expected), by_batches(n_cells), prior
        )
        effects = overall[of_batch]
        depths = _depths(observed, profiles[of_cluster] * effects)
    effects *= _shrunk_ratio(observed, depths * profiles[of_cluster] * effects, n_cells, prior)
    # Effects get a harmonic mean of 1. A gene that one batch lacks then fades from all of them,
    # where dividing by its effect would magnify noise.
    scales = by_clusters(n_cells / effects) / by_clusters(n_cells)
    return row_shares(profiles / scales), _divided(matrix, effects * scales[of_cluster], groups)


def _scale_to(
    cells: sparse.csr_array, profiles: np.ndarray, prior: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return one batch's effect over all types, and in each."""
    overall = np.ones(profiles.shape[1])
    for _ in range(_N_ASSIGNMENTS):
        clusters = _nearest(cells, profiles, overall)
        observed = _sum_rows(cells, clusters, len(profiles))
        expected = _depths(observed, profiles * overall) * profiles
        overall = _shrunk_ratio(observed.sum(axis=0), expected.sum(axis=0), cells.shape[0], prior)
    n_cells = np.bincount(clusters, minlength=len(profiles))[:, None]
    return overall, overall * _shrunk_ratio(observed, expected * overall, n_cells, prior)


def _nearest(cells: sparse.csr_array, profiles: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """Return the cluster most like each cell. Roots keep the highest genes from deciding alone."""
    return (cells.sqrt() @ (normalize(np.sqrt(profiles)) / np.sqrt(effect)).T).argmax(axis=1)


def _embed(matrix: sparse.csr_array, n_axes: int, seed: int) -> np.ndarray:
    depth = np.median(totals(matrix, axis=1)) / _one_count(matrix)
    logs = (normalize(matrix, "l1") * np.float32(depth)).log1p()
    axes, sizes, _ = randomized_svd(logs, n_axes, n_iter=3, random_state=seed)
    return normalize((axes - axes.mean(axis=0)) * sizes)


def _join_touching(points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Join clusters with no gap between them, the closest pair first, to leave whole types."""

    def separation(pair: tuple[int, int]) -> float:
        first, second = (points[clusters == name] for name in pair)
        axis = first.mean(axis=0) - second.mean(axis=0)
        return axis @ axis / np.sqrt(((first @ axis).var() + (second @ axis).var()) / 2 + 1e-30)

    while pairs := list(combinations(np.unique(clusters), 2)):
        closest = min(pairs, key=separation)
        if separation(closest) > _TYPE_SEPARATION:
            break
        clusters = np.where(clusters == closest[0], closest[1], clusters)
    return clusters


def _shrunk_ratio(
    observed: np.ndarray, expected: np.ndarray, n_cells: np.ndarray | int, counts: float
) -> np.ndarray:
    padding = counts + expected * _PRIOR_CELLS / np.maximum(n_cells, 1)
    return (observed + padding) / (expected + padding)


def _depths(observed: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    return observed.sum(axis=1, keepdims=True) / (shapes.sum(axis=1, keepdims=True) + 1e-30)


def _divided(
    matrix: sparse.csr_array, divisors: np.ndarray, groups: np.ndarray
) -> sparse.csr_array:
    own = divisors[groups.repeat(np.diff(matrix.indptr)), matrix.indices]
    values = (matrix.data / own).astype(np.float32)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _one_count(matrix: sparse.csr_array) -> float:
    """Return a small value of the matrix, which is 1 for most counts."""
    return float(np.quantile(matrix.data[:: 1 + matrix.nnz // 10_000], 0.05)) if matrix.nnz else 1


def _sum_rows(values: Matrix, groups: np.ndarray, n_groups: int) -> np.ndarray:
    members = np.ones(len(groups)), (groups, np.arange(len(groups)))
    sums = sparse.csr_array(members, (n_groups, len(groups))) @ values
    return sums if isinstance(sums, np.ndarray) else sums.toarray()
