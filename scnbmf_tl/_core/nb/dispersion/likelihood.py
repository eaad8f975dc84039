"""The Cox-Reid adjusted profile likelihood on a grid of dispersions (McCarthy et al. 2012)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.special import gammaln

from ..model.family import Family
from .levels import sum_over_counts
from .nodes import NodeCounts, fit_rates

GRID = 0.1 * 2.0 ** np.arange(-10, 11)


def profile_likelihoods(counts: sparse.csr_array, tables: Sequence[NodeCounts]) -> np.ndarray:
    """Return each gene's adjusted log-likelihood along `GRID`, up to a constant per gene."""
    curves = sum_over_counts(counts, _gamma_terms)
    for table in tables:
        cells, totals, rates = table.cells, table.counts.sum(axis=0), None
        terms = np.empty((len(GRID), len(table.genes)))
        for point, dispersion in enumerate(GRID):
            rates = fit_rates(table, dispersion, rates)
            means = table.nodes.library_sizes * rates
            # `log_likelihood_kernel`, less a constant, arranged to need one logarithm a node.
            kernel = totals * np.log(dispersion * rates) - np.einsum(
                "ng,ng->g", table.counts + cells / dispersion, np.log(1 + dispersion * means)
            )
            information = cells.ravel() @ Family(dispersion).information(means)
            terms[point] = kernel - np.log(information) / 2
        curves[table.genes] += terms.T
    return curves


def maximise(curves: np.ndarray) -> np.ndarray:
    """Return the dispersion at the peak of each row's cubic spline, next to its best grid point."""
    rows, best = np.arange(len(curves)), curves.argmax(axis=1)
    pieces = CubicSpline(np.arange(len(GRID)), curves, axis=1).c
    position, height = best.astype(float), curves[rows, best]
    for left in (np.maximum(best - 1, 0), np.minimum(best, len(GRID) - 2)):
        cubic, square, linear, constant = pieces[:, left, rows]
        # A piece with no peak gives NaN, which loses the comparison below.
        with np.errstate(divide="ignore", invalid="ignore"):
            peak = np.clip(linear / (np.sqrt(square**2 - 3 * cubic * linear) - square), 0, 1)
        value = ((cubic * peak + square) * peak + linear) * peak + constant
        position, height = np.where(value > height, [left + peak, value], [position, height])
    return GRID[0] * 2**position


def _gamma_terms(counts: np.ndarray) -> np.ndarray:
    return gammaln(counts + 1 / GRID) - gammaln(1 / GRID) - gammaln(counts + 1)
