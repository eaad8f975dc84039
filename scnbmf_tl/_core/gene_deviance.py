"""How far each gene is from taking a constant share of every cell's counts."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from .blocks import totals
from .groups import group_rows, nonzero_slices

_MOST_BINS, _LEAST_GENES_PER_BIN = 30, 40
# Added to both sides of a ratio, so that a gene with a few counts can't lead by luck.
_PRIOR_DEVIANCE = 100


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


def deviance_ratios(deviances: np.ndarray, gene_totals: np.ndarray) -> np.ndarray:
    """Divide each gene's deviance by the median of genes with similar, positive, totals.

    Deviance grows with abundance. By itself it prefers ribosomal genes to a rare type's markers.
    """
    n_bins = int(np.clip(len(gene_totals) // _LEAST_GENES_PER_BIN, 1, _MOST_BINS))
    bins = np.array_split(np.lexsort([deviances, gene_totals]), n_bins)
    abundance, logs = np.log(gene_totals), np.log(deviances + _PRIOR_DEVIANCE)
    medians = [[np.median(values[genes]) for genes in bins] for values in (abundance, logs)]
    return np.exp(logs - np.interp(abundance, medians[0], medians[1]))
