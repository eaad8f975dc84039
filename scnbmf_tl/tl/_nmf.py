"""Non-negative matrix factorization, plain and non-smooth."""

from anndata import AnnData
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import check_choice, check_integer, check_n_comps, check_number
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.nmf_inputs import (
    Init,
    Table,
    describe_settings,
    read_settings,
    read_start,
    read_table,
)
from .._adata.nmf_results import fit_result
from .._adata.results import Result, Slots, name_slots, write_results
from .._core.devices import Device, resolve_device
from .._core.nmf.fit import Combine, combine_runs
from .._core.nmf.problem import open_problem
from .._core.nmf.restarts import Settings, solve_runs
from .._core.nmf.updates import Loss, Solver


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
    layer: str | None = None,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    max_iter: int = 2000,
    tol: float = 2e-4,
    random_state: int = 0,
    device: str | Device | None = None,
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
        Cells or samples x genes, or any other table without negative values.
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
    layer
        The layer to read in place of `X`.
    mask_var
        The genes to use: a boolean array, a column of `var`, or None for all. By default
        `var["highly_variable"]` if present.
    max_iter
        The most iterations of a run. Reaching it gives a warning.
    tol
        A run stops after two rounds in a row change the loss by less than this share. A round is
        5 iterations of HALS or 10 multiplicative ones. With 0, every run takes `max_iter`.
    random_state
        Seeds the starts.
    device
        "cpu", "gpu", "gpu:1" or a JAX device. By default JAX's best.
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
    `var["nmf_scale"]`
        With `scale_genes`, each gene's standard deviation.
    `uns["nmf"]`
        `params`, `converged`, `n_iter` and `loss` (after each round); `explained_variance`,
        `residual` and `sparseness`; `run_losses` and `best_run`; and for each factor its
        `factor_share` of the total, its part of the explained variance (`factor_variance`) and
        its `factor_run`. A consensus has `factor_stability` and `n_outliers` in place of
        `factor_run`, and its `loss` and `n_iter` are the best run's.
    """
    slots, target = name_slots("nmf", key_added), resolve_device(device)
    settings = read_settings(
        loss=loss, solver=solver, theta=None, max_iter=max_iter, tol=tol, random_state=random_state
    )
    table = read_table(adata, layer=layer, mask_var=mask_var, scale_genes=scale_genes)
    result = _factorize(slots, table, settings, n_comps, init, n_runs, combine, target, progress)
    return write_results(adata, result, copy=copy)


def nsnmf(
    adata: AnnData,
    n_comps: int,
    *,
    theta: float = 0.5,
    loss: Loss = "kl",
    solver: Solver = "auto",
    init: Init = "nndsvd",
    n_runs: int = 1,
    layer: str | None = None,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    max_iter: int = 2000,
    tol: float = 2e-4,
    random_state: int = 0,
    device: str | Device | None = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Factorize as usages @ smoothing @ loadings.T, which makes both sides sparse (nsNMF).

    The smoothing matrix blurs the factors into each other, and the fit answers by sharpening them
    (Pascual-Montano et al. 2006). Each factor's loadings are held to a sum of 1 throughout.

    Parameters
    ----------
    adata, n_comps
        As in `tl.nmf`.
    theta
        From 0, which is plain NMF, to 1, where the factors are blurred into one.
    loss, solver, init, layer, mask_var, max_iter, tol, random_state, device, progress, copy
        As in `tl.nmf`.
    n_runs
        The number of restarts, of which the best is kept.
    key_added
        Replaces "nsnmf" in every slot, and "X_nsnmf" in `obsm`.

    Returns
    -------
    None, or the copy. The slots are those of `tl.nmf` with "nsnmf" for "nmf", and
    `uns["nsnmf"]["smoothing"]`.
    """
    slots, target = name_slots("nsnmf", key_added), resolve_device(device)
    theta = check_number("theta", theta, most=1)
    settings = read_settings(
        loss=loss, solver=solver, theta=theta, max_iter=max_iter, tol=tol, random_state=random_state
    )
    table = read_table(adata, layer=layer, mask_var=mask_var)
    result = _factorize(slots, table, settings, n_comps, init, n_runs, "best", target, progress)
    return write_results(adata, result, copy=copy)


def _factorize(
    slots: Slots,
    table: Table,
    settings: Settings,
    n_comps: int,
    init: Init,
    n_runs: int,
    combine: Combine,
    device: Device,
    progress: bool | None,
) -> Result:
    rank = check_n_comps(n_comps, *table.matrix.shape)
    n_runs = check_integer("n_runs", n_runs, least=1)
    check_choice("combine", combine, ("best", "all", "consensus"))
    if combine == "consensus" and n_runs < 2:
        raise ValueError(
            "`combine='consensus'` needs `n_runs` of at least 2, and 20 or more to be reliable: "
            "one run always agrees with itself, whatever the data."
        )
    start = read_start(init, table, rank)
    with (
        open_problem(table.matrix, rank, n_runs, device) as problem,
        progress_bar(slots.method, progress, unit=" iterations") as advance,
    ):
        runs = solve_runs(problem, settings, rank, n_runs, start, advance)
        fit = combine_runs(problem, runs, settings, combine)
    params = describe_settings(settings, table) | {
        "n_comps": rank,
        "init": start if isinstance(start, str) else "given",
        "n_runs": n_runs,
        "combine": combine,
        "scale_genes": table.scales is not None,
    }
    result = fit_result(slots, table, fit, params)
    if not result.uns["converged"]:
        warn(
            f"{slots.method} reached `max_iter={settings.max_iter}` before the loss settled. Raise "
            "`max_iter` or `tol`.",
            ConvergenceWarning,
        )
    return result
