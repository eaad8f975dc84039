"""Denoised expression from a negative binomial fit."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_number
from .._adata.design import as_names
from .._adata.factors import fitted_blocks, used_cells
from .._adata.genes import GeneSymbols, gene_names
from .._adata.nb_results import read_cells, read_gene_model
from .._adata.results import read_fit
from .._core.blocks import Matrix, as_sparse, row_slices
from .._core.memory import check_memory
from .._core.nb.model.family import Family


def expression(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    key: str = "nbmf",
    kind: Literal["mean", "pearson"] = "mean",
    covariates: bool = True,
    library_size: float | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: GeneSymbols = None,
) -> pd.DataFrame:
    """Return fitted means or Pearson residuals, as cells x genes. Only these genes are computed.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nbmf`, or a projection. Subset it for fewer cells.
    genes
        Symbols or `var_names` of genes that the fit used. By default all of them.
    key
        The fit's key.
    kind
        `"mean"` is the fitted mean before any dropout. `"pearson"` is the count's distance from its
        expectation, in standard deviations.
    covariates
        Whether to include the batch and covariate terms. Without them every cell is in the average
        batch, which gives batch-corrected means.
    library_size
        Scale the means to this depth, such as 1e4, rather than to each cell's own.
    layer, use_raw
        The counts, for residuals. By default the matrix that was fitted.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.

    Returns
    -------
    A float32 table. Cells that the fit left out have zeros.
    """
    check_choice("kind", kind, ("mean", "pearson"))
    fit = read_fit(adata, key, ["nbmf"])
    used = used_cells(adata, fit)
    positions, names = _find_genes(adata, genes, fit.used, gene_symbols)
    job = f"A table of {adata.n_obs:,} cells x {len(positions):,} genes"
    check_memory(4 * adata.n_obs * len(positions), job, "Name fewer `genes`.")
    model = read_gene_model(adata, fit, positions)
    cells = read_cells(adata, fit, covariates=covariates)
    if library_size is not None:
        if kind == "pearson":
            raise ValueError("Residuals are at each cell's own depth. Leave `library_size` out.")
        size = check_number("library_size", library_size, positive=True)
        if "size_factor_key" in fit.uns["params"]:  # they have a scale of their own
            size *= fit.uns["mean_size"] / fit.uns["mean_total"]
        sizes = np.full(adata.n_obs, size)
        cells = cells._replace(design=cells.design._replace(library_sizes=sizes))

    table = np.empty((adata.n_obs, len(positions)), np.float32)
    for rows in row_slices(*table.shape):
        table[rows] = cells.means(model, rows)
    if kind == "pearson":
        _to_residuals(table, fitted_blocks(adata, fit, layer, use_raw), positions, model.family)
    table[~used] = 0
    return pd.DataFrame(table, adata.obs_names, names, copy=False)


def _find_genes(
    adata: AnnData, genes: str | Sequence[str] | None, used: np.ndarray, gene_symbols: GeneSymbols
) -> tuple[np.ndarray, pd.Index]:
    """Return the genes' positions, and their names as they were asked for."""
    fitted, shown = np.flatnonzero(used), gene_names(adata, gene_symbols)
    if genes is None:
        return fitted, shown[fitted]
    only_ids = fitted[~adata.var_names[fitted].isin(shown[fitted])]
    names, known = as_names("genes", genes), shown[fitted].append(adata.var_names[only_ids])
    if missing := [name for name in names if name not in known]:
        raise KeyError(
            f"The fit didn't use {len(missing)} of these genes, such as {missing[:3]}. Check the "
            "names and `gene_symbols`, or fit again with those genes in `mask_var`."
        )
    found = known.get_indexer_for(pd.Index(names))
    return np.append(fitted, only_ids)[found], known[found]


def _to_residuals(
    means: np.ndarray,
    blocks: Iterable[tuple[slice, Matrix]],
    positions: np.ndarray,
    family: Family,
) -> None:
    for rows, block in blocks:
        counts, own = as_sparse(block[:, positions]), means[rows]
        for piece in row_slices(*own.shape):
            errors = counts[piece].toarray() - family.expectation(own[piece])
            own[piece] = errors / np.sqrt(family.variance(own[piece]) + 1e-30)
