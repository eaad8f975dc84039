"""Non-negative matrix factorization, plain and non-smooth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import (
    NMF_MAX_ITER,
    NMF_TOL,
    check_choice,
    check_integer,
    check_n_comps,
    check_number,
)
from .._adata.design import as_names
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.nmf_batches import as_function, correct_input, describe_batches, read_batches
from .._adata.nmf_inputs import (
    Init,
    describe_settings,
    read_nmf_input,
    read_settings,
    read_start,
)
from .._adata.nmf_projection import project_source
from .._adata.nmf_results import fit_result
from .._adata.results import Slots, check_free, name_slots, spread, write_results
from .._adata.stream import MAX_CELLS, open_source
from .._core.blocks import Matrix
from .._core.nmf.fit import Combine, combine_runs
from .._core.nmf.prepared import prepare_matrix
from .._core.nmf.projection import fix_loadings
from .._core.nmf.restarts import NMFSettings, solve_runs
from .._core.nmf.updates import Loss, Solver
from .._core.sharding import Devices, Hosts, resolve_mesh

_QUICK_TOL = 1e-3


class _Request(NamedTuple):
    """What the user asked for, as yet unchecked."""

    n_comps: int
    init: Init
    n_runs: int
    combine: Combine
    scale_genes: bool
    batch_key: str | Sequence[str] | None
    layer: str | None
    use_raw: bool
    mask_var: MaskVar
    max_cells: int | None


def nmf(
    adata: AnnData,
    n_comps: int,
    *,
    loss: Loss = "frobenius",
    solver: Solver = "auto",
    init: Init = "nndsvd",
    n_runs: int = 1,
    combine: Combine = "best",
    scale_genes: bool = False,
    batch_key: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    max_iter: int = NMF_MAX_ITER,
    tol: float = NMF_TOL,
    max_cells: int | None = MAX_CELLS,
    random_state: int = 0,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Factorize a non-negative matrix as usages @ loadings.T, both non-negative.

    Each factor's loadings sum to 1, so a usage is the part of a cell's total that the factor
    accounts for. Factors are numbered from 0, by falling total usage.

    Parameters
    ----------
    adata
        Cells or samples x genes, or any other table without negative values. It may be backed or
        lazy.
    n_comps
        The number of factors.
    loss
        "frobenius", half the sum of squared errors, or "kl", the generalized Kullback-Leibler
        divergence, which suits counts.
    solver
        "auto" is HALS for the Frobenius loss and multiplicative updates for KL, both with
        momentum. "mu" is Lee and Seung's update as published, which needs far more iterations.
    init
        The first run's start: "nndsvd", "random", or arrays (cells x `n_comps`, genes x
        `n_comps`), for all genes or those of `mask_var`. Further runs start at random.
    n_runs
        The number of restarts.
    combine
        "best" keeps the run of lowest loss. "all" keeps every run side by side, with the usages
        divided by `n_runs`; the clusters still come from the best. "consensus" clusters the
        factors of all runs into gene programmes and refits the usages, as cNMF does.
    scale_genes
        Give each gene unit variance for the fit. The stored loadings are multiplied back into the
        matrix's units; the loss and the explained variance are those of the scaled matrix.
    batch_key
        A column of `obs`, or several, with each cell's batch. The batches' effects on genes are
        divided out first, so that programmes are shared. Batches must have cell types in common.
    layer
        The layer to read in place of `X`.
    use_raw
        Read `adata.raw` instead. Its genes are matched to adata's by name.
    mask_var
        The genes to use: a boolean array, a column of `var`, or None for all. By default
        `var["highly_variable"]` if present.
    max_iter
        The most iterations of a run. Reaching it gives a warning.
    tol
        A run stops after two rounds in a row change the loss by less than this share. A round is
        5 iterations of HALS or 10 multiplicative ones. With 0, every run takes `max_iter`.
    max_cells
        With more cells than this, the loadings are fitted to a random sample of so many, and all
        cells are then projected block by block. None fits all at once.
    random_state
        Seeds the starts and the sample.
    device
        "cpu", "gpu", "gpu:1" or a JAX device. By default JAX's best. A list or mesh of
        devices shares out the restarts.
    progress
        Whether to show a progress bar. By default only long fits do.
    key_added
        Replaces "nmf" in every slot, and "X_nmf" in `obsm`.
    copy
        Write to a copy and return it.

    Returns
    -------
    None, or the copy. These slots are written:

    `obsm["X_nmf"]`, `varm["nmf"]`
        The usages and the loadings; rows that weren't used are zero.
    `obs["nmf_cluster"]`, `var["nmf_cluster"]`
        The largest factor of each cell and of each gene.
    `obs["nmf_used"]`, `var["nmf_used"]`
        Which took part in the fit.
    `obs["nmf_fit"]`
        The fit's id, by which a `concat` of separate fits is noticed.
    `var["nmf_scale"]`
        With `scale_genes`, each gene's standard deviation.
    `uns["nmf"]["batch_users"]`, `uns["nmf"]["batch_active"]`
        With `batch_key`, batches x factors: the share of cells that use the factor strongly, and
        whether that is over a tenth of the highest share. The fit is then of the corrected matrix.
    `varm["nmf_type_profiles"]`
        With `batch_key`, the profiles to which `tl.project` scales new batches.
    `uns["nmf"]`
        `params`, `converged`, `n_iter` and `loss` (after each round); `explained_variance`,
        `residual` and `sparseness`; `run_losses` and `best_run`; and for each factor its
        `factor_share` of the total, its part of the explained variance (`factor_variance`) and
        its `factor_run`. A consensus has `factor_stability` and `n_outliers` in place of
        `factor_run`, and its `loss` and `n_iter` are the best run's. The loss and the variances
        are those of the `n_fitted_cells`.
    """
    slots = name_slots("nmf", key_added)
    settings = read_settings(
        loss=loss, solver=solver, theta=None, max_iter=max_iter, tol=tol, random_state=random_state
    )
    request = _Request(
        n_comps, init, n_runs, combine, scale_genes, batch_key, layer, use_raw, mask_var, max_cells
    )
    return _factorize(adata, slots, request, settings, device, progress, copy)


