"""The slots of non-negative fits, of their biclusters and of a survey of ranks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nmf.consensus import MAX_SAMPLES
from .._core.nmf.fit import Factorization
from .._core.nmf.scores import sparseness, winners
from .._messages import INPUT, Wording
from .arguments import check_integer
from .inputs import read_column
from .nmf_inputs import NMFInput
from .results import Result, Slots, StoredFit, name_slots, read_entry, read_fit, read_slot, spread

METHODS = ("nsnmf", "nmf")


class Members(NamedTuple):
    """Which samples and genes belong to each factor's bicluster."""

    samples: np.ndarray  # all samples x factors
    genes: np.ndarray  # all genes x factors


def cluster_column(labels: np.ndarray, used: np.ndarray, rank: int) -> "pd.Categorical[Any]":
    """Name clusters "0", "1", ... after their factors. Rows that weren't used get none."""
    codes = spread(labels.astype(np.int32), used, fill=-1)
    return pd.Categorical.from_codes(codes, pd.Index([str(factor) for factor in range(rank)]))


def labelling_factors(entry: Mapping[str, Any]) -> slice:
    """Find the factors that clusters come from: of runs kept side by side, the best run's."""
    rank = entry["params"]["n_comps"]
    first = rank * entry["best_run"] if entry["params"]["combine"] == "all" else 0
    return slice(first, first + rank)


def fit_result(
    slots: Slots, given: NMFInput, fit: Factorization, params: Mapping[str, Any]
) -> Result:
    """Lay out a fit as `tl.nmf` documents it."""
    best, rank = fit.best, fit.best.usages.shape[1]
    n_kept, is_consensus = fit.usages.shape[1] // rank, fit.programmes is not None
    amounts = fit.usages.sum(axis=0, dtype=np.float64)
    uns = {
        "params": dict(params),
        "value_scale": given.value_scale._asdict(),
        "converged": bool(fit.run_converged.all())
        if n_kept > 1 or is_consensus
        else best.converged,
        "n_iter": best.n_iter,
        "n_fitted_cells": len(given.sampled),
        "loss": best.trace,
        "run_losses": fit.run_losses,
        "best_run": fit.best_index,
        "factor_share": amounts / amounts.sum(),
        "factor_variance": fit.factor_variance,
        "explained_variance": fit.explained_variance,
        "residual": fit.residual,
        "sparseness": {"usages": sparseness(fit.usages), "loadings": sparseness(fit.loadings)},
    }
    if fit.programmes is None:
        uns["factor_run"] = np.repeat(range(n_kept) if n_kept > 1 else fit.best_index, rank)
    else:
        uns |= {
            "factor_stability": fit.programmes.stability,
            "n_outliers": fit.programmes.n_outliers,
        }
    if fit.smoothing is not None:
        uns["smoothing"] = fit.smoothing
    obs, var = (
        {
            slots.column("used"): used,
            slots.column("cluster"): cluster_column(
                winners(weights[:, labelling_factors(uns)]), used, rank
            ),
        }
        for weights, used in ((fit.usages, given.cells), (fit.loadings, given.genes))
    )
    loadings = fit.loadings
    if given.scales is not None:
        loadings = loadings * given.scales.astype(np.float32)[:, None]
        var[slots.column("scale")] = spread(given.scales, given.genes)
    obsm = {slots.embedding: spread(fit.usages, given.cells)}
    return Result(slots, uns, obsm, {slots.key: spread(loadings, given.genes)}, obs, var)


def fitted_loadings(adata: AnnData, fit: StoredFit) -> np.ndarray:
    """Return the used genes' loadings as they were fitted, that is, before undoing any scaling."""
    loadings = fit.loadings[fit.used]
    if not fit.uns["params"].get("scale_genes"):
        return loadings
    return (
        loadings / read_column(adata, "var", fit.slots.column("scale")).to_numpy()[fit.used, None]
    )


def with_biclusters(
    adata: AnnData, fit: StoredFit, members: Members, params: Mapping[str, Any]
) -> Result:
    """Add biclusters to a fit's own slots, so that a later fit under its key clears them too."""
    stored = {
        axis: {str(name): getattr(adata, axis)[name].copy() for name in names}
        for axis, names in fit.uns["slots"].items()
    }
    stored["obsm"][fit.slots.column("biclusters")] = members.samples
    stored["varm"][fit.slots.column("biclusters")] = members.genes
    return Result(fit.slots, {**fit.uns, "biclusters": dict(params)}, **stored)


def read_biclusters(adata: AnnData, key: str) -> tuple[StoredFit, Members]:
    """Find a fit and its biclusters."""
    fit = read_fit(adata, key, METHODS)
    if "biclusters" not in fit.uns:
        raise KeyError(
            f"The fit {key!r} has no biclusters. Run `scnbmf_tl.tl.biclusters(adata, key={key!r})`."
        )
    name = fit.slots.column("biclusters")
    return fit, Members(
        read_slot(adata, "obsm", name, False), read_slot(adata, "varm", name, False)
    )


def rank_slots(survey_key: str, method: str, rank: int) -> Slots:
    """Name one rank of a survey: its best fit, and beside it the consensus."""
    return name_slots(method, f"{survey_key}_k{rank}")


def check_consensus_size(n_samples: int) -> None:
    """Refuse a number of samples whose pairs would fill the memory."""
    if n_samples > MAX_SAMPLES:
        raise ValueError(
            f"A consensus compares all pairs of samples, and is limited to {MAX_SAMPLES:,}; "
            + INPUT
            + f" has {n_samples:,}. Take a subsample"
            + Wording(
                ", as `sc.pp.sample(adata, n=3000, copy=True)` does", " with `--subsample 3000`"
            )
            + ", or average the cells of each sample."
        )


def read_run_labels(adata: AnnData, key: str, rank: int) -> tuple[Slots, np.ndarray]:
    """Find each run's labels at one rank: samples x runs, with -1 for a sample left out."""
    entry = read_entry(adata, key, ("consensus_rank",))
    rank = check_integer("rank", rank, least=2)
    if rank not in fitted_ranks(entry):
        raise ValueError(
            f"adata.uns[{key!r}] has no result at rank {rank}. Pass one of {fitted_ranks(entry)}."
        )
    check_consensus_size(adata.n_obs)
    slots = rank_slots(key, entry["params"]["method"], rank)
    return slots, read_slot(adata, "obsm", slots.column("runs"), -1)


def fitted_ranks(survey: Mapping[str, Any]) -> list[int]:
    """List the ranks of a survey's `uns` entry that have results."""
    summary = survey["summary"]
    return summary.index[summary["status"] != "failed"].tolist()
