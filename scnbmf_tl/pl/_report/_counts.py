"""What the page shows of a negative binomial fit."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import style
from matplotlib.figure import Figure

from ..._adata.results import StoredFit
from ..._core.blocks import evenly_spaced
from ._colorings import annotation_colorings
from ._packing import pack_shades

_MOST_POINTS = 50_000
_MOST_EMBEDDINGS = 3
_N_GENES = 15


class Picture(NamedTuple):
    """A plot as a base64 PNG, or the reason why there is none."""

    caption: str
    png: str | None


def draw_pictures(adata: AnnData, key: str, plots: dict[str, Callable[..., Any]]) -> list[Picture]:
    """Draw single-panel plots, given by caption, without opening a window."""
    pictures = []
    for caption, plot in plots.items():
        with style.context("default"):
            figure = Figure(figsize=(4.2, 3.2), layout="constrained")
            panel = figure.add_subplot()
            panel.spines[["top", "right"]].set_visible(False)
            try:
                plot(adata, key, ax=panel)
            except (KeyError, ValueError) as error:  # the counts are often gone by now
                pictures.append(Picture(f"Not drawn: {error.args[0]}", None))
                continue
            figure.savefig(png := io.BytesIO(), format="png", dpi=130)
        pictures.append(Picture(caption, base64.b64encode(png.getvalue()).decode()))
    return pictures


def describe_embedding(adata: AnnData, fit: StoredFit) -> dict[str, Any]:
    """Lay out the cells as points, with each factor's colours and top genes."""
    used = np.flatnonzero(adata.obs[fit.slots.column("used")])
    embeddings = _find_embeddings(adata, fit)
    placed = used[np.isfinite(next(iter(embeddings.values()))[used]).all(axis=1)]
    # Shuffled, so that a file sorted by donor doesn't paint its last donor over the others.
    cells = np.random.default_rng(0).permutation(evenly_spaced(placed, _MOST_POINTS))
    column = fit.slots.column("cluster")  # where the command line puts its Leiden clusters
    clusters = annotation_colorings(adata, [column] if column in adata.obs else [])
    return {
        "key": fit.slots.key,
        "cells": cells.astype(np.int32),
        "embeddings": [
            {"name": name, "points": points[cells].astype(np.float32)}
            for name, points in embeddings.items()
        ],
        "clusters": clusters[0] | {"name": "cluster"} if clusters else None,
        "factors": [
            {
                "name": f"Factor {factor}",
                "genes": _top_genes(adata.var_names, loadings),
                **pack_shades(fit.factors[cells, factor], signed=True),
            }
            for factor, loadings in enumerate(fit.loadings.T)
        ],
    }


def _find_embeddings(adata: AnnData, fit: StoredFit) -> dict[str, np.ndarray]:
    """Return the two-column arrays of `obsm`, those named after the fit first, then its factors."""
    names = [
        name
        for name, points in adata.obsm.items()
        if isinstance(points, np.ndarray)
        and points.shape[1:] == (2,)
        and (name.startswith("X_") or name == "spatial")
        and name != fit.slots.factors
    ]
    names.sort(key=lambda name: (fit.slots.key not in name, "umap" not in name))
    second = min(1, fit.factors.shape[1] - 1)
    found = {name: np.asarray(adata.obsm[name]) for name in names[:_MOST_EMBEDDINGS]}
    return found | {f"Factors 0 and {second}": fit.factors[:, [0, second]]}


def _top_genes(names: pd.Index, loadings: np.ndarray) -> list[list[tuple[str, float]]]:
    """List the genes of highest positive loading, and those of lowest negative loading."""
    tops = (np.argsort(-side, kind="stable")[:_N_GENES] for side in (loadings, -loadings))
    return [
        [(str(names[gene]), float(loadings[gene])) for gene in top if sign * loadings[gene] > 0]
        for sign, top in zip((1, -1), tops, strict=True)
    ]
