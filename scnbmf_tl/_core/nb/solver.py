"""The solver: rounds of optimiser steps, each assessed and then accepted or undone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint import Checkpoint
from ..sharding import place
from .descent import STEPS_PER_ROUND, Optimizer, Round
from .objective import Assessed, Point, Problem, assess, next_objective, revise

# What multiplies the rate after a round that was ...
_ORDINARY, _TIMID, _UPHILL, _UNDONE = 0.75, 4.0, 0.5, 0.1
# New dispersions can raise the loss a little. More than this share of the gain is a bad step.
_MOST_SETBACK = 0.02
# More cells than this can resolve weaker factors, which take more rounds to grow.
_CELLS_AT_FULL_TOLERANCE = 20_000


class Controls(NamedTuple):
    """How the optimiser moves, and when it stops."""

    optimizer: Optimizer
    learning_rate: float
    max_iter: int
    tol: float
    advance: Callable[[int], object]  # is told of the steps as they are taken
    checkpoints: Path | None = None  # a folder


class History(NamedTuple):
    """How a fit went."""

    steps: np.ndarray  # how many had been taken at each loss
    losses: np.ndarray  # at the start, and after each accepted round
    n_iter: int
    converged: bool


class _Progress(NamedTuple):
    """All that the next round depends on."""

    point: Point  # the last accepted one
    state: Any  # the optimiser's
    rate: float
    undone: bool  # whether the last round was
    history: History


def solve(
    problem: Problem, start: Point, controls: Controls, checkpoint: Checkpoint | None
) -> tuple[Assessed, History]:
    """Minimise the loss, and return the last accepted point."""
    last = assess(problem, start)
    if np.isnan(last.loss):
        raise FloatingPointError(
            "Even the model without factors overflows. Check for cells or genes with absurd counts "
            "or size factors, and remove them."
        )
    history = History(np.zeros(1, int), np.array([last.loss]), n_iter=0, converged=False)
    state = problem.programs.initial_state(start.values)
    now = _Progress(start, state, controls.learning_rate, undone=False, history=history)
    if checkpoint and (saved := checkpoint.load(now)):
        values, state = place(problem.mesh, (saved.point.values, saved.state))
        now = saved._replace(point=saved.point._replace(values=values), state=state)
        last = assess(problem, now.point)
    while now.history.n_iter < controls.max_iter and not now.history.converged:
        now, last = _take_round(problem, controls, now, last)
        if checkpoint:
            checkpoint.save(now)
    return last, now.history._replace(
        n_iter=int(now.history.n_iter), converged=bool(now.history.converged)
    )


def _take_round(
    problem: Problem, controls: Controls, now: _Progress, last: Assessed
) -> tuple[_Progress, Assessed]:
    history, rate = now.history, float(now.rate)
    # A retry changes nothing but the values, so that small enough steps are sure to be accepted.
    point = last.point if now.undone else revise(problem, last, learn=bool(history.n_iter))
    n_steps = min(STEPS_PER_ROUND, controls.max_iter - int(history.n_iter))
    rates = np.float32(min(rate, 1e30)) * np.geomspace(1, _ORDINARY, STEPS_PER_ROUND, dtype="f")
    objective = next_objective(problem, point, last)
    ended = problem.programs.descend(
        problem.data, objective, point.values, now.state, rates, np.int32(n_steps)
    )
    trial = assess(problem, point._replace(values=ended.values))
    controls.advance(n_steps)
    history = history._replace(n_iter=history.n_iter + n_steps)

    # Fitting noise gains half a unit a value. That is the yardstick until more has been gained.
    noise_gain = (problem.n_cells + len(point.trend)) * point.priors.rows.n_comps / 2
    gain, yardstick = last.loss - trial.loss, max(history.losses[0] - last.loss, noise_gain)
    if np.isnan(gain) or gain < -_MOST_SETBACK * yardstick:
        state = problem.programs.initial_state(last.point.values)
        return _Progress(last.point, state, rate * _UNDONE, True, history), last
    tol = controls.tol * min(1, _CELLS_AT_FULL_TOLERANCE / problem.n_cells)
    settled = max(abs(gain), sum(map(float, ended.descents)) / 2) < tol * yardstick
    history = History(
        np.append(history.steps, history.n_iter),
        np.append(history.losses, trial.loss),
        history.n_iter,
        converged=settled and not now.undone,
    )
    rate *= _UPHILL if gain < 0 else _rate_change(ended)
    return _Progress(trial.point, ended.state, rate, False, history), trial


def _rate_change(ended: Round) -> float:
    """Slow down as usual, unless most of the gradient outlasted the round."""
    persistence = float(ended.lasting_descent) / (float(ended.first_descent) or np.inf)
    return float(np.interp(np.nan_to_num(persistence), [0.3, 0.7, 0.95], [_ORDINARY, 1, _TIMID]))
