"""Removing what a batch does to only some types of cell.

Cells belong softly to clusters, and a cell is moved by its batch's displacements in those clusters:

    correction_c = shift_b + Σ_j membership_cj x displacement_jb

A displacement is the distance of the batch's part of a cluster from the whole, shrunk if it rests
on few cells. A cluster that only one batch has therefore moves by that batch's shift alone.
"""

from typing import NamedTuple

import numpy as np

from ...groups import group_rows
from .clusters import (
    damping,
    group_means,
    indicators,
    k_means,
    scatter,
    soft_memberships,
    squared_distances,
)
from .matching import Matching, comparable_cells

_MOST_CLUSTERS, _CELLS_PER_CLUSTER, _N_ROUNDS, _N_REFINEMENTS = 50, 30, 6, 2
# The kernel's width, as a share of a cluster's variance.
_WIDTH = 0.2
# A displacement that rests on this many cells is halved.
_PRIOR_CELLS = 4.0
# How much the directions of the shifts and the displacements are shrunk when cells are clustered.
_SHIFT_DAMPING, _DISPLACEMENT_DAMPING = 4.0, 10.0


class LocalCorrection(NamedTuple):
    """A map from a cell's factors and batch to what must be subtracted from them."""

    metric: np.ndarray  # memberships follow the distances in corrected factors @ metric
    centres: np.ndarray  # in that space, where the kernel's width is 1
    shifts: np.ndarray  # batches x components
    displacements: np.ndarray  # batches x clusters x components

    def __call__(self, factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Return the corrections. A batch of -1 gets none."""
        corrections = np.zeros_like(factors)
        metric, centres, shifts, displacements = (np.asarray(each, factors.dtype) for each in self)
        for cells in group_rows(batches):
            if (batch := batches[cells[0]]) >= 0:
                shifted, moved = factors[cells] - shifts[batch], 0
                # Memberships are those of the corrected cell, so the two are found by turns.
                for _ in range(2):
                    memberships = soft_memberships((shifted - moved) @ metric, centres, 1)
                    moved = memberships.T @ displacements[batch]
                corrections[cells] = shifts[batch] + moved
        return corrections

    def in_axes(self, origin: np.ndarray, axes: np.ndarray) -> "LocalCorrection":
        """Return the same map for the factors `(factors - origin) @ axes`."""
        return LocalCorrection(
            metric=np.linalg.solve(axes, self.metric),
            centres=self.centres - origin @ self.metric,
            shifts=self.shifts @ axes,
            displacements=self.displacements @ axes,
        )


def fit_local_correction(
    factors: np.ndarray,
    batches: np.ndarray,
    matching: Matching,
    *,
    strengths: np.ndarray,
    targets: np.ndarray,
) -> tuple[LocalCorrection, np.ndarray]:
    """Move each batch, as far as its strength says, to the average of the masked `targets`.

    Also return the covariance of the corrections.
    """
    weights = matching.parts.sizes.sum(axis=0) * targets
    shifts = (matching.shifts - weights @ matching.shifts / weights.sum()) * strengths[:, None]
    shifted = factors - shifts[batches]
    n_clusters = int(np.clip(len(factors) // _CELLS_PER_CLUSTER, 1, _MOST_CLUSTERS))
    of_shifts = scatter(shifts[batches])
    of_displacements = matching.bridges.T @ matching.bridges / _SHIFT_DAMPING
    corrected, clusters = shifted, None
    for _ in range(_N_ROUNDS):
        metric = damping(
            _SHIFT_DAMPING * of_shifts + _DISPLACEMENT_DAMPING * of_displacements, matching.within
        )
        points = corrected @ metric
        if clusters is None:
            clusters = k_means(points - points.mean(axis=0), n_clusters)
        n_members, centres = group_means(points, clusters, n_clusters)
        distances = squared_distances(points, centres := centres[n_members > 0])
        clusters, width = distances.argmin(axis=0), _WIDTH * distances.min(axis=0).mean() + 1e-12
        memberships = soft_memberships(points, centres, width)

        displacements = (
            _displacements(shifted, batches, memberships, targets) * strengths[:, None, None]
        )
        scale = 1 / np.sqrt(width)
        correction = LocalCorrection(metric * scale, centres * scale, shifts, displacements)
        corrected = factors - correction(factors, batches)
        sizes = indicators(batches, len(shifts)) @ memberships.T
        of_displacements = scatter(displacements.reshape(-1, factors.shape[1]), sizes.ravel())
    # Soft clusters blur neighbouring types' displacements, so add what that has left.
    for _ in range(_N_REFINEMENTS):
        memberships = soft_memberships(corrected @ correction.metric, correction.centres, 1)
        displacements += (
            _displacements(corrected, batches, memberships, targets) * strengths[:, None, None]
        )
        corrected = factors - correction(factors, batches)
    return correction, of_shifts + of_displacements


def _displacements(
    points: np.ndarray, batches: np.ndarray, memberships: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return how far each batch's part of each cluster lies from that of the `targets`, shrunk."""
    sums = np.zeros((len(targets), len(memberships), points.shape[1]))
    sizes = np.zeros((len(targets), len(memberships), 1))
    for cells in group_rows(batches):
        own, batch = memberships[:, cells], batches[cells[0]]
        sums[batch], sizes[batch] = own @ points[cells], own.sum(axis=1, keepdims=True)
    totals = sizes[targets].sum(axis=0) + 1e-30
    comparable = comparable_cells(sizes, np.maximum(totals - sizes * targets[:, None, None], 0))
    displacements = sums / (sizes + 1e-30) - sums[targets].sum(axis=0) / totals
    return displacements * comparable / (comparable + _PRIOR_CELLS)
