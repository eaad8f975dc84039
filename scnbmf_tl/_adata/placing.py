"""Giving every cell of a source its place in a fitted model, block by block."""

from collections.abc import Callable
from itertools import chain
from typing import TypeVar

import numpy as np

from .._core.blocks import Matrix, prefetched
from .feedback import progress_bar
from .stream import Source, cut

PerCell = TypeVar("PerCell", bound=tuple)


def place_all(
    source: Source,
    cells: np.ndarray,
    genes: np.ndarray,
    place: Callable[[np.ndarray, Matrix], PerCell],
    progress: bool | None,
) -> PerCell:
    """Call `place(positions, values)` on the masked cells and genes of each block.

    It returns a named tuple of arrays with a row for each cell. Every host gets all of them,
    joined, with zeros for the other cells.
    """
    blocks = (
        (rows.start + np.flatnonzero(cells[rows]), cut(block, cells[rows], genes))
        for rows, block in source.blocks()
        if cells[rows].any()
    )
    parts, n_cells = [], int(cells[source.bounds[0] : source.bounds[-1]].sum())
    with progress_bar("placing cells", progress, unit=" cells", total=n_cells) as advance:
        for positions, values in prefetched(blocks):
            parts.append((positions, place(positions, values)))
            advance(len(positions))
    parts = list(chain(*source.hosts.gather(parts)))
    first = parts[0][1]
    joined = [np.zeros((len(cells), *array.shape[1:]), array.dtype) for array in first]
    for positions, arrays in parts:
        for whole, array in zip(joined, arrays, strict=True):
            whole[positions] = array
    return type(first)(*joined)
