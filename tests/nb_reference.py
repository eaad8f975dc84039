"""What a stored `tl.nbmf` fit means, worked out from its slots with SciPy alone."""

import numpy as np
from scipy import sparse, stats


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)).astype(np.float64)


def log_means(adata):
    factors = adata.obsm["nbmf_factors"].astype(np.float64) + adata.obsm.get("nbmf_correction", 0)
    product = factors @ adata.varm["nbmf"].T
    return product + adata.obs[["nbmf_offset"]].to_numpy() + adata.var["nbmf_intercept"].to_numpy()


def true_log_means(adata):
    product = adata.obsm["true_factors"] @ adata.varm["true_loadings"].T
    return product + adata.obs[["true_offset"]].to_numpy() + adata.var["true_intercept"].to_numpy()


def log_likelihood(adata, means=None):
    adata = adata[adata.obs["nbmf_used"], adata.var["nbmf_used"]]
    means = np.exp(log_means(adata)) if means is None else means
    sizes = 1 / adata.var["nbmf_dispersion"].to_numpy()
    return stats.nbinom.logpmf(dense(adata.X), sizes, sizes / (sizes + means)).sum()


def share_recovered(truth, factors):
    """The share of the true factors' variance that the fitted ones explain linearly."""
    truth, factors = truth - truth.mean(axis=0), factors - factors.mean(axis=0)
    residual = truth - factors @ np.linalg.lstsq(factors, truth)[0]
    return 1 - (residual**2).sum() / (truth**2).sum()
