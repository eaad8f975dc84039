"""How much each group of cells uses each gene programme."""

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.factors import comparable_factors
from .._adata.genes import GeneSymbols
from .._adata.inputs import read_column
from .._adata.results import read_fit
from ..get import top_genes
from ._figure import Drawn, finish
from ._grid import MOST_ROWS, share_grid


def usage(
    adata: AnnData,
    key: str = "nmf",
    *,
    groupby: str | None = None,
    gene_symbols: GeneSymbols = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot the mean share of a cell that each factor accounts for, in each group of cells.

    Parameters
    ----------
    adata, key
        A fit of `tl.nmf` or `tl.nsnmf`, or a projection onto one. Each factor is labelled with its
        first gene in `get.top_genes`.
    groupby
        A column of `obs` with at most 100 groups. By default the fit's own clusters. Cells with no
        group are left out.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.
    show, ax, return_fig
        As in scanpy's plots.
    """
    fit = read_fit(adata, key, ("nmf", "nsnmf"))
    shares, cells = comparable_factors(adata, fit)
    name = fit.slots.column("cluster") if groupby is None else groupby
    groups = read_column(adata, "obs", name)[cells]
    if not 0 < groups.nunique() <= MOST_ROWS:
        raise ValueError(
            f"adata.obs[{name!r}] has {groups.nunique():,} groups, and the plot takes 1 to "
            f"{MOST_ROWS}. Choose another column, or cut a measurement into bins with `pd.qcut`."
        )
    means = pd.DataFrame(shares[cells]).groupby(pd.CategoricalIndex(groups), observed=True).mean()
    genes = top_genes(adata, key, n_genes=1, gene_symbols=gene_symbols).iloc[0]
    labels = [f"{gene}  {factor}" for factor, gene in genes.items()]
    panel = share_grid(means.to_numpy(), list(means.index), labels, "Mean usage", ax)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)
