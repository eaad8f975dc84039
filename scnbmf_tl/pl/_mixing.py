"""What is left of the batches within each type or cluster."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.factors import read_any_fit
from .._adata.mixing import Integration, assess_integration, batch_columns
from ._figure import GREY, TEXT_POINTS, Drawn, finish, literal, single_panel

_MOST_GROUPS = 60


def batch_mixing(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    groupby: str | None = None,
    *,
    key: str | None = None,
    use_rep: str | None = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot how well the batches are mixed within each type or cluster.

    A bar reaches 1 if a cell's neighbours come from other batches as often as the group's make-up
    allows, and 0 if the batches lie apart. The rest of the bar is what is left of the batch. The
    scores are those of `metrics.integration_scores`.

    Parameters
    ----------
    adata, key
        A fit or a projection. By default the only one stored, or "nbmf" among several.
    batch_key
        Columns of `obs` with batches, each of which gets its own bars. By default the fit's.
    groupby
        The column of `obs` with types or clusters, of which the 60 largest are shown. By default
        k-means clusters, where a group of one batch may be a type of its own or a batch effect.
    use_rep
        Another embedding in `obsm` to judge, such as "X_pca".
    show, ax, return_fig
        As in scanpy's plots.
    """
    if batch_key is None or use_rep is None:
        slots = read_any_fit(adata, key).slots
        batch_key, use_rep = (
            batch_key or batch_columns(adata, slots.key),
            use_rep or slots.embedding,
        )
    if not batch_key:
        raise ValueError("The fit has no batches. Pass a column of adata.obs as `batch_key`.")
    panel = draw_mixing(assess_integration(adata, batch_key, groupby, use_rep), groupby, ax)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def draw_mixing(integration: Integration, groupby: str | None, ax: Axes | None) -> Axes:
    """Draw a bar for each group and column of batches, with the largest group on top."""
    sizes, n_columns = np.bincount(integration.groups.codes), len(integration.mixing)
    shown = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]
    names = [f"{literal(integration.groups.categories[each])} ({sizes[each]:,})" for each in shown]
    size = 3.6 + 0.07 * max(map(len, names)), mixing_height(integration)
    panel, thickness = single_panel(ax, size), 0.8 / n_columns
    for column, (name, mixing) in enumerate(integration.mixing.items()):
        places = np.arange(len(shown)) + (column - (n_columns - 1) / 2) * thickness
        scores = mixing.by_group[shown]
        is_shared = np.isfinite(scores)
        panel.barh(places[is_shared], 1, thickness, color="0.92")
        label = f"{literal(name)}: {mixing.overall:.2f} overall"
        panel.barh(places, scores, thickness, color=f"C{column}", label=label)
        for place in places[~is_shared]:
            panel.text(0.01, place, "one batch", va="center", color=GREY, fontsize=TEXT_POINTS - 1)
    panel.set_yticks(range(len(shown)), names)
    panel.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    panel.set_xlabel("Mixing (0: apart, 1: fully mixed)", fontsize=TEXT_POINTS)
    panel.set_ylabel(f"{literal(groupby or 'k-means cluster')} (cells)", fontsize=TEXT_POINTS)
    panel.tick_params(labelsize=TEXT_POINTS)
    panel.grid(False)
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize=TEXT_POINTS)
    return panel


def mixing_height(integration: Integration) -> float:
    """Return the inches that the bars need."""
    n_groups = min(len(integration.groups.categories), _MOST_GROUPS)
    return 1.4 + n_groups * (0.08 + 0.13 * len(integration.mixing))
