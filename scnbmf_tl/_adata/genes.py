"""What genes are called, which are RNA, and where they are in `raw`."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from .inputs import read_column

GeneSymbols: TypeAlias = str | Literal[False] | None

GENE_EXPRESSION = "Gene Expression"
_ITS_SPELLINGS = ("gene expression", "gene_expression", "gex", "rna")


def gene_names(adata: AnnData, gene_symbols: GeneSymbols = None) -> pd.Index:
    """Return the name to show for each gene. Names may repeat.

    They come from the column `gene_symbols` of `var`, by default CELLxGENE's "feature_name" if it
    is there. A gene with no symbol, and with False every gene, is shown by its `var_names` entry.
    """
    if gene_symbols is None and "feature_name" in adata.var.columns:
        gene_symbols = "feature_name"
    if gene_symbols is None or gene_symbols is False:
        return adata.var_names
    symbols = read_column(adata, "var", gene_symbols).astype("string").to_numpy(object, na_value="")
    return pd.Index(np.where(symbols == "", adata.var_names.to_numpy(), symbols))


def feature_types(adata: AnnData) -> np.ndarray:
    """Return each feature's type, as Cell Ranger names it. `adata` may also be a `raw`."""
    types = np.full(adata.n_vars, GENE_EXPRESSION, object)
    if "feature_types" in adata.var.columns:
        given = read_column(adata, "var", "feature_types").astype("string").fillna(GENE_EXPRESSION)
        is_other = ~given.str.lower().isin(_ITS_SPELLINGS).to_numpy()
        types[is_other] = given[is_other]
    return types


def raw_positions(adata: AnnData) -> np.ndarray:
    """Return where each of adata's genes is in `raw`, or -1 if it isn't."""
    own, raw = adata.var_names, adata.raw.var_names
    if "_index" in adata.raw.var.columns:  # where files converted from Seurat keep the names
        raw = pd.Index(adata.raw.var["_index"].astype(str))
    if raw.equals(own):
        return np.arange(len(own))
    if not raw.is_unique:
        # `var_names_make_unique` leaves `raw` alone, so this gives its genes the same names.
        raw = make_index_unique(raw)
    positions = raw.get_indexer(own)
    if not own.is_unique or np.mean(positions >= 0) < 0.5:
        raise ValueError(
            f"The genes of adata, such as {own[:3].tolist()}, can't be matched by name to those of "
            f"adata.raw, such as {raw[:3].tolist()}. Give both the same unique `var_names`, or "
            "make this call on `adata.to_memory().raw.to_adata()`."
        )
    return positions
