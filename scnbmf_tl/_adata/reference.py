"""Matching a query's genes to those of a fitted reference."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .feedback import warn
from .results import StoredFit

_LEAST_OVERLAP = 0.5


class Match(NamedTuple):
    """Where the query's genes are in the reference."""

    positions: np.ndarray  # for each of the query's genes; -1 if the reference lacks it
    used: np.ndarray  # which of the query's genes the model has

    @property
    def fitted(self) -> np.ndarray:
        """The reference's positions of the `used` genes, in the query's order."""
        return self.positions[self.used]


def check_whole(adata: AnnData, key: str, entry: Mapping[str, Any]) -> None:
    """Refuse as a reference a fit that no longer has the genes that it was made with."""
    if entry.get("other_genes"):
        raise ValueError(
            f"adata.uns[{key!r}] is a projection of data with other genes than its reference's. "
            "Use that reference instead."
        )
    if adata.n_vars != entry["n_genes"]:
        raise ValueError(
            f"The reference had {entry['n_genes']:,} genes when {key!r} was fitted, and has "
            f"{adata.n_vars:,} now. Pass it as it was before its genes were subset, or fit again."
        )


def match_genes(query: AnnData, reference: AnnData, fit: StoredFit) -> Match:
    """Match genes by name, or refuse with examples."""
    check_whole(reference, fit.slots.key, fit.uns)
    for role, adata in (("query", query), ("reference", reference)):
        if not adata.var_names.is_unique:
            raise ValueError(
                f"The {role} has duplicate gene names, such as "
                f"{_examples(adata.var_names[adata.var_names.duplicated()].unique())}. Call "
                "`var_names_make_unique()` on it."
            )
    positions = reference.var_names.get_indexer(query.var_names)
    used, n_fitted = (positions >= 0) & fit.used[positions], int(fit.used.sum())
    missing = reference.var_names[fit.used].difference(query.var_names, sort=False)
    if used.sum() < _LEAST_OVERLAP * n_fitted:
        raise ValueError(
            f"The query has only {used.sum():,} of the model's {n_fitted:,} genes, and half are "
            f"needed. It lacks {_examples(missing)}, and its own are named like "
            f"{_examples(query.var_names[~used])}. Give both the same kind of `var_names` (symbols "
            "or Ensembl ids), or fit the reference on the genes that they share."
        )
    if len(missing):
        warn(
            f"The query lacks {len(missing):,} of the model's {n_fitted:,} genes, such as "
            f"{_examples(missing)}. Its cells are placed by the others."
        )
    return Match(positions, used)


def _examples(names: pd.Index) -> list[str]:
    return names[:3].tolist()
