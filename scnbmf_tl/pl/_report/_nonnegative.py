"""What the page shows of a non-negative fit, and of a survey of ranks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ... import get
from ..._adata.nmf_results import (
    METHODS,
    fitted_loadings,
    fitted_ranks,
    labelling_factors,
    read_biclusters,
)
from ..._adata.results import StoredFit, read_fit, spread
from ..._core.blocks import evenly_spaced
from ..._core.nmf.consensus import consensus_matrix
from .._consensus import read_consensus
from ._colorings import cluster_coloring
from ._packing import pack_weights

_MOST_MAPPED = 400
_N_MARKERS = 12


class Side(NamedTuple):
    """The samples or the genes of a fit."""

    weights: np.ndarray  # all items x factors
    used: np.ndarray
    members: np.ndarray | None  # of the stored biclusters


class Parts(NamedTuple):
    """One run of a non-negative fit: the best, if several were kept."""

    stored: StoredFit
    columns: np.ndarray  # which of the stored factors
    samples: Side
    genes: Side


def read_parts(adata: AnnData, key: str) -> Parts:
    """Find a fit's best run, and its biclusters if it has them."""
    fit = read_fit(adata, key, METHODS)
    columns = np.arange(fit.factors.shape[1])[labelling_factors(fit.uns)]
    weights = fit.factors, spread(fitted_loadings(adata, fit), fit.used)
    used = adata.obs[fit.slots.column("used")].to_numpy(dtype=bool), fit.used
    members = read_biclusters(adata, key)[1] if "biclusters" in fit.uns else (None, None)
    sides = (
        Side(values[:, columns], chosen, None if inside is None else inside[:, columns])
        for values, chosen, inside in zip(weights, used, members, strict=True)
    )
    return Parts(fit, columns, *sides)


def describe_fit(adata: AnnData, parts: Parts) -> dict[str, Any]:
    """Lay out each factor's weights, members and markers, and the fit's clusters."""
    fit = parts.stored
    markers = get.top_genes(adata, fit.slots.key, n_genes=_N_MARKERS)
    shares = parts.samples.weights.sum(axis=0, dtype=np.float64)
    stability = fit.uns.get("factor_stability")
    factors = [
        {
            "share": float(shares[factor] / (shares.sum() or 1)),
            "stability": None if stability is None else float(np.nan_to_num(stability[column])),
            "markers": [str(gene) for gene in markers[column] if gene],
            "samples": _describe_side(parts.samples, factor),
            "genes": _describe_side(parts.genes, factor),
        }
        for factor, column in enumerate(parts.columns)
    ]
    return {
        "key": fit.slots.key,
        "factors": factors,
        "clusters": cluster_coloring(adata.obs[fit.slots.column("cluster")], len(factors)),
    }


def _describe_side(side: Side, factor: int) -> dict[str, Any]:
    stored = None if side.members is None else side.members[:, factor].astype(np.uint8)
    return {**pack_weights(side.weights[:, factor]), "stored": stored}


def describe_ranks(adata: AnnData, key: str, survey: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Lay out each rank's consensus map and clusters."""
    ranks = []
    for rank in fitted_ranks(survey):
        slots, labels, order = read_consensus(adata, key, rank)
        mapped = evenly_spaced(order, _MOST_MAPPED)
        ranks.append(
            {
                "rank": rank,
                "order": order.astype(np.int32),
                "mapped": mapped.astype(np.int32),
                "percents": np.round(100 * consensus_matrix(labels[mapped])).astype(np.uint8),
                "clusters": cluster_coloring(adata.obs[slots.key], rank),
                "confidence": adata.obs[slots.column("confidence")].to_numpy(np.float32),
            }
        )
    return ranks
