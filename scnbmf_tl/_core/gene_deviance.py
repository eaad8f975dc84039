"""How far each gene is from taking a constant share of every cell's counts."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from .blocks import totals
from .groups import group_rows, nonzero_slices


def constant_share_deviance(
    blocks: Iterable[tuple[sparse.csr_array, np.ndarray]], n_batches: int, n_genes: int
) -> np.ndarray:
    """Return each gene's Poisson deviance about depth x a share for each batch.

    `blocks` are counts with their cells' batches. Fitted and observed totals are equal, so zeros
    add nothing. None may be stored in the counts.
    """
    half, gene_totals = np.zeros(n_genes), np.zeros((n_batches, n_genes))
    for counts, batches in blocks:
        for members in group_rows(batches):
            for rows in nonzero_slices(counts, len(members)):
                piece = counts[members[rows]].astype(np.float64, copy=False)
                gene_totals[batches[members[0]]] += totals(piece, axis=0)
                depths = totals(piece, axis=1).repeat(np.diff(piece.indptr))
                piece.data *= np.log(piece.data / depths)
                half += totals(piece, axis=0)
    shares = gene_totals / np.maximum(gene_totals.sum(axis=1, keepdims=True), 1e-300)
    return np.maximum(2 * (half - xlogy(gene_totals, shares).sum(axis=0)), 0)
