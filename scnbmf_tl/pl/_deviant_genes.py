"""The genes that `pp.deviant_genes` selected."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.arguments import check_integer
from .._adata.genes import GeneSymbols, gene_names
from .._adata.results import read_slot
from ._figure import BLUE, GREY, TEXT_POINTS, Drawn, finish, literal, single_panel


def deviant_genes(
    adata: AnnData,
    *,
    n_genes: int = 10,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot each gene's deviance ratio against its rank, with the selected genes in colour.

    This takes the place of `sc.pl.highly_variable_genes` after `pp.deviant_genes`.

    Parameters
    ----------
    adata
        Holds the selection.
    n_genes
        How many of the leading genes to name.
    gene_symbols
        As in `get.top_genes`.
    show, ax, return_fig
        As in scanpy's plots.
    """
    if not {"deviance", "highly_variable"} <= set(adata.var.columns):
        raise KeyError("adata.var holds no deviances. Run `scnbmf_tl.pp.deviant_genes` first.")
    # The first release selected by the deviance itself.
    column = "deviance_ratio" if "deviance_ratio" in adata.var.columns else "deviance"
    deviances = read_slot(adata, "var", column, 0)
    genes = np.argsort(-deviances, kind="stable")[: np.count_nonzero(deviances > 0)]
    selected, ranks = read_slot(adata, "var", "highly_variable", False), 1 + np.arange(len(genes))
    leading = gene_names(adata, gene_symbols)[genes[: check_integer("n_genes", n_genes, least=0)]]

    panel = single_panel(ax)
    for label, color, chosen in (("Selected", BLUE, selected), ("Other", GREY, ~selected)):
        shown = chosen[genes]
        style = {
            "s": 8,
            "linewidths": 0,
            "rasterized": True,
            "label": f"{label} ({chosen.sum():,})",
        }
        panel.scatter(ranks[shown], deviances[genes[shown]], color=color, **style)  # type: ignore[arg-type]
    names = "\n".join(f"{rank}  {literal(name)}" for rank, name in enumerate(leading, start=1))
    panel.text(0.03, 0.03, names, transform=panel.transAxes, fontsize=TEXT_POINTS - 1, va="bottom")
    label = column.replace("_", " ").capitalize()
    panel.set(xscale="log", yscale="log", xlabel="Rank of the gene", ylabel=label)
    panel.legend(frameon=False, markerscale=2, loc="upper right", fontsize=TEXT_POINTS)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)
