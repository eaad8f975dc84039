"""Scoring genes, whether or not a fit used them, by regression on its factors."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from .blocks import Matrix, as_sparse, totals

_LOG_SCALE = 1e4  # the total to which cells are scaled before a logarithm, as is usual in scanpy
_ROUNDING = 1e-10


def regress_genes(
    blocks: Iterable[Matrix],
    factors: np.ndarray,
    cells: np.ndarray,
    *,
    n_runs: int,
    log: bool,
    batches: np.ndarray | None = None,
) -> np.ndarray:
    """Return genes x factors coefficients of each gene's z-score over the chosen `cells`.

    Expression is a gene's share of the cell's total, or with `log` the logarithm of that. Each of
    `n_runs` runs side by side is a regression of its own. Constant genes get NaN. With
    `batches`, differences between them are left out of the coefficients.
    """
    n_factors, n_cells = factors.shape[1], cells.sum()
    if batches is not None:  # centred, so that they leave the overall mean to the factors
        factors = np.hstack([factors, batches[:, None] == np.unique(batches[cells])[1:]])
        factors[:, n_factors:] -= factors[cells, n_factors:].mean(axis=0)
    factors = factors.astype(np.float64) * cells[:, None]
    first, sums, squares, cross = 0, np.zeros(1), np.zeros(1), np.zeros(1)
    for block in map(as_sparse, blocks):
        rows, depths = slice(first, first + block.shape[0]), totals(block, axis=1)
        weights = np.divide(cells[rows], depths, out=np.zeros_like(depths), where=depths > 0)
        values = block.data * np.repeat(weights, np.diff(block.indptr))
        values = np.log1p(_LOG_SCALE * values) if log else values
        expression = sparse.csr_array((values, block.indices, block.indptr), block.shape)
        sums = sums + np.bincount(block.indices, values, block.shape[1])
        squares = squares + np.bincount(block.indices, values**2, block.shape[1])
        cross, first = cross + expression.T @ factors[rows], rows.stop
    variances = (squares - sums**2 / n_cells) / n_cells
    deviations = np.sqrt(np.where(variances > _ROUNDING * squares / n_cells, variances, np.nan))
    cross = (cross - np.outer(sums / n_cells, factors.sum(axis=0))) / deviations[:, None]
    gram, coefficients = factors.T @ factors, []
    for run in np.split(np.arange(n_factors), n_runs):
        terms = np.append(run, np.arange(n_factors, len(gram)))
        inverse = np.linalg.pinv(gram[np.ix_(terms, terms)], hermitian=True)
        coefficients.append(cross[:, terms] @ inverse[:, : len(run)])
    return np.hstack(coefficients)
