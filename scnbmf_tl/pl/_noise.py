"""Plots of how well the negative binomial describes the noise."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.factors import used_cells
from .._adata.inputs import read_column
from .._adata.nb_results import read_cells, read_gene_model
from .._adata.results import read_entry, read_fit, read_slot
from .._adata.stream import open_fitted
from .._core.blocks import evenly_spaced, row_slices, totals
from .._core.nb.model.family import POISSON_DISPERSION, Family
from ._figure import BLUE, GREY, RED, Drawn, finish, single_panel

# Enough for each zero fraction to within about 0.01.
_MOST_CELLS = 2000
_DOTS: dict[str, Any] = {"linewidths": 0, "rasterized": True}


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
    used = read_slot(adata, "var", f"{key}_used", False)
    means, values, trend = (
        read_column(adata, "var", name)[used] for name in (f"{key}_mean", column, f"{column}_trend")
    )
    panel = single_panel(ax)
    panel.scatter(means, values, color=GREY, label="Gene", s=5, alpha=0.6, **_DOTS)
    if entry["params"].get("dispersion") != "given":
        # The trend follows a depth-adjusted abundance, so against the plain mean it is ragged.
        bins = np.digitize(means, np.geomspace(means.min(), means.max(), 40))
        panel.plot(
            means.groupby(bins).median(), trend.groupby(bins).median(), color=RED, label="Trend"
        )
    panel.set(xscale="log", yscale="log", xlabel="Mean count", ylabel="Dispersion")
    panel.legend(frameon=False, markerscale=2.5, loc="lower left")
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def zero_fraction(
    adata: AnnData,
    key: str = "nbmf",
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot each gene's observed fraction of zeros against its mean, beside what the fit expects.

    A Poisson with the same means is shown for contrast. Zeros are counted in `layer` or `raw`, by
    default the matrix that was fitted, in at most 2,000 evenly spaced cells.
    """
    fit = read_fit(adata, key, ["nbmf"])
    genes = np.flatnonzero(fit.used)
    cells = evenly_spaced(np.flatnonzero(used_cells(adata, fit)), _MOST_CELLS)
    model, fitted_cells = read_gene_model(adata, fit, genes), read_cells(adata, fit)
    source = open_fitted(adata, fit.uns["params"], fit.used, layer=layer, use_raw=use_raw)
    values, slot = source.read(cells)[:, genes], source.slot
    if values.min() < 0:
        raise ValueError(f"Scaling has removed the zeros from {slot}. Pass the counts' `layer`.")
    observed = 1 - totals(values != 0, axis=0) / len(cells)
    poisson, fitted = np.zeros((2, len(genes)))
    for rows in row_slices(len(cells), len(genes)):
        means = fitted_cells.means(model, cells[rows]).astype(np.float64)
        poisson += Family(POISSON_DISPERSION).zero_probability(means).sum(axis=0) / len(cells)
        fitted += model.family.zero_probability(means).sum(axis=0) / len(cells)

    means = read_column(adata, "var", fit.slots.column("mean")).to_numpy()[genes]
    panel = single_panel(ax)
    # Rings on top, since for most genes all three points nearly coincide.
    rings: dict[str, Any] = {"facecolors": "none", "linewidths": 0.4, "rasterized": True}
    panel.scatter(means, poisson, edgecolors=BLUE, label="Poisson", s=9, zorder=3, **rings)
    panel.scatter(means, observed, color="black", label="Observed", s=9, alpha=0.6, **_DOTS)
    panel.scatter(means, fitted, color=RED, label="Fitted model", s=3, alpha=0.8, zorder=4, **_DOTS)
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
