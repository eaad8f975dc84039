"""The members of each bicluster, as a table."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.nmf_results import read_biclusters


def biclusters(adata: AnnData, key: str = "nsnmf") -> pd.DataFrame:
    """List the genes and samples of each bicluster that `tl.biclusters` found.

    Parameters
    ----------
    adata
        Holds the biclusters.
    key
        The fit's key.

    Returns
    -------
    One row for each member, with its `factor`, `kind` ("gene" or "sample"), `name` and `weight`
    (the loading or the usage). Rows are sorted by factor, kind and falling weight.
    """
    fit, members = read_biclusters(adata, key)
    tables = []
    for kind, names, weights, chosen in (
        ("gene", adata.var_names, fit.loadings, members.genes),
        ("sample", adata.obs_names, fit.factors, members.samples),
    ):
        rows, factors = np.nonzero(chosen)
        columns = {"factor": factors, "kind": kind, "name": names[rows], "weight": weights[chosen]}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values(
        ["factor", "kind", "weight"], ascending=[True, True, False], ignore_index=True
    )
