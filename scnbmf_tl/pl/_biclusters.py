"""The matrix sorted by one factor, which gathers its bicluster in a corner."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy import sparse

from .._adata.arguments import check_integer
from .._adata.factors import used_cells
from .._adata.genes import GeneSymbols, gene_names
from .._adata.nmf_results import fitted_loadings, read_biclusters
from .._adata.stream import Source, open_fitted
from .._core.nmf.transforms import NORMALIZATIONS
from ._figure import Drawn, finish, literal, single_panel
from ._tracks import Track, annotation_tracks, draw_legend, draw_tracks

_MOST_COLUMNS = 400
_MOST_NAMED_SAMPLES, _MOST_NAMED_GENES = 50, 100
_NAME_POINTS = 6.5
_COLOR_LIMIT = 2
_TRACK_HEIGHT = 0.025  # of the matrix


def biclusters(
    adata: AnnData,
    key: str = "nsnmf",
    *,
    factor: int = 0,
    n_genes: int | None = None,
    annotate: str | Sequence[str] | None = None,
    gene_symbols: GeneSymbols = None,
    cmap: str = "RdBu_r",
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the fitted matrix with genes and samples sorted by one factor, its bicluster outlined.

    The bicluster's members come first, and then the rest, each by falling weight. Every gene is
    shown as z-scores. Above 400 samples, neighbouring ones are averaged.

    Parameters
    ----------
    adata
        Holds the biclusters of `tl.biclusters`, and the matrix that was fitted.
    key
        The fit's key.
    factor
        Which factor, from 0.
    n_genes
        How many genes to show. By default twice the bicluster's, and at least 40. Of more than
        100, evenly spaced ones are named.
    annotate
        Columns of `obs` to draw as tracks above the samples. By default the fit's own clusters.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.
    cmap
        The colour map.
    show
        Whether to show the figure. By default as `sc.settings.autoshow` says, unless given `ax`.
    ax
        The axes to draw in.
    return_fig
        Return the figure.

    Returns
    -------
    The figure if asked for; else the axes, unless it is shown.
    """
    fit, members = read_biclusters(adata, key)
    cells, shown = used_cells(adata, fit), gene_names(adata, gene_symbols)
    rank = fit.factors.shape[1]
    if check_integer("factor", factor, least=0) >= rank:
        raise ValueError(f"The fit {key!r} has factors 0 to {rank - 1}, not `factor={factor}`.")
    in_genes, in_samples = members.genes[fit.used, factor], members.samples[:, factor]
    if n_genes is None:
        n_genes = max(2 * in_genes.sum(), 40)
    by_loading = np.lexsort((-fitted_loadings(adata, fit)[:, factor], ~in_genes))
    genes = np.flatnonzero(fit.used)[by_loading[: check_integer("n_genes", n_genes, least=1)]]
    samples = np.lexsort((-fit.factors[:, factor], ~in_samples))
    samples = samples[cells[samples]]
    source = open_fitted(adata, fit.uns["params"], fit.used)
    scores = _z_scores(source, samples, genes, adata.n_obs)
    tracks = annotation_tracks(adata, fit.slots.column("cluster") if annotate is None else annotate)

    named = np.arange(0, len(genes), -(-len(genes) // _MOST_NAMED_GENES))
    panel = single_panel(ax, size=(7.5, max(5.5, 1.5 + 0.105 * len(named))))
    extent = (0, len(samples), len(genes), 0)
    image = panel.imshow(scores.T, cmap, aspect="auto", interpolation="nearest", extent=extent)
    image.set_clim(-_COLOR_LIMIT, _COLOR_LIMIT)
    corner = in_samples.sum(), min(in_genes.sum(), len(genes))
    panel.add_patch(Rectangle((0, 0), *corner, fill=False, linewidth=1.5, clip_on=False, zorder=3))
    panel.set_yticks(named + 0.5, map(literal, shown[genes[named]]), fontsize=_NAME_POINTS)
    if len(samples) <= _MOST_NAMED_SAMPLES:
        places, names = np.arange(len(samples)) + 0.5, map(literal, adata.obs_names[samples])
        panel.set_xticks(places, names, fontsize=_NAME_POINTS, rotation=90)
    panel.set(xlabel="samples, by usage", ylabel="genes, by loading")
    title = f"factor {factor}: {in_genes.sum():,} genes × {in_samples.sum():,} samples"
    panel.set_title(title, y=1.01 + _TRACK_HEIGHT * len(tracks))
    panel.grid(visible=False)
    bar = panel.inset_axes((1.04, 0, 0.03, 0.25))
    panel.figure.colorbar(image, cax=bar, label="z-score", extend="both")
    if tracks:
        _annotate(panel, tracks, samples)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def _annotate(panel: Axes, tracks: Sequence[Track], samples: np.ndarray) -> None:
    strips = panel.inset_axes((0, 1.008, 1, _TRACK_HEIGHT * len(tracks)))
    draw_tracks(strips, tracks, samples, named=True)
    strips.grid(visible=False)
    draw_legend(panel.inset_axes((1.02, 0.3, 0.25, 0.7)), tracks, n_rows=22)


def _z_scores(source: Source, samples: np.ndarray, genes: np.ndarray, n_rows: int) -> np.ndarray:
    """Average neighbours in `samples` down to what can be drawn, then standardize each gene."""
    bins = np.arange(len(samples)) * min(len(samples), _MOST_COLUMNS) // len(samples)
    averaging = sparse.csc_array(
        (1 / np.bincount(bins)[bins], (bins, samples)), (bins[-1] + 1, n_rows)
    )
    means = np.zeros((averaging.shape[0], len(genes)))
    for rows, block in source.blocks():
        means = means + averaging[:, rows] @ block[:, genes]
    return NORMALIZATIONS["standardize_genes"](means)
