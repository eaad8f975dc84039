"""Results as tables for a spreadsheet, by file name."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get

Tables: TypeAlias = Iterator[tuple[str, pd.DataFrame]]

_N_TOP_GENES = 50
_MOST_CONSENSUS_SAMPLES = 1000


def fit_tables(adata: AnnData, key: str) -> Tables:
    """Yield the tables of one fit or projection."""
    entry, genes = adata.uns[key], adata.var[f"{key}_used"].to_numpy(dtype=bool)
    samples, names = adata.obs_names.rename("sample"), adata.var_names[genes].rename("gene")
    factors, loadings = (
        adata.obsm[f"X_{key}" if key == entry["method"] else key],
        adata.varm[key][genes],
    )
    yield "factors", _by_factor(factors, samples)
    yield "loadings", _by_factor(loadings, names)
    columns = {f"{key}_{name}": name for name in ("cluster", "misfit")}
    yield "clusters", adata.obs.filter(list(columns)).rename(columns=columns).set_axis(samples)
    top = get.top_genes(adata, key, n_genes=_N_TOP_GENES).to_numpy()
    yield "top_genes", _by_factor(top, pd.RangeIndex(1, len(top) + 1, name="place"))
    if f"{key}_cluster" in adata.var:
        yield (
            "gene_clusters",
            pd.DataFrame({"cluster": adata.var[f"{key}_cluster"].array[genes]}, names),
        )
    if "biclusters" in entry:
        yield "biclusters", get.biclusters(adata, key).set_index("factor")
    if "factor_stability" in entry and not entry.get("projected"):
        measures = {name: entry[f"factor_{name}"] for name in ("stability", "share")}
        yield "programmes", pd.DataFrame(measures).rename_axis("factor")
    if entry["params"].get("combine") == "all":
        n_runs = entry["params"]["n_runs"]
        for run, (usages, weights) in enumerate(
            zip(np.hsplit(factors, n_runs), np.hsplit(loadings, n_runs), strict=True)
        ):
            # Side by side the runs make up one model, so each one's usages were divided.
            yield f"run{run}/factors", _by_factor(usages * n_runs, samples)
            yield f"run{run}/loadings", _by_factor(weights, names)
            clusters = pd.Series(usages.argmax(axis=1), samples, "Int64", "cluster")
            yield f"run{run}/clusters", clusters.where(usages.sum(axis=1) > 0).to_frame()


def survey_tables(adata: AnnData, keys: dict[int, str]) -> Tables:
    """Yield the tables of a consensus survey, whose ranks have these keys."""
    yield "ranks", adata.uns["consensus_rank"]["summary"]
    columns = {
        f"k{rank}{suffix}": adata.obs[key + suffix]
        for rank, key in keys.items()
        for suffix in ("", "_confidence")
    }
    clusters = pd.DataFrame(columns).rename_axis("sample")
    yield "clusters", clusters
    for rank, key in keys.items():
        tables = dict(fit_tables(adata, key))
        # The consensus, as in the report, and not the labels of the best run alone.
        of_rank = clusters[[f"k{rank}", f"k{rank}_confidence"]]
        tables["clusters"] = of_rank.set_axis(["cluster", "confidence"], axis=1)
        if adata.n_obs <= _MOST_CONSENSUS_SAMPLES:
            matrix = get.consensus_matrix(adata, rank, ordered=True)
            tables["consensus"] = matrix.rename_axis(index="sample")
        yield from ((f"k{rank}/{name}", table) for name, table in tables.items())


def write_tables(tables: Tables, folder: Path) -> None:
    """Write CSV files that Excel opens as UTF-8, and in which it runs no name as a formula."""
    for name, table in tables:
        path = folder / f"{name}.csv"
        path.parent.mkdir(exist_ok=True)
        safe = table.set_axis(_as_text(table.index)).set_axis(_as_text(table.columns), axis=1)
        for column in safe.select_dtypes(exclude=["number", "bool"]):
            safe[column] = _as_text(pd.Index(safe[column], dtype=object))
        safe.to_csv(path, encoding="utf-8-sig", float_format="%.7g")


def _by_factor(values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index).add_prefix("factor_")


def _as_text(names: pd.Index) -> pd.Index:
    if names.inferred_type != "string":
        return names
    return names.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)
