"""Visiting the non-zeros of a sparse matrix, group of cells by group of cells."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .blocks import row_slices

# Small enough for a block's float64 temporaries to stay in cache.
_NONZEROS_PER_BLOCK = 2**17


def group_rows(codes: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each code that occurs."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def nonzero_slices(counts: sparse.csr_array, n_rows: int) -> Iterator[slice]:
    """Cover `n_rows` rows like those of `counts` with blocks of a bounded number of non-zeros."""
    # Each block yields a sum per gene, so it must hold many more entries than there are genes.
    entries = max(_NONZEROS_PER_BLOCK, 16 * counts.shape[1])
    return row_slices(n_rows, counts.nnz // counts.shape[0], entries)
