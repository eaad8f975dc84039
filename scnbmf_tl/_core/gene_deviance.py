"""How far each gene is from taking a constant share of every cell's counts."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from .blocks import totals
from .groups import group_rows, nonzero_slices


def constant_share_deviance(counts: sparse.csr_array, batches: np.ndarray) -> np.ndarray:
    """Return each gene's Poisson deviance about depth x a share for each batch.

    Fitted and observed totals are equal, so zeros add nothing. None may be stored in `counts`.
    """
    n_genes = counts.shape[1]
    half = np.zeros(n_genes)
    for members in group_rows(batches):
        gene_totals = np.zeros(n_genes)
        for rows in nonzero_slices(counts, len(members)):
            block = counts[members[rows]].astype(np.float64, copy=False)
            gene_totals += totals(block, axis=0)
            block.data *= np.log(block.data / totals(block, axis=1).repeat(np.diff(block.indptr)))
            half += totals(block, axis=0)
        if gene_totals.any():
            half -= xlogy(gene_totals, gene_totals / gene_totals.sum())
    return np.maximum(2 * half, 0)
