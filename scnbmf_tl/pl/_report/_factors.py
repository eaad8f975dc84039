"""What the page shows of any fit's factors: their markers, and the groups that use them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ... import get
from ..._adata.results import StoredFit
from ._colorings import Coloring
from ._study import Study
from ._words import count, listed

_N_HIGHLIGHTS = 3
_N_NAMED_GENES = 3
# A mean of fewer cells is too noisy to be the first thing that a reader is told.
_FEWEST_HIGHLIGHTED = 3


def rank_markers(study: Study, fit: StoredFit) -> list[np.ndarray]:
    """List the positions of each factor's genes, in the order that every list of them has."""
    adata = study.adata
    if not adata.var_names.is_unique:  # names alone couldn't tell its genes apart
        var = adata.var.reset_index(drop=True).rename(index=str)
        adata = AnnData(adata.X, adata.obs, var, adata.uns, obsm=adata.obsm, varm=adata.varm)
    names = get.top_genes(adata, fit.slots.key, n_genes=adata.n_vars, gene_symbols=False)
    return [
        adata.var_names.get_indexer(column[column != ""]).astype(np.int32)
        for _, column in names.items()
    ]


def group_means(values: np.ndarray, used: np.ndarray, coloring: Coloring) -> dict[str, Any] | None:
    """Average cells x factors `values` over every used cell of each group."""
    if not coloring.get("tabulated"):
        return None
    by_group = pd.DataFrame(values[used]).groupby(coloring["codes"][used])
    groups = range(len(coloring["labels"]))
    return {
        "means": by_group.mean().reindex(groups).to_numpy(np.float32),
        "sizes": by_group.size().reindex(groups, fill_value=0).to_numpy(np.int32),
    }


def describe_highlights(
    study: Study, word: str, markers: Sequence[np.ndarray], values: np.ndarray, used: np.ndarray
) -> list[str]:
    """Name the factors that most set a group of the first annotation apart from all others."""
    annotation = next((each for each in study.annotations if each.get("tabulated")), None)
    if annotation is None or (table := group_means(values, used, annotation)) is None:
        return []
    groups = np.flatnonzero(table["sizes"] >= _FEWEST_HIGHLIGHTED)
    if len(groups) < 2:
        return []
    means = table["means"][groups]
    runner_up, highest = np.sort(means, axis=0)[-2:]
    leads = (highest - runner_up) / np.maximum(values[used].std(axis=0), 1e-12)
    clauses: dict[str, str] = {}
    # A lead of one standard deviation is plain to see on a map.
    for factor in np.argsort(-leads, kind="stable")[: np.sum(leads > 1)]:
        label = annotation["labels"][groups[means[:, factor].argmax()]]
        genes = ", ".join(study.genes[markers[factor][:_N_NAMED_GENES]])
        clauses.setdefault(label, f"{word} {factor} ({genes}) marks {label}")
    if not clauses:
        return [f"No single {word} sets one group of {annotation['name']} apart from all others."]
    return [
        f"Of the groups of {annotation['name']}, {listed([*clauses.values()][:_N_HIGHLIGHTS])}."
    ]


def describe_fitting(study: Study, entry: Mapping[str, Any], used: np.ndarray) -> list[str]:
    """Say where the model came from, and which cells it left out."""
    sentences = []
    if entry.get("projected"):
        sentences.append(
            f"The model was fitted to other {study.unit}s, and these were placed in it. Colour by "
            "the misfit to find those that it describes badly, such as types that it never saw."
        )
    elif entry["converged"]:
        sentences.append("The fit converged: more steps would barely change it.")
    if n_left_out := int((~used).sum()):
        sentences.append(
            f"The result leaves out {count(n_left_out, study.unit)}, which had no values in its "
            "genes or joined the data later."
        )
    return sentences


def warn_if_unconverged(entry: Mapping[str, Any]) -> list[str]:
    """Say that a fit stopped early, if it did."""
    if entry.get("converged", True):
        return []
    if entry.get("projected"):
        return ["Some cells' factors hadn't settled. Check their counts and covariates."]
    return [
        "The fit did not converge: it reached its limit of steps while it was still improving, so "
        "these results may change. Run it again with a higher limit (max_iter)."
    ]
