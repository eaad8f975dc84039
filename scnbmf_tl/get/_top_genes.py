"""The genes that mark each factor."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_integer
from .._adata.factors import comparable_factors, fitted_blocks, read_any_fit
from .._adata.genes import GeneSymbols, gene_names
from .._adata.nmf_batches import read_batches
from .._adata.results import StoredFit
from .._core.gene_regression import regress_genes
from .._core.nmf.scores import row_shares, specificity

Ranking: TypeAlias = Literal["specificity", "loading", "regression"] | None


def gene_scores(
    adata: AnnData,
    key: str | None = None,
    *,
    by: Ranking = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: GeneSymbols = None,
) -> pd.DataFrame:
    """Return the scores by which `get.top_genes` ranks genes, for gene-set tools.

    Parameters
    ----------
    adata, key, by, layer, use_raw, gene_symbols
        As in `get.top_genes`.

    Returns
    -------
    Genes x factors, with columns 0, 1, and so on. A higher score marks the factor more. The genes
    are those of the fit, or for a regression all that vary. decoupler takes the transpose.
    """
    scores, scored = _score(adata, read_any_fit(adata, key), by, layer, use_raw)
    names = gene_names(adata, gene_symbols)[scored]
    return pd.DataFrame(scores, names).rename_axis(columns="factor")


def top_genes(
    adata: AnnData,
    key: str | None = None,
    *,
    n_genes: int = 10,
    direction: Literal["up", "down", "both"] = "up",
    by: Ranking = None,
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
    if fit.slots.method != "nbmf" and by != "regression" and direction != "up":
        raise ValueError(
            f"The loadings of {fit.slots.key!r} are never negative, so `direction={direction!r}` "
            "has no meaning. Leave it out."
        )
    scores, scored = _score(adata, fit, by, layer, use_raw)
    descending = {"up": -scores, "down": scores, "both": -np.abs(scores)}[direction]
    best = np.argsort(descending, axis=0, kind="stable")[:n_genes]
    names = gene_names(adata, gene_symbols).to_numpy()[scored][best]
    weights = scores if by == "regression" else fit.loadings[scored]
    names[np.take_along_axis(weights, best, axis=0) == 0] = ""
    return pd.DataFrame(names).rename_axis(columns="factor")


def _score(
    adata: AnnData, fit: StoredFit, by: Ranking, layer: str | None, use_raw: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the genes that have them, and which those are."""
    signed = fit.slots.method == "nbmf"
    if by is not None:
        check_choice("by", by, ("loading", "regression", *(() if signed else ("specificity",))))
    if by == "regression":
        return _regression(adata, fit, layer, use_raw)
    if signed or by == "loading":
        return fit.loadings[fit.used], fit.used
    # In the matrix's own units: among scaled genes, a rare one would outrank the known markers.
    profiles = row_shares(fit.loadings[fit.used].T).T
    # Runs kept side by side repeat each other's factors, so a factor's rivals are its own run's.
    return np.hstack([specificity(run) for run in np.hsplit(profiles, _n_runs(fit))]), fit.used


def _regression(
    adata: AnnData, fit: StoredFit, layer: str | None, use_raw: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the genes that vary, and which those are."""
    factors, cells = comparable_factors(adata, fit)
    blocks = (block for _, block in fitted_blocks(adata, fit, layer, use_raw))
    keys = [] if fit.uns.get("projected") else fit.uns["params"].get("batch_key")
    batches = None if fit.slots.method == "nbmf" else read_batches(adata, keys, cells)
    scores = regress_genes(
        blocks,
        factors,
        cells,
        n_runs=_n_runs(fit),
        log=fit.slots.method == "nbmf",
        batches=batches.codes if batches else None,
    )[: adata.n_vars]
    varies = np.isfinite(scores).all(axis=1)
    return scores[varies], varies


def _n_runs(fit: StoredFit) -> int:
    return fit.loadings.shape[1] // int(fit.uns["params"]["n_comps"])
