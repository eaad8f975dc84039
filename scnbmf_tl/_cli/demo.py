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

from .. import datasets, metrics, tl

_N_COMPS, _KEPT_SHARE = 20, 0.2
_METHODS = {"log PCA": "X_pca", "nbmf": "X_nbmf"}


def run_demo(picture: Path) -> None:
    """Fit real cells of uneven depth, print scores beside PCA's, and save a picture."""
    adata = _unevenly_sequenced(datasets.pbmc())
    start = time.perf_counter()
    tl.nbmf(adata, _N_COMPS)
    print(
        f"Fitted {adata.n_obs} cells x {adata.n_vars} genes in {time.perf_counter() - start:.1f} s."
        f" Half of the cells had kept only {_KEPT_SHARE:.0%} of their counts."
    )
    logged = sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)
    adata.obsm["X_pca"] = sc.pp.pca(logged.X, _N_COMPS)
    scores = pd.DataFrame({method: _score(adata, slot) for method, slot in _METHODS.items()})
    print(f"Agreement with the authors' cell types, and mixing of the depths:\n{scores.round(3)}")

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    for panel, (method, slot) in zip(panels, _METHODS.items(), strict=False):
        places = TSNE(max_iter=500, random_state=0).fit_transform(adata.obsm[slot])
        _scatter(places, adata.obs["depth"], f"{method}, by depth", panel)
    _scatter(places, adata.obs["cell_type"], "nbmf, by cell type", panels[2])
    figure.savefig(picture, dpi=110)
    print(f"Saved {picture}, with a t-SNE of each embedding.")


def _unevenly_sequenced(adata: AnnData) -> AnnData:
    """Thin every other cell's counts, as if it had been sequenced less deeply."""
    is_shallow, counts = np.arange(adata.n_obs) % 2 == 1, adata.to_df().to_numpy().astype(int)
    adata.X = np.random.default_rng(0).binomial(
        counts, np.where(is_shallow, _KEPT_SHARE, 1)[:, None]
    )
    adata.obs["depth"] = pd.Categorical(np.where(is_shallow, "shallow", "deep"))
    return adata[:, np.asarray(adata.X).any(axis=0)].copy()


def _score(adata: AnnData, embedding: str) -> dict[str, float]:
    sc.pp.neighbors(adata, use_rep=embedding)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    kmeans = metrics.cluster_scores(adata, use_rep=embedding, n_fits=20)
    return {
        "k-means NMI": kmeans["nmi"],
        "k-means ARI": kmeans["ari"],
        "Leiden ARI": adjusted_rand_score(adata.obs["cell_type"], adata.obs["leiden"]),
        "Mixing": metrics.integration_scores(adata, "depth", "cell_type", embedding)["mixing"],
    }


def _scatter(places: np.ndarray, groups: pd.Series, title: str, panel: Axes) -> None:
    panel.set_prop_cycle(color=[*colormaps["tab10"](range(10)), *colormaps["Pastel1"](range(9))])
    for label in groups.cat.categories:
        x, y = places[groups == label].T
        panel.scatter(x, y, s=9, linewidths=0, label=label)
    panel.legend(
        loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small", markerscale=2
    )
    panel.set_title(title)
    panel.set_axis_off()
