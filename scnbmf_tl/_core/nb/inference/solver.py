"""The solver: rounds of optimiser steps, each assessed and then accepted or undone."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...checkpoint import Checkpoint
from ..model.elbo import gene_posterior_variances
from ..model.priors import learn_priors
from .assessment import Assessment, assess
from .noise import refit_noise
from .optimizers import ADAM, Optimizer
from .state import Estimate, Job
from .steps import OptimizerState, initial_state, take_round

MAX_ITER, TOL = 500, 0.02
# Enough steps to be worth the assessment that follows them.
_STEPS_PER_ROUND = 8
# What multiplies the rate after a round that was ordinary, timid, uphill or undone.
_ORDINARY, _TIMID, _UPHILL, _UNDONE = 0.75, 4.0, 0.5, 0.1
# What multiplies the first rate when a fit goes on from an earlier one.
_WARM = 0.2
# A Newton step for each value alone promises a fraction of what a warm start can still gain.
_HIDDEN_GAIN = 4.0
# New dispersions can raise the loss a little. More than this share of the gain is a bad step.
_MOST_SETBACK = 0.02
# More cells than this can resolve weaker factors, which take more rounds to grow.
_CELLS_AT_FULL_TOLERANCE = 20_000


class Controls(NamedTuple):
    """How the optimiser moves, and when it stops."""

    optimizer: Optimizer = ADAM
    learning_rate: float = 1.0
    max_iter: int = MAX_ITER
    tol: float = TOL
    advance: Callable[[int], object] = lambda _: None  # is told of the steps as they are taken
    checkpoints: Path | None = None  # a folder


class History(NamedTuple):
    """How a fit went."""

    steps: np.ndarray  # how many had been taken at each loss
    losses: np.ndarray  # at the start, and after each accepted round
    n_iter: int
    converged: bool


class _Progress(NamedTuple):
    """All that the next round depends on."""

    estimate: Estimate  # the last accepted one
    state: OptimizerState
    rate: float
    was_undone: bool
    history: History


def solve(
    job: Job, start: Estimate, controls: Controls, checkpoint: Checkpoint | None, *, gained: float
) -> tuple[Assessment, History]:
    """Minimise the loss, and return the last accepted estimate.

    `gained` is how far the `start` lies below the model without factors.
    """
    last = assess(job, start)
    if np.isnan(last.loss):
        raise FloatingPointError(
            "Even the model without factors overflows. Check for cells or genes with absurd counts "
            "or size factors, and remove them."
        )
    history = History(np.zeros(1, int), np.array([last.loss]), n_iter=0, converged=False)
    state = initial_state(job, start, controls.optimizer)
    rate = controls.learning_rate * (_WARM if gained else 1)
    now = _Progress(start, state, rate, was_undone=False, history=history)
    if checkpoint and (saved := checkpoint.load(now)):
        now, last = saved, assess(job, saved.estimate)
    while now.history.n_iter < controls.max_iter and not now.history.converged:
        now, last = _try_round(job, controls, now, last, gained)
        if checkpoint:
            checkpoint.save(now)
    return last, now.history._replace(
        n_iter=int(now.history.n_iter), converged=bool(now.history.converged)
    )


def _try_round(
    job: Job, controls: Controls, now: _Progress, last: Assessment, gained: float
) -> tuple[_Progress, Assessment]:
    history, rate = now.history, float(now.rate)
    # A retry changes nothing but the means, so that small enough steps are sure to be accepted.
    has_factors = bool(gained or history.n_iter)
    estimate = last.estimate if now.was_undone else _revise(job, last, learn=has_factors)
    n_steps = min(_STEPS_PER_ROUND, controls.max_iter - int(history.n_iter))
    rates = min(rate, 1e30) * np.geomspace(1, _ORDINARY, _STEPS_PER_ROUND)[:n_steps]
    ended = take_round(
        job, estimate, last, optimizer=controls.optimizer, state=now.state, rates=rates
    )
    trial = assess(job, ended.estimate)
    controls.advance(n_steps)
    history = history._replace(n_iter=history.n_iter + n_steps)

    # Fitting noise gains half a unit a value. That is the yardstick until more has been gained.
    noise_gain = (job.blocks.n_cells + len(estimate.trend)) * estimate.priors.terms.n_comps / 2
    gain, yardstick = (
        last.loss - trial.loss,
        max(gained + history.losses[0] - last.loss, noise_gain),
    )
    if np.isnan(gain) or gain < -_MOST_SETBACK * yardstick:
        state = initial_state(job, last.estimate, controls.optimizer)
        return _Progress(last.estimate, state, rate * _UNDONE, True, history), last
    tol = controls.tol * min(1, _CELLS_AT_FULL_TOLERANCE / job.blocks.n_cells)
    # A warm start has no weak factors left to grow, so there the gradient alone can tell.
    left = _HIDDEN_GAIN * ended.expected_gain if gained else max(abs(gain), ended.expected_gain)
    has_settled = left < tol * yardstick
    history = History(
        steps=np.append(history.steps, history.n_iter),
        losses=np.append(history.losses, trial.loss),
        n_iter=history.n_iter,
        converged=has_settled and not now.was_undone,
    )
    # Slow down as usual, unless most of the gradient outlasted the round.
    change = np.interp(np.nan_to_num(ended.persistence), [0.3, 0.7, 0.95], [_ORDINARY, 1, _TIMID])
    rate *= _UPHILL if gain < 0 else float(change)
    return _Progress(trial.estimate, ended.state, rate, False, history), trial


def _revise(job: Job, last: Assessment, *, learn: bool) -> Estimate:
    """Update the genes' posterior variances and, if `learn`, the priors and the noise."""
    estimate, priors, sums = last.estimate, last.estimate.priors, last.sums
    if learn:
        priors = learn_priors(
            priors,
            cell_moments=(sums.squares + sums.variances) / job.blocks.n_cells,
            gene_moments=estimate.gene_side**2 + gene_posterior_variances(priors, sums),
            n_cells=job.blocks.n_cells,
        )
    variances = gene_posterior_variances(priors, sums)
    estimate = estimate._replace(priors=priors, gene_variances=variances)
    return refit_noise(job, estimate, last) if learn else estimate
