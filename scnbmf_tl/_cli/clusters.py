"""Leiden clusters and a UMAP of negative binomial factors, by scanpy."""

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from sklearn.neighbors import KNeighborsClassifier

MOST_GRAPH_CELLS = 20_000
_N_NEIGHBORS = 15
_FEWEST_UMAP_CELLS = 10


def cluster_cells(adata: AnnData, key: str, *, resolution: float, umap: bool, seed: int) -> None:
    """Write `obs[f"{key}_cluster"]` and `obsm[f"X_{key}_umap"]`, which a later fit clears.

    With many cells the graph is of a random sample. The others join their neighbours' cluster,
    and have no place in the UMAP.
    """
    factors = adata.obsm[adata.uns[key]["slots"]["obsm"][0]]
    used = np.random.default_rng(seed).permutation(np.flatnonzero(adata.obs[f"{key}_used"]))
    sampled, others = np.sort(used[:MOST_GRAPH_CELLS]), used[MOST_GRAPH_CELLS:]
    codes = np.full(adata.n_obs, -1)
    codes[sampled] = 0
    graph = AnnData(factors[sampled])
    if len(sampled) > 2 and factors.any():
        n_neighbors = min(_N_NEIGHBORS, max(len(sampled) // 3, 2))
        sc.pp.neighbors(graph, n_neighbors, use_rep="X", transformer="sklearn")
        sc.tl.leiden(graph, resolution, flavor="igraph", n_iterations=2, random_state=seed)
        codes[sampled] = graph.obs["leiden"].astype(int)
    if len(others):
        voters = KNeighborsClassifier(_N_NEIGHBORS, algorithm="brute").fit(graph.X, codes[sampled])
        codes[others] = voters.predict(factors[others])
    labels = pd.Index([str(code) for code in range(codes.max() + 1)])
    adata.obs[f"{key}_cluster"] = pd.Categorical.from_codes(codes, labels)
    derived = adata.uns[key]["derived"] = {"obs": [f"{key}_cluster"]}

    if umap and "leiden" in graph.obs and len(sampled) >= _FEWEST_UMAP_CELLS:
        sc.tl.umap(graph, random_state=seed)
        points = np.full((adata.n_obs, 2), np.nan, np.float32)
        points[sampled] = graph.obsm["X_umap"]
        adata.obsm[f"X_{key}_umap"] = points
        derived["obsm"] = [f"X_{key}_umap"]
