"""The negative binomial factorization."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import check_choice, check_integer, check_n_comps, check_number
from .._adata.counts import Counts
from .._adata.design import as_names
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.nb_batches import warn_of_unlinked
from .._adata.nb_inputs import read_nb_input
from .._adata.nb_projection import find_outliers, place_in_nb
from .._adata.nb_results import FittedCells, describe_fit, nb_result
from .._adata.results import check_free, name_slots, spread, write_results
from .._adata.stream import MAX_CELLS, open_source
from .._core.nb.dispersion import METHODS, Method
from .._core.nb.fit import NBFit, fit_nb
from .._core.nb.inference.optimizers import as_optimizer
from .._core.nb.inference.solver import MAX_ITER, TOL, Controls
from .._core.nb.inference.stages import Specification
from .._core.nb.model.elbo import Penalty
from .._core.sharding import Devices, Hosts, resolve_mesh
from .._messages import Wording

_MOST_DISPERSION = 1e6


def nbmf(
    adata: AnnData,
    n_comps: int = 20,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    size_factor_key: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    batch_correction: Literal["full", "shared"] = "full",
    covariate_keys: str | Sequence[str] | None = None,
    gene_covariate_keys: str | Sequence[str] | None = None,
    dispersion: Method | ArrayLike = "ql",
    refit_dispersion: bool = True,
    zero_inflated: bool = False,
    l1: float = 0.0,
    ridge: float | None = None,
    optimizer: Any = None,
    learning_rate: float = 1.0,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    max_cells: int | None = MAX_CELLS,
    checkpoint: str | PathLike[str] | None = None,
    check_values: bool = True,
    random_state: int = 0,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Factorize raw counts under a negative binomial model (after Sun et al. 2019).

    log mean = offset + intercept + factors @ loadings.T, and variance = mean + dispersion x mean².
    Its embedding takes the place of PCA's: `sc.pp.neighbors(adata, use_rep="X_nbmf")`.

    Parameters
    ----------
    adata
        Cells x genes, with raw counts. It may be backed or lazy.
    n_comps
        How many factors. Those that the data don't support shrink towards zero.
    layer
        The layer with the counts, if they aren't in `X`.
    use_raw
        Read `adata.raw` instead. Its genes are matched to adata's by name, and any others count
        only towards library sizes.
    mask_var
        The genes to fit: a column of `var`, a boolean array, or None for all. By default
        `var["highly_variable"]`, if there is one.
    size_factor_key
        A column of `obs` in proportion to each cell's depth. By default, its total over all genes.
    batch_key
        One or several columns of `obs` with each cell's batch, which may be nested. Their effects
        are learnt only from cells with counterparts in other batches, so batches may differ in
        make-up. Where there is no sign of an effect, nothing is corrected.
    batch_correction
        `"full"` also removes what a batch does to only some types of cell. `"shared"` removes only
        what it does to all alike, and so keeps a type's own response to a treatment.
    covariate_keys
        More columns of `obs` to allow for: numbers with a linear effect, or categories, which are
        corrected as batches are.
    gene_covariate_keys
        Numeric columns of `var`, such as GC content or log length. Every cell gets a coefficient.
    dispersion
        `"ql"`, `"tagwise"`, `"trended"` or `"common"`, as in `tl.dispersion`. Or values to hold
        fixed: a number (0 gives the Poisson), or one for each of `adata`'s or of the chosen genes.
    refit_dispersion
        Re-estimate dispersions about the fitted means. Otherwise the differences between cell types
        count as noise.
    zero_inflated
        Give each gene a chance of a zero whatever its mean. The gene covariates inform it.
    l1
        The LASSO's weight on the loadings, per unit of their factor's spread. Above 0 it gives
        exact zeros, and the factors aren't rotated. Try 1 to 100.
    ridge
        By default each value's shrinkage is learnt from the data. A number puts that one ridge on
        factors and loadings instead.
    optimizer
        Any first-order optax optimiser, such as `optax.adagrad(1.0)`. By default Adam.
    learning_rate
        Multiplies the optimiser's first steps. The solver then adapts it.
    max_iter
        The most passes over the counts that the optimiser may take.
    tol
        Stop once a round of 8 steps changes the loss by less than this share of all that has been
        gained, and the gradient promises no more than that. Past 20,000 fitted cells it falls in
        proportion.
    max_cells
        The most cells that the genes' side is learnt from. Past 25,000 cells, only as many are
        taken as it needs, beside those that fit worst. All are then placed as `tl.project` does,
        block by block. None fits all at once.
    checkpoint
        A folder in which to save progress. The same call resumes from there after a kill.
    check_values
        Refuse values that look normalised or log-transformed.
    random_state
        Seeds the start.
    device
        `"cpu"`, `"gpu"`, `"gpu:1"`, `"tpu"` or a JAX device; by default JAX's best. A list or a
        mesh spreads the cells over its devices.
    progress
        Whether to show a progress bar. By default it appears after a few seconds.
    key_added
        Replaces `nbmf` in the slots below, and the whole of `X_nbmf`.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    The copy, if one was asked for. Cells and genes that weren't used get zeros in these slots:

    `obsm["X_nbmf"]`
        The embedding, for neighbours and clusters. It joins the factors with the genes' denoised
        expression, and each column lies close to its factor.
    `obsm["nbmf_factors"]`, `varm["nbmf"]`
        Factors and loadings, in order of the deviance that they explain.
    `obsm["nbmf_correction"]`
        If batches were corrected: what was subtracted from the model's own factors to give
        `nbmf_factors`.
    `obs["nbmf_offset"]`
        The log of the library size or size factor.
    `var["nbmf_intercept"]`, `var["nbmf_dispersion"]`, `var["nbmf_dispersion_trend"]`
        Each gene's intercept and dispersion, and the typical dispersion at its abundance.
    `var["nbmf_mean"]`
        The mean count, of unused genes too.
    `varm["nbmf_coefficients"]`
        With batches or covariates: a column for each row of `uns["nbmf"]["terms"]`.
    `obsm["nbmf_gene_covariates"]`, `varm["nbmf_gene_covariates"]`
        With gene covariates: the cells' coefficients, and the standardised covariates.
    `var["nbmf_dropout"]`
        With zero inflation: each gene's rate.
    `varm["nbmf_uncertainty"]`, `varm["nbmf_embedding"]`
        What `tl.project` needs to shrink and to embed new cells as these were.
    `obs["nbmf_used"]`, `var["nbmf_used"]`
        Which cells and genes were fitted.
    `obs["nbmf_fit"]`
        The fit's id, by which a `concat` of separate fits is noticed.
    `uns["nbmf"]`
        `params`, `converged`, `n_iter`, the `loss` after `loss_steps` steps, `log_likelihood`,
        `deviance`, `null_deviance`, and each factor's share of that in `deviance_explained`. These
        describe the `n_fitted_cells`. With batches, the table `batches` says how many of each one's
        cells were matched, and how large its `correction` was.
    """
    slots = name_slots("nbmf", key_added)
    params: dict[str, Any] = {
        "layer": layer,
        "use_raw": bool(use_raw),
        "size_factor_key": size_factor_key,
        "batch_key": batch_key if isinstance(batch_key, str) else as_names("batch_key", batch_key),
        "batch_correction": batch_correction,
        "covariate_keys": as_names("covariate_keys", covariate_keys),
        "gene_covariate_keys": as_names("gene_covariate_keys", gene_covariate_keys),
        "dispersion": dispersion if isinstance(dispersion, str) else "given",
        "refit_dispersion": bool(refit_dispersion) and isinstance(dispersion, str),
        "zero_inflated": bool(zero_inflated),
        "l1": check_number("l1", l1),
        "ridge": None if ridge is None else check_number("ridge", ridge),
        "optimizer": "adam" if optimizer is None else "given",
        "learning_rate": check_number("learning_rate", learning_rate, positive=True),
        "max_iter": check_integer("max_iter", max_iter, least=1),
        "tol": check_number("tol", tol),
        "max_cells": None if max_cells is None else check_integer("max_cells", max_cells, least=2),
        "check_values": bool(check_values),
        "random_state": check_integer("random_state", random_state, least=0),
        "n_comps": check_integer("n_comps", n_comps, least=1),
    }
    if isinstance(dispersion, str):
        check_choice("dispersion", dispersion, METHODS)
    check_choice("batch_correction", batch_correction, ("full", "shared"))
    chosen_optimizer, mesh = as_optimizer(optimizer), resolve_mesh(device)
    source = open_source(adata, layer, use_raw=use_raw, copy=copy, hosts=Hosts.of(mesh))
    check_free(adata, slots)
    given = read_nb_input(adata, source, mask_var, params)
    counts = given.counts
    specification = Specification(
        n_comps=check_n_comps(n_comps, *counts.matrix.shape),
        gene_covariates=given.gene_covariates,
        mean_counts=counts.means[counts.genes],
        dispersion=_read_dispersion(adata, dispersion, counts),
        refit_dispersion=params["refit_dispersion"],
        zero_inflated=params["zero_inflated"],
        penalty=Penalty(params["ridge"], params["l1"]),
        correct_locally=batch_correction == "full",
    )
    folder = None if checkpoint is None else Path(checkpoint)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)

    with progress_bar("nbmf", progress, unit=" steps") as advance:
        fit = fit_nb(
            counts.matrix,
            counts.sampled,
            given.design,
            specification,
            Controls(chosen_optimizer, learning_rate, max_iter, tol, advance, folder),
            seed=random_state,
            mesh=mesh,
            find_outliers=None if max_cells is None else partial(find_outliers, source, counts),
        )
    model = fit.factorization.model
    entry = describe_fit(fit, given, params)
    _warn_of_outcome(fit, params)
    warn_of_unlinked(entry["batches"], others="the others")
    if len(fit.cells) == counts.cells.sum():
        free, factors, embedding = (
            spread(values, counts.cells)
            for values in (fit.factorization.free, fit.factors, fit.embedding)
        )
    else:
        placed = place_in_nb(
            adata,
            source,
            cells=counts.cells,
            genes=counts.genes,
            design=given.design,
            model=model,
            correct=fit.factorization.corrected,
            embedder=fit.embedder,
            mesh=mesh,
            progress=progress,
            checkpoints=folder,
        )
        free, factors, embedding = placed.free, placed.factors, placed.embedding
    result = nb_result(
        slots,
        entry,
        cells=FittedCells(free, given.design, counts.cells),
        factors=factors,
        embedding=embedding,
        model=model,
        embedder=fit.embedder,
        genes=counts.genes,
        per_gene={"mean": counts.means, "dispersion_trend": spread(fit.trend, counts.genes)},
    )
    return write_results(adata, result, copy=copy)


