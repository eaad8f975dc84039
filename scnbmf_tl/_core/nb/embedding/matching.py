"""Finding which cells have counterparts in other batches, and how far each batch is shifted.

Cells are clustered, and each batch's part of a cluster has the mean

    part_jb = centre_j + shift_b + residual_jb

The shifts are fitted by least squares, with weights that fall steeply with the residual. The fit
starts from zero, so it finds the smallest shifts that make some types coincide. Types that only one
batch has, and differences in make-up, then have no say.
"""

from typing import NamedTuple

import numpy as np

from ..model.parameters import GeneModel
from .clusters import damping, group_means, k_means, scatter, squared_distances

_MOST_CLUSTERS, _CELLS_PER_CLUSTER = 40, 12
_N_CLUSTERINGS, _N_REWEIGHTINGS = 4, 6
# How much the directions between batches are shrunk before cells are clustered.
_DAMPING = 4.0
# A part's weight stops growing at about this many cells, so a common type can't outvote the rest.
_ENOUGH_CELLS = 10
# Residuals below this share of a cluster's variance all count as perfect.
_LEAST_RESIDUAL = 0.05
# A squared shift loses this many times its sampling variance, as in James and Stein's estimator.
_SHRINKAGE = 3.0
# Differences in make-up alone give a separation below the first. From the second it counts in full.
_LEAST_SEPARATION, _FULL_SEPARATION = 1.5, 2.5
# A batch may do this many times as much to one type as it does to all, in squared distance.
_MOST_OWN_EFFECT = 3.0
# A bridge must also be a small share of the variance between clusters, or within so many times the
# residuals of the types that are matched already.
_MINOR_SHARE, _MOST_RESIDUALS = 0.5, 30.0
# Clusters are of different batches if their make-ups overlap less than this.
_MOST_OVERLAP = 0.4
_LEAST_CELLS_TO_BRIDGE = 5


class Parts(NamedTuple):
    """Each batch's cells in each cluster."""

    sizes: np.ndarray  # clusters x batches
    means: np.ndarray  # clusters x batches x components


class Matching(NamedTuple):
    """The clusters that span batches, and the shifts that make their parts coincide."""

    clusters: np.ndarray  # of the cells
    parts: Parts
    within: np.ndarray  # the covariance inside the parts
    biology: np.ndarray  # the covariance inside the batches
    shifts: np.ndarray  # batches x components, averaging zero over the cells
    gaps: np.ndarray  # the same, measured from the cells of the other batches
    separation: np.ndarray  # each squared gap, in units of the variance within batches along it
    bridges: np.ndarray  # rows that each lead from a type in some batches to the same in others


