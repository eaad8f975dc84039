"""Re-estimating dispersions about fitted means, one scoring step at a time."""

from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse
from scipy.interpolate import make_interp_spline

from ..dispersion import MAX_DISPERSION, MIN_DISPERSION, Method, local_fit
from ..dispersion.levels import sum_over_counts
from ..model.family import saturated_log_likelihood

# Of log dispersions about their trend.
_PRIOR_VARIANCE = 0.25
_LONGEST_STEP = 2.0
_SPAN = 0.3
_GRID_STEP = 0.8
_SPLINE_DEGREE = 5
_TABULATED = 32


class SaturatedSpline(NamedTuple):
    """Each gene's saturated log-likelihood, as a spline in the log dispersion."""

    grid: np.ndarray
    pieces: np.ndarray  # genes x grid x powers of the distance from the grid point

    def __call__(self, dispersions: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Return it at one dispersion per gene, or its derivative in the log dispersion."""
        logs = np.log(dispersions)
        left = ((logs - self.grid[0]) / _GRID_STEP).astype(int)
        own = polynomial.polyder(self.pieces[np.arange(len(logs)), left].T, derivative)
        return polynomial.polyval(logs - self.grid[left], own, tensor=False)


def tabulate_saturated(counts: sparse.csr_array, dispersions: np.ndarray) -> SaturatedSpline:
    """Cover these dispersions, and all that a re-estimate can reach."""
    low, high = np.log(
        [min(dispersions.min(), MIN_DISPERSION), max(dispersions.max(), MAX_DISPERSION)]
    )
    grid = np.arange(low - _GRID_STEP, high + 2 * _GRID_STEP, _GRID_STEP)
    table = sum_over_counts(counts, lambda values: saturated_log_likelihood(values, np.exp(grid)))
    spline = make_interp_spline(grid, np.eye(len(grid)), _SPLINE_DEGREE)
    taylor = [spline(grid, power) / factorial(power) for power in range(_SPLINE_DEGREE + 1)]
    return SaturatedSpline(grid, np.tensordot(table, np.transpose(taylor), axes=1))


def saturated_by_cell(counts: sparse.csr_array, dispersions: np.ndarray) -> np.ndarray:
    """Return each cell's saturated log-likelihood. Small whole counts are looked up."""
    table = saturated_log_likelihood(np.arange(1.0, _TABULATED + 1), dispersions[:, None])
    whole = np.clip(counts.data, 1, _TABULATED).astype(np.int32)
    values, others = table[counts.indices, whole - 1], np.flatnonzero(whole != counts.data)
    values[others] = saturated_log_likelihood(
        counts.data[others].astype(np.float64), dispersions[counts.indices[others]]
    )
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape).sum(axis=1)


def refit_dispersions(
    dispersions: np.ndarray,
    score: np.ndarray,
    information: np.ndarray,
    abundance: np.ndarray,
    method: Method,
) -> tuple[np.ndarray, np.ndarray]:
    """Return better dispersions and their trend.

    `score` and `information` are of each gene's adjusted log-likelihood in its log dispersion.
    """
    # Scoring in the dispersion itself, not its logarithm, lands on the peak for small dispersions.
    change = score / np.maximum(information, 1e-9)
    step = np.log(np.clip(1 + change, np.exp(-_LONGEST_STEP), np.exp(_LONGEST_STEP)))
    # With these weights the steps can be pooled, and still vanish where the pooled score does.
    weights = 1e-9 + np.divide(score, step, out=information.copy(), where=np.abs(step) > 1e-6)
    own = np.log(dispersions) + step
    share = np.zeros_like(own)
    if method in ("ql", "tagwise"):
        share = weights / (weights + 1 / _PRIOR_VARIANCE)
        weights = weights * (1 - share)
    if method == "common":
        trend = np.full_like(own, np.average(own, weights=weights))
    else:
        trend = np.interp(
            abundance, *local_fit(abundance, own, _SPAN, weights=weights, linear=True)
        )
    bounds = MIN_DISPERSION, MAX_DISPERSION
    return np.clip(np.exp(trend + share * (own - trend)), *bounds), np.clip(np.exp(trend), *bounds)