def _warn_of_outcome(fit: NBFit, params: dict[str, Any]) -> None:
    if not fit.history.converged:
        warn(
            f"nbmf hadn't converged after max_iter={params['max_iter']} steps. Raise `max_iter`; "
            + Wording("`scnbmf_tl.pl.convergence`", "the report")
            + " shows how far it got.",
            ConvergenceWarning,
        )
    elif not fit.factorization.model.loadings.any():
        penalised = params["l1"] or params["ridge"]
        remedy = "Lower `l1` or `ridge`." if penalised else "These genes show no structure."
        warn(f"No factor improves on the intercepts alone, so all are zero. {remedy}")


def _read_dispersion(adata: AnnData, dispersion: Any, counts: Counts) -> Method | np.ndarray:
    """Return the method, or the given dispersion of each used gene."""
    if isinstance(dispersion, str):
        return dispersion  # type: ignore[return-value]
    is_named = isinstance(dispersion, pd.Series) and not isinstance(dispersion.index, pd.RangeIndex)
    if is_named and not dispersion.index.equals(adata.var_names):
        dispersion = dispersion.reindex(adata.var_names)
    values = np.asarray(dispersion)
    n_chosen = int(counts.chosen.sum())
    if values.dtype.kind not in "uif" or values.shape not in ((), (adata.n_vars,), (n_chosen,)):
        raise ValueError(
            f"`dispersion` must be one of {list(METHODS)}, a number, or a number for each of the "
            f"{adata.n_vars:,} genes, but has shape {values.shape} and type {values.dtype}."
        )
    genes = counts.genes[counts.chosen] if values.shape == (n_chosen,) else counts.genes
    values = np.broadcast_to(values, genes.shape)[genes].astype(np.float64)
    if (bad := ~((values >= 0) & (values <= _MOST_DISPERSION))).any():
        raise ValueError(
            f"`dispersion` must lie between 0 and {_MOST_DISPERSION:g}, but is {values[bad][0]} "
            f"for gene {adata.var_names[counts.genes][bad][0]!r}."
        )
    return values
