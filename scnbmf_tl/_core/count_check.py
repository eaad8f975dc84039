"""Telling counts, which may be fractional estimates, from counts that have been transformed.

Each cell is summarised on its own and the summaries are judged together, so the verdict doesn't
depend on the blocks in which a matrix is read.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .blocks import Matrix, as_sparse, evenly_spaced, row_slices, stored_values

_SUMMARY = np.dtype(
    [
        ("fractional", bool),  # if not, the other fields are zero
        ("repeats_a_fraction", bool),
        ("n_values", np.int32),
        ("n_under", np.int32),  # values at or just under a whole number
        ("n_over", np.int32),  # values just over one
        ("largest", np.float32),
        ("total", np.float32),
    ]
)
# No logarithm of a count reaches this, in base 2 or more.
LARGEST_LOGARITHM = 25
# As wide below a whole number, itself included, as above it, at any number of decimals.
_NEAR_WHOLE = -0.1999, 0.2001
_CELLS_TO_PAIR = 64
_ROUNDING = 2 * float(np.finfo(np.float32).eps)
_VALUES_IN_CACHE = 2**17


class Transformed(NamedTuple):
    """Cells whose values are not counts."""

    cells: np.ndarray  # a mask
    evidence: str


def summarise_cells(block: Matrix) -> np.ndarray:
    """Return a record for each row of finite, non-negative values, for `find_transformed`."""
    n_cells = block.shape[0]
    summary = np.zeros(n_cells, _SUMMARY)
    if block.dtype.kind != "f":
        return summary
    for rows in row_slices(n_cells, stored_values(block).size // max(n_cells, 1), _VALUES_IN_CACHE):
        if isinstance(block, np.ndarray):
            own = block[rows]
        else:
            own = block.data[block.indptr[rows.start] : block.indptr[rows.stop]]
        if (own != np.rint(own)).any():
            summary[rows] = _summarise(as_sparse(block[rows]))
    return summary


def find_transformed(
    summary: np.ndarray, read_cells: Callable[[np.ndarray], Matrix]
) -> Transformed | None:
    """Find any cells that were normalised or logged. `read_cells` takes increasing positions."""
    fractional = summary["fractional"]
    if not fractional.any():
        return None
    low, high = np.quantile(summary["total"][fractional], [0.25, 0.75])
    if fractional.sum() > 1 and high - low < 0.002 * high:
        return Transformed(
            fractional,
            "the cells have the same total, as after `sc.pp.normalize_total`, CPM or TPM",
        )
    cells = summary["repeats_a_fraction"] | _too_low(summary)
    cells |= _rescaled(summary, ~cells, read_cells)
    if not cells.any():
        return None
    if (largest := summary["largest"][cells].max()) < LARGEST_LOGARITHM:
        return Transformed(
            cells, f"the values are fractions no larger than {largest:.3g}, as after `sc.pp.log1p`"
        )
    return Transformed(
        cells, "the values are rescaled, as after `sc.pp.normalize_total`, or as in TPM or FPKM"
    )


def _summarise(matrix: sparse.csr_array) -> np.ndarray:
    summary = np.zeros(matrix.shape[0], _SUMMARY)
    values, filled = matrix.data, np.diff(matrix.indptr) > 0
    starts, n_values = matrix.indptr[:-1][filled], np.diff(matrix.indptr)[filled]

    def count(marks: np.ndarray) -> np.ndarray:
        return np.add.reduceat(marks, starts, dtype=np.int32)

    excess = values - np.rint(values)
    is_whole = _is_whole(values)
    is_near = (excess > _NEAR_WHOLE[0]) & (excess < _NEAR_WHOLE[1]) & (values > 0.5)
    n_over = count(is_near & ~is_whole & (excess > 0))
    n_under = count(is_near) - n_over
    least = np.minimum.reduceat(np.where(is_whole, np.inf, values), starts)
    fractional = np.isfinite(least)
    least[~fractional] = 1
    # Any transformation of a cell turns all its counts of 1 into one and the same fraction.
    # Estimates repeat only plain fractions, from shared reads or rounding, and those near 1.
    is_repeated = count(values == least.repeat(n_values)) >= np.maximum(8, 0.02 * n_values)
    is_plain = _is_whole(60 * least) | _is_whole(1 / least, 0.011) | (n_under > 0.9 * n_values)
    for name, column in {
        "fractional": fractional,
        "repeats_a_fraction": is_repeated & ~is_plain,
        "n_values": n_values,
        "n_under": n_under,
        "n_over": n_over,
        "largest": np.maximum.reduceat(values, starts),
        "total": np.add.reduceat(values, starts),
    }.items():
        summary[name][filled] = column * fractional
    return summary


def _is_whole(values: np.ndarray, tolerance: float = _ROUNDING) -> np.ndarray:
    return np.abs(values - np.rint(values)) <= tolerance * values


def _too_low(summary: np.ndarray) -> np.ndarray:
    """Mark cells of small fractions, unless they are the shallow end of estimated counts."""
    low = summary["fractional"] & (summary["largest"] < LARGEST_LOGARITHM)
    higher = summary[summary["fractional"] & ~low]
    if not len(higher):
        # Among cells of whole numbers, a stray fraction proves nothing.
        return low & (low.all() | (summary["n_under"] < 0.9 * summary["n_values"]))
    is_gap = higher["largest"].min() > 4 * LARGEST_LOGARITHM
    # A failed library is low too, but it has few genes.
    return low & is_gap & (summary["n_values"] > np.median(higher["n_values"]) / 2)


def _rescaled(
    summary: np.ndarray, among: np.ndarray, read_cells: Callable[[np.ndarray], Matrix]
) -> np.ndarray:
    """Mark cells that are counts times a factor for each cell and each gene, as in TPM and FPKM."""
    # Most estimates are at or just under a whole number, since they start from whole reads.
    under, over = summary["n_under"], summary["n_over"]
    suspect = among & (under < 1.3 * over + 20) & (2 * under < summary["n_values"])
    positions = evenly_spaced(np.flatnonzero(suspect), _CELLS_TO_PAIR)
    if len(positions) < 2:
        return np.zeros_like(suspect)
    cells = as_sparse(read_cells(positions)).toarray().astype(np.float64)
    # The last decimal place that was kept, or 0 if the values weren't rounded to one.
    steps = (10.0**-decimals for decimals in range(1, 6))
    step = next((s for s in steps if _is_whole(cells[cells < 1e5 * s] / s).all()), 0)
    if step >= 0.01 and 2 * suspect.sum() > summary["fractional"].sum():
        return suspect  # rounded too coarsely for the next test, as FPKM often is
    # Each tolerance is just above the error of rounding, to decimals or to six digits.
    tolerance, most_excess = (1e-4, 1.5) if step else (1e-5, 5)
    cells[cells * tolerance < step / 2] = 0
    pairs = zip(cells, cells[(len(cells) + 1) // 2 :], strict=False)
    ties, near_misses = np.sum([_tied_ratios(one, other, tolerance) for one, other in pairs], 0)
    return suspect & (ties > most_excess * near_misses + 50)


def _tied_ratios(first: np.ndarray, second: np.ndarray, tolerance: float) -> np.ndarray:
    """Count the pairs of genes that have one ratio in two cells, and as a control near misses.

    A gene's factor cancels in its ratio, which leaves a ratio of whole numbers, and those repeat.
    """
    genes = (first > 0) & (second > 0) & ~(_is_whole(first) & _is_whole(second))
    ratios = np.sort(np.log(first[genes] / second[genes]))
    within = [np.searchsorted(ratios, ratios + n * tolerance).sum() for n in (1, 3, 4)]
    return np.array([within[0] - len(ratios) * (len(ratios) + 1) // 2, within[2] - within[1]])
