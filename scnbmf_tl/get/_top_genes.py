"""The genes that mark each factor."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_integer
from .._adata.factors import comparable_factors, fitted_blocks, read_any_fit
from .._adata.genes import GeneSymbols, gene_names
from .._adata.nmf_results import fitted_loadings
from .._adata.results import StoredFit
from .._core.gene_regression import regress_genes
from .._core.nmf.scores import specificity


def top_genes(
    adata: AnnData,
    key: str | None = None,
    *,
    n_genes: int = 10,
    direction: Literal["up", "down", "both"] = "up",
    by: Literal["specificity", "loading", "regression"] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: GeneSymbols = None,
) -> pd.DataFrame:
    """List the genes that mark each factor of a stored fit.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nbmf`, `tl.nmf`, `tl.nsnmf` or `tl.consensus_rank`.
    key
        The fit's key. By default the only fit stored, or "nbmf" among several.
    n_genes
        How many genes to list for each factor; at most as many as can be scored.
    direction
        For nbmf's loadings and for any regression: the highest first, the lowest first, or the
        largest in size.
    by
        "specificity", the default for non-negative fits, favours genes that load much more on
        this factor than on any other, so that genes high everywhere don't top every list.
        "loading" ranks by the loading itself, and is the default for nbmf. "regression" also
        scores the genes that the fit left out: it reads the fit's layer, and regresses each gene's
        standardised expression on the factors.
    layer, use_raw
        For a regression: where the fitted values are now, if they have been moved since the fit.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.

    Returns
    -------
    Gene names, best first, with one column for each factor: 0, 1, and so on. A gene whose weight
    is exactly zero, as many are under `l1`, marks nothing: its place holds "".
    """
    n_genes = check_integer("n_genes", n_genes, least=1)
    check_choice("direction", direction, ("up", "down", "both"))
    fit = read_any_fit(adata, key)
    signed = fit.slots.method == "nbmf"
    if by is not None:
        check_choice("by", by, ("loading", "regression", *(() if signed else ("specificity",))))
    if not signed and by != "regression" and direction != "up":
        raise ValueError(
            f"The loadings of {fit.slots.key!r} are never negative, so `direction={direction!r}` "
            "has no meaning. Leave it out."
        )
    if by == "regression":
        scores, scored = _regression(adata, fit, layer, use_raw)
    elif signed or by == "loading":
        scores, scored = fit.loadings[fit.used], fit.used
    else:
        scores, scored = _specificity(adata, fit), fit.used
    descending = {"up": -scores, "down": scores, "both": -np.abs(scores)}[direction]
    best = np.argsort(descending, axis=0, kind="stable")[:n_genes]
    names = gene_names(adata, gene_symbols).to_numpy()[scored][best]
    weights = scores if by == "regression" else fit.loadings[scored]
    names[np.take_along_axis(weights, best, axis=0) == 0] = ""
    return pd.DataFrame(names).rename_axis(columns="factor")


def _specificity(adata: AnnData, fit: StoredFit) -> np.ndarray:
    # Runs kept side by side repeat each other's factors, so a factor's rivals are its own run's.
    runs = np.hsplit(fitted_loadings(adata, fit), _n_runs(fit))
    return np.hstack([specificity(run) for run in runs])


def _regression(
    adata: AnnData, fit: StoredFit, layer: str | None, use_raw: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the genes that vary, and which those are."""
    factors, cells = comparable_factors(adata, fit)
    blocks = (block for _, block in fitted_blocks(adata, fit, layer, use_raw))
    scores = regress_genes(
        blocks, factors, cells, n_runs=_n_runs(fit), log=fit.slots.method == "nbmf"
    )[: adata.n_vars]
    varies = np.isfinite(scores).all(axis=1)
    return scores[varies], varies


def _n_runs(fit: StoredFit) -> int:
    return fit.loadings.shape[1] // int(fit.uns["params"]["n_comps"])
