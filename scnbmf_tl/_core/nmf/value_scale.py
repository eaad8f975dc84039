"""Telling whether two matrices are on the same scale, as a fit and its query must be."""

from typing import NamedTuple

import numpy as np

from ..blocks import Matrix, as_sparse, evenly_spaced
from ..count_check import LARGEST_LOGARITHM, summarise_cells

CELLS_TO_DESCRIBE = 200


class ValueScale(NamedTuple):
    """What a matrix's values look like."""

    kind: str  # "whole numbers", "logarithms" or "other values"
    largest: float  # of a typical cell

    def clashes_with(self, other: "ValueScale") -> bool:
        """Tell whether just one of the two is clearly logged. A plain factor does no harm."""
        logged, rest = (self, other) if self.kind == "logarithms" else (other, self)
        is_far_larger = rest.largest > max(LARGEST_LOGARITHM, 3 * logged.largest)
        return logged.kind == "logarithms" and (rest.kind == "whole numbers" or is_far_larger)


def value_scale(matrix: Matrix) -> ValueScale:
    """Describe some of the cells of a non-negative float matrix."""
    cells = as_sparse(matrix[evenly_spaced(np.arange(matrix.shape[0]), CELLS_TO_DESCRIBE)])
    cells = cells[np.diff(cells.indptr) > 0]
    if not cells.nnz:
        return ValueScale("other values", 0.0)
    summary, largest = summarise_cells(cells), cells.max(axis=1).toarray()
    kind = "whole numbers" if summary["fractional"].mean() < 0.5 else "other values"
    # Estimated counts lie at or just under whole numbers, and shares are at most 1.
    if (
        1 < largest.max() < LARGEST_LOGARITHM
        and summary["n_under"].sum() < 0.6 * summary["n_values"].sum()
    ):
        kind = "logarithms"
    return ValueScale(kind, float(np.median(largest)))
