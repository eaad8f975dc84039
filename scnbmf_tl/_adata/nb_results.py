"""The slots of a negative binomial fit: the way out, and the way back to the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nb.embedding.embedder import Embedder
from .._core.nb.fit import NBFit
from .._core.nb.model.family import Family
from .._core.nb.model.parameters import CellPrior, GeneModel, separate_variances
from .._core.nb.model.predictor import Design
from .design import encode, terms_table
from .inputs import read_column
from .nb_batches import describe_batches, store_correction
from .nb_inputs import NBInput
from .results import Result, Slots, StoredFit, read_slot, spread


class FittedCells(NamedTuple):
    """All of an AnnData's cells in a model."""

    free: np.ndarray  # factors, then the gene covariates' coefficients
    design: Design
    used: np.ndarray

    def means(self, model: GeneModel, cells: np.ndarray | slice) -> np.ndarray:
        """Return some cells' means before any dropout."""
        return model.means(self.free[cells], self.design.of_cells(cells))


def describe_fit(fit: NBFit, given: NBInput, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a fit's `uns` entry."""
    counts, design = given.counts, given.design
    batches = describe_batches(
        given.terms,
        design,
        counts.cells,
        effects=design.effects_by_batch(fit.factorization.model.batch_effects.T),
        matched_shares=fit.matched_shares,
        is_linked=fit.is_linked,
    )
    return {
        "params": {name: value for name, value in params.items() if value not in (None, [])},
        "terms": given.terms if len(given.terms) else None,
        "batches": batches if design.n_levels else None,
        "local_correction": store_correction(fit.factorization.correction, design),
        "converged": fit.history.converged,
        "n_iter": fit.history.n_iter,
        "loss": fit.history.losses,
        "loss_steps": fit.history.steps,
        "n_fitted_cells": len(fit.cells),
        "mean_total": counts.mean_total,
        "mean_size": float(counts.library_sizes[counts.cells].mean()),
        "log_likelihood": fit.quality.log_likelihood,
        "deviance": fit.quality.deviance,
        "null_deviance": fit.quality.null_deviance,
        "deviance_explained": fit.quality.shares,
    }


def nb_result(
    slots: Slots,
    entry: Mapping[str, Any],
    *,
    cells: FittedCells,
    factors: np.ndarray,
    embedding: np.ndarray,
    model: GeneModel,
    embedder: Embedder | None,
    genes: np.ndarray,
    per_gene: Mapping[str, np.ndarray],
) -> Result:
    """Lay out a fit as `tl.nbmf` documents it. `per_gene` are more columns for all of `var`.

    `factors` are the cells' own, corrected for batches.
    """
    own, coefficients = np.hsplit(cells.free, [model.n_comps])
    obsm = {
        slots.embedding: embedding,
        slots.column("factors"): factors,
        slots.column("gene_covariates"): coefficients,
    }
    if (corrections := own - factors).any():
        obsm[slots.column("correction")] = corrections
    varm = {
        slots.key: model.loadings,
        slots.column("uncertainty"): model.loading_variances[:, None],
        slots.column("coefficients"): np.hstack([model.coefficients, model.batch_effects]),
        slots.column("gene_covariates"): model.gene_covariates,
    }
    if embedder:
        stored = embedder._asdict()
        varm[slots.column("embedding")] = stored.pop("gene_weights")
        entry = {**entry, "embedder": stored}
    var = {
        "intercept": model.intercepts,
        "dispersion": model.family.dispersions,
        "dropout": model.family.dropout,
    }
    var = {name: spread(values, genes) for name, values in var.items() if values is not None}
    offsets = np.log(cells.design.library_sizes, out=np.zeros(len(factors)), where=cells.used)
    return Result(
        slots,
        {**entry, "cell_prior": model.prior._asdict()},
        obsm={
            name: np.ascontiguousarray(values, np.float32)
            for name, values in obsm.items()
            if values.size
        },
        varm={
            name: spread(values.astype(np.float32), genes)
            for name, values in varm.items()
            if values.size
        },
        obs={slots.column("offset"): offsets, slots.column("used"): cells.used},
        var={
            slots.column(name): values
            for name, values in {**var, **per_gene, "used": genes}.items()
        },
    )


def read_terms(fit: StoredFit, *, own_batches: bool = True) -> pd.DataFrame:
    """Return a fit's terms, if any. Those of a projection's `own_batches` come last."""
    terms = fit.uns.get("terms", terms_table())
    is_own = bool(fit.uns.get("projected")) & (terms["column"] == fit.slots.column("batch"))
    return terms if own_batches else terms[~is_own]


def read_gene_model(
    adata: AnnData, fit: StoredFit, genes: np.ndarray, *, own_batches: bool = True
) -> GeneModel:
    """Return the model of the genes at these positions."""

    def matrix(name: str) -> np.ndarray:
        name = fit.slots.column(name)
        is_stored = name in fit.uns["slots"]["varm"]
        return read_slot(adata, "varm", name, 0)[genes] if is_stored else np.zeros((len(genes), 0))

    def column(name: str) -> np.ndarray:
        return read_slot(adata, "var", fit.slots.column(name), 0)[genes]

    stored, uncertainty = fit.uns["cell_prior"], matrix("uncertainty")
    if fit.uns["format_version"] == 1:
        variances, prior = _prior_of_format_1(stored, uncertainty)
    else:
        variances, prior = uncertainty[:, 0], CellPrior(**stored)
    terms = read_terms(fit, own_batches=own_batches)
    n_covariates = int(terms["continuous"].sum())
    coefficients, batch_effects = np.hsplit(matrix("coefficients")[:, : len(terms)], [n_covariates])
    dropout = column("dropout") if fit.uns["params"]["zero_inflated"] else None
    return GeneModel(
        loadings=fit.loadings[genes],
        gene_covariates=matrix("gene_covariates"),
        intercepts=column("intercept"),
        coefficients=coefficients,
        batch_effects=batch_effects,
        loading_variances=variances,
        mean_counts=column("mean"),
        family=Family(column("dispersion"), dropout),
        prior=prior,
    )


def read_embedder(adata: AnnData, fit: StoredFit, genes: np.ndarray) -> Embedder | None:
    """Return the embedder of the genes at these positions. Format 1 has none."""
    if "embedder" not in fit.uns:
        return None
    weights = read_slot(adata, "varm", fit.slots.column("embedding"), 0)
    return Embedder(gene_weights=weights[genes], **fit.uns["embedder"])


def read_cells(adata: AnnData, fit: StoredFit, *, covariates: bool = True) -> FittedCells:
    """Return the cells' side of a stored fit. Without `covariates`, every cell has average ones."""
    free, terms = fit.factors, read_terms(fit)
    if covariates and (name := fit.slots.column("correction")) in fit.uns["slots"]["obsm"]:
        free = free + read_slot(adata, "obsm", name, 0)
    if (name := fit.slots.column("gene_covariates")) in fit.uns["slots"]["obsm"]:
        free = np.hstack([free, read_slot(adata, "obsm", name, 0) * covariates])
    library_sizes = np.exp(read_slot(adata, "obs", fit.slots.column("offset"), 0))
    used = read_slot(adata, "obs", fit.slots.column("used"), False)
    design = encode(adata, terms, library_sizes, used & covariates)
    if covariates and not fit.uns.get("projected"):
        for name in terms["column"].unique():
            read_column(adata, "obs", name)
        if (design.levels[design.batches[used]] < 0).any():
            raise ValueError(
                "The batches in adata.obs have been renamed since the fit. Rename them in "
                f"adata.uns[{fit.slots.key!r}]['terms']['level'] too, or fit again."
            )
    return FittedCells(free, design, used)


def _prior_of_format_1(
    stored: Mapping[str, np.ndarray], uncertainty: np.ndarray
) -> tuple[np.ndarray, CellPrior]:
    """Format 1 kept a diagonal prior in the solver's coordinates, with the map to the factors."""
    n_free = len(stored["precisions"])
    variances, covariance = separate_variances(uncertainty, n_free)
    prior = CellPrior(
        np.zeros(n_free), np.diag(stored["precisions"]), covariance, np.zeros((1, n_free))
    )
    return variances, prior.in_axes(stored["centre"], stored["basis"])
