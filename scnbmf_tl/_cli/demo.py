"""`scnbmf demo`: the whole workflow on data that need no download."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score

from .. import datasets, metrics, pl, tl

_N_COMPS = 20


def run_demo(picture: Path) -> None:
    """Fit and cluster `datasets.pbmc()`, print scores beside PCA's, and save a picture."""
    adata = datasets.pbmc()
    start = time.perf_counter()
    tl.nbmf(adata, _N_COMPS)
    print(
        f"Fitted {adata.n_obs} cells x {adata.n_vars} genes in {time.perf_counter() - start:.1f} s."
    )
    logged = sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)
    adata.obsm["X_pca"] = sc.pp.pca(logged.X, _N_COMPS)

    scores = pd.DataFrame({"log PCA": _score(adata, "X_pca"), "nbmf": _score(adata, "X_nbmf")})
    print(f"Agreement with the authors' cell types:\n{scores.round(3)}")

    adata.obsm["X_tsne"] = TSNE(max_iter=500, random_state=0).fit_transform(adata.obsm["X_nbmf"])
    figure = Figure(figsize=(14, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    _scatter(adata, "cell_type", "Cell types (t-SNE of the factors)", panels[0])
    _scatter(adata, "leiden", "Leiden clusters", panels[1])
    pl.zero_fraction(adata, ax=panels[2])
    panels[2].spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=110)
    print(f"Saved {picture}.")


def _score(adata: AnnData, embedding: str) -> dict[str, float]:
    sc.pp.neighbors(adata, use_rep=embedding, transformer="sklearn")
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    kmeans = metrics.cluster_scores(adata, use_rep=embedding, n_fits=20)
    return {
        "k-means NMI": kmeans["nmi"],
        "k-means ARI": kmeans["ari"],
        "Leiden ARI": adjusted_rand_score(adata.obs["cell_type"], adata.obs["leiden"]),
    }


def _scatter(adata: AnnData, column: str, title: str, panel: Axes) -> None:
    panel.set_prop_cycle(color=[*colormaps["tab10"](range(10)), *colormaps["Pastel1"](range(9))])
    for label in adata.obs[column].cat.categories:
        x, y = np.asarray(adata.obsm["X_tsne"])[adata.obs[column] == label].T
        panel.scatter(x, y, s=9, linewidths=0, label=label)
    panel.legend(
        loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small", markerscale=2
    )
    panel.set_title(title)
    panel.set_axis_off()
