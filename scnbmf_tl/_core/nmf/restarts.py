"""Solving restarts in batches, on either back end."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import jax
import numpy as np

from .prepared import Backend, PreparedMatrix
from .solver import RunState, Tolerance, initial_state, round_length
from .starts import Start, lift_zeros, nndsvd_start, random_start
from .updates import UpdateRules


class NMFSettings(NamedTuple):
    """How each run is solved."""

    rules: UpdateRules
    theta: float | None  # nsNMF's smoothness; None for plain NMF
    max_iter: int
    tol: float
    seed: int


class Run(NamedTuple):
    """One restart, in the matrix's own units. Each factor's loadings sum to 1; largest first."""

    usages: np.ndarray  # cells x rank
    loadings: np.ndarray  # genes x rank
    trace: np.ndarray  # the loss after each round; it is infinite if the run failed
    n_iter: int
    converged: bool

    @property
    def loss(self) -> float:
        """The final loss."""
        return float(self.trace[-1])


def smoothing_matrix(rank: int, theta: float) -> np.ndarray:
    """Return nsNMF's S (Pascual-Montano et al. 2006)."""
    return (1 - theta) * np.eye(rank) + theta / rank


def solve_runs(
    prepared: PreparedMatrix,
    settings: NMFSettings,
    rank: int,
    n_runs: int,
    first_start: Literal["nndsvd", "random"] | Start = "random",
    on_iterations: Callable[[int], object] = lambda _count: None,
) -> Iterator[Run]:
    """Yield the restarts in order. All but the first start at random.

    A restart depends on the seed, the rank and its index, and not on the batch that it falls in.
    """

    def solve(backend: Backend, indices: range) -> list[Run]:
        local = prepared._replace(backend=backend)
        starts = [
            _start(local, settings, rank, index, "random" if index else first_start)
            for index in indices
        ]
        return _solve_batch(local, settings, starts, on_iterations)

    size = prepared.backend.batch_size
    batches = [range(n_runs)[first : first + size] for first in range(0, n_runs, size)]
    for runs in prepared.backend.map_batches(solve, batches):
        yield from runs


def _start(
    prepared: PreparedMatrix, settings: NMFSettings, rank: int, index: int, kind: str | Start
) -> Start:
    rng = np.random.default_rng([settings.seed, rank, index])
    if not isinstance(kind, str):
        start = kind[0] / prepared.unit, kind[1]
    elif kind == "random":
        start = random_start(prepared.margins, rank, rng)
    else:
        start = nndsvd_start(prepared.matrix, rank, rng)
    if settings.rules.is_multiplicative or not all(side.any(axis=1).all() for side in start):
        start = lift_zeros(start, prepared.margins)
    if settings.rules.solver == "mu" and not isinstance(kind, str):
        return start  # the published updates take a start just as it is
    sums = start[1].sum(axis=1, keepdims=True)
    return start[0] * sums, start[1] / sums


def _solve_batch(
    prepared: PreparedMatrix,
    settings: NMFSettings,
    starts: Sequence[Start],
    on_iterations: Callable[[int], object],
) -> list[Run]:
    backend, rules, rank = prepared.backend, settings.rules, len(starts[0][0])
    state, smoothing = _padded_batch(prepared, settings, starts)
    tolerance = Tolerance(np.float32(settings.tol), np.float32(prepared.size(rules.loss)))

    traces: list[list[float]] = [[] for _ in starts]
    finished: dict[int, Run] = {}
    rows = {run: run for run in range(len(starts))}  # where each unfinished run is in the batch
    n_iter = 0
    while rows:
        n_steps = min(round_length(rules), settings.max_iter - n_iter)
        state = backend.run_round(rules, state, smoothing, n_steps, tolerance)
        n_iter += n_steps
        on_iterations(n_steps * len(rows))
        losses, converged = jax.device_get((state.loss, state.converged))
        for run, row in list(rows.items()):
            traces[run].append(prepared.in_own_units(rules.loss, losses[row]))
            if converged[row] or n_iter == settings.max_iter or not np.isfinite(losses[row]):
                usages, loadings = (np.asarray(side)[row, :rank].T for side in state.factors[:2])
                factors = _standardize(usages * np.float32(prepared.unit), loadings, settings.theta)
                finished[run] = Run(*factors, np.array(traces[run]), n_iter, bool(converged[row]))
                del rows[run]
        if backend.fixed_rank is None and 0 < len(rows) < len(losses):
            state = jax.tree.map(partial(np.take, indices=list(rows.values()), axis=0), state)
            rows = {run: row for row, run in enumerate(rows)}
    return [finished[run] for run in range(len(starts))]


def _padded_batch(
    prepared: PreparedMatrix, settings: NMFSettings, starts: Sequence[Start]
) -> tuple[RunState, np.ndarray | None]:
    """Stack starts in the back end's shape. Extra factors are zero, and never enter the fit."""
    rank, extra_runs, extra_factors = len(starts[0][0]), 0, 0
    if prepared.backend.fixed_rank is not None:
        extra_runs = prepared.backend.batch_size - len(starts)
        extra_factors = prepared.backend.fixed_rank - rank
    usages, loadings = (
        np.pad(np.array(side, dtype=np.float32), [(0, 0), (0, extra_factors), (0, 0)])
        for side in zip(*starts, *[starts[0]] * extra_runs, strict=True)
    )
    state = initial_state(settings.rules, usages, loadings)
    if settings.theta is None:
        return state, None
    smoothing = smoothing_matrix(rank, settings.theta).astype(np.float32)
    return state, np.pad(smoothing, (0, extra_factors))


def _standardize(
    usages: np.ndarray, loadings: np.ndarray, theta: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fix the scale, on which winner-takes-all labels depend, and the order."""
    if theta is None:  # nsNMF's scale is already fixed, and can't be changed after the fit
        sums = loadings.sum(axis=0, dtype=np.float64) * usages.any(axis=0)
        usages = usages * sums
        loadings = np.divide(loadings, sums, out=np.zeros(loadings.shape), where=sums > 0)
    order = np.argsort(-usages.sum(axis=0, dtype=np.float64), kind="stable")
    usages, loadings = (side[:, order].astype(np.float32, order="C") for side in (usages, loadings))
    return usages, loadings
