"""Ours at its defaults, and each peer as it is usually run, from raw counts to a result."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata as ad
import harness
import numpy as np
import pandas as pd
import scanpy as sc

from scnbmf_tl import tl

N_COMPS = 20


def chosen_genes(adata: ad.AnnData) -> ad.AnnData:
    return adata[:, adata.var["highly_variable"]].copy()


def nbmf(adata: ad.AnnData, **options: Any) -> np.ndarray:
    return tl.nbmf(adata, N_COMPS, progress=False, copy=True, **options).obsm["X_nbmf"]


def nbmf_reference(reference: ad.AnnData, device: str) -> ad.AnnData:
    batch_key = "batch" if reference.obs["batch"].nunique() > 1 else None
    return tl.nbmf(
        reference, N_COMPS, batch_key=batch_key, device=device, progress=False, copy=True
    )


def with_pca(adata: ad.AnnData, values: str) -> ad.AnnData:
    """Return a copy with the PCA of "log", "scaled" or "pearson" values."""
    adata = chosen_genes(adata if values == "pearson" else harness.logged(adata))
    if values == "scaled":
        sc.pp.scale(adata, max_value=10)
    if values == "pearson":
        sc.experimental.pp.normalize_pearson_residuals(adata)
    sc.pp.pca(adata, N_COMPS)
    return adata


def pca(adata: ad.AnnData, values: str) -> np.ndarray:
    return with_pca(adata, values).obsm["X_pca"]


def harmonised(components: np.ndarray, obs: pd.DataFrame) -> np.ndarray:
    from harmonypy import run_harmony

    return np.asarray(run_harmony(components.astype(float), obs, "batch", verbose=False).Z_corr)


def harmony(adata: ad.AnnData, values: str) -> np.ndarray:
    return harmonised(pca(adata, values), adata.obs)


def scvi(adata: ad.AnnData, batch_key: str | None) -> np.ndarray:
    """Use the settings that scvi-tools recommends for integration."""
    from scvi import settings
    from scvi.model import SCVI

    settings.verbosity, settings.seed, adata = "ERROR", 0, chosen_genes(adata)
    SCVI.setup_anndata(adata, batch_key=batch_key)
    model = SCVI(adata, n_layers=2, n_latent=N_COMPS, gene_likelihood="nb")
    model.train(early_stopping=True, enable_progress_bar=False)
    return model.get_latent_representation()


def symphony_reference(reference: ad.AnnData) -> ad.AnnData:
    import symphonypy

    reference = with_pca(reference, "scaled")
    if reference.obs["batch"].nunique() == 1:
        # symphonypy needs Harmony's clusters to place a query well, and Harmony needs batches.
        reference.obs["batch"] = pd.Categorical(np.resize(["0", "1"], reference.n_obs))
    symphonypy.pp.harmony_integrate(reference, key="batch", verbose=False)
    return reference


def symphony_query(query: ad.AnnData, reference: ad.AnnData) -> np.ndarray:
    import symphonypy

    query = harness.logged(query)
    symphonypy.tl.map_embedding(query, reference)
    return query.obsm["X_pca_harmony"]


def celltypist(adata: ad.AnnData) -> np.ndarray:
    """Return the query's labels, cell by cell and after the vote of each small cluster."""
    from celltypist import annotate, train

    logged, query = harness.logged(adata), adata.obs["query"]
    # Its own selection takes 300 genes a type, so it is for data that still have all their genes.
    model = train(logged[~query].copy(), "cell_type", feature_selection=adata.n_vars > 2000)
    found = annotate(logged[query].copy(), model, majority_voting=True).predicted_labels
    return found[["predicted_labels", "majority_voting"]].to_numpy(str).T


def kept(
    scratch: Path, peer: Callable[..., np.ndarray], adata: ad.AnnData, *arguments: object
) -> np.ndarray:
    """Run a slow peer once for each input. Its result doesn't depend on our code."""
    counts = adata.X.sorted_indices()
    digest = hashlib.sha256(f"{adata.obs.to_csv()}{adata.var.to_csv()}{arguments}".encode())
    for part in (counts.data, counts.indices, counts.indptr):
        digest.update(part.astype(float))
    path = scratch / f"{peer.__name__}_{digest.hexdigest()[:16]}.npy"
    if not path.exists():
        scratch.mkdir(parents=True, exist_ok=True)
        np.save(path, peer(adata, *arguments))
    return np.load(path)
