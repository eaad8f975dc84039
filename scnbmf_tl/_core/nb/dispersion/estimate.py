"""From counts to common, trended, tagwise and quasi-likelihood dispersions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from scipy import sparse

from ...groups import group_rows
from .likelihood import maximise, profile_likelihoods
from .moments import MIN_DISPERSION
from .nodes import Table, fit_rates, place_nodes, tabulate
from .quasi import fit_quasi, quasi_to_dispersion
from .shrinkage import moment_prior_df, squeeze_variances
from .smoothing import local_fit

Method: TypeAlias = Literal["ql", "tagwise", "trended", "common"]
METHODS = get_args(Method)

_LEAST_TOTAL = 5
_TREND_GENES = 2000
_PRIOR_COUNT = 2


class Dispersions(NamedTuple):
    """Dispersions (variance = mean + dispersion x mean²), none below `MIN_DISPERSION`."""

    values: np.ndarray  # by the chosen method
    trend: np.ndarray
    common: float
    prior_df: float  # how strongly `values` follow their prior; infinite if they have no freedom
    means: np.ndarray  # each gene's mean count
    abundance: np.ndarray  # the trend's covariate: edgeR's average log2 CPM, up to a constant


def estimate_dispersion(
    counts: sparse.csr_array,
    library_sizes: np.ndarray,
    *,
    method: Method = "ql",
    groups: np.ndarray | None = None,
) -> Dispersions:
    """Estimate each gene's dispersion about means of library size x a rate for each group.

    `counts` is cells x genes and may be fractional. `library_sizes` are positive, on any scale.
    """
    n_cells, n_genes = counts.shape
    members = group_rows(np.zeros(n_cells, dtype=int) if groups is None else groups)
    if len(members) == n_cells:
        raise ValueError("Dispersions need at least two cells with counts in the same group.")
    library_sizes = library_sizes / library_sizes.mean(dtype=np.float64)
    tables = [tabulate(counts, place_nodes(library_sizes, rows)) for rows in members]
    pooled = tables[0]
    if len(tables) > 1:
        pooled = tabulate(counts, place_nodes(library_sizes, np.arange(n_cells)))
    totals = np.zeros(n_genes)
    totals[pooled.genes] = pooled.counts.sum(axis=0).astype(np.float32)  # whole totals stay whole

    # Rarer genes say too little, and take the trend. If all are that rare, the best must do.
    kept = np.flatnonzero(totals >= min(_LEAST_TOTAL, totals.max()))
    sample = _spread_evenly(kept, totals[kept])
    curves = _curves(counts, tables, sample)
    common = maximise(curves.sum(axis=0, keepdims=True)).item()
    abundance = _abundance(pooled, n_genes, common)
    span = 0.25 + 0.75 * np.sqrt(50 / len(kept))
    anchors, shared = local_fit(abundance[sample], curves, span, linear=False)
    trend = np.exp(np.interp(abundance, anchors, np.log(maximise(shared))))
    trend, common = np.maximum(trend, MIN_DISPERSION), max(common, MIN_DISPERSION)

    values, prior_df = (np.full(n_genes, common) if method == "common" else trend.copy()), np.inf
    if method == "ql" and totals.any():
        variances, df, means = (a[kept] for a in fit_quasi(counts, tables, trend, adjusted=True))
        posterior, _, prior_df = squeeze_variances(variances, df, abundance[kept])
        values[kept] = quasi_to_dispersion(posterior, trend[kept], means)
    elif method == "tagwise":
        variances, df, _ = (a[kept] for a in fit_quasi(counts, tables, trend, adjusted=False))
        prior_df = moment_prior_df(variances, df, abundance[kept])
        if np.isfinite(prior_df):
            own = curves if len(sample) == len(kept) else _curves(counts, tables, kept)
            prior = np.transpose([np.interp(abundance[kept], anchors, at) for at in shared.T])
            weight = prior_df / (n_cells - len(tables))
            values[kept] = np.maximum(maximise(own + weight * prior), MIN_DISPERSION)
    return Dispersions(values, trend, common, float(prior_df), totals / n_cells, abundance)


def _spread_evenly(genes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Choose genes for the trend at evenly spaced ranks of abundance."""
    ranks = np.linspace(0, len(genes) - 1, min(len(genes), _TREND_GENES)).round().astype(int)
    return np.sort(genes[np.argsort(totals, kind="stable")[ranks]])


def _curves(counts: sparse.csr_array, tables: Sequence[Table], genes: np.ndarray) -> np.ndarray:
    # Copying out the columns pays only if it leaves most of them behind.
    if 2 * len(genes) > counts.shape[1]:
        return profile_likelihoods(counts, tables)[genes]
    return profile_likelihoods(counts[:, genes], [table.select(genes) for table in tables])


def _abundance(pooled: Table, n_genes: int, dispersion: float) -> np.ndarray:
    """Return log2 of each gene's fitted rate after adding a prior count in proportion to depth."""
    counts = np.tile(_PRIOR_COUNT * pooled.cells * pooled.nodes.sizes, n_genes)
    counts[:, pooled.genes] += pooled.counts
    return np.log2(fit_rates(pooled._replace(genes=np.arange(n_genes), counts=counts), dispersion))
