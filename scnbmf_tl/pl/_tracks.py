"""Columns of `obs` as strips of colour beside a heatmap, and their legends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba, to_rgba_array
from matplotlib.patches import Patch

from .._adata.design import as_names
from .._adata.inputs import read_column
from ._figure import TEXT_POINTS, literal

_MISSING = to_rgba("0.85")
_MOST_LEGEND_ENTRIES = 20
# Clusters have the first palette to themselves, so that no annotation looks like one of them.
_CLUSTER_PALETTE = sc.pl.palettes.default_20
_ANNOTATION_PALETTE = [
    *("#332288", "#88CCEE", "#DDCC77", "#CC6677", "#117733", "#AA4499", "#44AA99", "#882255"),
    *("#999933", "#000000", "#EE8866", "#6699CC", "#FFAABB", "#664400", "#BBCC33", "#777777"),
]
_CONTINUOUS_MAPS = ("viridis", "magma", "cividis")


class Track(NamedTuple):
    """One colour for each sample, and what the colours mean."""

    name: str
    colors: np.ndarray  # samples x RGBA
    legend: dict[str, Any]


def annotation_tracks(adata: AnnData, annotate: str | Sequence[str] | None) -> list[Track]:
    """Colour columns of `obs`: numbers on a scale, the rest by category, as scanpy has them."""
    tracks: list[Track] = []
    colors_taken = 0
    for position, name in enumerate(as_names("annotate", annotate)):
        column = read_column(adata, "obs", name)
        if column.dtype.kind in "iuf":
            tracks.append(_continuous(name, column, _CONTINUOUS_MAPS[position % 3]))
            continue
        values = pd.Categorical(column)
        palette = adata.uns.get(f"{name}_colors", [])
        if len(palette) < len(values.categories):
            palette = np.roll(_ANNOTATION_PALETTE, -colors_taken)
            colors_taken += len(values.categories)
        tracks.append(_categorical(name, values.codes, list(values.categories), palette))
    return tracks


def cluster_track(clusters: pd.Series, rank: int) -> Track:
    """Colour clusters by their number, whichever of them the samples at hand belong to."""
    codes = pd.Categorical(clusters).set_categories([str(name) for name in range(rank)]).codes
    return _categorical("cluster", codes, range(rank), _CLUSTER_PALETTE)


def draw_tracks(ax: Axes, tracks: Sequence[Track], order: np.ndarray, *, named: bool) -> None:
    """Draw one strip for each track, with the samples in the given order."""
    strips = np.stack([track.colors[order] for track in tracks])
    ax.imshow(strips, aspect="auto", interpolation="nearest")
    ax.hlines(np.arange(1, len(tracks)) - 0.5, -0.5, len(order) - 0.5, color="white", linewidth=1)
    ax.set_yticks(
        range(len(tracks)), [literal(track.name) * named for track in tracks], fontsize=TEXT_POINTS
    )
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def legend_lines(track: Track) -> list[tuple[str, Any]]:
    """Return a track's name and its first entries, each with its colour or None."""
    entries = list(track.legend.items())
    shown, hidden = entries[:_MOST_LEGEND_ENTRIES], entries[_MOST_LEGEND_ENTRIES:]
    rest = [(f"and {len(hidden):,} more", None)] if hidden else []
    return [(track.name, None), *shown, *rest]


def draw_legend(ax: Axes, tracks: Sequence[Track], n_rows: int) -> None:
    """List every track's colours under its name, in columns of at most `n_rows` lines."""
    handles: list[Patch] = []
    headings = []
    for track in tracks:
        headings.append(len(handles))
        handles += [
            Patch(facecolor=color, visible=color is not None, label=literal(label))
            for label, color in legend_lines(track)
        ]
    legend = ax.legend(
        handles=handles,
        loc="upper left",
        ncols=-(-len(handles) // n_rows),
        frameon=False,
        fontsize=TEXT_POINTS,
        handlelength=1,
        borderpad=0,
    )
    for index in headings:
        legend.get_texts()[index].set_fontweight("bold")
    ax.set_axis_off()


def _categorical(name: str, codes: np.ndarray, labels: Sequence, palette: Sequence) -> Track:
    if len(palette) < len(labels):
        palette = sc.pl.palettes.default_102
    colors = np.vstack([np.resize(to_rgba_array(palette), (len(labels), 4)), _MISSING])
    legend = {str(labels[code]): colors[code] for code in np.unique(codes[codes >= 0])}
    return Track(name, colors[codes], legend)


def _continuous(name: str, column: pd.Series, color_map: str) -> Track:
    values = np.ma.masked_invalid(column.to_numpy(dtype=float, na_value=np.nan))
    ends = np.linspace(values.max(), values.min(), 3) if values.count() else np.empty(0)
    scale = Normalize(*ends[::-2])
    paint = colormaps[color_map].with_extremes(bad=_MISSING)
    legend = {f"{end:.3g}": paint(scale(end)) for end in ends}
    return Track(name, paint(scale(values)), legend)
