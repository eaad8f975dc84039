"""Programmes on which restarts agree, in the manner of cNMF (Kotliar et al. 2019)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from .updates import Loss

# A factor is an outlier if its nearest neighbours, as many as this share of the runs, lie further
# than this on average. Factors have length 1, so the distance is a cosine of 0.875.
_NEIGHBOURHOOD, _OUTLIER_DISTANCE = 0.3, 0.5
_N_CLUSTERINGS = 10
_AXES_A_PROGRAMME = 3


class Programmes(NamedTuple):
    """The consensus of the runs' factors."""

    loadings: np.ndarray  # genes x rank; each sums to 1
    stability: np.ndarray  # the mean correlation with its counterpart in every run
    n_outliers: int

    def reordered(self, order: np.ndarray) -> "Programmes":
        """Put the programmes in another order."""
        return self._replace(loadings=self.loadings[:, order], stability=self.stability[order])


def find_programmes(runs: np.ndarray, loss: Loss, best: int, seed: int) -> Programmes:
    """Pool runs x rank x genes loadings, drop outliers, cluster, and take each cluster's median."""
    n_runs, rank, n_genes = runs.shape
    pooled = runs.reshape(-1, n_genes)
    points = _as_points(pooled, loss)
    kept = _is_typical(points, n_neighbours=max(1, round(_NEIGHBOURHOOD * n_runs)))
    # Some programmes may recur in no run. The best run's factors then stand for them, with a low
    # stability; without them the clustering would have to cut a stable programme in two.
    is_candidate = kept | (np.arange(len(pooled)) // rank == best)
    labels = _cluster(points[is_candidate], rank, seed % 2**32)
    members = (np.flatnonzero(is_candidate)[labels == label] for label in range(rank))
    unit = normalize(pooled)
    medians = [np.median(unit[rows], axis=0) if len(rows) else 0 * unit[0] for rows in members]
    loadings = normalize(np.array(medians), norm="l1")
    stability = _stability(_as_points(loadings, loss), points.reshape(runs.shape))
    return Programmes(loadings.T, stability, int((~is_candidate).sum()))


def restart_stability(runs: np.ndarray, loss: Loss) -> np.ndarray:
    """From runs x rank x genes loadings, correlate each factor with its matches in other runs."""
    points = _as_points(runs.reshape(-1, runs.shape[2]), loss).reshape(runs.shape)
    return np.array([_stability(run, np.delete(points, i, 0)) for i, run in enumerate(points)])


def _as_points(loadings: np.ndarray, loss: Loss) -> np.ndarray:
    """Give factors length 1. Under KL, roots keep the few highest genes from deciding alone."""
    return normalize(np.sqrt(loadings) if loss == "kl" else loadings)


def _is_typical(points: np.ndarray, n_neighbours: int) -> np.ndarray:
    cosines = points @ points.T
    np.fill_diagonal(cosines, 0)
    nearest = np.partition(cosines, -n_neighbours, axis=1)[:, -n_neighbours:]
    return np.sqrt(np.maximum(2 - 2 * nearest, 0)).mean(axis=1) < _OUTLIER_DISTANCE


def _cluster(points: np.ndarray, rank: int, seed: int) -> np.ndarray:
    # The clusters' centres span only `rank` dimensions, and k-means is slow in thousands.
    axes = randomized_svd(points, _AXES_A_PROGRAMME * rank, n_iter=2, random_state=seed)[2]
    points = points @ axes.T
    # Runs that agree exactly on fewer factors than the rank leave the other programmes empty.
    n_clusters = min(rank, len(np.unique(points.round(3), axis=0)))
    return KMeans(n_clusters, n_init=_N_CLUSTERINGS, random_state=seed).fit_predict(points)


def _stability(programmes: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Match one to one, so that two programmes can't both claim the same factor of a run."""

    def standardized(rows: np.ndarray) -> np.ndarray:
        return normalize(rows - rows.mean(axis=1, keepdims=True))

    correlations = (standardized(programmes) @ standardized(run).T for run in runs)
    matched = [each[linear_sum_assignment(each, maximize=True)] for each in correlations]
    return np.clip(np.mean(matched, axis=0, dtype=np.float64), 0, 1)
