"""The solver: rounds of alternating updates on a batch of runs, in NumPy or in JAX.

The loss is measured once a round. A round that raises it is undone and tried again with less
momentum, so the loss of the accepted rounds never rises.
"""

from typing import Any, NamedTuple

import numpy as np

from .updates import (
    CELLS,
    GENES,
    Array,
    Products,
    UpdateRules,
    extrapolate,
    repeat,
    smooth,
    update_side,
)

_MOST_MOMENTUM = {"frobenius": 0.8, "kl": 0.98}
_LEAST_MOMENTUM = 0.1
_MOMENTUM_RAMP = 2  # the iteration at which momentum reaches a half
_RETREAT = 0.8
_FLOOR_COST = 1e-4  # about the share of the loss that the floor under the factors may add
_NEARLY_EXACT = 1e-4  # a loss below this share of the matrix's size counts as that share


class FactorPair(NamedTuple):
    """Both sides' factors, and where momentum carries each before its next update."""

    usages: Array
    loadings: Array
    usages_ahead: Array
    loadings_ahead: Array


class RunState(NamedTuple):
    """A batch of runs. Every array's first axis is the run."""

    factors: FactorPair
    loss: Array
    age: Array  # iterations since the momentum was last reset
    momentum_limit: Array
    was_within_tol: Array  # whether the last round hardly changed the loss
    converged: Array  # after two such rounds, since one may be where the momentum turns


class Tolerance(NamedTuple):
    """What a small change of the loss is measured against."""

    relative: np.float32
    matrix_size: np.float32  # in the loss's units: half the sum of squares, or the sum


def round_length(rules: UpdateRules) -> int:
    """Say how many iterations lie between measurements of the loss."""
    return 10 if rules.is_multiplicative else 5


def initial_state(rules: UpdateRules, usages: np.ndarray, loadings: np.ndarray) -> RunState:
    """Begin a batch of runs."""
    zeros = np.zeros(len(usages), dtype=np.float32)
    limit = zeros + (_MOST_MOMENTUM[rules.loss] if rules.solver == "auto" else 0)
    factors, no = FactorPair(usages, loadings, usages, loadings), zeros.astype(bool)
    return RunState(factors, zeros + np.inf, zeros, limit, was_within_tol=no, converged=no)


def run_round(
    rules: UpdateRules,
    products: Products,
    state: RunState,
    smoothing: Array | None,
    n_steps: Any,
    tolerance: Tolerance,
) -> RunState:
    """Run one round of `n_steps` iterations. Runs that have converged stay as they are."""
    xp = state.loss.__array_namespace__()
    unexplained = xp.clip(state.loss / tolerance.matrix_size, _NEARLY_EXACT, 1)
    floor = _FLOOR_COST * unexplained.astype(np.float32)[:, None, None]

    def step(_index: Any, carry: tuple[FactorPair, Array]) -> tuple[FactorPair, Array]:
        factors, age = carry
        momentum = xp.minimum(age / (age + _MOMENTUM_RAMP), state.momentum_limit)[:, None, None]
        return _iterate(rules, products, factors, smoothing, momentum, floor), age + 1

    factors, age = repeat(n_steps, step, (state.factors, state.age), like=state.loss)
    loss = products.loss(rules.loss, smooth(factors.usages, smoothing), factors.loadings)

    # Without momentum the loss can rise by rounding only, and a retry would repeat the round.
    is_plain = state.momentum_limit < _LEAST_MOMENTUM
    accepted = xp.isfinite(loss) & ((loss <= state.loss) | is_plain) & ~state.converged
    gain = state.loss - loss
    small = tolerance.relative * xp.maximum(loss, _NEARLY_EXACT * tolerance.matrix_size)
    is_within_tol = (xp.where(is_plain, gain, xp.abs(gain)) < small) & (tolerance.relative > 0)
    usages, loadings = state.factors.usages, state.factors.loadings
    before = FactorPair(usages, loadings, usages_ahead=usages, loadings_ahead=loadings)
    keep = accepted[:, None, None]
    return RunState(
        factors=FactorPair(
            *(xp.where(keep, new, old) for new, old in zip(factors, before, strict=True))
        ),
        loss=xp.where(accepted, loss, state.loss),
        age=xp.where(accepted, age, 0),
        momentum_limit=xp.where(accepted, state.momentum_limit, state.momentum_limit * _RETREAT),
        was_within_tol=is_within_tol,
        converged=state.converged | (is_within_tol & state.was_within_tol),
    )


def _iterate(
    rules: UpdateRules,
    products: Products,
    factors: FactorPair,
    smoothing: Array | None,
    momentum: Array,
    floor: Array,
) -> FactorPair:
    """Update the cells' side and then the genes', each from where its momentum carried it."""

    def ahead(current: Array, previous: Array) -> Array:
        if rules.solver == "mu":
            return current
        return extrapolate(rules, current, previous, momentum, floor)

    usages = update_side(rules, products, CELLS, factors.usages_ahead, factors.loadings, smoothing)
    usages_ahead = ahead(usages, factors.usages)
    # HALS all but forgets where it started, so its momentum must act through the other side
    # (Ang and Gillis 2019). The same would make multiplicative updates oscillate.
    other = usages if rules.is_multiplicative else usages_ahead
    loadings = update_side(rules, products, GENES, factors.loadings_ahead, other, smoothing)
    return FactorPair(usages, loadings, usages_ahead, ahead(loadings, factors.loadings))
