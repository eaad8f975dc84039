"""The consensus matrices of a survey of ranks, and its cophenetic curve."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from .._adata.inputs import read_column
from .._adata.nmf_results import fitted_ranks, read_run_labels
from .._adata.results import Slots, read_entry, read_slot
from .._core.blocks import evenly_spaced
from .._core.nmf.consensus import Tree, average_linkage, consensus_matrix
from ._figure import TEXT_POINTS, Drawn, finish, literal
from ._tracks import Track, annotation_tracks, cluster_track, draw_legend, draw_tracks, legend_lines

# Sizes in inches.
_SMALL_SIDE, _LARGE_SIDE = 2.3, 5.0
_TREE, _TRACK, _TITLE, _GAP = 0.4, 0.13, 0.3, 0.2
_CURVE_WIDTH, _CURVE_HEIGHT = 2.4, 1.6
_INCHES_A_LETTER, _INCHES_A_LINE = 0.07, 0.18
_MOST_NAMED_SAMPLES = 50
_MOST_DRAWN_SAMPLES = 2000  # more than the large heatmap has pixels at 300 dpi
_NAME_POINTS, _TITLE_POINTS = 7, 10


def consensus(
    adata: AnnData,
    key: str = "consensus_rank",
    *,
    rank: int | Sequence[int] | None = None,
    annotate: str | Sequence[str] | None = None,
    cmap: str = "Blues",
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot reordered consensus matrices beside the cophenetic curve and its permuted baseline.

    Of more than 2,000 samples, that many are drawn, evenly spaced in the survey's order.

    Parameters
    ----------
    adata
        Holds a survey of `tl.consensus_rank`. For a subset of its samples the trees are rebuilt;
        the clusters and the curve remain those of the whole survey.
    key
        The survey's key.
    rank
        One rank, drawn large, or several. By default all.
    annotate
        Columns of `obs` to draw as tracks above each matrix.
    cmap
        The matrices' colour map.
    show
        Whether to show the figure. By default as `sc.settings.autoshow` says.
    return_fig
        Return the figure.

    Returns
    -------
    The figure if asked for; else, unless it is shown, each rank's heatmap and then the curve.
    """
    survey = read_entry(adata, key, ("consensus_rank",))
    ranks = fitted_ranks(survey) if rank is None else np.ravel(rank).tolist()
    if not ranks:
        raise ValueError(
            f"There is no rank to plot: adata.uns[{key!r}] has {fitted_ranks(survey)}."
        )
    runs = [read_consensus(adata, key, each) for each in ranks]
    used = runs[0][2]
    if len(used) < 2:
        raise ValueError(f"A consensus needs 2 surveyed samples, and adata has {len(used)}.")
    annotations = annotation_tracks(adata, annotate)
    clusters = [
        cluster_track(read_column(adata, "obs", slots.key), each)
        for (slots, *_), each in zip(runs, ranks, strict=True)
    ]
    legends = [clusters[int(np.argmax(ranks))], *annotations]
    named = len(ranks) == 1 and len(used) <= _MOST_NAMED_SAMPLES
    page = _Page(len(ranks), legends, adata.obs_names[used] if named else [])

    heatmaps = []
    for position, (_, labels, order) in enumerate(runs):
        drawn = np.sort(evenly_spaced(order, _MOST_DRAWN_SAMPLES))
        matrix = consensus_matrix(labels[drawn])
        tree = average_linkage(labels[drawn])
        tree_ax, track_ax, ax = page.panel(position)
        _draw_tree(tree_ax, tree)
        tree_ax.set_title(f"k = {ranks[position]}", fontsize=_TITLE_POINTS, pad=3)
        tracks, starts_row = [*annotations, clusters[position]], position % page.n_columns == 0
        draw_tracks(track_ax, tracks, drawn[tree.order], named=starts_row)
        image = ax.imshow(matrix[np.ix_(tree.order, tree.order)], cmap, vmin=0, vmax=1)
        image.set_interpolation_stage("data")  # colouring every pair first would be slow
        ax.set(xticks=[], yticks=[])
        if named:
            names = map(literal, adata.obs_names[drawn[tree.order]])
            ax.set_yticks(range(len(drawn)), names, fontsize=_NAME_POINTS)
            ax.tick_params(length=0)
        heatmaps.append(ax)

    curve_ax, bar_ax, legend_ax = page.margin()
    _draw_curve(curve_ax, survey)
    bar = page.figure.colorbar(image, cax=bar_ax, orientation="horizontal", ticks=[0, 0.5, 1])
    bar.set_label("share of runs together", fontsize=TEXT_POINTS)
    draw_legend(legend_ax, legends, page.legend_rows)
    for ax in page.figure.axes:
        ax.grid(visible=False)  # scanpy's figure settings turn it on
    for ax in (curve_ax, bar_ax):
        ax.tick_params(labelsize=TEXT_POINTS)
    return finish([*heatmaps, curve_ax], show=show, return_fig=return_fig)


