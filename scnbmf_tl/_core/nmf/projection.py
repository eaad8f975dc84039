"""Usages of cells with the gene side held fixed.

The updates are those of the fit. With the genes fixed the loss falls apart into one convex problem
a cell, so each cell has its own scale, momentum and stop, and doesn't depend on those around it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..blocks import Matrix, as_sparse, row_slices, stored_values, totals
from ..threads import open_threads
from .host import unthreaded_host
from .transforms import divide_genes
from .updates import CELLS, TINY, Loss, Side, UpdateRules, extrapolate, update_side

_ROUND = {"frobenius": 2, "kl": 8}
MOST_ROUNDS = 200
# A cell stops when a round moves less than this share of its total between factors.
_TOL = {"frobenius": 3e-4, "kl": 1e-3}
_MOMENTUM_RAMP = 2
_START_RIDGE = 0.01
_LEAST_SHARE = np.float32(1e-5)  # under KL, a usage further down would take too long to come back
_LEAST_LOADING = np.float32(1e-20)
_CELLS_A_TASK, _VALUES_A_TASK = 2**13, 2**22
_FITTED_A_BLOCK = 2**18
# The share of a prediction that is spread over all factors, so that no count is impossible.
BACKGROUND = 0.01


class FixedLoadings(NamedTuple):
    """The gene side of a fit: matrix / scales ≈ usages @ profiles.T."""

    profiles: np.ndarray  # genes x factors, with any smoothing applied
    loss: Loss
    scales: np.ndarray | None = None
    n_runs: int = 1  # side by side in `profiles`; their usages are averaged


def fix_loadings(
    loadings: np.ndarray,
    smoothing: np.ndarray | None,
    loss: Loss,
    scales: np.ndarray | None,
    rank: int,
) -> FixedLoadings:
    """Hold a fit's gene side. `loadings` are those of the scaled matrix."""
    profiles = loadings if smoothing is None else loadings @ smoothing
    return FixedLoadings(profiles, loss, scales, n_runs=profiles.shape[1] // rank)


class ProjectedUsages(NamedTuple):
    """Where cells lie. Those with no value in any gene get zeros."""

    usages: np.ndarray
    misfit: np.ndarray  # the Poisson deviance of the fit, for each gene detected
    used: np.ndarray
    converged: np.ndarray
    residual: np.ndarray  # the sum of squared errors
    sum_of_squares: np.ndarray


class _Cross(NamedTuple):
    """The one product that the Frobenius update needs. It never changes."""

    product: np.ndarray

    def cross(self, _side: Side, _other: np.ndarray) -> np.ndarray:
        return self.product


def project_cells(matrix: Matrix, fixed: FixedLoadings, *, scores: bool = True) -> ProjectedUsages:
    """Find the usages of lowest loss, for a non-negative matrix in the units of the fit's input."""
    if fixed.scales is not None:
        matrix = divide_genes(matrix.astype(np.float32, copy=False), fixed.scales)
    depths, sums = totals(matrix, axis=1), fixed.profiles.sum(axis=0, dtype=np.float64)
    inverse_sums = np.divide(1, sums, out=np.zeros_like(sums), where=sums > 0)
    profiles = (fixed.profiles * inverse_sums).T.astype(np.float32, order="C")
    profiles = np.maximum(profiles, _LEAST_LOADING * (sums > 0)[:, None])
    usages, converged = np.zeros((len(depths), len(sums)), np.float32), np.ones(len(depths), bool)
    misfit, residual, sum_of_squares = np.zeros((3, len(depths)))

    def project(rows: np.ndarray) -> None:
        block = _divide_cells(matrix[rows], depths[rows])
        runs = [_solve(block, run[None], fixed.loss) for run in np.split(profiles, fixed.n_runs)]
        shares = np.hstack([shares for shares, _ in runs]) / len(runs)
        usages[rows] = shares * depths[rows, None] * inverse_sums
        converged[rows] = np.all([stopped for _, stopped in runs], axis=0)
        if scores:
            deviance, errors, squares = _scores(as_sparse(block), shares, profiles)
            misfit[rows], residual[rows] = deviance * depths[rows], errors * depths[rows] ** 2
            sum_of_squares[rows] = squares * depths[rows] ** 2

    cells = np.flatnonzero(depths)
    if len(cells) and sums.any():
        with open_threads() as (pool, n_threads):
            work = max(len(cells) / _CELLS_A_TASK, stored_values(matrix).size / _VALUES_A_TASK)
            # Small arrays keep the interpreter busy, so a second thread would only wait for it.
            n_tasks = 1 if work < 0.5 else min(len(cells), n_threads * math.ceil(work / n_threads))
            list(pool.map(project, np.array_split(cells, n_tasks)))
    return ProjectedUsages(usages, misfit, depths > 0, converged, residual, sum_of_squares)


def project_genes(matrix: Matrix, usages: np.ndarray, loss: Loss) -> np.ndarray:
    """Find the loadings for fixed usages. Squared errors count for less in deep, noisier cells."""
    depths = totals(matrix, axis=1)
    spreads = np.sqrt(depths / depths.mean()) if loss == "frobenius" else np.ones_like(depths)
    by_gene = matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()
    fixed = FixedLoadings(usages / spreads[:, None], loss, scales=spreads)
    return project_cells(by_gene, fixed, scores=False).usages


def _scores(
    matrix: sparse.csr_array, shares: np.ndarray, profiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the deviance for each non-zero, squared error and sum of squares of cells of sum 1.

    Of the scores tried on real data the first best exposed a missing cell type, whichever the loss.
    """
    squares = np.add.reduceat(np.square(matrix.data), matrix.indptr[:-1])
    gram = profiles.astype(np.float64) @ profiles.T
    errors = squares + np.sum(shares * (shares @ gram - 2 * (matrix @ profiles.T)), axis=1)
    shares = (1 - BACKGROUND) * shares + BACKGROUND / len(profiles)
    n_detected, fitted = np.diff(matrix.indptr), np.empty_like(matrix.data)
    for rows in row_slices(len(shares), matrix.shape[1], _FITTED_A_BLOCK):
        held = slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])
        row_starts = np.arange(rows.stop - rows.start) * matrix.shape[1]
        entries = np.repeat(row_starts, n_detected[rows]) + matrix.indices[held]
        fitted[held] = (shares[rows] @ profiles).take(entries)
    terms = matrix.data * np.log(matrix.data / fitted + _LEAST_LOADING)
    divergence = np.add.reduceat(terms, matrix.indptr[:-1]) + shares @ profiles.sum(axis=1) - 1
    return 2 * np.maximum(divergence, 0) / n_detected, np.maximum(errors, 0), squares


def _divide_cells(matrix: Matrix, depths: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return (matrix / depths[:, None]).astype(np.float32)
    values = (matrix.data / np.repeat(depths, np.diff(matrix.indptr))).astype(np.float32)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _solve(matrix: Matrix, profiles: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """Return the usages of cells and profiles that each sum to 1, and which cells converged."""
    rules, gram = UpdateRules(loss, "auto"), profiles @ profiles.mT
    cross = (matrix @ profiles[0].T).T[None] if loss == "frobenius" else None
    solved = _start(gram[0], cross, matrix.shape[0])
    cells = np.arange(matrix.shape[0])
    current, ahead, age = solved.copy(), solved.copy(), np.zeros(len(cells), dtype=np.float32)
    for _ in range(MOST_ROUNDS):
        products: Any = (
            unthreaded_host(matrix[cells]) if cross is None else _Cross(cross.take(cells, axis=-1))
        )
        before = current
        for _ in range(_ROUND[loss]):
            updated = update_side(rules, products, CELLS, ahead, profiles, None)
            # Momentum restarts where a step climbed (O'Donoghue and Candès 2015): exactly so for
            # squared errors, and under KL where the update turned against the step.
            midway = (updated + current) / 2
            gradient = ahead - updated if cross is None else gram @ midway - products.product
            age = (age + 1) * (np.einsum("rkc,rkc->c", gradient, updated - current) <= 0)
            ahead = extrapolate(rules, updated, current, age / (age + _MOMENTUM_RAMP), floor=0)
            if rules.is_multiplicative:
                np.maximum(ahead, _LEAST_SHARE, out=ahead)
            current = updated
        moving = np.abs(current - before).sum((0, 1)) > _TOL[loss] * current.sum((0, 1))
        solved[..., cells] = current
        cells, current, ahead, age = (
            part.compress(moving, axis=-1) for part in (cells, current, ahead, age)
        )
        if not len(cells):
            break
    return solved[0].T, ~np.isin(np.arange(matrix.shape[0]), cells)


def _start(gram: np.ndarray, cross: np.ndarray | None, n_cells: int) -> np.ndarray:
    """Begin with even usages under KL, and otherwise with a clipped ridge regression."""
    lengths = np.diag(gram)
    if cross is None:
        return np.tile((lengths > 0)[:, None] / np.float32(len(lengths)), (1, 1, n_cells))
    inverse = np.linalg.pinv(gram + np.diag(_START_RIDGE * lengths), hermitian=True)
    usages = np.maximum(inverse @ cross, 0)
    return usages * ((usages * cross).sum(1) / ((usages * (gram @ usages)).sum(1) + TINY))
