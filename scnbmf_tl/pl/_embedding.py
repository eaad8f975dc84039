"""Factors on a map of the cells."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.ticker import PercentFormatter

from .._adata.factors import comparable_factors, read_any_fit
from .._adata.genes import GeneSymbols
from .._adata.stream import choose_sample
from ..get import top_genes
from ._factors import PANELS_PER_ROW, choose_factors
from ._figure import TEXT_POINTS, Drawn, finish, literal

_MOST_CELLS = 100_000


def factors(
    adata: AnnData,
    key: str | None = None,
    *,
    basis: str | None = None,
    factors: int | Sequence[int] | None = None,
    size: float | None = None,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Colour a UMAP, or spatial coordinates, by each factor.

    Each panel has the factor's number, from 0 as in all our tables, and its top genes. scanpy
    numbers the axes of an embedding from 1, so its "nbmf_factors1" is factor 0.

    Parameters
    ----------
    adata, key, gene_symbols
        As in `get.top_genes`. Usages are shown as shares of the cell's total, and nbmf's factors
        about their mean. Of more than 100,000 cells a fixed random sample is drawn.
    basis
        The coordinates in `obsm`, with or without "X_". By default "umap", or else "spatial", or
        else the map of `tl.cluster_cells`.
    factors
        Which factors. By default the first 8.
    size
        The area of a cell's dot, in points.
    show, return_fig
        As in scanpy's plots.
    """
    fit = read_any_fit(adata, key)
    values, used = comparable_factors(adata, fit)
    chosen = choose_factors(factors, values.shape[1])
    slot = _find_basis(adata, basis, fit.slots.key)
    places = np.asarray(adata.obsm[slot], dtype=float)[:, :2]
    cells = np.flatnonzero(used & np.isfinite(places).all(axis=1))
    # In random order, so that no batch is drawn over the others.
    cells = np.random.default_rng(0).permutation(cells[choose_sample(len(cells), _MOST_CELLS, 0)])
    genes = top_genes(adata, fit.slots.key, n_genes=3, gene_symbols=gene_symbols)

    n_columns = min(len(chosen), PANELS_PER_ROW)
    n_rows, signed = math.ceil(len(chosen) / n_columns), fit.slots.method == "nbmf"
    figure, panels = plt.figure(figsize=(3 * n_columns, 2.7 * n_rows), layout="constrained"), []
    for place, factor in enumerate(chosen, start=1):
        panel, own = figure.add_subplot(n_rows, n_columns, place), values[cells, factor]
        reach = np.quantile(np.abs(own), 0.998) or np.abs(own).max() or 1
        dots = panel.scatter(
            places[cells, 0],
            places[cells, 1],
            s=size or np.clip(15_000 / len(cells), 0.3, 25),
            c=own,
            cmap="RdBu_r" if signed else "viridis",
            vmin=-reach if signed else 0,
            vmax=reach,
            linewidths=0,
            rasterized=True,
        )
        names = ", ".join(literal(name) for name in genes[factor] if name)
        panel.set_title(f"Factor {factor}\n{names}", fontsize=TEXT_POINTS + 1)
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set_visible(False)
        if np.array_equal(places, fit.factors[:, :2]):
            panel.set(xlabel="Factor 0", ylabel="Factor 1")
        if slot.endswith("spatial"):  # as in an image, and in scanpy's spatial plots
            panel.set_aspect("equal")
            panel.invert_yaxis()
        bar = figure.colorbar(dots, shrink=0.6, format=None if signed else PercentFormatter(1, 0))
        bar.ax.tick_params(labelsize=TEXT_POINTS)
        panels.append(panel)
    return finish(panels, show=show, return_fig=return_fig)


def _find_basis(adata: AnnData, basis: str | None, key: str) -> str:
    maps = [
        name for name in adata.obsm if np.ndim(adata.obsm[name]) == 2 <= adata.obsm[name].shape[1]
    ]
    # An NMF fit has no map of its own, so it borrows that of the count model.
    defaults = "X_umap", "spatial", "X_spatial", f"X_{key}_umap", "X_nbmf_umap"
    for name in defaults if basis is None else (basis, f"X_{basis}"):
        if name in maps:
            return name
    raise KeyError(
        f"adata.obsm has no {basis or 'umap'!r} coordinates. Run `sc.tl.umap`, or pass one of "
        f"{maps} as `basis`."
    )
