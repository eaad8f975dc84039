"""Sums of a costly function over each gene's non-zero counts."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ...groups import nonzero_slices

# This keeps 9 of float32's 23 fraction bits, so whole counts up to 1,024 are not rounded.
_DROPPED_BITS = 14
_TINY = np.finfo(np.float32).tiny


def sum_over_counts(
    counts: sparse.csr_array, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Sum a smooth `function` over each gene's non-zero counts, as genes x terms.

    `function` takes a column of counts and returns a row of terms for each. It is evaluated only at
    levels, which are the counts rounded down by dropping their last bits, and interpolated between
    them. That bounds the work when counts are large or fractional, and needs no sorting.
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
    terms = function(np.maximum(levels, _TINY, dtype=np.float64)[:, None])
    rises = np.diff(terms, axis=0, append=0) / 2**_DROPPED_BITS

    sums = np.zeros((counts.shape[1], terms.shape[1]))
    for block in blocks:
        where = counts.indices[block], row_of_level[bits[block] >> _DROPPED_BITS]
        dropped = bits[block] & (2**_DROPPED_BITS - 1)
        shape = counts.shape[1], len(levels)
        sums += sparse.coo_array((np.ones(len(dropped)), where), shape) @ terms
        if dropped.any():
            sums += sparse.coo_array((dropped, where), shape) @ rises
    return sums
