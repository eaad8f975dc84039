"""From a list of features, as 10x writes it, to an AnnData of genes, as scanpy makes it."""

import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

_OTHER_TYPES = "capture|peaks|custom|protein expression"  # antibodies, guides, tags and so on


def from_features(matrix: sparse.csr_matrix, obs: pd.DataFrame, features: pd.DataFrame) -> AnnData:
    """Keep the features that measure gene expression, and name them by their symbols.

    `features` is indexed by id, and may have the columns `name` and `feature_type`.
    """
    var = features.rename(columns={"feature_type": "feature_types"})
    if "feature_types" in var:
        is_other = var["feature_types"].astype(str).str.contains(_OTHER_TYPES, case=False)
        if is_other.any() and not is_other.all():
            matrix, var = matrix[:, ~is_other.to_numpy()], var[~is_other]
    if "name" in var:
        ids, symbols = var.index, var["name"].astype(object).fillna("")
        names = pd.Index([str(symbol) or id_ for symbol, id_ in zip(symbols, ids, strict=True)])
        var = var.drop(columns="name").assign(gene_ids=ids).set_axis(make_index_unique(names))
    return AnnData(matrix, obs, var)
