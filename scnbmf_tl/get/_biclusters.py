"""The members of each bicluster, as a table."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.genes import GeneSymbols, gene_names
from .._adata.nmf_results import read_biclusters


def biclusters(
    adata: AnnData, key: str = "nsnmf", *, gene_symbols: GeneSymbols = None
) -> pd.DataFrame:
    """List the genes and samples of each bicluster that `tl.biclusters` found.

    Parameters
    ----------
    adata
        Holds the biclusters.
    key
        The fit's key.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.

    Returns
    -------
    One row for each member, with its `factor`, `kind` ("gene" or "sample"), `name` and `weight`
    (the loading or the usage). Rows are sorted by factor, kind and falling weight.
    """
    fit, members = read_biclusters(adata, key)
    tables = []
    for kind, names, weights, chosen in (
        ("gene", gene_names(adata, gene_symbols), fit.loadings, members.genes),
        ("sample", adata.obs_names, fit.factors, members.samples),
    ):
        rows, factors = np.nonzero(chosen)
        columns = {"factor": factors, "kind": kind, "name": names[rows], "weight": weights[chosen]}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values(
        ["factor", "kind", "weight"], ascending=[True, True, False], ignore_index=True
    )
