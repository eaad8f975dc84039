"""The tab of a survey of ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._adata.nmf_results import fitted_ranks, rank_slots
from ..._adata.results import read_entry
from ..._core.blocks import evenly_spaced
from ..._core.nmf.consensus import consensus_matrix
from ..._core.nmf.survey import COPHENETIC_SLACK
from .._consensus import read_consensus
from ._colorings import cluster_coloring, renamed
from ._heatmap import heatmap_values
from ._packing import records
from ._parts import Parts, bicluster_params, describe_parts, read_parts
from ._study import Study, Tab
from ._words import count, listed

_MOST_MAPPED = 400
_LEAST_CONFIDENCE = 0.8
_RELIABLE_RUNS = 30
_REASONS = {
    "no structure": "none does clearly better than on shuffled data. Don't take the classes below "
    "for real ones.",
    "gradient": "they form a gradient with no gaps. The classes below are cuts through it.",
    "too few runs": "so few runs can agree by chance.",
}


def survey_tab(study: Study, key: str) -> Tab:
    """Describe a result of `tl.consensus_rank`."""
    entry = read_entry(study.adata, key, ["consensus_rank"])
    fits = [read_parts(study, fit) for fit in fit_keys(key, entry)]
    if not fits:
        raise ValueError(f"Every rank of adata.uns[{key!r}] failed, so there is nothing to report.")
    summary, suggested = entry["summary"], entry.get("suggested_rank")
    rows = summary.assign(verdict=[_judge(summary, rank, suggested) for rank in summary.index])
    ranks = {
        rank: _describe_rank(study, key, rank, fit)
        for rank, fit in zip(fitted_ranks(entry), fits, strict=True)
    }
    data = {
        "key": key,
        "summary": records(rows.reset_index()),
        "suggested": None if suggested is None else int(suggested),
        "ranks": list(ranks.values()),
        "matrix": heatmap_values(study, fits),
    }
    n_cut_short = (entry["params"]["n_runs"] - summary["n_converged"][list(ranks)]).sum()
    cut_short = (
        f"{count(n_cut_short, 'run')} did not converge, which lowers the agreement. Run the survey "
        "again with a higher limit of steps (max_iter)."
    )
    return Tab(
        key=key,
        kind="survey",
        name="Classes",
        found=_explain_suggestion(study, entry),
        trust=_describe_trust(study, entry, None if suggested is None else ranks[suggested]),
        warnings=[cut_short] if n_cut_short else [],
        data=data,
        params=entry["params"] | bicluster_params(fits[0]),
    )


def fit_keys(key: str, survey: Mapping[str, Any]) -> list[str]:
    """List the keys of the best fit at each rank."""
    return [rank_slots(key, survey["params"]["method"], rank).key for rank in fitted_ranks(survey)]


def _describe_rank(study: Study, key: str, rank: int, fit: Parts) -> dict[str, Any]:
    slots, labels, order = read_consensus(study.adata, key, rank)
    mapped, obs = evenly_spaced(order, _MOST_MAPPED), study.adata.obs
    classes = renamed(cluster_coloring(obs[slots.key], rank), "class", study.annotations)
    classes["confidence"] = obs[slots.column("confidence")].to_numpy(np.float32)
    return {
        "rank": rank,
        "mapped": mapped.astype(np.int32),
        "percents": np.round(100 * consensus_matrix(labels[mapped])).astype(np.uint8),
        "fit": describe_parts(study, fit, classes),
    }


def _judge(summary: pd.DataFrame, rank: int, suggested: int | None) -> str:
    """Say in a few words why a rank was or wasn't suggested."""
    row = summary.loc[rank]
    if rank == suggested:
        return "Suggested"
    if row["status"] != "ok":
        return "Unusable"
    if not row["beats_baseline"]:
        return "No better than shuffled data"
    if row["n_clusters"] < rank:
        return f"Left with only {row['n_clusters']} classes"
    if suggested is None:
        return "Not suggested"
    is_as_stable = row["cophenetic"] >= summary["cophenetic"][suggested] - COPHENETIC_SLACK
    return "As stable, but coarser" if rank < suggested and is_as_stable else "Less stable"


def _explain_suggestion(study: Study, entry: Mapping[str, Any]) -> list[str]:
    summary, suggested = entry["summary"], entry.get("suggested_rank")
    tried = (
        f"The {study.unit}s were sorted into {listed(summary.index, 'or')} "
        f"classes, {entry['params']['n_runs']} times each, from random starts."
    )
    if suggested is None:
        reason = _REASONS[entry.get("verdict", "no structure")]
        return [tried, f"No number is suggested, because {reason}"]
    sentences = [
        tried,
        f"The suggestion is {suggested} classes: the finest split on which the runs still agree "
        f"about as well as at their best ({summary['cophenetic'][suggested]:.3f}, where 1 is "
        "perfect).",
    ]
    verdicts = {rank: _judge(summary, rank, suggested) for rank in summary.index}
    if larger := [rank for rank in verdicts if rank > suggested]:
        sentences.append(f"A split into {larger[0]} is {verdicts[larger[0]].lower()}.")
    else:
        sentences.append("It is also the most that were tried, so try more.")
    if coarser := [rank for rank, verdict in verdicts.items() if "coarser" in verdict]:
        sentences.append(f"Coarser splits are as stable: into {listed(coarser)}.")
    return sentences


def _describe_trust(
    study: Study, entry: Mapping[str, Any], suggested: Mapping[str, Any] | None
) -> list[str]:
    params, sentences = entry["params"], []
    if not params["n_permutations"]:
        sentences.append("No shuffled data were run for comparison, and runs agree on noise too.")
    elif suggested is None:
        sentences.append(
            "Each split was compared with one of shuffled data, which have no classes."
        )
    else:
        sentences.append("These classes explain clearly more than those of shuffled data do.")
    if suggested is not None:
        classes = suggested["fit"]["clusters"][0]
        unsure = (classes["codes"] >= 0) & (classes["confidence"] < _LEAST_CONFIDENCE)
        sentences.append(
            f"The runs are unsure of {count(unsure.sum(), study.unit)}: "
            f"{listed(study.adata.obs_names[unsure])}."
            if unsure.any()
            else f"Every {study.unit} stays with its class in most runs."
        )
    if params["n_runs"] < _RELIABLE_RUNS:
        sentences.append(f"With fewer than {_RELIABLE_RUNS} runs, the agreement is a rough figure.")
    return sentences
