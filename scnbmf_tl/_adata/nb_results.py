"""The slots of a negative binomial fit, and the distribution that they describe."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nb.design import Design
from .._core.nb.fit import Fit
from .._core.nb.likelihood import Noise
from .._core.nb.summary import CellPrior, GeneSide
from .counts import Counts
from .design import encode, terms_table
from .inputs import read_column
from .results import Result, Slots, StoredFit, read_slot, spread


class Placed(NamedTuple):
    """All of an AnnData's cells in a model."""

    values: np.ndarray  # factors, then the gene covariates' coefficients
    library_sizes: np.ndarray
    used: np.ndarray


class StoredNB(NamedTuple):
    """A stored fit, for all of an AnnData's cells and some of its genes."""

    cells: Placed
    design: Design
    genes: GeneSide

    def means(self, cells: np.ndarray | slice) -> np.ndarray:
        """Return some cells' means before any dropout."""
        genes, values, design = self.genes, self.cells.values[cells], self.design.of_cells(cells)
        n_comps, n_covariates = genes.loadings.shape[1], design.covariates.shape[1]
        logs = values[:, :n_comps] @ genes.loadings.T
        logs += genes.intercepts
        logs += np.log(self.cells.library_sizes[cells, None])
        if values.shape[1] > n_comps:
            logs += values[:, n_comps:] @ genes.gene_covariates.T
        if genes.coefficients.size:
            logs += design.covariates @ genes.coefficients[:, :n_covariates].T
            logs += design.indicators() @ genes.coefficients[:, n_covariates:].T
        return np.exp(logs, out=logs)


def describe_fit(
    fit: Fit, counts: Counts, terms: pd.DataFrame, params: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a fit's `uns` entry."""
    prior = fit.genes.prior
    entry = {
        "params": {name: value for name, value in params.items() if value not in (None, [])},
        "converged": fit.history.converged,
        "n_iter": fit.history.n_iter,
        "loss": fit.history.losses,
        "loss_steps": fit.history.steps,
        "n_fitted_cells": len(counts.sampled),
        "mean_total": counts.mean_total,
        "mean_size": float(counts.library_sizes[counts.cells].mean()),
        "log_likelihood": fit.quality.log_likelihood,
        "deviance": fit.quality.deviance,
        "null_deviance": fit.quality.null_deviance,
        "deviance_explained": fit.quality.shares,
        "cell_prior": {
            name: value for name, value in prior._asdict().items() if name != "uncertainty"
        },
    }
    return entry | ({"terms": terms} if len(terms) else {})


def nb_result(
    slots: Slots,
    entry: Mapping[str, Any],
    cells: Placed,
    genes: GeneSide,
    used_genes: np.ndarray,
    per_gene: Mapping[str, np.ndarray],
) -> Result:
    """Lay out a fit as `tl.nbmf` documents it. `per_gene` are more columns for all of `var`."""
    factors, coefficients = np.hsplit(
        cells.values.astype(np.float32, copy=False), [genes.loadings.shape[1]]
    )
    obsm = {slots.factors: factors, slots.column("gene_covariates"): coefficients}
    varm = {
        slots.key: genes.loadings,
        slots.column("uncertainty"): genes.prior.uncertainty,
        slots.column("coefficients"): genes.coefficients,
        slots.column("gene_covariates"): genes.gene_covariates,
    }
    var = {
        "intercept": genes.intercepts,
        "dispersion": genes.noise.dispersions,
        "dropout": genes.noise.dropout,
    }
    var = {name: spread(values, used_genes) for name, values in var.items() if values is not None}
    offsets = np.log(cells.library_sizes, out=np.zeros(len(cells.used)), where=cells.used)
    return Result(
        slots,
        entry,
        obsm={name: np.ascontiguousarray(values) for name, values in obsm.items() if values.size},
        varm={
            name: spread(values.astype(np.float32), used_genes)
            for name, values in varm.items()
            if values.size
        },
        obs={slots.column("offset"): offsets, slots.column("used"): cells.used},
        var={
            slots.column(name): values
            for name, values in {**var, **per_gene, "used": used_genes}.items()
        },
    )


def read_terms(fit: StoredFit) -> pd.DataFrame:
    """Return a fit's batch and covariate terms, which may be none."""
    return fit.uns.get("terms", terms_table())


def read_gene_side(adata: AnnData, fit: StoredFit, genes: np.ndarray) -> GeneSide:
    """Return the model of the genes at these positions."""

    def matrix(name: str) -> np.ndarray:
        name = fit.slots.column(name)
        return (
            np.asarray(adata.varm[name])[genes]
            if name in fit.uns["slots"]["varm"]
            else np.zeros((len(genes), 0))
        )

    def column(name: str) -> np.ndarray:
        return read_slot(adata, "var", fit.slots.column(name), 0)[genes]

    dropout = column("dropout") if fit.uns["params"]["zero_inflated"] else None
    return GeneSide(
        fit.loadings[genes],
        matrix("gene_covariates"),
        column("intercept"),
        matrix("coefficients"),
        column("mean"),
        Noise(column("dispersion"), dropout),
        CellPrior(**fit.uns["cell_prior"], uncertainty=matrix("uncertainty")),
    )


def read_nb_fit(
    adata: AnnData, fit: StoredFit, genes: np.ndarray, *, covariates: bool = True
) -> StoredNB:
    """Return all that gives the means of the genes at these positions."""
    side, values, terms = read_gene_side(adata, fit, genes), fit.factors, read_terms(fit)
    if not covariates:
        nothing = np.zeros((len(genes), 0))
        side, terms = side._replace(gene_covariates=nothing, coefficients=nothing), terms_table()
    if side.gene_covariates.size:
        values = np.hstack(
            [values, read_slot(adata, "obsm", fit.slots.column("gene_covariates"), 0)]
        )
    offsets = read_slot(adata, "obs", fit.slots.column("offset"), 0)
    used = read_slot(adata, "obs", fit.slots.column("used"), False)
    design = encode(adata, terms, side.gene_covariates, used)
    if not fit.uns.get("projected"):
        for name in terms["column"].unique():
            read_column(adata, "obs", name)
        if (design.levels[used] < 0).any():
            raise ValueError(
                "The batches in adata.obs have been renamed since the fit. Rename them in "
                f"adata.uns[{fit.slots.key!r}]['terms']['level'] too, or fit again."
            )
    return StoredNB(Placed(values, np.exp(offsets), used), design, side)
