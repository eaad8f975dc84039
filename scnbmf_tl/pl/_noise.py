"""Plots of how well the negative binomial describes the noise."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.inputs import read_input
from .._adata.nb_results import read_nb_fit
from .._adata.results import read_entry
from .._core.blocks import row_slices, totals
from ._figure import BLUE, GREY, RED, Drawn, finish, single_panel

# Enough for each zero fraction to within about 0.01.
_MOST_CELLS = 2000
_DOTS = {"s": 5, "linewidths": 0, "alpha": 0.6, "rasterized": True}


def dispersion(
    adata: AnnData,
    key: str | None = None,
    *,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot each gene's dispersion against its mean count, with the trend.

    `key` names a result of `tl.nbmf` or `tl.dispersion`. By default it is the former, if present.
    """
    if key is None:
        key = (
            "nb_dispersion" if "nbmf" not in adata.uns and "nb_dispersion" in adata.uns else "nbmf"
        )
    entry = read_entry(adata, key, ["nbmf", "dispersion"])
    column = f"{key}_dispersion" if entry["method"] == "nbmf" else key
    genes = adata.var[adata.var[f"{key}_used"]].sort_values(f"{key}_mean")
    means = genes[f"{key}_mean"]
    panel = single_panel(ax)
    panel.scatter(means, genes[column], color=GREY, label="Gene", **_DOTS)
    if entry["params"].get("dispersion") != "given":
        # The trend follows a depth-adjusted abundance, so against the plain mean it is ragged.
        bins = np.linspace(*np.log([means.min(), means.max()]), 40)
        trend = genes[[f"{key}_mean", f"{column}_trend"]].groupby(np.digitize(np.log(means), bins))
        panel.plot(*trend.median().to_numpy().T, color=RED, label="Trend")
    panel.set(xscale="log", yscale="log", xlabel="Mean count", ylabel="Dispersion")
    panel.legend(frameon=False, markerscale=2.5, loc="lower left")
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def zero_fraction(
    adata: AnnData,
    key: str = "nbmf",
    *,
    layer: str | None = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot each gene's observed fraction of zeros against its mean, beside what the fit expects.

    A Poisson with the same means is shown for contrast. Zeros are counted in `layer`, by default
    the one that was fitted, in at most 2,000 evenly spaced cells.
    """
    fit = read_nb_fit(adata, key)
    source = read_input(
        adata,
        layer=fit.stored.uns["params"].get("layer") if layer is None else layer,
        mask_var=fit.stored.used,
        if_negative="Scaling has removed the zeros. Pass the counts' layer as `layer`.",
    )
    genes, cells = np.flatnonzero(fit.stored.used), np.flatnonzero(fit.used_cells)
    cells = cells[np.linspace(0, len(cells) - 1, min(len(cells), _MOST_CELLS)).astype(int)]
    observed = 1 - totals(source.matrix[cells][:, genes] != 0, axis=0) / len(cells)
    expected = np.zeros((2, len(genes)))
    for rows in row_slices(len(cells), len(genes)):
        means = fit.means(cells[rows], genes)
        expected += np.exp(-means).sum(axis=0), fit.zero_probabilities(means, genes).sum(axis=0)
    poisson, model = expected / len(cells)

    means = adata.var[fit.stored.slots.column("mean")].to_numpy()[genes]
    panel = single_panel(ax)
    panel.scatter(means, poisson, color=BLUE, label="Poisson", **_DOTS | {"alpha": 0.25})
    panel.scatter(means, observed, color="black", label="Observed", **_DOTS | {"s": 9})
    panel.scatter(means, model, color=RED, label="Fitted model", **_DOTS | {"s": 3})
    panel.set(xscale="log", xlabel="Mean count", ylabel="Fraction of zeros", ylim=(-0.03, 1.03))
    legend = panel.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        frameon=False,
        handletextpad=0,
        columnspacing=0.5,
    )
    for handle in legend.legend_handles:
        handle.set(alpha=1, sizes=[20])  # type: ignore[union-attr]
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)
