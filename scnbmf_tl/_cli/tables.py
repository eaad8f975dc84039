"""Results as tables for a spreadsheet, by file name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get

Tables: TypeAlias = Iterator[tuple[str, pd.DataFrame]]

_N_TOP_GENES = 50
_MOST_CONSENSUS_SAMPLES = 1000


class Annotations(NamedTuple):
    """What the input says of its samples and genes, before any fit adds to it."""

    samples: pd.DataFrame
    genes: pd.DataFrame
    gene_symbols: str | None


def annotations_of(adata: AnnData, gene_symbols: str | None) -> Annotations:
    """Take the annotations that go into the tables."""
    if gene_symbols is None and "feature_name" in adata.var:  # as in `get.top_genes`
        gene_symbols = "feature_name"
    if gene_symbols is not None and gene_symbols not in adata.var:
        raise KeyError(
            f"`--gene-symbols` names {gene_symbols!r}, but the genes have {[*adata.var]}."
        )
    genes = adata.var.select_dtypes(exclude=["float", "bool"]).copy()
    if gene_symbols is not None:
        symbols = adata.var[gene_symbols].astype("string").fillna("")
        names = pd.Index([symbol or name for name, symbol in symbols.items()])
        genes = _beside(pd.DataFrame({"id": genes.index}, names), genes)
    return Annotations(adata.obs.copy(), genes, gene_symbols)


def fit_tables(adata: AnnData, key: str, given: Annotations, labels: Sequence[str] = ()) -> Tables:
    """Yield the tables of one fit, or of a projection with these transferred `labels`."""
    entry, genes = adata.uns[key], adata.var[f"{key}_used"].to_numpy(dtype=bool)
    about_genes = given.genes[genes].rename_axis("gene")
    samples, names = adata.obs_names.rename("sample"), about_genes.index
    factors = adata.obsm[f"X_{key}" if key == entry["method"] else key]
    if f"{key}_factors" in entry["slots"]["obsm"]:
        yield "embedding", _by_factor(factors, samples)
        factors = adata.obsm[f"{key}_factors"]
    loadings = adata.varm[key][genes]
    yield "factors", _by_factor(factors, samples)
    yield "loadings", _by_factor(loadings, names)
    columns = {f"{key}_{name}": name for name in ("cluster", "misfit")}
    transferred = [f"{label}_{name}" for label in labels for name in ("predicted", "confidence")]
    of_samples = adata.obs.filter([*transferred, *columns]).rename(columns=columns)
    yield "clusters", _annotated(of_samples, given)
    if len(about_genes.columns):
        yield "gene_annotations", about_genes
    top = get.top_genes(
        adata, key, n_genes=_N_TOP_GENES, gene_symbols=given.gene_symbols
    ).to_numpy()
    yield "top_genes", _by_factor(top, pd.RangeIndex(1, len(top) + 1, name="place"))
    if f"{key}_cluster" in adata.var:
        of_genes = pd.DataFrame({"cluster": adata.var[f"{key}_cluster"].array[genes]}, names)
        yield "gene_clusters", _beside(of_genes, about_genes)
    if "biclusters" in entry:
        members = get.biclusters(adata, key, gene_symbols=given.gene_symbols)
        yield "biclusters", members.set_index("factor")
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


def survey_tables(adata: AnnData, keys: dict[int, str], given: Annotations) -> Tables:
    """Yield the tables of a consensus survey, whose ranks have these keys."""
    yield "ranks", adata.uns["consensus_rank"]["summary"]
    columns = {
        f"k{rank}{suffix}": adata.obs[key + suffix]
        for rank, key in keys.items()
        for suffix in ("", "_confidence")
    }
    clusters = pd.DataFrame(columns).rename_axis("sample")
    yield "clusters", _annotated(clusters, given)
    for rank, key in keys.items():
        tables = dict(fit_tables(adata, key, given))
        # The consensus, as in the report, and not the clusters of the best run alone.
        of_rank = clusters[[f"k{rank}", f"k{rank}_confidence"]]
        tables["clusters"] = _annotated(of_rank.set_axis(["cluster", "confidence"], axis=1), given)
        if adata.n_obs <= _MOST_CONSENSUS_SAMPLES:
            matrix = get.consensus_matrix(adata, rank, ordered=True)
            tables["consensus"] = matrix.rename_axis(index="sample")
        yield from ((f"k{rank}/{name}", table) for name, table in tables.items())


def comparison_tables(adata: AnnData, key: str, given: Annotations) -> Tables:
    """Yield the tables of a test between conditions."""
    genes = get.differential_expression(adata, key=key, gene_symbols=given.gene_symbols)
    yield "differential_expression", genes.set_index("gene")
    yield "comparisons", adata.uns[key]["comparisons"].set_index("group")
    yield "pseudobulks", adata.uns[key]["samples"].set_index("group")


def write_tables(tables: Tables, folder: Path) -> None:
    """Write CSV files that Excel opens as UTF-8, and in which it runs no name as a formula."""
    for name, table in tables:
        path = folder / f"{name}.csv"
        path.parent.mkdir(exist_ok=True)
        safe = table.set_axis(_as_text(table.index)).set_axis(_as_text(table.columns), axis=1)
        for column in safe.select_dtypes(exclude=["number", "bool"]):
            safe[column] = _as_text(pd.Index(safe[column], dtype=object))
        safe.to_csv(path, encoding="utf-8-sig", float_format="%.7g")


def _annotated(of_samples: pd.DataFrame, given: Annotations) -> pd.DataFrame:
    return _beside(of_samples, given.samples).rename_axis("sample")


def _beside(results: pd.DataFrame, annotations: pd.DataFrame) -> pd.DataFrame:
    """Put annotations to the right of results with the same rows, whose names may repeat."""
    left, right = (table.reset_index(drop=True) for table in (results, annotations))
    return left.join(right, rsuffix="_in_input").set_axis(results.index)


def _by_factor(values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, index).add_prefix("factor_")


def _as_text(names: pd.Index) -> pd.Index:
    if names.dropna().astype(object).inferred_type != "string":
        return names
    return names.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)
