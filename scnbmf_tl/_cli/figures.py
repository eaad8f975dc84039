"""The main figures, as PDF and PNG."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import scanpy as sc
from anndata import AnnData

from .. import pl

_NAMES = ("consensus", "map", "usage", "loadings", "volcano")
_VOLCANOES_PER_FIGURE = 24
FIGURE_FILES = [f"figures/{name}.{kind}" for name in _NAMES for kind in ("pdf", "png")]


def write_figures(
    adata: AnnData, key: str, labels: Sequence[str], gene_symbols: str | None, folder: Path
) -> None:
    """Draw a result into the subfolder `figures`. The first transferred label colours the map."""
    (folder / "figures").mkdir()
    # Type 42 keeps a PDF's text editable.
    with plt.rc_context({"pdf.fonttype": 42}), plt.ioff():
        for name, figure in _draw(adata, key, labels, gene_symbols):
            for kind in ("pdf", "png"):
                figure.savefig(folder / "figures" / f"{name}.{kind}", dpi=200, bbox_inches="tight")
            plt.close(figure)


def _draw(
    adata: AnnData, key: str, labels: Sequence[str], gene_symbols: str | None
) -> Iterator[tuple[str, Any]]:
    method = adata.uns[key]["method"]
    if method == "consensus_rank":
        yield "consensus", pl.consensus(adata, key, return_fig=True)
        return
    if method == "differential_expression":
        tested = adata.uns[key]["comparisons"].query("skipped == ''")
        groups = list(tested["group"].unique())
        size = max(_VOLCANOES_PER_FIGURE // tested["condition"].nunique(), 1)
        for number, start in enumerate(range(0, len(groups), size), 1):
            some = groups[start : start + size]
            figure = pl.volcano(adata, key, group=some, gene_symbols=gene_symbols, return_fig=True)
            yield f"volcano{number if start else ''}", figure
        return
    if method != "nbmf":
        yield "usage", pl.usage(adata, key, gene_symbols=gene_symbols, return_fig=True)
    elif (places := adata.obsm.get(f"X_{key}_umap")) is not None:
        # scanpy stores its colours in the object that it plots.
        column = f"{labels[0]}_predicted" if labels else f"{key}_cluster"
        title = "Label" if labels else "Cluster"
        cells = AnnData(obs=adata.obs[[column]].set_axis([title], axis=1))
        cells.obsm["X_umap"] = places
        figure = sc.pl.umap(cells, color=title, return_fig=True)
        figure.axes[0].collections[0].set_rasterized(True)
        yield "map", figure
    yield "loadings", pl.loadings(adata, key, gene_symbols=gene_symbols, return_fig=True)