def nsnmf(
    adata: AnnData,
    n_comps: int,
    *,
    theta: float = 0.5,
    loss: Loss = "kl",
    solver: Solver = "auto",
    init: Init = "nndsvd",
    n_runs: int = 1,
    batch_key: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    max_iter: int = NMF_MAX_ITER,
    tol: float = NMF_TOL,
    max_cells: int | None = MAX_CELLS,
    random_state: int = 0,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Factorize as usages @ smoothing @ loadings.T, which makes both sides sparse (nsNMF).

    The smoothing matrix blurs the factors into each other, and the fit answers by sharpening them
    (Pascual-Montano et al. 2006). Each factor's loadings are held to a sum of 1 throughout.

    Parameters
    ----------
    adata, n_comps, batch_key, layer, use_raw, mask_var, max_cells
        As in `tl.nmf`.
    theta
        From 0, which is plain NMF, to 1, where the factors are blurred into one.
    loss, solver, init, max_iter, tol, random_state, device, progress
        As in `tl.nmf`.
    n_runs
        The number of restarts, of which the best is kept.
    key_added
        Replaces "nsnmf" in every slot, and "X_nsnmf" in `obsm`.
    copy
        Write to a copy and return it.

    Returns
    -------
    None, or the copy. The slots are those of `tl.nmf` with "nsnmf" for "nmf", and
    `uns["nsnmf"]["smoothing"]`.
    """
    slots = name_slots("nsnmf", key_added)
    theta = check_number("theta", theta, most=1)
    settings = read_settings(
        loss=loss, solver=solver, theta=theta, max_iter=max_iter, tol=tol, random_state=random_state
    )
    request = _Request(
        n_comps, init, n_runs, "best", False, batch_key, layer, use_raw, mask_var, max_cells
    )
    return _factorize(adata, slots, request, settings, device, progress, copy)


def _factorize(
    adata: AnnData,
    slots: Slots,
    request: _Request,
    settings: NMFSettings,
    device: Devices,
    progress: bool | None,
    copy: bool,
) -> AnnData | None:
    check_integer("n_comps", request.n_comps, least=1)
    n_runs, combine = check_integer("n_runs", request.n_runs, least=1), request.combine
    check_choice("combine", combine, ("best", "all", "consensus"))
    if combine == "consensus" and n_runs < 2:
        raise ValueError(
            "`combine='consensus'` needs `n_runs` of at least 2, and 20 or more to be reliable: "
            "one run always agrees with itself, whatever the data."
        )
    mesh = resolve_mesh(device)
    source = open_source(
        adata, request.layer, use_raw=request.use_raw, copy=copy, hosts=Hosts.of(mesh)
    )
    check_free(adata, slots)
    batches, correct = read_batches(adata, request.batch_key), None
    given = read_nmf_input(
        adata,
        source,
        mask_var=request.mask_var,
        scale_genes=request.scale_genes,
        max_cells=request.max_cells,
        seed=settings.seed,
    )
    rank = check_n_comps(request.n_comps, *given.matrix.shape)
    start = read_start(request.init, given, rank)
    if batches:

        def quick_fit(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
            rough = settings._replace(theta=None, tol=max(settings.tol, _QUICK_TOL))
            with prepare_matrix(matrix, rank, 1, settings.rules.loss, mesh) as prepared:
                run = next(solve_runs(prepared, rough, rank, 1, "nndsvd"))
            return run.usages, run.loadings

        given, correction = correct_input(given, batches, settings.seed, quick_fit)
        correct = as_function(correction, batches)
    with (
        prepare_matrix(given.matrix, rank, n_runs, settings.rules.loss, mesh) as prepared,
        progress_bar(slots.method, progress, unit=" iterations") as advance,
    ):
        runs = solve_runs(prepared, settings, rank, n_runs, start, advance)
        fit = combine_runs(prepared, runs, settings, combine)
    if len(given.sampled) < given.cells.sum():
        fixed = fix_loadings(fit.loadings, fit.smoothing, settings.rules.loss, given.scales, rank)
        placed = project_source(source, given.genes, fixed, progress, correct)
        given, fit = (
            given._replace(cells=placed.used),
            fit._replace(usages=placed.usages[placed.used]),
        )
    params = describe_settings(settings, request.layer, request.use_raw) | {
        "n_comps": rank,
        "init": start if isinstance(start, str) else "given",
        "n_runs": n_runs,
        "combine": combine,
        "scale_genes": given.scales is not None,
    }
    result = fit_result(slots, given, fit, params)
    if batches:
        params["batch_key"] = as_names("batch_key", request.batch_key)
        profiles = {slots.column("type_profiles"): spread(correction.profiles.T, given.genes)}
        uns = {**result.uns, **describe_batches(fit.usages, given.cells, batches), "params": params}
        result = result._replace(uns=uns, varm={**result.varm, **profiles})
    if not result.uns["converged"]:
        warn(
            f"{slots.method} reached `max_iter={settings.max_iter}` before the loss settled. Raise "
            "`max_iter` or `tol`.",
            ConvergenceWarning,
        )
    return write_results(adata, result, copy=copy)
