"""The genes that mark each factor."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_integer
from .._adata.nmf_results import fitted_loadings
from .._adata.results import StoredFit, read_fit
from .._core.nmf.scores import specificity

_METHODS = ("nbmf", "nmf", "nsnmf")


def top_genes(
    adata: AnnData,
    key: str | None = None,
    *,
    n_genes: int = 10,
    direction: Literal["up", "down", "both"] = "up",
    by: Literal["specificity", "loading"] | None = None,
) -> pd.DataFrame:
    """List the genes that mark each factor of a stored fit.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nbmf`, `tl.nmf`, `tl.nsnmf` or `tl.consensus_rank`.
    key
        The fit's key. By default the only fit stored, or "nbmf" among several.
    n_genes
        How many genes to list for each factor; at most as many as the fit used.
    direction
        For signed (nbmf) loadings: the highest first, the lowest first, or the largest in size.
    by
        "specificity", the default for non-negative fits, favours genes that load much more on
        this factor than on any other, so that genes high everywhere don't top every list.
        "loading" ranks by the loading itself, and is the only choice for nbmf.

    Returns
    -------
    Gene names, best first, with one column for each factor: 0, 1, and so on.
    """
    n_genes = check_integer("n_genes", n_genes, least=1)
    check_choice("direction", direction, ("up", "down", "both"))
    fit = read_fit(adata, _default_key(adata) if key is None else key, _METHODS)
    signed = fit.slots.method == "nbmf"
    if by is not None:
        check_choice("by", by, ("loading",) if signed else ("specificity", "loading"))
    if not signed and direction != "up":
        raise ValueError(
            f"The loadings of {fit.slots.key!r} are never negative, so `direction={direction!r}` "
            "has no meaning. Leave it out."
        )
    scores = fit.loadings[fit.used] if signed or by == "loading" else _specificity(adata, fit)
    descending = {"up": -scores, "down": scores, "both": -np.abs(scores)}[direction]
    best = np.argsort(descending, axis=0, kind="stable")[:n_genes]
    return pd.DataFrame(adata.var_names.to_numpy()[fit.used][best]).rename_axis(columns="factor")


def _default_key(adata: AnnData) -> str:
    keys = [
        key
        for key, entry in adata.uns.items()
        if isinstance(entry, Mapping) and "slots" in entry and entry.get("method") in _METHODS
    ]
    if len(keys) > 1 and "nbmf" not in keys:
        raise ValueError(f"adata holds several fits. Pass one of {keys} as `key`.")
    return keys[0] if len(keys) == 1 else "nbmf"


def _specificity(adata: AnnData, fit: StoredFit) -> np.ndarray:
    # Runs kept side by side repeat each other's factors, so a factor's rivals are its own run's.
    loadings = fitted_loadings(adata, fit)
    n_runs = loadings.shape[1] // fit.uns["params"]["n_comps"]
    return np.hstack([specificity(run) for run in np.hsplit(loadings, n_runs)])
