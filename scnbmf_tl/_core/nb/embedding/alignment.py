"""Choosing what the likelihood leaves open from soft clusters: batches' shifts, and distances.

A shift of a batch's factors can be undone exactly by its effects on the genes. The Gaussian prior
resolves that by giving all batches the same mean, which pulls shared types apart when batches
differ in make-up. Any stretch of the factors can likewise be undone by the loadings.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

_N_CLUSTERS = 20
_N_STAGES, _ROUNDS_A_STAGE = 3, 5
# Of the soft clusters, as a share of the factors' total variance.
_WIDTH = 0.1
# Ten times this starts to merge distinct types that are each in one batch only.
_BATCH_DAMPING = 4.0
# At 0.5 the clusters would become round, and weak factors' noise would have too much say.
_ROUNDING_POWER = 0.25
# Scatter below this share of the clusters' whole is not stretched any further.
_LEAST_SCATTER = 0.005


class Alignment(NamedTuple):
    """The aligned factors are (factors - indicators @ shifts) @ stretch."""

    shifts: np.ndarray  # levels x components
    stretch: np.ndarray


def align(factors: np.ndarray, indicators: sparse.csr_array) -> Alignment:
    """Align centred factors' batches within soft clusters, and shrink what varies inside those."""
    damping, shifts = np.eye(factors.shape[1]), np.zeros((indicators.shape[1], factors.shape[1]))
    if not factors.any():
        return Alignment(shifts, damping)
    centres = _spread_out(factors)
    # Clusters that follow a type's batches come together as those are damped.
    for _ in range(_N_STAGES):
        members, centres, shifts = _cluster(factors, indicators, centres, shifts, damping)
        aligned = factors - indicators @ shifts
        total = aligned.T @ aligned
        within = total - (centres.T * members.sum(axis=0)) @ centres
        within += 1e-6 * np.trace(total) * np.eye(len(total))
        if shifts.size:
            damping = _damp_batches(aligned, indicators, members, centres, within)
    scatters, axes = np.linalg.eigh(within)
    stretch = damping @ axes / (scatters + _LEAST_SCATTER * scatters.sum()) ** _ROUNDING_POWER
    return Alignment(shifts, stretch * np.sqrt(np.trace(total) / (total @ stretch * stretch).sum()))


def _cluster(
    factors: np.ndarray,
    indicators: sparse.csr_array,
    centres: np.ndarray,
    shifts: np.ndarray,
    damping: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return better memberships, centres and shifts, by regressing on cluster and batch.

    A cluster that only one batch has says nothing about the shifts, and so stays where it is
    relative to that batch's other cells.
    """
    # One pseudo-cell a level ties the shifts to zero where nothing else does.
    overlaps = (indicators.T @ indicators).toarray() + np.eye(len(shifts))
    sums, metric = indicators.T @ factors, damping @ damping.T
    metric /= _WIDTH * (factors.T @ factors * metric).sum() / len(factors)
    for _ in range(_ROUNDS_A_STAGE):
        pulls = 2 * centres @ metric
        closeness = pulls @ (factors - indicators @ shifts if shifts.size else factors).T
        closeness -= (centres * pulls).sum(axis=1, keepdims=True) / 2
        members = softmax(closeness, axis=0).T  # far faster than along short rows
        sizes, counts = members.sum(axis=0)[:, None] + 1e-9, indicators.T @ members
        means, make_up = members.T @ factors / sizes, counts.T / sizes
        shifts = np.linalg.solve(overlaps - counts @ make_up, sums - counts @ means)
        centres = means - make_up @ shifts
    return members, centres, shifts


def _damp_batches(
    factors: np.ndarray,
    indicators: sparse.csr_array,
    members: np.ndarray,
    centres: np.ndarray,
    within: np.ndarray,
) -> np.ndarray:
    """Shrink each direction by the share of its scatter that lies between a cluster's batches.

    That is what a batch does to only some types, which no shift can remove.
    """
    between, by_chance = np.zeros_like(within), 0.0
    for weights, centre in zip(members.T, centres, strict=True):
        sizes = indicators.T @ weights + 1e-9
        sums = indicators.T @ (weights[:, None] * (factors - centre))
        between += (sums.T / sizes) @ sums
        by_chance += (indicators.T @ weights**2) @ (1 / sizes - 1 / (weights.sum() + 1e-9))
    shares, axes = linalg.eigh(between, within)
    excess = np.maximum(shares - by_chance / len(factors), 0)
    return (axes / np.sqrt(1 + _BATCH_DAMPING * excess)) @ np.linalg.inv(axes)


def _spread_out(factors: np.ndarray) -> np.ndarray:
    """Pick cells that are far from each other, without chance, so that their order can't matter."""
    squares = (factors**2).sum(axis=1)
    # Not the very farthest cell, which is likely to be a lone outlier.
    distances, picked, far = squares, [], int(0.95 * len(factors))
    for _ in range(_N_CLUSTERS):
        picked.append(cell := np.argpartition(distances, far)[far])
        distances = np.minimum(distances, squares - factors @ (2 * factors[cell]) + squares[cell])
    return factors[picked]
