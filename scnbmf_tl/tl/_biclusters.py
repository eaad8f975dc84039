"""Biclusters: the genes and the samples of each factor."""

from typing import Literal

import numpy as np
from anndata import AnnData

from .._adata.arguments import check_choice, check_number
from .._adata.factors import used_cells
from .._adata.feedback import warn
from .._adata.nmf_results import METHODS, Members, fitted_loadings, with_biclusters
from .._adata.results import read_fit, spread, write_results
from .._core.nmf.biclusters import above_threshold, active_samples, kim_park_genes, leading_run

# Each rule's choice of genes, and of samples.
_RULES = {
    "kim_park": (kim_park_genes, active_samples),
    "carmona_saez": (leading_run, leading_run),
    "threshold": (lambda weights: above_threshold(weights, 0.5),) * 2,
}


def biclusters(
    adata: AnnData,
    key: str = "nsnmf",
    *,
    rule: Literal["kim_park", "carmona_saez", "threshold"] = "kim_park",
    gene_threshold: float | None = None,
    sample_threshold: float | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Pick the genes and the samples that make up each factor of a stored fit.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nsnmf`, `tl.nmf` or `tl.consensus_rank`.
    key
        The fit's key.
    rule
        "kim_park" takes genes whose specificity is an outlier (Kim and Park 2007) or, if
        specific genes are too common for that, genes of above-average loading with twice as much
        here as in any other factor. It takes samples that use the factor at least half as much as
        its typical user. "carmona_saez" goes down the sorted genes, and the sorted samples, until
        one weighs as much in another factor.
        "threshold" uses the two thresholds, which are then 0.5 by default.
    gene_threshold, sample_threshold
        Take those that reach this share of the factor's largest weight. Either one replaces the
        rule on its own side.
    copy
        Write to a copy and return it.

    Returns
    -------
    None, or the copy. These slots are written, and are cleared by a new fit under the same key:

    `obsm["nsnmf_biclusters"]`, `varm["nsnmf_biclusters"]`
        Whether each sample, and each gene, is in each factor's bicluster.
    `uns["nsnmf"]["biclusters"]`
        The rule and the thresholds.
    """
    check_choice("rule", rule, _RULES)
    given = {"gene_threshold": gene_threshold, "sample_threshold": sample_threshold}
    thresholds = {
        name: check_number(name, value, most=1)
        for name, value in given.items()
        if value is not None
    }
    fit = read_fit(adata, key, METHODS)
    used_cells(adata, fit)  # refuses a saved model
    rank = fit.uns["params"]["n_comps"]
    if rank == 1 and rule == "kim_park" and gene_threshold is None:
        raise ValueError(
            f"Kim and Park's score compares factors, and {key!r} has one. Pass `rule='threshold'`."
        )

    def choose(side: int, weights: np.ndarray, share: float | None) -> np.ndarray:
        if share is not None:
            return above_threshold(weights, share)
        # Runs kept side by side repeat each other's factors, so each is judged on its own.
        runs = np.hsplit(weights, weights.shape[1] // rank)
        return np.hstack([_RULES[rule][side](run) for run in runs])

    genes = spread(choose(0, fitted_loadings(adata, fit), gene_threshold), fit.used)
    members = Members(choose(1, fit.factors, sample_threshold), genes)
    empty = np.flatnonzero(~(members.samples.any(axis=0) & members.genes.any(axis=0)))
    if len(empty):
        warn(
            f"The biclusters of factors {empty.tolist()} have no genes or no samples. Try another "
            "`rule`, or pass `gene_threshold` and `sample_threshold`."
        )
    result = with_biclusters(adata, fit, members, {"rule": rule, **thresholds})
    return write_results(adata, result, copy=copy)
