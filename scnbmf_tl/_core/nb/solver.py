"""The solver: rounds of optimiser steps, each followed by an assessment that accepts or undoes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .descent import STEPS_PER_ROUND, Optimizer
from .objective import Assessed, Point, Problem, assess, next_objective, revise

# What multiplies the rate after a round that was ...
_ORDINARY, _TIMID, _UPHILL, _UNDONE = 0.75, 4.0, 0.5, 0.1
# New dispersions can raise the loss a little. More than this share of the gain is a bad step.
_MOST_SETBACK = 0.02


class Controls(NamedTuple):
    """How the optimiser moves, and when it stops."""

    optimizer: Optimizer
    learning_rate: float
    max_iter: int
    tol: float
    advance: Callable[[int], object]  # is told of the steps as they are taken


class History(NamedTuple):
    """How a fit went."""

    steps: np.ndarray  # how many had been taken at each loss
    losses: np.ndarray  # at the start, and after each accepted round
    n_iter: int
    converged: bool


def solve(problem: Problem, start: Point, controls: Controls) -> tuple[Assessed, History]:
    """Minimise the loss, and return the last accepted point."""
    last = assess(problem, start)
    point = revise(problem._replace(refit=None), last, learn_priors=False)
    state = problem.programs.initial_state(start.values)
    # Fitting noise gains half a unit a value. That is the yardstick until more has been gained.
    noise_gain = (problem.n_cells + len(start.dispersions)) * start.priors.n_comps / 2
    steps, losses = [0], [last.loss]
    n_iter, rate, converged = 0, controls.learning_rate, False

    while n_iter < controls.max_iter:
        n_steps = min(STEPS_PER_ROUND, controls.max_iter - n_iter)
        rates = np.float32(min(rate, 1e30)) * np.geomspace(1, _ORDINARY, STEPS_PER_ROUND, dtype="f")
        objective = next_objective(problem, point, last)
        ended = problem.programs.descend(
            problem.data, objective, point.values, state, rates, np.int32(n_steps)
        )
        trial = assess(problem, point._replace(values=ended.values))
        n_iter += n_steps
        controls.advance(n_steps)

        gain, yardstick = last.loss - trial.loss, max(losses[0] - last.loss, noise_gain)
        if np.isnan(gain) or gain < -_MOST_SETBACK * yardstick:
            point, rate = last.point, rate * _UNDONE
            state = problem.programs.initial_state(point.values)
            continue
        last, state = trial, ended.state
        steps.append(n_iter)
        losses.append(last.loss)
        if converged := max(abs(gain), float(ended.remaining)) < controls.tol * yardstick:
            break
        rate *= _UPHILL if gain < 0 else _rate_change(float(ended.persistence))
        point = revise(problem, last, learn_priors=True)
    return last, History(np.array(steps), np.array(losses), n_iter, converged)


def _rate_change(persistence: float) -> float:
    """Slow down as usual, unless most of the gradient outlasted the round."""
    return float(np.interp(np.nan_to_num(persistence), [0.3, 0.7, 0.95], [_ORDINARY, 1, _TIMID]))
