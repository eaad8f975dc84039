"""The result of a test between conditions, as a table."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from .._adata.differential_results import METHOD, read_genes
from .._adata.genes import GeneSymbols


def differential_expression(
    adata: AnnData,
    group: str | Sequence[str] | None = None,
    *,
    condition: str | Sequence[str] | None = None,
    key: str = METHOD,
    gene_symbols: GeneSymbols = None,
) -> pd.DataFrame:
    """List the genes that `tl.differential_expression` tested.

    Parameters
    ----------
    adata
        Holds the result.
    group
        One group of cells or several. By default all that were tested.
    condition
        One or several of the conditions that were compared with the reference. By default all.
    key
        The result's key.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.

    Returns
    -------
    A row for each gene of each comparison, the most significant first. Genes with too few counts
    in a group have no row there.

    `group`
        The group of cells, or "all" without `groupby`.
    `condition`, `reference`
        What is compared with what. For a numeric condition, its column's name and "".
    `gene`
        The gene. If that is a symbol, a last column `var_name` holds its entry in `var_names`.
    `log2_fold_change`
        Positive if the gene is higher in `condition`. For a numeric condition, the change per unit.
    `log2_cpm`
        The average expression in the group, in counts per million.
    `f_statistic`, `p_value`
        The quasi-likelihood F-test.
    `p_adjusted`
        The false discovery rate within this comparison, by Benjamini and Hochberg's method.
    """
    return read_genes(adata, key, group=group, condition=condition, gene_symbols=gene_symbols)
