"""The common dispersion, and its trend in abundance, from the genes' likelihood curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .likelihood import maximise
from .nodes import NodeCounts, fit_rates
from .smoothing import local_fit

TREND_GENES = 2000
# Genes with fewer counts say too little about their dispersion.
_LEAST_TOTAL = 5
# Added to each count before abundance is measured, as in edgeR's average log CPM.
_PRIOR_COUNT = 2


class Trend(NamedTuple):
    """What genes of like abundance share. Curves are log-likelihoods along `GRID`."""

    values: np.ndarray  # each gene's trended dispersion
    common: float
    abundance: np.ndarray  # log2 of each gene's count in a library of size 1
    totals: np.ndarray  # each gene's counts
    informative: np.ndarray  # the genes with enough counts
    curves: np.ndarray  # of those, or of a selection if they are many
    anchors: np.ndarray  # increasing abundances
    shared_curves: np.ndarray  # the local mean of the curves at each anchor


def fit_trend(
    pooled: NodeCounts,
    n_genes: int,
    curves_of: Callable[[np.ndarray], np.ndarray],
    most_genes: int,
) -> Trend:
    """Find the peak of the curves' sum, and of their local means (McCarthy et al. 2012).

    `pooled` holds all rows as one group. `curves_of` gives the curves of some genes under the
    caller's model of the means, and is asked for at most `most_genes`.
    """
    totals = np.zeros(n_genes)
    totals[pooled.genes] = pooled.counts.sum(axis=0).astype(np.float32)  # rounds off nodes' error
    informative = np.flatnonzero(totals >= min(_LEAST_TOTAL, totals.max()))
    by_total = informative[np.argsort(totals[informative], kind="stable")]
    ranks = np.linspace(0, len(by_total) - 1, min(len(by_total), most_genes))
    selected = np.sort(by_total[ranks.round().astype(int)])
    curves = curves_of(selected)
    common = maximise(curves.sum(axis=0, keepdims=True)).item()
    abundance = _abundance(pooled, n_genes, common)
    span = 0.25 + 0.75 * np.sqrt(50 / len(informative))
    anchors, shared = local_fit(abundance[selected], curves, span, linear=False)
    values = np.exp(np.interp(abundance, anchors, np.log(maximise(shared))))
    return Trend(values, common, abundance, totals, informative, curves, anchors, shared)


def _abundance(pooled: NodeCounts, n_genes: int, dispersion: float) -> np.ndarray:
    """Return log2 of each gene's fitted rate after adding a prior count in proportion to depth."""
    counts = np.tile(_PRIOR_COUNT * pooled.cells * pooled.nodes.library_sizes, n_genes)
    counts[:, pooled.genes] += pooled.counts
    return np.log2(fit_rates(pooled._replace(genes=np.arange(n_genes), counts=counts), dispersion))
