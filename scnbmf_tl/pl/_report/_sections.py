"""One section of the page for each stored result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._adata.nmf_results import METHODS, fitted_ranks, rank_slots
from ..._adata.results import read_entry, read_fit, result_columns, stored_keys
from .._factors import convergence, deviance_explained
from .._noise import dispersion, zero_fraction
from ._counts import Picture, describe_embedding, draw_pictures
from ._heatmap import heatmap_values
from ._nonnegative import describe_fit, describe_ranks, read_parts

SHOWN_METHODS = ("nbmf", *METHODS, "consensus_rank")
# Of a projection's diagnostics, the others would describe the reference.
_PROJECTION_DIAGNOSTICS = {"The fitted model should follow the observed zeros.": zero_fraction}
_DIAGNOSTICS = {
    "The loss should level off.": convergence,
    "Factors past the bend add little.": deviance_explained,
    "Each gene's noise beyond the Poisson's.": dispersion,
    **_PROJECTION_DIAGNOSTICS,
}


class Section(NamedTuple):
    """What the template writes out, and the `data` that the scripts draw."""

    key: str
    kind: str  # names the template's macro and the script's function
    title: str
    facts: dict[str, str]
    params: Mapping[str, Any]
    data: dict[str, Any]
    pictures: Sequence[Picture] = ()
    summary: Sequence[Mapping[str, Any]] = ()


def written_columns(adata: AnnData) -> set[str]:
    """Name the columns of `obs` that belong to results, and so are no annotations."""
    keys = stored_keys(adata, SHOWN_METHODS)
    return result_columns(adata) | {f"{key}_cluster" for key in keys}


def default_keys(adata: AnnData) -> list[str]:
    """List the results to show. A survey's fits are shown inside it."""
    surveys = stored_keys(adata, ["consensus_rank"])
    inside = {
        fit for key in surveys for fit in _fit_keys(key, read_entry(adata, key, SHOWN_METHODS))
    }
    keys = [key for key in stored_keys(adata, SHOWN_METHODS) if key not in inside]
    if not keys:
        raise KeyError(
            "adata holds no result to report. Run `scnbmf_tl.tl.nbmf`, `tl.nmf`, `tl.nsnmf` or "
            "`tl.consensus_rank` first."
        )
    return keys


def build_section(adata: AnnData, key: str) -> Section:
    """Describe one result."""
    entry = read_entry(adata, key, SHOWN_METHODS)
    build = {"nbmf": _counts, "consensus_rank": _survey}.get(entry["method"], _nonnegative)
    return build(adata, key, entry)


def _counts(adata: AnnData, key: str, entry: Mapping[str, Any]) -> Section:
    fit = read_fit(adata, key, ["nbmf"])
    facts = {
        "Factors": str(fit.factors.shape[1]),
        "Genes used": f"{fit.used.sum():,}",
        **_quality(entry),
    }
    plots = _PROJECTION_DIAGNOSTICS if entry.get("projected") else _DIAGNOSTICS
    title, pictures = "Negative binomial factorization", draw_pictures(adata, key, plots)
    data = describe_embedding(adata, fit)
    return Section(key, "embedding", title, facts, entry["params"], data, pictures)


def _nonnegative(adata: AnnData, key: str, entry: Mapping[str, Any]) -> Section:
    parts = read_parts(adata, key)
    facts = {
        "Factors": str(len(parts.columns)),
        "Genes used": f"{parts.genes.used.sum():,}",
        **_quality(entry),
    }
    if len(parts.columns) < parts.stored.factors.shape[1]:
        facts["Shown"] = f"the best of {entry['params']['n_runs']} runs"
    data = {
        "fit": describe_fit(adata, parts),
        "matrix": heatmap_values(adata, [parts], entry["params"].get("layer")),
    }
    title = "Non-smooth NMF" if entry["method"] == "nsnmf" else "Non-negative matrix factorization"
    return Section(key, "factors", title, facts, entry["params"] | _bicluster_params(entry), data)


def _survey(adata: AnnData, key: str, entry: Mapping[str, Any]) -> Section:
    fits = [read_parts(adata, fit) for fit in _fit_keys(key, entry)]
    if not fits:
        raise ValueError(f"Every rank of adata.uns[{key!r}] failed, so there is nothing to report.")
    summary, suggested = entry["summary"].reset_index(), entry.get("suggested_rank")
    rows = summary.astype(object).where(summary.notna(), None).to_dict("records")
    facts = {
        "Suggested rank": "none: no structure found" if suggested is None else str(suggested),
        "Runs at each rank": str(entry["params"]["n_runs"]),
        "Genes used": f"{fits[0].genes.used.sum():,}",
    }
    data = {
        "key": key,
        "summary": rows,
        "suggested": None if suggested is None else int(suggested),
        "ranks": [
            {**rank, "fit": describe_fit(adata, parts)}
            for rank, parts in zip(describe_ranks(adata, key, entry), fits, strict=True)
        ],
        "matrix": heatmap_values(adata, fits, entry["params"].get("layer")),
    }
    params = entry["params"] | _bicluster_params(fits[0].stored.uns)
    return Section(key, "survey", "Consensus clustering", facts, params, data, summary=rows)


def _fit_keys(key: str, survey: Mapping[str, Any]) -> list[str]:
    return [rank_slots(key, survey["params"]["method"], rank).key for rank in fitted_ranks(survey)]


def _quality(entry: Mapping[str, Any]) -> dict[str, str]:
    if entry.get("projected"):
        return {"Model": "fitted to other cells"}
    if entry["method"] == "nbmf":
        explained = {"Deviance explained": f"{np.sum(entry['deviance_explained']):.1%}"}
    else:
        explained = {"Variance explained": f"{entry['explained_variance']:.1%}"}
    outcome = "yes, in" if entry["converged"] else "NO, after"
    return explained | {"Converged": f"{outcome} {entry['n_iter']:,} steps"}


def _bicluster_params(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {f"biclusters: {name}": value for name, value in entry.get("biclusters", {}).items()}
