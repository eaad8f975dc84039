"""A result's parameters, in the reader's words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_MEANINGS = {
    "batch_correction": "How far batches were corrected",
    "batch_key": "Batches corrected",
    "check_values": "Checked that the values are counts",
    "combine": "How the runs were combined",
    "condition_key": "Conditions compared",
    "covariate_keys": "Also allowed for",
    "dispersion": "How each gene's noise was estimated",
    "gene_covariate_keys": "Properties of genes allowed for",
    "gene_threshold": "Biclusters: least share of the largest gene weight",
    "groupby": "Tested within each group of",
    "init": "Starting point",
    "l1": "Penalty that sets loadings to zero",
    "layer": "Layer with the values",
    "learning_rate": "Size of a step",
    "loss": "Measure of error",
    "max_cells": "Most cells used to learn the genes",
    "max_iter": "Limit of steps",
    "method": "Method",
    "min_cells": "Fewest cells in a replicate",
    "min_count": "Least count of a tested gene",
    "n_comps": "Number of factors",
    "n_permutations": "Shuffled copies for comparison",
    "n_runs": "Runs",
    "optimizer": "Optimiser",
    "random_state": "Random seed",
    "ranks": "Numbers of classes tried",
    "reference": "Compared with",
    "refit_dispersion": "Noise estimated again during the fit",
    "ridge": "Penalty on large factors",
    "rule": "Biclusters: rule",
    "sample_key": "Replicates",
    "sample_threshold": "Biclusters: least share of the largest sample weight",
    "scale_genes": "Genes scaled to equal variance",
    "size_factor_key": "Column with each cell's depth",
    "solver": "Solver",
    "theta": "Smoothing, which makes the factors sparse",
    "tol": "Change at which the fit stops",
    "use_raw": "Values taken from raw",
    "zero_inflated": "Extra zeros modelled",
}


class Setting(NamedTuple):
    """One line of the record."""

    meaning: str
    value: str
    argument: str  # for whoever repeats the analysis


def describe_settings(params: Mapping[str, Any]) -> list[Setting]:
    """List parameters in one order, whether or not they have been through an .h5ad file."""
    return sorted(
        Setting(_MEANINGS.get(name, name.replace("_", " ").capitalize()), plain(value), name)
        for name, value in params.items()
        if value is not None
    )


def plain(value: Any) -> str:
    """Spell a value alike whether or not it has been through an .h5ad file."""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(str, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return str(value)
