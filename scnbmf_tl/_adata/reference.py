"""Matching a query's genes to those of a fitted reference, by name or by id."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .feedback import warn
from .inputs import read_column
from .results import StoredFit, read_slot

_LEAST_OVERLAP = 0.5
# Where Cell Ranger, CELLxGENE, Seurat and Bioconductor keep genes' other names, in lower case.
_NAME_COLUMNS = frozenset(
    [
        "gene_ids",
        "gene_id",
        "geneid",
        "ensembl_id",
        "ensembl",
        "ensemblid",
        "feature_id",
        "id",
        "accession",
        "gene_symbols",
        "gene_symbol",
        "symbol",
        "feature_name",
        "gene_name",
        "gene_names",
        "gene",
        "name",
        "features",
    ]
)
# Another pair of columns must match this many times as many genes as `var_names` do.
_CLEARLY_MORE = 1.02


class GeneMatch(NamedTuple):
    """Where the query's genes are in the reference."""

    positions: np.ndarray  # for each of the query's genes; -1 if the reference lacks it
    used: np.ndarray  # which of the query's genes the model has

    @property
    def fitted(self) -> np.ndarray:
        """The reference's positions of the `used` genes, in the query's order."""
        return self.positions[self.used]

    def missing(self, fit: StoredFit) -> np.ndarray:
        """Return the reference's positions of the fitted genes that the query lacks."""
        return np.setdiff1d(np.flatnonzero(fit.used), self.fitted)


def name_columns(adata: AnnData) -> list[str]:
    """List the columns of `var` that hold genes' symbols or ids."""
    return [name for name in adata.var.columns if str(name).lower() in _NAME_COLUMNS]


def check_whole(adata: AnnData, key: str, entry: Mapping[str, Any]) -> None:
    """Refuse as a reference a fit that no longer has all the genes that it was fitted on."""
    if entry.get("other_genes"):
        raise ValueError(
            f"adata.uns[{key!r}] is a projection of data with other genes than its reference's. "
            "Use that reference instead."
        )
    n_fitted = read_slot(adata, "var", f"{key}_used", False).sum()
    # The first release didn't record how many genes it fitted.
    if adata.n_vars != entry["n_genes"] and n_fitted != entry.get("n_fitted_genes"):
        raise ValueError(
            f"The reference had {entry['n_genes']:,} genes when {key!r} was fitted, and has "
            f"{adata.n_vars:,} now. Pass it as it was before its genes were subset, or fit again."
        )


def match_genes(query: AnnData, reference: AnnData, fit: StoredFit) -> GeneMatch:
    """Match genes by whichever names the two share, or refuse with examples."""
    check_whole(reference, fit.slots.key, fit.uns)
    found = [_positions(*pair) for pair in product(_all_names(query), _all_names(reference))]
    overlaps = np.array([fit.used[positions[positions >= 0]].sum() for positions in found], float)
    overlaps[0] *= _CLEARLY_MORE
    if overlaps.argmax() == 0:
        _refuse_duplicates(query=query, reference=reference)
    positions = found[overlaps.argmax()]
    match = GeneMatch(positions, used=(positions >= 0) & fit.used[positions])
    missing = reference.var_names[match.missing(fit)]
    if len(missing) > (1 - _LEAST_OVERLAP) * fit.used.sum():
        raise ValueError(
            f"The query has only {match.used.sum():,} of the model's {fit.used.sum():,} genes, and "
            f"half are needed. It lacks {_examples(missing)}, and its own are named like "
            f"{_examples(query.var_names[~match.used])}. Give both the same kind of `var_names` "
            "(symbols or Ensembl ids), or fit the reference on the genes that they share."
        )
    if len(missing):
        warn(
            f"The query lacks {len(missing):,} of the model's {fit.used.sum():,} genes, such as "
            f"{_examples(missing)}. Its cells are placed by the others."
        )
    return match


def drop_padding(query: AnnData, match: GeneMatch, padded: np.ndarray, fit: StoredFit) -> GeneMatch:
    """Treat the `padded` genes, which are zero in every cell, as if the query lacked them."""
    left = GeneMatch(np.where(padded, -1, match.positions), match.used & ~padded)
    problem = (
        f"The query has no count of {(match.used & padded).sum():,} of the model's "
        f"{fit.used.sum():,} genes, such as {_examples(query.var_names[match.used & padded])}, "
        "though the model expects many. They seem to be missing genes that were filled with zeros"
    )
    if left.used.sum() < _LEAST_OVERLAP * fit.used.sum():
        raise ValueError(
            f"{problem}, and half of the genes are needed. Fit the reference on the genes that "
            "the two share."
        )
    warn(f"{problem}, so its cells are placed by the others.")
    return left


def _all_names(adata: AnnData) -> list[pd.Index]:
    columns = (read_column(adata, "var", name) for name in name_columns(adata))
    named = [pd.Series(adata.var_names), *(column.astype("string") for column in columns)]
    # An Ensembl id's version differs between releases.
    return [pd.Index(names.str.replace(r"^(ENS\w+)\.\d+$", r"\1", regex=True)) for names in named]


def _positions(own: pd.Index, known: pd.Index) -> np.ndarray:
    """Find each name among the `known` ones. A name that repeats on either side has no match."""
    clear = np.flatnonzero(~known.duplicated(keep=False) & known.notna())
    positions = np.append(clear, -1)[known[clear].astype(object).get_indexer(own.astype(object))]
    return np.where(own.duplicated(keep=False), -1, positions)


def _refuse_duplicates(**roles: AnnData) -> None:
    for role, adata in roles.items():
        if not adata.var_names.is_unique:
            raise ValueError(
                f"The {role} has duplicate gene names, such as "
                f"{_examples(adata.var_names[adata.var_names.duplicated()].unique())}. Call "
                "`var_names_make_unique()` on it."
            )


def _examples(names: pd.Index) -> list[str]:
    return names[:3].tolist()
