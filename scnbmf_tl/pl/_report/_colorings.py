"""Columns of `obs` as the page's colours, keys and groups."""

import re
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import to_hex

from .._tracks import Track, annotation_tracks, cluster_track

# A `name`, and either `codes`, `labels` and `colors`, or `values` from `low` to `high`.
Coloring: TypeAlias = dict[str, Any]

UNKNOWN = "unknown"  # the label of cells that fit nothing in a reference
_UNKNOWN_COLOR = "#000000"  # the palette has a grey of its own
_MOST_DEFAULT_GROUPS = 60
_MOST_DEFAULT_COLUMNS = 8
_MOST_TABULATED_GROUPS = 200
# The first annotation is the one that every tab opens with.
_NAMES_A_TYPE = re.compile(r"(cell.?types?|annotations?|diagnosis|_predicted)$", re.IGNORECASE)


def names_a_type(column: object) -> bool:
    """Tell from a column's name whether it holds cell types."""
    return bool(_NAMES_A_TYPE.search(str(column)))


def default_annotations(adata: AnnData, written: Collection[str]) -> list[str]:
    """List the columns that make groups, apart from `written` ones, with cell types first."""
    most = min(_MOST_DEFAULT_GROUPS, adata.n_obs - 1)
    names = [
        name
        for name, column in adata.obs.items()
        if name not in written and column.dtype.kind in "Ob" and 1 < column.nunique() <= most
    ]
    names.sort(key=lambda name: not names_a_type(name))
    return names[:_MOST_DEFAULT_COLUMNS]


def annotation_colorings(
    adata: AnnData, names: str | Sequence[str], *, as_groups: bool = False
) -> list[Coloring]:
    """Colour columns: categories as `pl.consensus` does, and numbers on a scale or `as_groups`."""
    if as_groups:
        adata = AnnData(obs=adata.obs[list(names)].astype("category"), uns=adata.uns)
    return [
        _numbers(column) if column.dtype.kind in "iuf" else _groups(track, column)
        for track in annotation_tracks(adata, names)
        for column in [adata.obs[track.name]]
    ]


def cluster_coloring(clusters: pd.Series, rank: int) -> Coloring:
    """Colour clusters by their number, as every other plot does."""
    return _groups(cluster_track(clusters, rank), clusters)


def renamed(coloring: Coloring, name: str, annotations: Sequence[Coloring]) -> Coloring:
    """Give a result's own column a plain name, unless an annotation has that name."""
    is_taken = any(annotation["name"] == name for annotation in annotations)
    return coloring | {"name": f"{name} (this result)" if is_taken else name}


def _groups(track: Track, column: pd.Series) -> Coloring:
    return {
        "name": str(track.name),
        "codes": pd.Categorical(column).remove_unused_categories().codes,
        "labels": list(track.legend),
        "colors": [
            _UNKNOWN_COLOR if label == UNKNOWN else to_hex(color)
            for label, color in track.legend.items()
        ],
        "tabulated": 0 < len(track.legend) <= _MOST_TABULATED_GROUPS,
    }


def _numbers(column: pd.Series) -> Coloring:
    """Put numbers on a scale that ignores the outer 1%."""
    values = column.to_numpy(dtype=np.float32, na_value=np.nan)
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [0.5, 99.5]) if len(known) else (0, 0)
    return {"name": str(column.name), "values": values, "low": float(low), "high": float(high)}
