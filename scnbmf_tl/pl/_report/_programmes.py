"""The tab of a non-negative fit."""

from ..._adata.design import as_names
from ._factors import describe_fitting, describe_highlights, warn_if_unconverged
from ._heatmap import heatmap_values
from ._parts import Parts, bicluster_params, describe_parts, find_narrow, find_unstable, read_parts
from ._study import Study, Tab
from ._words import count, listed, named, percent


def programmes_tab(study: Study, key: str) -> Tab:
    """Describe a result of `tl.nmf` or `tl.nsnmf`, or a projection into one."""
    parts = read_parts(study, key)
    entry, used = parts.stored.uns, parts.cells.used
    found = [
        f"Each of {count(used.sum(), study.unit)} is described as a mix of "
        f"{count(len(parts.markers), parts.word)}: sets of genes that are used together, from "
        f"among {count(parts.genes.used.sum(), 'gene')}.",
        *describe_highlights(study, parts.word, parts.markers, parts.shares, used),
    ]
    trust = describe_fitting(study, entry, used)
    if not entry.get("projected"):
        noise = "; the rest includes the noise of counting" if study.unit == "cell" else ""
        trust.append(f"It explains {percent(entry['explained_variance'])} of the variance{noise}.")
        if batches := as_names("batch_key", entry["params"].get("batch_key")):
            trust.append(f"The fit allows for batches, going by {listed(batches)}.")
    trust.append(_describe_stability(parts))
    if narrow := find_narrow(study, parts):
        trust.append(
            f"Very few {study.unit}s use {named(parts.word, narrow)}, which may describe outliers."
        )
    return Tab(
        key=key,
        kind="programmes",
        name="Programmes" if parts.word == "programme" else "Biclusters",
        found=found,
        trust=trust,
        warnings=warn_if_unconverged(entry),
        data={"fit": describe_parts(study, parts), "matrix": heatmap_values(study, [parts])},
        params={"method": entry["method"]} | entry["params"] | bicluster_params(parts),
    )


def _describe_stability(parts: Parts) -> str:
    n_runs = parts.stored.uns["params"]["n_runs"]
    if parts.stability is None:
        shown = "a single run" if n_runs == 1 else f"the best of {n_runs} runs"
        return (
            f"This is {shown}, so whether another start would find the same {parts.word}s is "
            "untested. A consensus of runs tests that."
        )
    if unstable := find_unstable(parts):
        return (
            f"The {n_runs} runs disagree on {named(parts.word, unstable)}, marked as unstable "
            "below: build nothing on those. Several unstable ones suggest asking for fewer."
        )
    return f"Every {parts.word} is stable: the {n_runs} runs agree on them."