def match_batches(
    factors: np.ndarray,
    batches: np.ndarray,
    model: GeneModel,
    *,
    known_effects: np.ndarray,
    from_means: bool = False,
) -> Matching:
    """Match cells across batches, whose `known_effects` on genes the factors are already rid of.

    With `from_means` the search starts not from zero, but as if all batches had one make-up.
    """
    n_batches = len(known_effects)
    n_clusters = int(np.clip(len(factors) // _CELLS_PER_CLUSTER, 1, _MOST_CLUSTERS))
    sizes, means = group_means(factors, batches, n_batches)
    biology, centred = scatter(factors - means[batches]), factors - factors.mean(axis=0)

    def split(points: np.ndarray) -> tuple[np.ndarray, Parts]:
        clusters, shape = k_means(points, n_clusters), (n_clusters, n_batches)
        counts, centres = group_means(
            factors, clusters * n_batches + batches, n_clusters * n_batches
        )
        return clusters, Parts(counts.reshape(shape), centres.reshape(*shape, -1))

    start = (means - factors.mean(axis=0)) * from_means
    trusted, bridges = start, means[:0]
    metric = damping(_DAMPING * scatter(means - factors.mean(axis=0), sizes), biology)
    for clustering in range(_N_CLUSTERINGS):
        clusters, parts = split((centred - trusted[batches]) @ metric)
        within, candidates = scatter(factors - parts.means[clusters, batches]), parts
        if clustering == 0 and not from_means:
            # Damping may have mixed up types. Plain clusters show which are nearest as they lie.
            nearest = _with_nearest(split(centred)[1], model)
            candidates = Parts(*map(np.concatenate, zip(parts, nearest, strict=True)))
        shifts = _fit_shifts(candidates, start, np.trace(within))
        gaps = shifts / np.maximum(1 - sizes / sizes.sum(), 1e-9)[:, None]
        separation = (np.linalg.solve(biology, gaps.T).T * gaps).sum(axis=1)
        trusted = shifts * evidence_of(separation)[:, None]
        excess = _excess_residual(parts, shifts, np.trace(within))
        found = _find_bridges(parts, trusted, known_effects, model, excess_residual=excess)
        bridges = np.vstack([bridges, found])
        metric = damping(_DAMPING * scatter(trusted, sizes) + bridges.T @ bridges, within)
    return Matching(clusters, parts, within, biology, shifts, gaps, separation, bridges)


def evidence_of(separation: np.ndarray) -> np.ndarray:
    """Say how clearly a separation is a batch effect, from 0 to 1."""
    return np.interp(separation, [_LEAST_SEPARATION, _FULL_SEPARATION], [0, 1])


def comparable_cells(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the n for which a difference between two groups' means has the variance σ² / n."""
    return own * others / (own + others + 1e-30)


def hellinger(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared Hellinger distance between the genes' shares, from rows of log means."""
    one, other = (np.exp((logs - logs.max(axis=1)[:, None]) / 2) for logs in (first, second))
    norms = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
    return 1 - (one * other).sum(axis=1) / norms


def _with_nearest(parts: Parts, model: GeneModel) -> Parts:
    """Return the clusters, and then each joined with the nearest that is of other batches."""
    totals, sums = parts.sizes.sum(axis=1, keepdims=True), parts.sizes[..., None] * parts.means
    logs = sums.sum(axis=1) / np.maximum(totals, 1) @ model.loadings.T
    distances = _distances_across_batches(logs, parts.sizes / np.maximum(totals, 1))
    distances[:, totals[:, 0] < _LEAST_CELLS_TO_BRIDGE] = np.inf
    own = np.flatnonzero(np.isfinite(distances).any(axis=1) & (totals[:, 0] > 0))
    nearest = distances[own].argmin(axis=1)
    sizes = parts.sizes[own] + parts.sizes[nearest]
    means = (sums[own] + sums[nearest]) / np.maximum(sizes, 1)[..., None]
    return Parts(np.vstack([parts.sizes, sizes]), np.vstack([parts.means, means]))


def _distances_across_batches(logs: np.ndarray, make_ups: np.ndarray) -> np.ndarray:
    """Return squared distances between clusters' log means, or infinity if they share batches."""
    centred = logs - logs.mean(axis=1, keepdims=True)
    overlaps = np.sqrt(make_ups) @ np.sqrt(make_ups).T
    return np.where(overlaps > _MOST_OVERLAP, np.inf, squared_distances(centred, centred))


def _fit_shifts(parts: Parts, start: np.ndarray, cluster_variance: float) -> np.ndarray:
    """Return each batch's shift, shrunk by its standard error."""
    sizes, means = parts
    shifts, shares = start, sizes.sum(axis=0) / sizes.sum()
    for _ in range(_N_REWEIGHTINGS):
        residuals, comparable = _residuals(parts, shifts)
        weights = comparable / (comparable + _ENOUGH_CELLS)
        weights /= (residuals / cluster_variance + _LEAST_RESIDUAL) ** 2
        shifts = _least_squares(means, weights / max(weights.max(), 1e-30))
        shifts -= shares @ shifts
    weights /= np.maximum(weights.sum(axis=0), 1e-30)
    freedom = np.maximum(1 - (weights**2).sum(axis=0), 0.05)
    # The weights favour small residuals, so those can understate what sampling gives.
    residuals = np.maximum(residuals / freedom, cluster_variance / np.maximum(comparable, 0.5))
    variances = (weights**2 * residuals).sum(axis=0) * (1 - shares) ** 2
    kept = 1 - _SHRINKAGE * variances / np.maximum((shifts**2).sum(axis=1), 1e-30)
    return shifts * np.sqrt(np.maximum(kept, 0))[:, None]


def _residuals(parts: Parts, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each part's squared distance from the rest of its cluster, and the cells compared."""
    others = parts.sizes.sum(axis=1, keepdims=True) - parts.sizes
    sums = parts.sizes[..., None] * (parts.means - shifts)
    rest = (sums.sum(axis=1, keepdims=True) - sums) / np.maximum(others, 1)[..., None]
    return ((parts.means - shifts - rest) ** 2).sum(axis=2), comparable_cells(parts.sizes, others)


def _excess_residual(parts: Parts, shifts: np.ndarray, cluster_variance: float) -> float:
    """Return the mean squared residual, less what sampling gives."""
    residuals, comparable = _residuals(parts, shifts)
    excess = (comparable * residuals - cluster_variance)[comparable > 0].sum()
    return excess / max(comparable.sum(), 1)


def _least_squares(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit centre + shift to the parts' means. Solving for the centres is linear in the batches."""
    # The small ridge holds batches at zero that nothing links to the others.
    totals = weights.sum(axis=0) + 1e-9
    weighted = weights[..., None] * means
    by_batch, shares = weighted.sum(axis=0) / totals[:, None], weights / totals
    normal = np.diag(weights.sum(axis=1) + 1e-12) - shares @ weights.T
    centres = np.linalg.solve(normal, weighted.sum(axis=1) - weights @ by_batch)
    return by_batch - shares.T @ centres


def _find_bridges(
    parts: Parts,
    shifts: np.ndarray,
    known_effects: np.ndarray,
    model: GeneModel,
    *,
    excess_residual: float,
) -> np.ndarray:
    """Pair clusters of different batches that are likely to be one type, and return their gaps.

    They must be each other's nearest, and differ little more than their batches do in all types:
    both in log fold changes, and in the Hellinger distance, which abundant markers dominate.
    """
    totals = parts.sizes.sum(axis=1)
    if (is_large := totals >= _LEAST_CELLS_TO_BRIDGE).sum() < 2:
        return shifts[:0]
    make_ups = parts.sizes[is_large] / totals[is_large, None]
    centres = np.einsum("jb,jbk->jk", make_ups, parts.means[is_large] - shifts)
    logs = model.intercepts + centres @ model.loadings.T
    effects = make_ups @ shifts @ model.loadings.T + make_ups @ known_effects
    logs, effects = (rows - rows.mean(axis=1, keepdims=True) for rows in (logs, effects))
    distances = _distances_across_batches(logs, make_ups)
    own, nearest = np.arange(len(logs)), distances.argmin(axis=1)
    first = own[(nearest[nearest] == own) & (own < nearest)]
    second = nearest[first]
    common, middle = effects[first] - effects[second], (logs[first] + logs[second]) / 2
    is_near = distances[first, second] < _MOST_OWN_EFFECT * (common**2).sum(axis=1)
    most = _MOST_OWN_EFFECT * hellinger(middle + common / 2, middle - common / 2)
    is_near &= hellinger(logs[first], logs[second]) < most
    bridges, weights = centres[first] - centres[second], totals[is_large] / totals[is_large].sum()
    spread = weights @ ((logs - weights @ logs) ** 2).sum(axis=1)
    is_minor = distances[first, second] < _MINOR_SHARE * spread
    is_usual = (bridges**2).sum(axis=1) < _MOST_RESIDUALS * excess_residual
    return bridges[is_near & (is_minor | is_usual)]
