"""The choice of a rank by held-out error."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import (
    NMF_MAX_ITER,
    NMF_TOL,
    check_choice,
    check_integer,
    check_number,
)
from .._adata.design import as_names
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.nb_inputs import read_nb_input
from .._adata.nmf_batches import correct_input, read_batches
from .._adata.nmf_inputs import read_nmf_input, read_settings
from .._adata.results import Result, name_slots, write_results
from .._adata.stream import MAX_CELLS, Source, cut, open_source
from .._core.blocks import Matrix, totals
from .._core.held_out import N_FOLDS, compare_ranks, hold_out_cells, steady_sizes
from .._core.nb.fit import fit_nb
from .._core.nb.held_out import held_out_deviances
from .._core.nb.inference.solver import MAX_ITER, TOL, Controls
from .._core.nb.inference.stages import Specification
from .._core.nmf.ranks import held_out_errors, rank_stability
from .._core.nmf.updates import Loss
from .._core.sharding import Devices, Hosts, Mesh, local_mesh, resolve_mesh
from .._messages import Wording

_LEAST_HELD_OUT = 4
_DEFAULTS: dict[str, dict[str, Any]] = {
    "nbmf": {"max_iter": MAX_ITER, "tol": TOL},
    "nmf": {
        "max_iter": NMF_MAX_ITER,
        "tol": NMF_TOL,
        "loss": "frobenius",
        "scale_genes": True,
        "stability_runs": 3,
    },
}


class _Errors(NamedTuple):
    ranks: np.ndarray  # ranks x held-out cells
    baseline: np.ndarray
    converged: bool
    stability: np.ndarray | None = None  # ranks x (mean, number of stable factors)


def select_rank(
    adata: AnnData,
    ranks: Iterable[int] | int = (2, 4, 6, 8, 10, 15, 20, 25, 30, 40),
    *,
    method: Literal["nbmf", "nmf"] = "nbmf",
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    size_factor_key: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    covariate_keys: str | Sequence[str] | None = None,
    check_values: bool = True,
    loss: Loss | None = None,
    scale_genes: bool | None = None,
    stability_runs: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    max_cells: int | None = MAX_CELLS,
    random_state: int = 0,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Suggest a number of factors, by how well each predicts values that the fit never saw.

    A fifth of the cells, and at most 2,000, are left out of the fit. Each quarter of their genes is
    predicted from the other three. The suggestion is the smallest rank that is as good as the best.

    Parameters
    ----------
    adata
        As `method` takes it. It may be backed or lazy.
    ranks
        The numbers of factors to compare.
    method
        "nbmf", judged by its deviance, or "nmf", judged by its loss.
    batch_key
        As in the method's own call.
    stability_runs
        For "nmf" only: how many random restarts to compare at each rank, on at most 2,000 cells.
        By default 3; 0 skips them.
    size_factor_key, covariate_keys, check_values
        For "nbmf" only, as in `tl.nbmf`.
    loss, scale_genes
        For "nmf" only, as in `tl.nmf`, but genes are scaled unless this is False. Otherwise factors
        go to the noise of single high genes, and on overdispersed counts hide the rank.
    layer, use_raw, mask_var, max_iter, tol, device, progress, copy
        As in the method's own call, with its defaults.
    max_cells
        With more cells than this, a random sample of so many is used.
    random_state
        Seeds the sample, the split and the fits.
    key_added
        Replaces "select_rank" in `uns`.

    Returns
    -------
    None, or the copy. No fit is stored, only:

    `uns["select_rank"]`
        `params`, `converged`, `n_held_out`, `suggested_rank` (unless no rank beats the model
        without factors) and `summary`, a table by rank: the mean `error` of a held-out cell, the
        share of that model's error `explained`, and the `standard_error` of that share's distance
        from the best rank's. For "nmf" also `stability`, the mean correlation of a factor with its
        matches in other restarts, and `n_stable`, how many factors a restart has above 0.9.
    """
    slots = name_slots("select_rank", key_added)
    check_choice("method", method, ("nbmf", "nmf"))
    own: dict[str, dict[str, Any]] = {
        "nbmf": {
            "size_factor_key": size_factor_key,
            "covariate_keys": as_names("covariate_keys", covariate_keys),
        },
        "nmf": {"loss": loss, "scale_genes": scale_genes, "stability_runs": stability_runs},
    }
    other = "nmf" if method == "nbmf" else "nbmf"
    if stray := [name for name, value in own[other].items() if value]:
        raise ValueError(f"`{stray[0]}` belongs to `method={other!r}`. Pass that, or leave it out.")
    given = own[method] | {"max_iter": max_iter, "tol": tol}
    params: dict[str, Any] = {
        name: _DEFAULTS[method].get(name) if value is None else value
        for name, value in given.items()
    }
    listed = ranks if isinstance(ranks, Iterable) else [ranks]
    params |= {
        "method": method,
        "ranks": sorted({check_integer("ranks", rank, least=1) for rank in listed}),
        "batch_key": batch_key,
        "layer": layer,
        "use_raw": bool(use_raw),
        "max_iter": check_integer("max_iter", params["max_iter"], least=1),
        "tol": check_number("tol", params["tol"]),
        "max_cells": None if max_cells is None else check_integer("max_cells", max_cells, least=2),
        "random_state": check_integer("random_state", random_state, least=0),
    }
    if not params["ranks"]:
        raise ValueError("`ranks` is empty. Pass several, such as `range(2, 21, 2)`.")
    mesh = resolve_mesh(device)
    source = open_source(adata, layer, use_raw=use_raw, copy=copy, hosts=Hosts.of(mesh))
    if method == "nbmf":
        errors = _nbmf_errors(adata, source, mask_var, check_values, params, mesh, progress)
    else:
        errors = _nmf_errors(adata, source, mask_var, params, mesh, progress)

    found = compare_ranks(params["ranks"], errors.ranks, errors.baseline)
    _report(found.suggested, errors.converged, params)
    columns = {name: getattr(found, name) for name in ("error", "explained", "standard_error")}
    if errors.stability is not None:
        columns["stability"], columns["n_stable"] = errors.stability.T
    uns = {
        "params": {name: value for name, value in params.items() if value not in (None, [])},
        "summary": pd.DataFrame(columns, pd.Index(params["ranks"], name="rank")),
        "suggested_rank": found.suggested,
        "n_held_out": len(errors.baseline),
        "converged": errors.converged,
    }
    return write_results(adata, Result(slots, uns), copy=copy)


