"""The tables that hold a differential expression result, and reading them back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import false_discovery_control

from .._core.nb.differential import FTests
from .comparisons import Plan, report_skipped
from .genes import GeneSymbols, gene_names
from .pseudobulk import Pseudobulks, as_categories
from .results import read_entry

METHOD = "differential_expression"
_LABELS = ["group", "condition", "reference"]


class GroupResult(NamedTuple):
    """The tests in one group of cells."""

    genes: np.ndarray  # the columns that were expressed enough
    library_sizes: np.ndarray
    tests: FTests


def tabulate_results(
    plans: Sequence[Plan],
    results: Mapping[str, GroupResult | None],
    pseudobulks: Pseudobulks,
    names: pd.Index,
    reported: np.ndarray,
) -> dict[str, pd.DataFrame]:
    """Return the tables to store. Warn of what was skipped, or raise if everything was."""
    comparisons, parts = [], []
    library_sizes = np.zeros(len(pseudobulks.table))
    for plan in plans:
        result = results.get(plan.group)
        if result is not None:
            library_sizes[plan.rows] = result.library_sizes
        n_genes = 0 if result is None else int(reported[result.genes].sum())
        for condition, reason in plan.reasons.items():
            row = {
                "group": plan.group,
                "condition": condition,
                "reference": plan.reference or "",
                "formula": plan.formula,
                "n_samples": len(plan.rows),
                "n_genes": 0 if reason else n_genes,
                "common_dispersion": np.nan if result is None else result.tests.common_dispersion,
                "prior_df": np.nan if result is None else result.tests.prior_df,
                "skipped": reason or ("" if n_genes else "too few genes reach `min_count`"),
            }
            comparisons.append(row)
            if result is not None and not row["skipped"]:
                parts.append(_gene_rows(result, list(plan.hypotheses).index(condition), reported))
    report_skipped([(row["group"], row["condition"], row["skipped"]) for row in comparisons])

    table, genes = pd.DataFrame(comparisons), pd.concat(parts, ignore_index=True)
    table = table.astype(
        {name: _in_order(table[name]) for name in [*_LABELS, "formula", "skipped"]}
    )
    genes["gene"] = as_categories(names).take(genes["gene"].to_numpy()).remove_unused_categories()
    labels = table[_LABELS].loc[table.index.repeat(table["n_genes"])].reset_index(drop=True)
    samples = pseudobulks.table.assign(used=library_sizes > 0, library_size=library_sizes)
    return {"genes": labels.join(genes), "comparisons": table, "samples": samples}


def _gene_rows(result: GroupResult, index: int, reported: np.ndarray) -> pd.DataFrame:
    tests = result.tests
    table = pd.DataFrame(
        {
            "gene": result.genes,
            "log2_fold_change": tests.log2_fold_changes[index],
            "log2_cpm": tests.log2_cpm,
            "f_statistic": tests.statistics[index],
            "p_value": tests.p_values[index],
        }
    )[reported[result.genes]]
    table = table.assign(p_adjusted=false_discovery_control(table["p_value"]))
    return table.sort_values(["p_value", "f_statistic"], ascending=[True, False])


def _in_order(labels: pd.Series) -> pd.CategoricalDtype:
    # Newer pandas would choose a type of string that anndata doesn't write by default.
    return pd.CategoricalDtype(pd.Index(labels.unique(), dtype=object))


def read_genes(
    adata: AnnData, key: str, *, group: Any, condition: Any, gene_symbols: GeneSymbols
) -> pd.DataFrame:
    """Return the tested genes of these groups and conditions, or of all if they are None."""
    entry = read_entry(adata, key, [METHOD])
    comparisons, genes = entry["comparisons"], entry["genes"]
    for name, wanted in (("group", group), ("condition", condition)):
        if wanted is None:
            continue
        labels = as_categories(list(wanted) if pd.api.types.is_list_like(wanted) else [wanted])
        known = list(comparisons[name].unique())
        if not len(labels) or not set(labels) <= set(known):
            raise KeyError(f"`{name}` must be among {known}, not {wanted!r}.")
        comparisons = comparisons[comparisons[name].isin(labels)]
        genes = genes[genes[name].isin(labels)]
    if genes.empty:
        report_skipped(comparisons[["group", "condition", "skipped"]].to_numpy().tolist())
    genes = genes.astype(dict.fromkeys([*_LABELS, "gene"], str)).reset_index(drop=True)
    symbols = genes["gene"].map(_symbols(adata, gene_symbols)).fillna(genes["gene"])
    if (symbols != genes["gene"]).any():
        genes = genes.assign(gene=symbols, var_name=genes["gene"])
    return genes


def _symbols(adata: AnnData, gene_symbols: GeneSymbols) -> dict[str, str]:
    """Map `var_names` to the names to show, also for genes that only `raw` has."""
    symbols = dict(zip(adata.var_names, gene_names(adata, gene_symbols), strict=True))
    raw = adata.raw
    if raw is not None and (not gene_symbols or gene_symbols in raw.var.columns):
        return dict(zip(raw.var_names, gene_names(raw, gene_symbols), strict=True)) | symbols
    return symbols
