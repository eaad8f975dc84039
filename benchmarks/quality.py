"""How well a log-linear fit predicts counts, on the same scale for every method."""

import anndata as ad
import numpy as np
from scipy import sparse

KEPT = 0.8


def thin(counts: sparse.csr_matrix) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Split each count binomially into a part to fit and a part to score."""
    kept = counts.copy()
    kept.data = np.random.default_rng(0).binomial(counts.data.astype(int), KEPT).astype(np.float32)
    kept.eliminate_zeros()
    return kept, counts - kept


def with_intercepts(
    factors: np.ndarray, loadings: np.ndarray, offsets: np.ndarray, intercepts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` and `genes` such that the log means are `cells @ genes.T`."""
    return (
        np.column_stack([factors, offsets, np.ones(len(factors))]),
        np.column_stack([loadings, np.ones(len(loadings)), intercepts]),
    )


def log_mean_sides(adata: ad.AnnData) -> tuple[np.ndarray, np.ndarray]:
    terms = adata.obs["nbmf_offset"].to_numpy(), adata.var["nbmf_intercept"].to_numpy()
    return with_intercepts(adata.obsm["X_nbmf"], adata.varm["nbmf"], *terms)


def explained(
    cells: np.ndarray,
    genes: np.ndarray,
    fitted: sparse.csr_matrix,
    held_out: sparse.csr_matrix | None = None,
) -> float:
    """Return the share of Poisson deviance that a fit explains, against depth x gene share."""
    scored, scale = (fitted, 1.0) if held_out is None else (held_out, (1 - KEPT) / KEPT)
    depths, totals = (np.asarray(fitted.sum(axis=axis), float).ravel() for axis in (1, 0))
    known, deviances = np.flatnonzero(totals), np.zeros(2)
    for rows in np.array_split(np.flatnonzero(depths), len(depths) * len(known) // 2**22 + 1):
        entries = scored[rows][:, known].astype(float).tocoo()
        null = np.outer(depths[rows], totals[known] / totals.sum())
        for index, means in enumerate((np.exp(cells[rows] @ genes[known].T), null)):
            ratios = entries.data / (scale * means[entries.row, entries.col])
            deviances[index] += entries.data @ (np.log(ratios) - 1) + scale * means.sum()
    return 1 - deviances[0] / deviances[1]