def read_consensus(adata: AnnData, key: str, rank: int) -> tuple[Slots, np.ndarray, np.ndarray]:
    """Return a rank's slots, its runs' labels, and the surveyed samples in its tree's order."""
    slots, labels = read_run_labels(adata, key, rank)
    order = np.argsort(read_slot(adata, "obs", slots.column("order"), -1))
    return slots, labels, order[labels[order, 0] >= 0]


class _Page:
    """Lays the figure out in inches, which keeps heatmaps square and their tracks aligned."""

    def __init__(self, n_panels: int, tracks: Sequence[Track], sample_names: Iterable[str]) -> None:
        self.n_columns = math.ceil(math.sqrt(n_panels)) if n_panels != 3 else 3
        self.side = _LARGE_SIDE if n_panels == 1 else _SMALL_SIDE
        self.tracks_height = _TRACK * len(tracks)
        self.panel_height = _TITLE + _TREE + self.tracks_height + self.side + _GAP
        self.left = _GAP + _width([*sample_names, *(track.name for track in tracks)])
        self.right = self.left + self.n_columns * (self.side + _GAP)

        lines = [label for track in tracks for label, _ in legend_lines(track)]
        self.legend_top = _TITLE + _CURVE_HEIGHT + 1.15
        panels_height = math.ceil(n_panels / self.n_columns) * self.panel_height
        self.height = max(panels_height, self.legend_top + _INCHES_A_LINE * min(len(lines) + 1, 12))
        self.legend_rows = int((self.height - self.legend_top) / _INCHES_A_LINE)
        legend_width = math.ceil(len(lines) / self.legend_rows) * (_width(lines) + 0.55)
        self.width = self.right + 0.55 + max(_CURVE_WIDTH, legend_width) + _GAP
        self.figure = plt.figure(figsize=(self.width, self.height), layout="none")

    def panel(self, position: int) -> tuple[Axes, Axes, Axes]:
        """Add the axes of one rank: its tree, its tracks and its heatmap."""
        row, column = divmod(position, self.n_columns)
        left, top = self.left + column * (self.side + _GAP), row * self.panel_height + _TITLE
        return (
            self._axes(left, top, self.side, _TREE),
            self._axes(left, top + _TREE, self.side, self.tracks_height),
            self._axes(left, top + _TREE + self.tracks_height + 0.03, self.side, self.side),
        )

    def margin(self) -> tuple[Axes, Axes, Axes]:
        """Add the axes to the right: the curve, the colour bar and the legend."""
        left = self.right + 0.55
        return (
            self._axes(left, _TITLE, _CURVE_WIDTH, _CURVE_HEIGHT),
            self._axes(left, self.legend_top - 0.58, _CURVE_WIDTH, 0.1),
            self._axes(left, self.legend_top, _CURVE_WIDTH, self.height - self.legend_top),
        )

    def _axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = self.height - top - height
        shares = left / self.width, bottom / self.height, width / self.width, height / self.height
        return self.figure.add_axes(shares)


def _width(texts: Iterable[str]) -> float:
    return _INCHES_A_LETTER * max(map(len, texts))


def _draw_tree(ax: Axes, tree: Tree) -> None:
    """Draw the dendrogram in a loop: scipy's recursion overflows on a clean, large consensus."""
    n_samples = len(tree.order)
    places, heights = list(tree.order.argsort()), [0.0] * n_samples
    forks = []
    for (left, right), height in zip(
        tree.linkage[:, :2].astype(int), tree.linkage[:, 2], strict=True
    ):
        xs = places[left], places[left], places[right], places[right]
        forks.append(np.column_stack([xs, (heights[left], height, height, heights[right])]))
        places.append((places[left] + places[right]) / 2)
        heights.append(height)
    ax.add_collection(LineCollection(forks, colors="0.25", linewidths=0.6))
    ax.set(xlim=(-0.5, n_samples - 0.5), ylim=(-0.04, 1.04))
    ax.set_axis_off()


def _draw_curve(ax: Axes, survey: Mapping[str, Any]) -> None:
    summary, suggested = survey["summary"], survey.get("suggested_rank")
    ax.plot(summary["cophenetic"], "o-", color="#08519c", markersize=4, label="data", zorder=3)
    if summary["baseline_cophenetic"].notna().any():
        baseline = summary["baseline_cophenetic"]
        ax.plot(baseline, "o--", color="0.55", markersize=3, linewidth=1, label="permuted")
    if suggested is not None:
        ax.axvline(suggested, color="#08519c", alpha=0.12, linewidth=10)
    reason = f": {survey['verdict']}" if "verdict" in survey else " suggested"
    verdict = f"no rank{reason}" if suggested is None else f"suggested rank: {suggested}"
    ax.set_title(verdict, fontsize=_TITLE_POINTS, pad=3)
    ax.set_xlabel("rank k", fontsize=TEXT_POINTS)
    ax.set_ylabel("cophenetic coefficient", fontsize=TEXT_POINTS)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom - 0.2 * (top - bottom), top)  # a strip for the legend, clear of both curves
    ax.legend(frameon=False, fontsize=TEXT_POINTS, loc="lower left", ncols=2, borderpad=0)
