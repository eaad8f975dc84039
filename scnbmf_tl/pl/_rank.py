"""Held-out error against the rank."""

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._adata.results import read_entry
from ._figure import BLUE, GREY, RED, Drawn, finish, single_panel


def select_rank(
    adata: AnnData,
    key: str = "select_rank",
    *,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot what each rank of `tl.select_rank` explains of the held-out values.

    The suggested rank is ringed. A bar is the standard error of a rank's distance from the best.
    For NMF, the grey line is how well restarts agree on the factors.
    """
    entry = read_entry(adata, key, ["select_rank"])
    summary, suggested = entry["summary"], entry.get("suggested_rank")
    explained, panel = summary["explained"], single_panel(ax)
    panel.errorbar(summary.index, explained, summary["standard_error"], fmt="o-", c=BLUE, ms=4)
    if suggested is not None:
        panel.plot(suggested, explained[suggested], "o", color=RED, fillstyle="none", markersize=12)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    measure = "deviance" if entry["params"]["method"] == "nbmf" else "loss"
    title = "No structure found" if suggested is None else f"Suggested rank: {suggested}"
    panel.set(xlabel="Rank", ylabel=f"Held-out {measure} explained", title=title)
    if "stability" in summary:
        other = panel.twinx()
        other.plot(summary["stability"], "s--", color=GREY, markersize=3, linewidth=1)
        other.set_ylabel("Stability of restarts", color=GREY)
        other.set_ylim(min(0.5, summary["stability"].min() - 0.02), 1.02)
        other.spines["top"].set_visible(False)
        other.grid(False)
        panel.yaxis.label.set_color(BLUE)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)
