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
from .._adata.genes import GeneSymbols
from .._adata.results import read_entry
from ..get import gene_scores
from ..get._top_genes import Ranking
from ._figure import BLUE, RED, Drawn, finish, literal, single_panel

PANELS_PER_ROW = 4
_DEFAULT_FACTORS = 8


def choose_factors(factors: int | Sequence[int] | None, n_comps: int) -> np.ndarray:
    """Check the numbers of factors to plot. By default they are the first few."""
    chosen = np.arange(min(n_comps, _DEFAULT_FACTORS)) if factors is None else np.ravel(factors)
    if not (len(chosen) and chosen.dtype.kind in "iu" and set(chosen) <= set(range(n_comps))):
        raise ValueError(f"`factors` must be numbers from 0 to {n_comps - 1}, not {factors!r}.")
    return chosen


def convergence(
    adata: AnnData,
    key: str = "nbmf",
    *,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the loss of a `tl.nbmf` fit against the optimiser's steps.

    For a projection this is the loss of the reference's fit.
    """
    entry = read_entry(adata, key, ["nbmf"])
    panel = single_panel(ax)
    panel.plot(entry["loss_steps"], entry["loss"], "o-", color=BLUE, markersize=4)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 4), useMathText=True)
    outcome = "Converged in" if entry["converged"] else "Not converged after"
    # A projection's `converged` and `n_iter` are about placing its own cells.
    title = (
        "The reference's fit" if entry.get("projected") else f"{outcome} {entry['n_iter']} steps"
    )
    panel.set(xlabel="Steps", ylabel="Loss", title=title)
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
    entry = read_entry(adata, key, ["nbmf"])
    shares = np.asarray(entry["deviance_explained"])
    title = f"{shares.sum():.1%} in all{', in the reference' if entry.get('projected') else ''}"
    panel = single_panel(ax)
    panel.bar(range(len(shares)), shares, color=BLUE, log=log)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    panel.set(xlabel="Factor", ylabel="Deviance explained", title=title)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def loadings(
    adata: AnnData,
    key: str | None = None,
    *,
    factors: int | Sequence[int] | None = None,
    n_genes: int = 12,
    by: Ranking = None,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the `n_genes` leading genes of `factors` (counted from 0; by default the first 8).

    `key` names a fit of any method. By default it is the only one stored, or "nbmf" among several.
    `by` and `gene_symbols` are as in `get.top_genes`: a non-negative fit's genes are ranked by
    specificity, and nbmf's by the size of their loadings.
    """
    fit = read_any_fit(adata, key)
    chosen = choose_factors(factors, fit.loadings.shape[1])
    scores = gene_scores(adata, fit.slots.key, by=by, gene_symbols=gene_symbols)
    by = by or ("loading" if fit.slots.method == "nbmf" else "specificity")
    n_genes = check_integer("n_genes", n_genes, least=1)
    n_columns = min(len(chosen), PANELS_PER_ROW)
    n_rows = math.ceil(len(chosen) / n_columns)
    size = 2.8 * n_columns, (0.9 + 0.18 * n_genes) * n_rows
    figure, panels = plt.figure(figsize=size, layout="constrained"), []
    for place, factor in enumerate(chosen, start=1):
        values = scores[factor].to_numpy()
        if by == "specificity":  # a negative score marks another factor
            values = values.clip(min=0)
        genes = np.argsort(-np.abs(values), kind="stable")[:n_genes]
        genes = genes[values[genes] != 0]
        genes = genes[np.argsort(values[genes])]
        panel = figure.add_subplot(n_rows, n_columns, place)
        panel.barh(range(len(genes)), values[genes], color=np.where(values[genes] > 0, RED, BLUE))
        panel.set_yticks(range(len(genes)), map(literal, scores.index[genes]), fontsize="small")
        panel.locator_params(axis="x", nbins=4)
        panel.axvline(0, color="black", linewidth=0.6)
        panel.set(title=f"Factor {factor}", xlabel=by.capitalize(), ymargin=0.02)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(False)
        panels.append(panel)
    return finish(panels, show=show, return_fig=return_fig)
