"""Telling counts, which may be fractional estimates, from counts that have been transformed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .blocks import Matrix, evenly_spaced, stored_values

# Transformations treat all cells alike, so a sample shows them and the cost doesn't grow.
_SAMPLE_CELLS = 128
_SMALLEST_MAXIMUM = 25
_ROUNDING = 3 * float(np.finfo(np.float32).eps)


class _Cell(NamedTuple):
    genes: np.ndarray
    values: np.ndarray  # positive


def find_transformation(matrix: Matrix) -> str | None:
    """Say what shows that finite, non-negative values are not counts, or None if nothing does."""
    if matrix.dtype.kind != "f":
        return None
    cells = _sample(matrix)
    if all(np.array_equal(cell.values, cell.values.round()) for cell in cells):
        return None
    if _have_equal_totals(cells):
        return "all cells have the same total, as after `sc.pp.normalize_total`, CPM or TPM"
    if (largest := stored_values(matrix).max()) < _SMALLEST_MAXIMUM:
        return f"its values are fractions no larger than {largest:.3g}, as after `sc.pp.log1p`"
    if _have_steps(cells) or _have_exact_doubles(cells):
        return "its values are counts times a factor, as after `sc.pp.normalize_total`, CPM or TPM"
    unlogged = _undo_logarithm(cells)
    if unlogged and (_have_steps(unlogged) or _have_equal_totals(unlogged)):
        return "its values are logarithms, as after `sc.pp.log1p`"
    return None


def _sample(matrix: Matrix) -> list[_Cell]:
    """Return cells with counts, from all parts of the matrix."""
    if isinstance(matrix, np.ndarray):
        rows = evenly_spaced(np.flatnonzero(matrix.any(axis=1)), _SAMPLE_CELLS)
        found = [(np.flatnonzero(row), row[row != 0]) for row in matrix[rows]]
    else:
        rows = evenly_spaced(np.flatnonzero(np.diff(matrix.indptr)), _SAMPLE_CELLS)
        spans = map(slice, matrix.indptr[rows], matrix.indptr[rows + 1])
        found = [(matrix.indices[span], matrix.data[span]) for span in spans]
    return [_Cell(genes, values.astype(np.float64)) for genes, values in found]


def _have_equal_totals(cells: list[_Cell]) -> bool:
    low, high = np.quantile([cell.values.sum() for cell in cells], [0.25, 0.75])
    return len(cells) > 1 and high - low < 0.002 * high


def _have_steps(cells: list[_Cell]) -> bool:
    """Tell whether many cells hold only multiples of their smallest value, to within rounding."""
    n_telling = n_stepped = 0
    for _, values in cells:
        levels = np.unique(values)
        multiples, decades = levels / levels[0], np.log10(levels[0])
        if len(levels) == 1 or multiples[1] > 20:  # a large multiple is near whole by chance
            continue
        n_telling += 1
        # Estimates have steps too: 0.1 or 0.01 if rounded, or a half among mostly whole numbers.
        is_decimal = decades < 0.01 and abs(decades - round(decades)) < 0.01
        if not is_decimal and np.mean(_is_whole(values)) < 0.5:
            n_stepped += np.allclose(multiples, multiples.round(), rtol=0.002, atol=0)
    return 4 * n_stepped > n_telling


def _have_exact_doubles(cells: list[_Cell]) -> bool:
    """Tell whether awkward fractions are exactly twice one another far more often than by chance.

    That is the trace of whole numbers under a factor per cell, even if no count of 1 is left or
    only some counts were whole. A factor per gene (its length, in TPM) cancels between two cells.
    """
    # Doubles prove nothing among estimates rounded to a few decimals, or split in halves or thirds.
    small = np.concatenate([cell.values[cell.values < 2] for cell in cells])
    if len(small) and _is_whole(1e5 * small).all():
        return False
    awkward = []
    for genes, values in cells:
        keep = ~_is_whole(600 * values)
        if 2 * np.count_nonzero(keep) > len(keep):
            awkward.append(_Cell(genes[keep], np.log2(values[keep])))
    if 4 * len(awkward) <= len(cells):
        return False
    ratios = []
    for first, second in pairwise(awkward):
        _, left, right = np.intersect1d(first.genes, second.genes, return_indices=True)
        ratios.append(first.values[left] - second.values[right])
    # Within a cell the bar is higher, since subtracting a counted background leaves some doubles.
    return _share_doubled([cell.values for cell in awkward]) > 0.2 or _share_doubled(ratios) > 0.002


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - values.round()) <= _ROUNDING / 3 * values


def _share_doubled(series: list[np.ndarray]) -> float:
    """Return the share of log2 values whose double is in their series; 0 if that may be chance."""
    # The two near misses measure chance. Ties count once, or one accident could count many times.
    distances = 1 + np.array([[0], [-20], [20]]) * _ROUNDING
    hits, n_levels = np.zeros(3), 0
    for values in map(np.sort, series):
        levels = values[np.diff(values, prepend=-np.inf) > _ROUNDING]
        low, high = (np.searchsorted(values, levels + distances + s * _ROUNDING) for s in (-1, 1))
        hits += np.count_nonzero(high > low, axis=1)
        n_levels += len(levels)
    return hits[0] / n_levels if hits[0] > 10 * (1 + hits[1:].mean()) else 0


def _undo_logarithm(cells: list[_Cell]) -> list[_Cell]:
    """Undo log(1 + x) in the base under which each cell's two commonest values are 1 : 2."""
    steps = np.geomspace(1e7, 1e-3, 4000)
    ratios = np.log1p(2 * steps) / np.log1p(steps)
    log_bases = []
    for cell in cells:
        levels, repeats = np.unique(cell.values, return_counts=True)
        pair = np.sort(levels[np.argsort(-repeats, kind="stable")[:2]])
        if len(pair) == 2 and ratios[0] < pair[1] / pair[0] < ratios[-1]:
            log_bases.append(np.interp(pair[1] / pair[0], ratios, np.log1p(steps)) / pair[0])
    if not log_bases:
        return []
    log_base = np.median(log_bases)
    if log_base * max(cell.values.max() for cell in cells) > np.log(1e12):  # no count is so large
        return []
    return [_Cell(genes, np.expm1(log_base * values)) for genes, values in cells]
