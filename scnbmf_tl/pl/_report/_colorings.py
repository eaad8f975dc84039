"""Columns of `obs` as the page's colours, legends and member lists."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex

from .._tracks import Track, annotation_tracks, cluster_track
from ._packing import pack_shades

_MOST_CATEGORIES = 60
_MOST_COLUMNS = 8


def default_annotations(adata: AnnData, written: Collection[str]) -> list[str]:
    """List the first columns that sort the samples into groups, apart from `written` ones."""
    most = min(_MOST_CATEGORIES, adata.n_obs - 1)
    return [
        name
        for name, column in adata.obs.items()
        if name not in written and column.dtype.kind in "Ob" and 1 < column.nunique() <= most
    ][:_MOST_COLUMNS]


def annotation_colorings(adata: AnnData, names: str | Sequence[str]) -> list[dict[str, Any]]:
    """Colour columns: categories as `pl.consensus` does, and numbers on a scale."""
    colorings = []
    for track in annotation_tracks(adata, names):
        column = adata.obs[track.name]
        if column.dtype.kind in "iuf":
            values = column.to_numpy(dtype=float, na_value=np.nan)
            colorings.append({"name": str(track.name), **pack_shades(values)})
        else:
            colorings.append(_groups(track, column))
    return colorings


def cluster_coloring(clusters: pd.Series, rank: int) -> dict[str, Any]:
    """Colour clusters by their number, as every other plot does."""
    return _groups(cluster_track(clusters, rank), clusters)


def _groups(track: Track, column: pd.Series) -> dict[str, Any]:
    codes = pd.Categorical(column).remove_unused_categories().codes
    return {
        "name": str(track.name),
        "codes": codes,
        "labels": list(track.legend),
        "colors": [to_hex(color) for color in track.legend.values()],
    }
