"""The negative binomial factorization."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import check_choice, check_integer, check_n_comps, check_number
from .._adata.counts import Counts, read_counts
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.results import Result, Slots, name_slots, spread, write_results
from .._core.devices import Device, resolve_device
from .._core.nb.descent import as_optimizer
from .._core.nb.dispersion import METHODS, Method
from .._core.nb.fit import Fit, Model, fit_nb
from .._core.nb.solver import Controls

_MOST_DISPERSION = 1e6


def nbmf(
    adata: AnnData,
    n_comps: int = 20,
    *,
    layer: str | None = None,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    size_factor_key: str | None = None,
    dispersion: Method | ArrayLike = "ql",
    refit_dispersion: bool = True,
    l1: float = 0.0,
    ridge: float | None = None,
    optimizer: Any = None,
    learning_rate: float = 1.0,
    max_iter: int = 500,
    tol: float = 0.02,
    check_values: bool = True,
    random_state: int = 0,
    device: str | Device | None = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Factorize raw counts under a negative binomial model (after Sun et al. 2019).

    log mean = offset + intercept + factors @ loadings.T, and variance = mean + dispersion x mean².
    The factors take the place of principal components: `sc.pp.neighbors(adata, use_rep="X_nbmf")`.

    Parameters
    ----------
    adata
        Cells x genes, with raw counts.
    n_comps
        How many factors. Those that the data don't support shrink towards zero.
    layer
        The layer with the counts, if they aren't in `X`.
    mask_var
        The genes to fit: a column of `var`, a boolean array, or None for all. By default
        `var["highly_variable"]`, if there is one.
    size_factor_key
        A column of `obs` in proportion to each cell's depth. By default, its total over all genes.
    dispersion
        `"ql"`, `"tagwise"`, `"trended"` or `"common"`, as in `tl.dispersion`. Or values to hold
        fixed: a number (0 gives the Poisson), or one for each of `adata`'s or of the chosen genes.
    refit_dispersion
        Re-estimate dispersions about the fitted means. Otherwise the differences between cell types
        count as noise.
    l1
        The LASSO's weight on the loadings, per unit of their factor's spread. Above 0 it gives exact
        zeros, and the factors aren't rotated. Try 1 to 100.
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
        gained, and the gradient promises no more than that.
    check_values
        Refuse values that look normalised or log-transformed.
    random_state
        Seeds the start.
    device
        `"cpu"`, `"gpu"`, `"gpu:1"`, `"tpu"` or a JAX device. By default JAX's best.
    progress
        Whether to show a progress bar. By default it appears after a few seconds.
    key_added
        Replaces `nbmf` in the slots below, and the whole of `X_nbmf`.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    The copy, if one was asked for. Cells and genes that weren't used get zeros in these slots:

    `obsm["X_nbmf"]`, `varm["nbmf"]`
        Factors and loadings, in order of the deviance that they explain.
    `obs["nbmf_offset"]`
        The log of the library size or size factor.
    `var["nbmf_intercept"]`, `var["nbmf_dispersion"]`, `var["nbmf_dispersion_trend"]`
        Each gene's intercept and dispersion, and the typical dispersion at its abundance.
    `var["nbmf_mean"]`
        The mean count.
    `obs["nbmf_used"]`, `var["nbmf_used"]`
        Which cells and genes were fitted.
    `uns["nbmf"]`
        `params`, `converged`, `n_iter`, the `loss` after `loss_steps` steps, `log_likelihood`,
        `deviance`, `null_deviance`, and each factor's share of that in `deviance_explained`.
    """
    slots = name_slots("nbmf", key_added)
    numbers: dict[str, Any] = {
        "l1": check_number("l1", l1),
        "ridge": None if ridge is None else check_number("ridge", ridge),
        "learning_rate": check_number("learning_rate", learning_rate, positive=True),
        "max_iter": check_integer("max_iter", max_iter, least=1),
        "tol": check_number("tol", tol),
        "random_state": check_integer("random_state", random_state, least=0),
    }
    chosen_optimizer, chosen_device = as_optimizer(optimizer), resolve_device(device)
    counts = read_counts(
        adata,
        layer=layer,
        mask_var=mask_var,
        size_factor_key=size_factor_key,
        check_values=check_values,
    )
    model = Model(
        check_n_comps(n_comps, *counts.matrix.shape),
        _read_dispersion(adata, dispersion, counts),
        refit_dispersion,
        numbers["ridge"],
        numbers["l1"],
    )
    with progress_bar("nbmf", progress, unit=" steps") as advance:
        controls = Controls(chosen_optimizer, learning_rate, max_iter, tol, advance)
        fit = fit_nb(
            counts.matrix,
            counts.library_sizes,
            model,
            controls,
            seed=random_state,
            device=chosen_device,
        )
    if not fit.history.converged:
        warn(
            f"nbmf hadn't converged after max_iter={max_iter} steps. Raise `max_iter`; "
            "`scnbmf_tl.pl.convergence` shows how far it got.",
            ConvergenceWarning,
        )
    elif not fit.loadings.any():
        remedy = "Lower `l1` or `ridge`." if l1 or ridge else "These genes show no structure."
        warn(f"No factor improves on the intercepts alone, so all are zero. {remedy}")
    params = {
        "n_comps": model.n_comps,
        "layer": layer,
        "size_factor_key": size_factor_key,
        "dispersion": dispersion if isinstance(dispersion, str) else "given",
        "refit_dispersion": bool(refit_dispersion) and isinstance(dispersion, str),
        "optimizer": "adam" if optimizer is None else "given",
        **numbers,
    }
    return write_results(adata, _result(slots, counts, fit, params), copy=copy)


def _read_dispersion(adata: AnnData, dispersion: Any, counts: Counts) -> Method | np.ndarray:
    """Return the method, or the given dispersion of each used gene."""
    if isinstance(dispersion, str):
        check_choice("dispersion", dispersion, METHODS)
        return dispersion  # type: ignore[return-value]
    if isinstance(dispersion, pd.Series) and not dispersion.index.equals(adata.var_names):
        if not isinstance(dispersion.index, pd.RangeIndex):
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
            f"`dispersion` must lie between 0 and {_MOST_DISPERSION:g}, but is {values[bad][0]} for "
            f"gene {adata.var_names[counts.genes][bad][0]!r}. Variance = mean + dispersion x mean²."
        )
    return values


def _result(slots: Slots, counts: Counts, fit: Fit, params: dict[str, Any]) -> Result:
    per_gene = {
        "intercept": fit.intercepts,
        "dispersion": fit.dispersions,
        "dispersion_trend": fit.trend,
        "mean": fit.means,
    }
    return Result(
        slots,
        obsm={slots.factors: spread(fit.factors, counts.cells)},
        varm={slots.key: spread(fit.loadings, counts.genes)},
        obs={
            slots.column("offset"): spread(np.log(counts.library_sizes), counts.cells),
            slots.column("used"): counts.cells,
        },
        var={
            **{slots.column(name): spread(row, counts.genes) for name, row in per_gene.items()},
            slots.column("used"): counts.genes,
        },
        uns={
            "params": params,
            "converged": fit.history.converged,
            "n_iter": fit.history.n_iter,
            "loss": fit.history.losses,
            "loss_steps": fit.history.steps,
            "log_likelihood": fit.log_likelihood,
            "deviance": fit.deviance,
            "null_deviance": fit.null_deviance,
            "deviance_explained": fit.shares,
        },
    )
