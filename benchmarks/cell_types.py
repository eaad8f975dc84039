"""How well `tl.nbmf` and the usual PCA pipelines recover the authors' cell types.

pip install harmonypy     # for the table of batches
python benchmarks/cell_types.py DATA [--device gpu] [--only cells batches]
"""

import warnings
from pathlib import Path

import anndata as ad
import harness
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from scnbmf_tl import tl

N_COMPS = 20
WITH_BATCHES = ("baron_2donors_2000genes", "kang_ifnb", "mixology_3cl_2protocols")
# Darmanis has donors too, but they differ in age and so in their cell types.
WITHOUT = ("chu_gse75748_subset", "darmanis_gse67835", "pollen", "zheng_pbmc_sorted")


def singlets(folder: Path, file: str, *, one_batch: bool) -> ad.AnnData:
    adata = harness.read(folder, file)
    if "demuxlet_cls" in adata.obs:
        adata = adata[adata.obs["demuxlet_cls"] == "SNG"]
    if one_batch and file in WITH_BATCHES:
        adata = adata[adata.obs["batch"] == adata.obs["batch"].mode()[0]]
    return harness.choose_genes(adata.copy(), n_genes=2000)


def principal_components(adata: ad.AnnData, values: str) -> np.ndarray:
    """`values` is "log", "scaled" or "Pearson"."""
    if values != "Pearson":
        adata = harness.logged(adata)
    adata = adata[:, adata.var["highly_variable"]].copy()
    if values == "scaled":
        sc.pp.scale(adata, max_value=10)
    if values == "Pearson":
        sc.experimental.pp.normalize_pearson_residuals(adata)
    sc.pp.pca(adata, N_COMPS)
    return adata.obsm["X_pca"]


def harmonised(adata: ad.AnnData) -> np.ndarray:
    from harmonypy import run_harmony

    components = principal_components(adata, "log").astype(float)
    return np.asarray(run_harmony(components, adata.obs, "batch", verbose=False).Z_corr)


def judge(embedding: np.ndarray, obs: pd.DataFrame, *, mixing: bool) -> pd.Series:
    cells = ad.AnnData(np.ascontiguousarray(embedding, np.float32))
    types, n_types = obs["cell_type"].to_numpy(), obs["cell_type"].nunique()
    sc.pp.neighbors(cells, use_rep="X", transformer="sklearn")

    def leiden(resolution: float) -> float:
        sc.tl.leiden(cells, resolution, flavor="igraph", n_iterations=2)
        return adjusted_rand_score(types, cells.obs["leiden"])

    def k_means(seed: int) -> float:
        found = KMeans(n_types, n_init=10, random_state=seed).fit_predict(cells.X)
        return adjusted_rand_score(types, found)

    cell, neighbour = kneighbors_graph(cells.X, 10).nonzero()
    scores = {
        "k-means ARI": np.mean([k_means(seed) for seed in range(5)]),
        "Leiden ARI": max(map(leiden, (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2))),
        "purity": np.mean(types[cell] == types[neighbour]),
    }
    if mixing:
        batches = obs["batch"].to_numpy()
        sizes = pd.crosstab(types, batches).to_numpy()
        alike_if_mixed = (sizes**2 / sizes.sum(axis=1, keepdims=True)).sum() / len(obs)
        scores["mixing"] = np.mean(batches[cell] != batches[neighbour]) / (1 - alike_if_mixed)
    return pd.Series(scores)


def compare(folder: Path, device: str, *, batches: bool) -> None:
    rows = {}
    for file in WITH_BATCHES if batches else WITH_BATCHES + WITHOUT:
        adata = singlets(folder, file, one_batch=not batches)
        tl.nbmf(adata, N_COMPS, batch_key="batch" if batches else None, device=device)
        embeddings = {"nbmf": adata.obsm["X_nbmf"]}
        if batches:
            embeddings["Harmony"] = harmonised(adata)
        else:
            for values in ("log", "scaled", "Pearson"):
                embeddings[f"{values} PCA"] = principal_components(adata, values)
        for method, embedding in embeddings.items():
            rows[file, method] = judge(embedding, adata.obs, mixing=batches)
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), table.groupby(level=1).mean().round(3), sep="\n\nMeans\n")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=["cells", "batches"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.only or ("cells", "batches"):
        compare(options.data, options.device, batches=part == "batches")
