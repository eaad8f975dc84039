"""Counts with planted gene programmes, and how well a fit finds them."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment


def plant(n_cells, n_genes, n_programmes, *, depth=1500, dispersion=0.1, n_active=0, seed=0):
    """Give each cell one identity, blended a little with the others.

    The last `n_active` programmes are activities, which 30% of cells of any identity run as well.
    Each programme raises its own 8% of genes about fourfold over a shared background.
    """
    rng = np.random.default_rng(seed)
    shape, n_types = (n_genes, n_programmes), n_programmes - n_active
    raised = np.where(rng.random(shape) < 0.08, rng.lognormal(1.4, 0.5, shape), 1)
    loadings = rng.lognormal(0, 1, (n_genes, 1)) * raised
    loadings /= loadings.sum(axis=0)
    types = rng.choice(n_types, n_cells, p=rng.dirichlet(np.full(n_types, 8)))
    usages = np.eye(n_programmes)[types] + rng.gamma(0.1, 1 / n_programmes, (n_cells, n_programmes))
    active = rng.random((n_cells, n_active)) < 0.3
    usages[:, n_types:] += active * rng.uniform(0.2, 1.5, active.shape)
    usages *= rng.lognormal(np.log(depth), 0.3, (n_cells, 1)) / usages.sum(axis=1, keepdims=True)
    means = usages @ loadings.T
    if dispersion:
        means *= rng.gamma(1 / dispersion, dispersion, means.shape)
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(means).astype(np.float32)))
    adata.obs["cell_type"] = [f"type {code}" for code in types]
    adata.obsm["true_usages"], adata.varm["true_loadings"] = usages, loadings
    return adata


def plant_in_batches(n_cells, n_genes, *, n_types, n_batches, n_users, seed=0):
    """Give batches their own effects on genes, and their own proportions of the types.

    The last programme is an activity of 30% of the cells of the first `n_users` batches.
    """
    adata = plant(n_cells, n_genes, n_types + 1, n_active=1, dispersion=0, seed=seed)
    rng, usages = np.random.default_rng([seed, 1]), adata.obsm["true_usages"]
    chances = rng.dirichlet(np.full(n_batches, 4), n_types)[usages[:, :-1].argmax(axis=1)]
    batches = rng.multinomial(1, chances).argmax(axis=1)
    is_user = (batches < n_users) & (rng.random(n_cells) < 0.3)
    usages[:, -1] = is_user * rng.uniform(0.2, 1.5, n_cells) * usages[:, :-1].sum(axis=1)
    means = usages @ adata.varm["true_loadings"].T * rng.gamma(10, 0.1, adata.shape)
    means *= rng.lognormal(0, 0.5, (n_batches, n_genes))[batches]
    adata.X = sparse.csr_matrix(rng.poisson(means).astype(np.float32))
    adata.obs["batch"] = batches.astype(str)
    return adata


def batch_variance(obs, usages):
    """Return the share of each programme's variance that lies between batches within cell types."""
    shares = pd.DataFrame(usages / np.maximum(usages.sum(axis=1, keepdims=True), 1e-30), obs.index)
    fine, coarse = (
        shares.groupby([obs[name] for name in names], observed=True).transform("mean")
        for names in (["cell_type", "batch"], ["cell_type"])
    )
    return ((fine - coarse) ** 2).mean() / shares.var(ddof=0)


def recovery(truth, found):
    """Correlate each planted column with its match. Rows are first divided by their true mean."""
    weights = 1 / truth.mean(axis=1, keepdims=True)
    rank = truth.shape[1]
    correlations = np.corrcoef((truth * weights).T, (found * weights).T)[:rank, rank:]
    return correlations[linear_sum_assignment(correlations, maximize=True)]
