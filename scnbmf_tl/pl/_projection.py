"""A query on its reference's map."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._adata.atlas import UNKNOWN, read_atlas
from .._adata.design import is_continuous
from .._adata.factors import FIT_METHODS, used_cells
from .._adata.inputs import read_column
from .._adata.results import StoredFit, read_fit, read_slot, stored_keys
from .._adata.stream import choose_sample
from ..io import read_model
from ._figure import BLUE, TEXT_POINTS, Drawn, finish, literal, single_panel

_MOST_CELLS, _MOST_GROUPS, _LEGEND_ROWS = 100_000, 100, 22
_DOTS: dict[str, Any] = {"linewidths": 0, "rasterized": True}


def projection(
    query: AnnData,
    reference: AnnData | str | PathLike[str],
    color: str | None = None,
    *,
    key: str = "nbmf",
    size: float | None = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot a projected query on the reference's UMAP, over the reference's cells in grey.

    Unknown cells are black crosses. They lie beside the reference's nearest cells, however unlike
    those they are. They are the cells that `tl.transfer_labels` called unknown or, before any
    transfer, those with a misfit above 1.

    Parameters
    ----------
    query
        Cells after `tl.project` or `tl.transfer_labels`. At most 100,000 are drawn.
    reference
        The AnnData or model file onto which they were projected. It must have had a UMAP then.
    color
        A column of `query.obs`, with groups or numbers. By default the transferred labels, if any.
    key
        The query's projection.
    size
        The area of a cell's dot, in points.
    show, ax, return_fig
        As in scanpy's plots.
    """
    fit, slot = read_fit(query, key, ["nbmf"]), f"X_{key}_umap"
    backdrop = _reference_map(reference, fit)
    if backdrop is None or slot not in query.obsm:
        raise KeyError(
            "The query has no places on the reference's UMAP. Run `sc.tl.umap` on the reference, "
            "save its model again if you use one, and then run `scnbmf_tl.tl.project`."
        )
    cells = np.flatnonzero(used_cells(query, fit))
    # In random order, so that no group is drawn over the others.
    cells = np.random.default_rng(0).permutation(cells[choose_sample(len(cells), _MOST_CELLS, 0)])
    transferred = _transferred_columns(query, key)
    color = color or next(iter(transferred), None)
    values = None if color is None else read_column(query, "obs", color).iloc[cells]
    is_unknown = _find_unknown(
        query, fit, [color] if color and color in transferred else transferred
    )[cells]
    places = np.asarray(query.obsm[slot])[cells, :2]
    known, unknown = places[~is_unknown], places[is_unknown]

    size = size or float(np.clip(12_000 / len(cells), 0.5, 20))
    panel, wide = single_panel(ax, (6.8, 4.4)), np.clip(60_000 / len(backdrop), 4, 40)
    panel.scatter(backdrop[:, 0], backdrop[:, 1], wide, "0.86", label="Reference", **_DOTS)
    if values is None:
        panel.scatter(known[:, 0], known[:, 1], size, BLUE, label="Query", **_DOTS)
    elif is_continuous(values):
        numbers = values.to_numpy(float, na_value=np.nan)[~is_unknown]
        dots = panel.scatter(known[:, 0], known[:, 1], size, numbers, **_DOTS)
        panel.figure.colorbar(dots, ax=panel, location="bottom", shrink=0.5, pad=0.02)
    else:
        _draw_groups(panel, known, values[~is_unknown], size)
    if is_unknown.any():
        cross: dict[str, Any] = _DOTS | {"marker": "x", "linewidths": 0.5}
        label = f"Unknown ({is_unknown.mean():.1%})"
        panel.scatter(unknown[:, 0], unknown[:, 1], 1.5 * size, "black", label=label, **cross)
    panel.set(xticks=[], yticks=[], xlabel="UMAP1", ylabel="UMAP2", title=literal(color or ""))
    legend = panel.legend(
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 + len(panel.collections) // _LEGEND_ROWS,
        frameon=False,
        fontsize=TEXT_POINTS,
    )
    for handle in legend.legend_handles:
        handle.set(sizes=[25])  # type: ignore[union-attr]
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def _reference_map(reference: AnnData | str | PathLike[str], fit: StoredFit) -> np.ndarray | None:
    """Return a sample of the places of the reference's cells, if it has a UMAP."""
    if not isinstance(reference, AnnData):
        reference = read_model(reference)
    for key in stored_keys(reference, FIT_METHODS):
        if fit.uns.get("projected") and reference.uns[key].get("fit_id") == fit.uns.get("fit_id"):
            return read_atlas(reference, read_fit(reference, key, FIT_METHODS)).umap
    raise ValueError("The query wasn't projected onto this reference. Run `scnbmf_tl.tl.project`.")


def _transferred_columns(query: AnnData, key: str) -> list[str]:
    transfers = stored_keys(query, ["transfer_labels"])
    own = [name for name in transfers if query.uns[name]["params"]["key"] == key]
    columns = [f"{name.removesuffix('_transfer')}_predicted" for name in own]
    return [name for name in columns if name in query.obs.columns]


def _find_unknown(query: AnnData, fit: StoredFit, transferred: list[str]) -> np.ndarray:
    if transferred:
        return (read_column(query, "obs", transferred[0]) == UNKNOWN).to_numpy()
    # Only a projection that adapts has its misfit on this scale.
    return (read_slot(query, "obs", fit.slots.column("misfit"), 0) > 1) & ("batches" in fit.uns)


def _draw_groups(panel: Axes, places: np.ndarray, values: pd.Series, size: float) -> None:
    groups = pd.Categorical(values).remove_unused_categories()
    if (n_groups := len(groups.categories)) > _MOST_GROUPS:
        raise ValueError(f"`color` takes up to {_MOST_GROUPS} groups, not {n_groups:,}.")
    # Grey is the reference's, so it is left out of the palette.
    palette = colormaps["tab20"]([each for each in np.r_[0:20:2, 1:20:2] if each not in (14, 15)])
    if n_groups > len(palette):
        palette = colormaps["turbo"](np.linspace(0.05, 0.95, n_groups))
    colors = np.vstack([palette[:n_groups], [0.5, 0.5, 0.5, 1]])  # the last is for missing values
    panel.scatter(places[:, 0], places[:, 1], size, colors[groups.codes], **_DOTS)
    for name, own in zip(groups.categories, colors, strict=False):
        panel.scatter([], [], color=own, label=literal(name), **_DOTS)