def _nbmf_errors(
    adata: AnnData,
    source: Source,
    mask_var: MaskVar,
    check_values: bool,
    params: dict[str, Any],
    mesh: Mesh,
    progress: bool | None,
) -> _Errors:
    ranks, seed = params["ranks"], params["random_state"]
    given = read_nb_input(adata, source, mask_var, params | {"check_values": check_values})
    design = given.design.of_cells(given.counts.sampled)
    if params["size_factor_key"] is None:
        design = design._replace(library_sizes=steady_sizes(given.counts.matrix))
    # The fit keeps each covariate's extremes as it keeps each level, so nothing is extrapolated.
    values = design.covariates
    levels = np.column_stack(
        [design.batches, values == values.min(axis=0), values == values.max(axis=0)]
    )
    held, train, test = _split(given.counts.matrix, levels, params)
    specification = Specification(
        n_comps=ranks[-1],
        gene_covariates=np.zeros((train.shape[1], 0)),
        mean_counts=totals(train, axis=0) / train.shape[0],
    )
    controls = Controls(max_iter=params["max_iter"], tol=params["tol"])
    with progress_bar("select_rank", progress, unit=" ranks", total=len(ranks)) as advance:
        fit = fit_nb(
            train, np.flatnonzero(~held), design, specification, controls, seed=seed, mesh=mesh
        )
        errors = held_out_deviances(
            test,
            design.of_cells(held),
            fit.factorization.model,
            ranks,
            seed=seed,
            mesh=local_mesh(mesh),
            advance=advance,
        )
    return _Errors(*errors, fit.history.converged)


def _nmf_errors(
    adata: AnnData,
    source: Source,
    mask_var: MaskVar,
    params: dict[str, Any],
    device: Devices,
    progress: bool | None,
) -> _Errors:
    solving = {name: params[name] for name in ("loss", "max_iter", "tol", "random_state")}
    settings, ranks = read_settings(solver="auto", theta=None, **solving), params["ranks"]
    reading = {name: params[name] for name in ("scale_genes", "max_cells")}
    if (n_runs := check_integer("stability_runs", params["stability_runs"], least=0)) == 1:
        raise ValueError(
            "One run always agrees with itself. Pass `stability_runs` of 0, or 2 or more."
        )
    batches = read_batches(adata, params["batch_key"])
    given = read_nmf_input(adata, source, mask_var=mask_var, seed=settings.seed, **reading)
    matrix = (correct_input(given, batches, settings.seed)[0] if batches else given).matrix
    _, train, test = _split(matrix, np.zeros((matrix.shape[0], 0)), params)
    with progress_bar("select_rank", progress, unit=" ranks", total=len(ranks)) as advance:
        errors, baseline, converged = held_out_errors(train, test, ranks, settings, device, advance)
        stability = rank_stability(matrix, ranks, n_runs, settings, device) if n_runs else None
    return _Errors(errors, baseline, converged, stability)


def _split(
    matrix: Matrix, levels: np.ndarray, params: dict[str, Any]
) -> tuple[np.ndarray, Any, Any]:
    """Return which cells are held out, and both parts without the genes that the fit can't see."""
    held = hold_out_cells(levels, np.random.default_rng([params["random_state"], 1]))
    if held.sum() < _LEAST_HELD_OUT:
        raise ValueError(
            f"Only {held.sum()} of the {len(held)} cells in use could be held out, and "
            f"{_LEAST_HELD_OUT} are needed. For so few samples use "
            + Wording("`tl.consensus_rank`", "`scnbmf consensus`")
            + "."
        )
    train = cut(matrix, ~held, None)
    genes = totals(train, axis=0) > 0
    n_genes = int(genes.sum())
    most = min(train.shape[0], n_genes - n_genes // N_FOLDS) if n_genes >= N_FOLDS else 0
    if params["ranks"][-1] > most:
        raise ValueError(
            f"`ranks` can go up to {most} for the {len(held):,} cells x {n_genes:,} genes in use, "
            f"some of which are held out, not to {params['ranks'][-1]}."
        )
    return held, cut(train, None, genes), cut(matrix, held, genes)


def _report(suggested: int | None, converged: bool, params: dict[str, Any]) -> None:
    if not converged:
        warn(
            f"A fit reached `max_iter={params['max_iter']}` before its loss settled, which can "
            "change the suggestion. Raise `max_iter`.",
            ConvergenceWarning,
        )
    if suggested is None:
        warn(
            f"No structure found: none of the ranks {params['ranks']} predicts held-out values "
            "clearly better than the genes' means do, so no rank is suggested."
        )
    elif suggested == params["ranks"][-1]:
        warn(f"The largest rank tried, {suggested}, is the best. Try larger `ranks` as well.")
