"""Groups of cells: visiting their non-zeros, and seeing that a sample has some of each."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .blocks import Matrix, nonzeros, row_slices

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


def top_up_groups(chosen: np.ndarray, groups: np.ndarray, least: int, seed: int) -> np.ndarray:
    """Mark more cells until each group has `least`, or all that it has. Groups count from 0."""
    lacking = least - np.bincount(groups, chosen)[groups]
    # At random, since files are often sorted by donor or by type.
    spare = np.random.default_rng([seed, 2]).permutation(np.flatnonzero(~chosen & (lacking > 0)))
    spare = spare[np.argsort(groups[spare], kind="stable")]
    places = np.arange(len(spare)) - np.searchsorted(groups[spare], groups[spare])
    chosen = chosen.copy()
    chosen[spare[places < lacking[spare]]] = True
    return chosen


def fill_up(chosen: np.ndarray, n_cells: int, seed: int) -> np.ndarray:
    """Mark more cells at random, until there are `n_cells`."""
    return top_up_groups(chosen, np.zeros(len(chosen), int), n_cells, seed)


def first_cells_with(matrix: Matrix, chosen: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Mark the first cell with each of the `genes` that no `chosen` cell has."""
    first = np.zeros_like(chosen)
    if (missed := genes & (nonzeros(matrix[chosen], axis=0) == 0)).any():
        first[(matrix[:, missed] != 0).argmax(axis=0)] = True
    return first
