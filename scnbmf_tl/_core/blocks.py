"""Cells x genes matrices, and the row blocks in which they are visited."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np
from scipy import sparse

T = TypeVar("T")
Matrix: TypeAlias = np.ndarray | sparse.csr_array

# Bounds the temporaries of a pass on the host, whatever the size of the matrix.
ENTRIES_PER_BLOCK = 2**22
_VALUES_PER_CAST = 2**18


def row_slices(n_rows: int, n_columns: int, entries: int = ENTRIES_PER_BLOCK) -> Iterator[slice]:
    """Cover the rows with consecutive slices of about `entries` entries each."""
    step = max(1, entries // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def evenly_spaced(positions: np.ndarray, most: int) -> np.ndarray:
    """Thin positions out to at most this many, keeping both ends."""
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), most)).astype(int)]


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, none of which is None, making each while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, items, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, items, None)
            yield item


def stored_values(matrix: Matrix) -> np.ndarray:
    """Return the entries held in memory, without a copy: all if dense, the non-zeros if sparse."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def totals(matrix: Matrix, axis: int) -> np.ndarray:
    """Sum along an axis in float64, since sums of counts overflow narrow types."""
    if isinstance(matrix, np.ndarray):
        return matrix.sum(axis=axis, dtype=np.float64)
    # scipy's own `sum` accumulates in the matrix's type, and a cast of all values is slow.
    n_rows, n_columns = matrix.shape
    sums = np.zeros(matrix.shape[1 - axis])
    for rows in row_slices(n_rows, matrix.nnz // max(n_rows, 1), max(_VALUES_PER_CAST, n_columns)):
        bounds = matrix.indptr[rows.start : rows.stop + 1]
        held, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        values, filled = matrix.data[held].astype(np.float64), np.diff(bounds) > 0
        if axis:
            sums[rows][filled] = np.add.reduceat(values, bounds[:-1][filled])
        else:
            block = (values, matrix.indices[held], bounds)
            sums += sparse.csc_array(block, (n_columns, len(filled))) @ np.ones(len(filled))
    return sums


def nonzeros(matrix: Matrix, axis: int) -> np.ndarray:
    """Count the non-zeros along an axis. A sparse matrix must store no zeros."""
    if isinstance(matrix, np.ndarray):
        return np.count_nonzero(matrix, axis=axis)
    if axis:
        return np.diff(matrix.indptr)
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def as_sparse(matrix: Matrix) -> sparse.csr_array:
    """Convert to CSR block by block, in a third of the time and less memory than scipy's route."""
    if not isinstance(matrix, np.ndarray):
        return matrix
    if not len(matrix):
        return sparse.csr_array(matrix)
    return sparse.vstack([_nonzeros_of(matrix[rows]) for rows in row_slices(*matrix.shape)])


def _nonzeros_of(block: np.ndarray) -> sparse.csr_array:
    n_rows, n_columns = block.shape
    entries = np.flatnonzero(block != 0).astype(np.int32)
    starts = np.searchsorted(entries, np.arange(n_rows + 1) * n_columns).astype(np.int32)
    return sparse.csr_array((block.ravel()[entries], entries % n_columns, starts), block.shape)
