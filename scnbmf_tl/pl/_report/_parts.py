"""One run of a non-negative fit, as arrays and as the page's data."""

from typing import Any, NamedTuple

import numpy as np

from ..._adata.factors import used_cells
from ..._adata.nmf_results import METHODS, fitted_loadings, labelling_factors, read_biclusters
from ..._adata.results import StoredFit, read_fit, spread
from ..._core.nmf.scores import row_shares
from ._colorings import Coloring, cluster_coloring, renamed
from ._factors import group_means, rank_markers
from ._packing import pack_weights
from ._study import Study

# Programmes that every run finds score above 0.9, and those that come and go about 0.5.
LEAST_STABILITY = 0.8
# A factor of single cells that so few of them use is more likely a doublet or an outlier.
_FEWEST_CELLS = 5
_RULES = {"kim_park": "Kim and Park", "carmona_saez": "Carmona-Saez"}


class Side(NamedTuple):
    """The cells or the genes of a fit."""

    weights: np.ndarray  # all items x factors
    used: np.ndarray
    members: np.ndarray | None  # of the stored biclusters


class Parts(NamedTuple):
    """One run of a non-negative fit: the best, if several were kept."""

    stored: StoredFit
    word: str  # what a factor is called
    cells: Side
    genes: Side
    markers: list[np.ndarray]  # each factor's genes, best first
    shares: np.ndarray  # of each cell's total: cells x factors
    stability: np.ndarray | None

    def led_by(self, factor: int) -> np.ndarray:
        """Mark the cells whose largest factor this is."""
        return self.cells.used & (self.cells.weights.argmax(axis=1) == factor)


def read_parts(study: Study, key: str) -> Parts:
    """Find a fit's best run, and its biclusters if it has them."""
    adata = study.adata
    fit = read_fit(adata, key, METHODS)
    run = labelling_factors(fit.uns)
    cells = Side(fit.factors[:, run], used_cells(adata, fit), members=None)
    genes = Side(spread(fitted_loadings(adata, fit), fit.used)[:, run], fit.used, members=None)
    if "biclusters" in fit.uns:
        members = read_biclusters(adata, key)[1]
        cells = cells._replace(members=members.samples[:, run])
        genes = genes._replace(members=members.genes[:, run])
    stability = fit.uns.get("factor_stability")
    return Parts(
        stored=fit,
        word="programme" if study.unit == "cell" or stability is not None else "factor",
        cells=cells,
        genes=genes,
        markers=rank_markers(study, fit)[run],
        shares=row_shares(cells.weights),
        stability=None if stability is None else np.nan_to_num(stability),
    )


def find_unstable(parts: Parts) -> list[int]:
    """List the factors that restarts disagree on."""
    if parts.stability is None:
        return []
    return np.flatnonzero(parts.stability < LEAST_STABILITY).tolist()


def find_narrow(study: Study, parts: Parts) -> list[int]:
    """List the factors that are the largest in next to no cell, and a major part of as few."""
    if parts.stored.uns.get("projected"):  # a query needn't use all of a reference's factors
        return []
    fewest = _FEWEST_CELLS if study.unit == "cell" else 2
    # A factor that many cells use a little, such as the cell cycle, leads in none but is real.
    n_users = (parts.shares >= parts.shares.max(axis=0) / 4).sum(axis=0)
    return [
        factor
        for factor, n in enumerate(n_users)
        if n < fewest and parts.led_by(factor).sum() < fewest
    ]


def describe_parts(study: Study, parts: Parts, clusters: Coloring | None = None) -> dict[str, Any]:
    """Lay out a fit. By default its `clusters` are each cell's largest factor."""
    fit, used = parts.stored, parts.cells.used
    largest = cluster_coloring(study.adata.obs[fit.slots.column("cluster")], len(parts.markers))
    largest = renamed(largest, f"largest {parts.word}", study.annotations)
    own = [largest] if clusters is None else [clusters]
    unstable, narrow = find_unstable(parts), find_narrow(study, parts)
    factors = [
        {
            "ranking": ranking,
            "share": float(parts.shares[used, factor].mean()),
            "stability": None if parts.stability is None else float(parts.stability[factor]),
            "unstable": factor in unstable,
            "narrow": factor in narrow,
            "cells": _describe_side(parts.cells, factor),
            "genes": _describe_side(parts.genes, factor),
        }
        for factor, ranking in enumerate(parts.markers)
    ]
    return {
        "key": fit.slots.key,
        "word": parts.word,
        "signed": False,
        "used": used.astype(np.uint8),
        "largest": largest,
        "clusters": own,
        "groups": [group_means(parts.shares, used, each) for each in [*study.annotations, *own]],
        "factors": factors,
        "rules": _name_rules(fit),
    }


def bicluster_params(parts: Parts) -> dict[str, Any]:
    """Return the settings of a fit's biclusters, if it has any."""
    return dict(parts.stored.uns.get("biclusters", {}))


def _describe_side(side: Side, factor: int) -> dict[str, Any]:
    stored = None if side.members is None else side.members[:, factor].astype(np.uint8)
    return pack_weights(side.weights[:, factor]) | {"stored": stored}


def _name_rules(fit: StoredFit) -> dict[str, str] | None:
    """Say how each side of the stored biclusters was chosen."""
    if (settings := fit.uns.get("biclusters")) is None:
        return None

    def name(threshold: float | None) -> str:
        if threshold is None and settings["rule"] in _RULES:
            return _RULES[settings["rule"]]
        return f"threshold of {100 * (0.5 if threshold is None else threshold):g}%"

    return {
        "genes": name(settings.get("gene_threshold")),
        "cells": name(settings.get("sample_threshold")),
    }
