"""Plots of a fit's progress and its factors."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._adata.arguments import check_integer
from .._adata.factors import read_any_fit
from .._adata.genes import GeneSymbols, gene_names
from .._adata.results import read_entry
from ._figure import BLUE, RED, Drawn, finish, literal, single_panel

_PANELS_PER_ROW = 4
_DEFAULT_FACTORS = 8


def convergence(
    adata: AnnData,
    key: str = "nbmf",
    *,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the loss of a `tl.nbmf` fit against the optimiser's steps."""
    entry = read_entry(adata, key, ["nbmf"])
    panel = single_panel(ax)
    panel.plot(entry["loss_steps"], entry["loss"], "o-", color=BLUE, markersize=4)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 4), useMathText=True)
    outcome = "Converged in" if entry["converged"] else "Not converged after"
    panel.set(xlabel="Steps", ylabel="Loss", title=f"{outcome} {entry['n_iter']} steps")
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def deviance_explained(
    adata: AnnData,
    key: str = "nbmf",
    *,
    log: bool = False,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the share of deviance that each `tl.nbmf` factor explains, on a `log` scale if asked."""
    shares = np.asarray(read_entry(adata, key, ["nbmf"])["deviance_explained"])
    panel = single_panel(ax)
    panel.bar(range(len(shares)), shares, color=BLUE, log=log)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    panel.set(xlabel="Factor", ylabel="Deviance explained", title=f"{shares.sum():.1%} in all")
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def loadings(
    adata: AnnData,
    key: str | None = None,
    *,
    factors: int | Sequence[int] | None = None,
    n_genes: int = 12,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the `n_genes` largest loadings of `factors` (counted from 0; by default the first 8).

    `key` names a fit of any method. By default it is the only one stored, or "nbmf" among several.
    `gene_symbols` is as in `get.top_genes`.
    """
    fit = read_any_fit(adata, key)
    n_comps, names = fit.loadings.shape[1], gene_names(adata, gene_symbols)
    chosen = np.arange(min(n_comps, _DEFAULT_FACTORS)) if factors is None else np.ravel(factors)
    if not (len(chosen) and chosen.dtype.kind in "iu" and set(chosen) <= set(range(n_comps))):
        raise ValueError(f"`factors` must be numbers from 0 to {n_comps - 1}, not {factors!r}.")
    n_genes = check_integer("n_genes", n_genes, least=1)
    n_columns = min(len(chosen), _PANELS_PER_ROW)
    n_rows = math.ceil(len(chosen) / n_columns)
    size = 2.8 * n_columns, (0.9 + 0.18 * n_genes) * n_rows
    figure, panels = plt.figure(figsize=size, layout="constrained"), []
    for place, factor in enumerate(chosen, start=1):
        values = fit.loadings[:, factor]
        genes = np.argsort(-np.abs(values), kind="stable")[:n_genes]
        genes = genes[values[genes] != 0]
        genes = genes[np.argsort(values[genes])]
        panel = figure.add_subplot(n_rows, n_columns, place)
        panel.barh(range(len(genes)), values[genes], color=np.where(values[genes] > 0, RED, BLUE))
        panel.set_yticks(range(len(genes)), map(literal, names[genes]), fontsize="small")
        panel.axvline(0, color="black", linewidth=0.6)
        panel.set(title=f"Factor {factor}", xlabel="Loading", ymargin=0.02)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(False)
        panels.append(panel)
    return finish(panels, show=show, return_fig=return_fig)
