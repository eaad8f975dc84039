"""Leiden clusters and a UMAP of a fit's cells."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_integer, check_number
from .._adata.results import read_fit, spread
from .._core import graph

_FEWEST_UMAP_CELLS = 10


def cluster_cells(
    adata: AnnData,
    key: str = "nbmf",
    *,
    resolution: float = 1,
    umap: bool = True,
    random_state: int = 0,
    copy: bool = False,
) -> AnnData | None:
    """Cluster and map the cells of a `tl.nbmf` fit, as the command line does.

    It follows `sc.pp.neighbors`, `sc.tl.leiden` and `sc.tl.umap`, without their wait for
    compilation. Above 15,000 cells the neighbours are approximate. A later fit under the same key
    clears both results.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nbmf`, or a projection into one.
    key
        The fit.
    resolution
        Higher values give more clusters.
    umap
        Whether to make the map. Cells that `tl.project` placed on the reference's keep that one.
    random_state
        The seed.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    Writes `obs[f"{key}_cluster"]` and, from 10 cells, `obsm[f"X_{key}_umap"]`. Cells that the fit
    left out have missing values.
    """
    resolution = check_number("resolution", resolution)
    seed = check_integer("random_state", random_state, least=0)
    fit = read_fit(adata, key, ("nbmf",))
    used = np.asarray(adata.obs[fit.slots.column("used")], dtype=bool)
    column, embedding = fit.slots.column("cluster"), f"X_{key}_umap"
    umap = umap and embedding not in fit.uns["slots"]["obsm"]
    points = np.ascontiguousarray(fit.embedding[used], dtype=np.float32)
    clusters, places = np.zeros(len(points), dtype=int), None
    if len(points) > 2 and points.any():
        neighbors = graph.neighbor_graph(points, seed)
        clusters = graph.leiden(neighbors, resolution, seed)
        if umap and len(points) >= _FEWEST_UMAP_CELLS:
            places = graph.umap(points, neighbors, seed)

    target = adata.copy() if copy else adata
    labels = pd.Index([str(number) for number in range(clusters.max(initial=0) + 1)])
    target.obs[column] = pd.Categorical.from_codes(spread(clusters, used, -1), labels)
    if places is not None:
        target.obsm[embedding] = spread(places, used, np.nan)
    target.uns[key]["derived"] = {"obs": [column], "obsm": [embedding]}
    return target if copy else None
