"""Volcano plots of a test between conditions."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.arguments import check_integer, check_number
from .._adata.differential_results import METHOD, read_genes
from .._adata.genes import GeneSymbols
from ._figure import BLUE, GREY, RED, TEXT_POINTS, Drawn, finish, literal

_PANELS_PER_ROW, _MOST_PANELS = 4, 60
_PANEL_INCHES = 3.6, 3.1
# The points take this share of a panel's width, and the genes' names stand beside them.
_POINTS_WIDTH = 0.6


def volcano(
    adata: AnnData,
    key: str = METHOD,
    *,
    group: str | Sequence[str] | None = None,
    condition: str | Sequence[str] | None = None,
    fdr: float = 0.05,
    n_genes: int = 6,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot each gene's p-value against its fold change, from `tl.differential_expression`.

    There is a panel for each `group` and `condition`, by default all that were tested. Genes with
    `p_adjusted` below `fdr` are coloured, and the top `n_genes` on each side are named, by the
    column `gene_symbols` of `var` if given. `ax` takes one panel.
    """
    fdr = check_number("fdr", fdr, positive=True, most=1)
    n_genes = check_integer("n_genes", n_genes, least=0)
    genes = read_genes(adata, key, group=group, condition=condition, gene_symbols=gene_symbols)
    tables = [table for _, table in genes.groupby(["group", "condition"], sort=False)]
    if len(tables) > (most := _MOST_PANELS if ax is None else 1):
        raise ValueError(
            f"There are {len(tables)} comparisons, and {'a figure' if ax is None else '`ax`'} "
            f"holds {most}. Choose among them with `group` and `condition`."
        )
    panels = _new_panels(len(tables)) if ax is None else [ax]
    for panel, table in zip(panels, tables, strict=True):
        _draw(panel, table, fdr, n_genes)
    drawn = panels if len(panels) > 1 else panels[0]
    return finish(drawn, show=show, return_fig=return_fig, users_axes=ax is not None)


def _new_panels(n_panels: int) -> list[Axes]:
    n_columns = min(n_panels, _PANELS_PER_ROW)
    n_rows = math.ceil(n_panels / n_columns)
    width, height = _PANEL_INCHES
    figure = plt.figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    return [figure.add_subplot(n_rows, n_columns, place + 1) for place in range(n_panels)]


def _draw(panel: Axes, table: pd.DataFrame, fdr: float, n_genes: int) -> None:
    table = table.assign(
        x=table["log2_fold_change"], y=-np.log10(table["p_value"].clip(np.finfo(float).tiny))
    )
    is_significant = table["p_adjusted"] < fdr
    up, down = table[is_significant & (table["x"] > 0)], table[is_significant & (table["x"] <= 0)]
    for points, color in ((table[~is_significant], "0.75"), (down, BLUE), (up, RED)):
        panel.scatter(points["x"], points["y"], s=7, color=color, linewidths=0, rasterized=True)
    _name_genes(panel, down.head(n_genes), side=0)
    _name_genes(panel, up.head(n_genes), side=1)

    group, condition, reference = map(literal, table.iloc[0][["group", "condition", "reference"]])
    change = f"{condition} over {reference}" if reference else f"per unit of {condition}"
    counts = f"{len(down):,} down, {len(up):,} up at {100 * fdr:g}% FDR"
    reach = (table["x"].abs().max() or 1) / _POINTS_WIDTH
    panel.set(xlim=(-reach, reach), ylim=(0, 1.05 * max(table["y"].max(), 1)))
    panel.set_title(f"{group}\n{counts}", fontsize=TEXT_POINTS + 1)
    panel.set_xlabel(f"log2 fold change, {change}", fontsize=TEXT_POINTS)
    panel.set_ylabel("-log10 p", fontsize=TEXT_POINTS)
    panel.tick_params(labelsize=TEXT_POINTS)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(False)


def _name_genes(panel: Axes, genes: pd.DataFrame, side: int) -> None:
    """List genes down the left (0) or right (1) edge, where their names can't overlap."""
    spacing = min(0.07, 0.9 / max(len(genes), 1))
    for place, (name, x, y) in enumerate(zip(genes["gene"], genes["x"], genes["y"], strict=True)):
        panel.annotate(
            literal(name),
            (x, y),
            (0.02 + 0.97 * side, 0.96 - spacing * place),
            textcoords="axes fraction",
            ha="right" if side else "left",
            va="center",
            fontsize=TEXT_POINTS - 1,
            arrowprops={"arrowstyle": "-", "color": GREY, "lw": 0.3, "relpos": (1 - side, 0.5)},
        )
