"""Which factors follow depth, batch or any other column of `obs`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.stats import rankdata

from .._adata.design import as_names, is_continuous
from .._adata.factors import comparable_factors, read_any_fit
from .._adata.inputs import read_column
from .._adata.results import StoredFit, result_columns
from .._adata.stream import choose_sample
from .._core.groups import group_rows
from .._core.mixing import find_clusters
from ._figure import Drawn, finish
from ._grid import MOST_ROWS, share_grid

_MOST_CELLS = 50_000  # enough to know a share to about a percent
# Few enough that a type is seldom split by the very thing that is looked for within it.
_N_CLUSTERS = 6
_LEAST_CELLS_PER_GROUP = 50
# More than chance gives in the smallest group.
_LEAST_GAIN = 0.25


def factor_association(
    adata: AnnData,
    key: str | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    groupby: str | None = None,
    show: bool | None = None,
    ax: Axes | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot how much of each factor's variance goes with depth, and with columns of `obs`.

    For categories this is the share between groups, and for numbers the squared rank correlation.
    Both are adjusted for what chance would give. Usages are first divided by each cell's total.

    A factor may follow a condition or a batch in one type alone, which is a small share of its
    whole variance. Such a column gets a second row, "within a cluster", with the largest share in
    any cluster of 50 cells or more. It is shown if it adds 25 points for some factor.

    A non-negative fit knows only its own total for each cell, over the genes that it used. Unless
    that equals the depth, the first row is called "fitted total". For the depth itself, run
    `sc.pp.calculate_qc_metrics` on the counts, which adds `total_counts` to the columns.

    Parameters
    ----------
    adata, key
        A fit of `tl.nbmf`, `tl.nmf` or `tl.nsnmf`. By default the only one stored, or "nbmf" among
        several. Of more than 50,000 cells a fixed random sample is used.
    columns
        Columns of `obs`, shown below the depth. Whole numbers count as numbers unless the column is
        categorical. Missing values are skipped, and a column that can't explain anything is grey.
        By default, all informative columns that this package didn't write.
    groupby
        The column of `obs` with the types or clusters to look within. By default each factor is
        judged within coarse k-means clusters of the other factors.
    show, ax, return_fig
        As in scanpy's plots.
    """
    fit = read_any_fit(adata, key)
    factors, used = comparable_factors(adata, fit)
    cells = np.flatnonzero(used)[choose_sample(int(used.sum()), _MOST_CELLS, seed=0)]
    names = _users_columns(adata) if columns is None else as_names("columns", columns)
    variables = [_depth(adata, fit), *((name, read_column(adata, "obs", name)) for name in names)]
    factors = factors[cells].astype(np.float64)
    ranks = rankdata(factors, axis=0)
    rows: list[tuple[str, np.ndarray]] = []
    groups = _find_groups(adata, groupby, cells, factors)
    for name, values in variables:
        overall = _explained(column := values.iloc[cells], factors, ranks)
        if columns is not None or not rows or np.isfinite(overall).any():
            rows.append((name, overall))
        if np.isfinite(overall).any() and not is_continuous(column) and name != groupby:
            within = _explained_within(column, factors, groups)
            if (within - overall > _LEAST_GAIN).any():
                rows.append((f"{name}, within a {groupby or 'cluster'}", within))
    if len(rows) > MOST_ROWS:
        raise ValueError(f"The plot takes {MOST_ROWS - 1} columns of adata.obs. Name `columns`.")
    labels, shares = zip(*rows, strict=True)
    numbers = [str(factor) for factor in range(factors.shape[1])]
    panel = share_grid(np.array(shares), labels, numbers, "Variance explained", ax)
    return finish(panel, show=show, return_fig=return_fig, users_axes=ax is not None)


def _depth(adata: AnnData, fit: StoredFit) -> tuple[str, pd.Series]:
    """Return what the fit knows of each cell's depth, under a name that claims no more."""
    if fit.slots.method == "nbmf":
        return "depth", read_column(adata, "obs", fit.slots.column("offset"))
    # Only a KL fit reproduces each cell's total, and only over the genes that it used.
    params, has_all_genes = fit.uns["params"], fit.used.sum() == fit.uns["n_genes"]
    is_exact = has_all_genes and params["loss"] == "kl" and not params["scale_genes"]
    totals = pd.Series(fit.factors @ fit.loadings.sum(axis=0))
    return "depth" if is_exact else "fitted total", totals


def _users_columns(adata: AnnData) -> list[str]:
    written = result_columns(adata)
    return [name for name in adata.obs.columns if name not in written]


def _find_groups(
    adata: AnnData, groupby: str | None, cells: np.ndarray, factors: np.ndarray
) -> list[list[np.ndarray]]:
    """Return for each factor the rows of each group that is large enough to look within."""

    def split(codes: np.ndarray) -> list[np.ndarray]:
        large = (rows for rows in group_rows(codes) if len(rows) >= _LEAST_CELLS_PER_GROUP)
        return [rows for rows in large if codes[rows[0]] >= 0]

    if groupby is not None:
        codes = pd.factorize(read_column(adata, "obs", groupby).iloc[cells])[0]
        return [split(codes)] * factors.shape[1]
    # Clusters that saw the factor would be cut along it, and so hide what it separates.
    others = (np.delete(factors, factor, axis=1) for factor in range(factors.shape[1]))
    n_clusters = int(np.clip(len(factors) // (2 * _LEAST_CELLS_PER_GROUP), 1, _N_CLUSTERS))
    return [split(find_clusters(points, n_clusters)) for points in others]


def _explained_within(
    column: pd.Series, factors: np.ndarray, groups: list[list[np.ndarray]]
) -> np.ndarray:
    """Return each factor's largest adjusted R² in any of its groups."""
    shares, column = np.full(factors.shape[1], np.nan), column.astype("category")
    for factor, own in enumerate(groups):
        for rows in own:
            values = factors[rows, factor, None]
            shares[factor] = np.fmax(shares[factor], _explained(column.iloc[rows], values)[0])
    return shares


def _explained(
    column: pd.Series, factors: np.ndarray, ranks: np.ndarray | None = None
) -> np.ndarray:
    """Return each factor's adjusted R², or NaN where there is nothing to explain or no way to."""
    known = column.notna().to_numpy()
    column, n_levels = column[known], column.nunique()
    n_terms = 1 if is_continuous(column) else n_levels - 1
    # Categories that are nearly all single cells, as barcodes are, would explain anything.
    if n_levels < 2 or n_terms + 1 > len(column) / 2:
        return np.full(factors.shape[1], np.nan)
    if is_continuous(column):
        values = ranks if ranks is not None and known.all() else rankdata(factors[known], axis=0)
        own = rankdata(column.to_numpy(np.float64)) - (len(column) + 1) / 2
        between = (own @ values) ** 2 / (own @ own)
    else:
        values = factors[known]
        groups = pd.DataFrame(values - values.mean(axis=0)).groupby(pd.factorize(column)[0])
        between = groups.size().to_numpy() @ groups.mean().to_numpy() ** 2
    total = np.where(np.ptp(values, axis=0) > 0, len(values) * values.var(axis=0), np.nan)
    unexplained = (1 - between / total) * (len(values) - 1) / (len(values) - n_terms - 1)
    return np.clip(1 - unexplained, 0, 1)
