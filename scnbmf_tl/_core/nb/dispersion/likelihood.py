"""The Cox-Reid adjusted profile likelihood on a grid of dispersions (McCarthy et al. 2012)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.special import gammaln

from ...groups import nonzero_slices
from .nodes import Table, fit_rates

GRID = 0.1 * 2.0 ** np.arange(-10, 11)
# Of float32's 23 fraction bits this leaves 9: whole counts up to 1,024 are levels of their own.
_DROPPED_BITS = 14


def profile_likelihoods(counts: sparse.csr_array, tables: Sequence[Table]) -> np.ndarray:
    """Return each gene's adjusted log-likelihood along `GRID`, up to a constant per gene."""
    curves = _gamma_terms(counts)
    for table in tables:
        sizes, cells, rates = table.nodes.sizes, table.cells, None
        totals, exposure = table.counts.sum(axis=0), (cells * sizes).ravel()
        terms = np.empty((len(GRID), len(table.genes)))
        for point, dispersion in enumerate(GRID):
            rates = fit_rates(table, dispersion, rates)
            inflation = 1 + sizes * (dispersion * rates)  # variance over mean
            information = rates * (exposure @ (1 / inflation))
            terms[point] = (
                totals * np.log(dispersion * rates)
                - np.einsum("ng,ng->g", table.counts + cells / dispersion, np.log(inflation))
                - np.log(information) / 2
            )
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


def _gamma_terms(counts: sparse.csr_array) -> np.ndarray:
    """Sum log Γ(count + size) - log Γ(size) - log Γ(count + 1) over each gene's counts.

    The terms are evaluated once per level, a count with its last bits dropped, and interpolated in
    between. That bounds the work when counts are large or fractional, and needs no sorting.
    """
    bits = counts.data.astype(np.float32, copy=False).view(np.int32)
    occurs = np.zeros((bits.max(initial=0) >> _DROPPED_BITS) + 2, dtype=bool)
    blocks = [
        slice(counts.indptr[rows.start], counts.indptr[rows.stop])
        for rows in nonzero_slices(counts, counts.shape[0])
    ]
    for block in blocks:
        occurs[bits[block] >> _DROPPED_BITS] = True
    occurs[1:] |= occurs[:-1]  # the next level up, to interpolate towards
    row_of_level = np.cumsum(occurs, dtype=np.int32) - 1
    levels = (np.flatnonzero(occurs).astype(np.int32) << _DROPPED_BITS).view(np.float32)
    values = levels.astype(np.float64)[:, None]
    terms = gammaln(values + 1 / GRID) - gammaln(1 / GRID) - gammaln(values + 1)
    rises = np.diff(terms, axis=0, append=0) / 2**_DROPPED_BITS

    sums = np.zeros((counts.shape[1], len(GRID)))
    for block in blocks:
        where = counts.indices[block], row_of_level[bits[block] >> _DROPPED_BITS]
        dropped = bits[block] & (2**_DROPPED_BITS - 1)
        shape = counts.shape[1], len(levels)
        sums += sparse.coo_array((np.ones(len(dropped)), where), shape) @ terms
        if dropped.any():
            sums += sparse.coo_array((dropped, where), shape) @ rises
    return sums
