"""From restarts to one factorization, and what it explains."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .prepared import PreparedMatrix
from .programmes import Programmes, find_programmes
from .projection import FixedLoadings, project_cells, project_genes
from .restarts import NMFSettings, Run, smoothing_matrix
from .scores import row_shares

Combine: TypeAlias = Literal["best", "all", "consensus"]


class Factorization(NamedTuple):
    """X ≈ usages @ smoothing @ loadings.T."""

    usages: np.ndarray
    loadings: np.ndarray
    smoothing: np.ndarray | None
    best: Run
    best_index: int
    run_losses: np.ndarray
    run_converged: np.ndarray
    factor_variance: np.ndarray  # each factor's part of the explained variance
    sum_of_squares: float
    programmes: Programmes | None  # under a consensus

    @property
    def explained_variance(self) -> float:
        """One less the residual's share of the sum of squares, which isn't centred."""
        return min(float(self.factor_variance.sum()), 1.0)

    @property
    def residual(self) -> float:
        """The residual sum of squares."""
        return (1 - self.explained_variance) * self.sum_of_squares


def combine_runs(
    prepared: PreparedMatrix, runs: Iterable[Run], settings: NMFSettings, combine: Combine = "best"
) -> Factorization:
    """Keep the run of lowest loss, all runs side by side with usages averaged, or a consensus."""
    kept: list[Run] = []
    pool: list[np.ndarray] = []
    losses: list[float] = []
    converged: list[bool] = []
    for index, run in enumerate(runs):
        if not np.isfinite(run.loss):
            raise FloatingPointError(
                f"Run {index} at rank {run.usages.shape[1]} overflowed in its first iterations. "
                "Use another `init`, or narrow the range of the values, as `sc.pp.log1p` does."
            )
        if run.loss < min(losses, default=np.inf):
            best, best_index = run, index
        kept = [*kept, run] if combine == "all" else [best]
        if combine == "consensus":
            pool.append(run.loadings.T)
        losses.append(run.loss)
        converged.append(run.converged)
    usages = np.hstack([run.usages for run in kept]) / len(kept)
    loadings = np.hstack([run.loadings for run in kept])
    smoothing = programmes = None
    if pool:
        usages, programmes = _consensus(prepared, np.array(pool), settings, best_index)
        loadings = programmes.loadings
    if settings.theta is not None:
        one_run = smoothing_matrix(best.usages.shape[1], settings.theta)
        smoothing = np.kron(np.eye(len(kept)), one_run)
    smoothed = usages if smoothing is None else usages @ smoothing
    return Factorization(
        usages=usages,
        loadings=loadings,
        smoothing=smoothing,
        best=best,
        best_index=best_index,
        run_losses=np.array(losses),
        run_converged=np.array(converged),
        factor_variance=_factor_variance(prepared, smoothed, loadings),
        sum_of_squares=prepared.sum_of_squares * prepared.unit**2,
        programmes=programmes,
    )


def _consensus(
    prepared: PreparedMatrix, pool: np.ndarray, settings: NMFSettings, best: int
) -> tuple[np.ndarray, Programmes]:
    """Find the programmes and their usages, in order of falling total usage."""
    programmes = find_programmes(pool, settings.rules.loss, best, settings.seed)
    matrix, loss = prepared.matrix, settings.rules.loss

    def usages_of(loadings: np.ndarray) -> np.ndarray:
        return project_cells(matrix, FixedLoadings(loadings, loss), scores=False).usages

    # A median taken gene by gene is itself no fit, so one more pass goes over both sides.
    loadings = row_shares(project_genes(matrix, usages_of(programmes.loadings), loss).T).T
    loadings = loadings.astype(np.float32)
    usages, programmes = usages_of(loadings), programmes._replace(loadings=loadings)
    order = np.argsort(-usages.sum(axis=0, dtype=np.float64), kind="stable")
    return usages.take(order, axis=1) * np.float32(prepared.unit), programmes.reordered(order)


def _factor_variance(
    prepared: PreparedMatrix, usages: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Split |X|² - |X - fit|² = <2 X - fit, fit> among the factors that add up to the fit."""
    usages, wide_loadings = usages.astype(np.float64) / prepared.unit, loadings.astype(np.float64)
    with_matrix = (usages * (prepared.matrix @ loadings)).sum(axis=0)
    with_fit = ((usages.T @ usages) * (wide_loadings.T @ wide_loadings)).sum(axis=0)
    return (2 * with_matrix - with_fit) / prepared.sum_of_squares
