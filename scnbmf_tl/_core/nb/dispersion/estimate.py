"""From counts to common, trended, tagwise and quasi-likelihood dispersions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from scipy import sparse

from ...groups import group_rows
from .likelihood import maximise, profile_likelihoods
from .moments import MIN_DISPERSION
from .nodes import NodeCounts, place_nodes, tabulate
from .quasi import fit_quasi, quasi_to_dispersion
from .shrinkage import moment_prior_df, squeeze_variances
from .trend import TREND_GENES, fit_trend

Method: TypeAlias = Literal["ql", "tagwise", "trended", "common"]
METHODS = get_args(Method)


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
    fit = fit_trend(pooled, n_genes, lambda genes: _curves(counts, tables, genes), TREND_GENES)
    trend, common = np.maximum(fit.values, MIN_DISPERSION), max(fit.common, MIN_DISPERSION)

    # The other genes keep the trend.
    kept = fit.informative
    abundance = fit.abundance[kept]
    values, prior_df = (np.full(n_genes, common) if method == "common" else trend.copy()), np.inf
    if method == "ql" and fit.totals.any():
        variances, df, means = (a[kept] for a in fit_quasi(counts, tables, trend, adjusted=True))
        posterior, _, prior_df = squeeze_variances(variances, df, abundance)
        values[kept] = quasi_to_dispersion(posterior, trend[kept], means)
    elif method == "tagwise":
        variances, df, _ = (a[kept] for a in fit_quasi(counts, tables, trend, adjusted=False))
        prior_df = moment_prior_df(variances, df, abundance)
        if np.isfinite(prior_df):
            has_all = len(fit.curves) == len(kept)
            own = fit.curves if has_all else _curves(counts, tables, kept)
            prior = [np.interp(abundance, fit.anchors, at) for at in fit.shared_curves.T]
            weight = prior_df / (n_cells - len(tables))
            values[kept] = np.maximum(maximise(own + weight * np.transpose(prior)), MIN_DISPERSION)
    means = fit.totals / n_cells
    return Dispersions(values, trend, common, float(prior_df), means, fit.abundance)


def _curves(
    counts: sparse.csr_array, tables: Sequence[NodeCounts], genes: np.ndarray
) -> np.ndarray:
    # Copying out the columns pays only if it leaves most of them behind.
    if 2 * len(genes) > counts.shape[1]:
        return profile_likelihoods(counts, tables)[genes]
    return profile_likelihoods(counts[:, genes], [table.select(genes) for table in tables])
