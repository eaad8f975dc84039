"""The tab of a test between conditions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ... import get
from ..._adata.design import as_names
from ..._adata.results import read_entry
from ._packing import rounded
from ._study import Study, Tab
from ._words import count, listed

_RATES = (0.05, 0.01, 0.1)  # of false discoveries; the page opens with the first
_MOST_ROWS = 120_000
_FEW_REPLICATES = 3
_N_NAMED_GENES = 3


def differential_tab(study: Study, key: str) -> Tab:
    """Describe a result of `tl.differential_expression`."""
    entry = read_entry(study.adata, key, ["differential_expression"])
    genes = get.differential_expression(study.adata, key=key, gene_symbols=study.gene_symbols)
    has_ids = "var_name" in genes
    genes["code"], ids = pd.factorize(genes["var_name" if has_ids else "gene"])
    tables = dict(iter(genes.groupby(["group", "condition"], sort=False)))
    room = _rows_for_each([len(table) for table in tables.values()])
    comparisons = [
        _describe_comparison(entry, row, tables.get((row["group"], row["condition"])), room)
        for row in entry["comparisons"].to_dict("records")
    ]
    data = {
        "key": key,
        "rates": _RATES,
        "genes": genes.drop_duplicates("code")["gene"].tolist(),
        "geneIds": ids.tolist() if has_ids else None,
        "comparisons": comparisons,
    }
    return Tab(
        key=key,
        kind="differential",
        name="Differential expression",
        found=_describe_findings(entry, genes),
        trust=_describe_trust(study, entry["params"], comparisons),
        warnings=[],
        data=data,
        params=entry["params"],
    )


def _rows_for_each(sizes: list[int]) -> int:
    return max(sizes) if sum(sizes) <= _MOST_ROWS else _MOST_ROWS // len(sizes)


def _describe_comparison(
    entry: Mapping[str, Any], row: Mapping[Any, Any], genes: pd.DataFrame | None, room: int
) -> dict[str, Any]:
    condition, reference = row["condition"], row["reference"]
    samples = entry["samples"][entry["samples"]["used"]]
    levels = samples["condition"][samples["group"] == row["group"]]
    sides = [levels == condition, levels == reference] if reference else [levels.notna()]
    described = {
        "group": row["group"],
        "change": f"{condition} against {reference}" if reference else f"per unit of {condition}",
        "replicates": [int(side.sum()) for side in sides],
        "skipped": row["skipped"],
    }
    if genes is None:
        return described
    is_up, held = genes["log2_fold_change"] > 0, genes.head(room)
    return described | {
        "nTested": len(genes),
        "nUp": [int((is_up & (genes["p_adjusted"] < rate)).sum()) for rate in _RATES],
        "nDown": [int((~is_up & (genes["p_adjusted"] < rate)).sum()) for rate in _RATES],
        "genes": held["code"].to_numpy(np.int32),
        "changes": rounded(held["log2_fold_change"].to_numpy()),
        "logP": _minus_log10(held["p_value"]),
        "logAdjusted": _minus_log10(held["p_adjusted"]),
    }


def _minus_log10(p_values: pd.Series) -> np.ndarray:
    """Take logs, since float32 would turn the smallest p-values into zeros."""
    return -np.log10(p_values.to_numpy().clip(1e-300)).astype(np.float32)


def _describe_findings(entry: Mapping[str, Any], genes: pd.DataFrame) -> list[str]:
    params, n_groups = entry["params"], genes["group"].nunique()
    condition, reference = params["condition_key"], params.get("reference")
    change = f"with {condition}" + (f", against {reference}" if reference else "")
    where = f", in {count(n_groups, 'group')} of {params['groupby']}" if "groupby" in params else ""
    tested = f"Genes were tested for a change {change}{where}."
    rate = f"At a false discovery rate of {_RATES[0]:.0%}"
    changed = genes[genes["p_adjusted"] < _RATES[0]]
    if changed.empty:
        return [tested, f"{rate}, none changes. With few samples, a real change can be missed."]
    surest = changed.sort_values("p_value", kind="stable")["gene"].unique()[:_N_NAMED_GENES]
    sentences = [
        tested,
        f"{rate}, a change was found in {count(changed['code'].nunique(), 'gene')}, most surely in "
        f"{listed(surest)}.",
    ]
    if n_groups > 1:
        by_group = changed.groupby("group", sort=False)["code"].nunique()
        sentences.append(f"{by_group.idxmax()} has the most, with {by_group.max():,}.")
    return sentences


def _describe_trust(
    study: Study, params: Mapping[str, Any], comparisons: list[dict[str, Any]]
) -> list[str]:
    sentences = [
        f"The replicates are the groups of {params['sample_key']}, not single {study.unit}s, so a "
        "change must recur across them."
        if "sample_key" in params
        else "Each sample is one replicate."
    ]
    if covariates := as_names("covariate_keys", params.get("covariate_keys")):
        sentences.append(f"The test allows for {listed(covariates)}.")
    tested = [each for each in comparisons if not each["skipped"]]
    if weak := [each["group"] for each in tested if min(each["replicates"]) < _FEW_REPLICATES]:
        sentences.append(
            f"There are fewer than {_FEW_REPLICATES} replicates on a side in "
            f"{listed(dict.fromkeys(weak))}, where only large changes can be found."
        )
    if n_skipped := len(comparisons) - len(tested):
        sentences.append(f"{count(n_skipped, 'comparison')} couldn't be made: the table says why.")
    if len({each["group"] for each in tested}) > 1:
        sentences.append("Larger groups show more genes, even where the response is the same.")
    return sentences
