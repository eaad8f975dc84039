"""A round of optimiser steps at fixed noise and penalties, as one compiled program."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from . import passes
from .likelihood import Noise
from .passes import Data, Sides

Optimizer: TypeAlias = optax.GradientTransformation

# An assessment costs about four steps.
STEPS_PER_ROUND = 8
# The objective changes between rounds, so the moments forget sooner than Adam's usual ones.
ADAM = optax.adam(1.0, b1=0.7, b2=0.9)


class Objective(NamedTuple):
    """The negative log-likelihood + ridge x value² / 2 + lasso x |value|, and its geometry."""

    noise: Noise
    ridge: Sides  # per column for cells, per value for genes
    cell_ridge: Any  # added to it for each of the cells' values ...
    cell_ridge_weight: Any  # ... this many times
    lasso: Any  # rows x 1, on the gene side; None if there is none
    variances: Sides  # the inverse curvature in each value; zero holds the value fixed
    spreads: Sides  # how far values typically lie from zero


class Round(NamedTuple):
    """Where a round ended, and what its last gradient says about the way ahead."""

    values: Sides
    state: optax.OptState
    descents: Sides  # twice what a Newton step would be expected to gain
    first_descent: Any  # the gene side's, before the first step
    lasting_descent: Any  # how much of that is still there: nearly all if steps were timid


def as_optimizer(optimizer: object) -> Optimizer:
    """Accept None for Adam, an optax optimiser, or a function that makes one from a rate."""
    if optimizer is None:
        return ADAM
    made = optimizer(1.0) if callable(optimizer) else optimizer
    if not isinstance(made, optax.GradientTransformation):
        raise TypeError(
            f"`optimizer` must be an optax optimiser, like `optax.adagrad(1.0)`, not {optimizer!r}."
        )
    probe = Sides(*[jax.ShapeDtypeStruct((2, 2), jnp.float32)] * 2)
    try:
        jax.eval_shape(lambda values: made.update(values, made.init(values), values), probe)
    except TypeError as error:
        raise TypeError(
            "`optimizer` needs more than gradients, as a line search does. Pass a first-order one "
            "such as `optax.adagrad(1.0)`."
        ) from error
    return made


def fingerprint(optimizer: Optimizer) -> np.ndarray:
    """Return two steps on a toy problem, which tell optimisers apart across processes."""
    values = Sides(*[np.full((2, 2), 0.5, np.float32)] * 2)
    first, state = optimizer.update(values, optimizer.init(values), values)
    return np.array([first, optimizer.update(first, state, values)[0]])


def descend(
    mesh: Mesh,
    optimizer: Optimizer,
    data: Data,
    objective: Objective,
    values: Sides,
    state: optax.OptState,
    rates: jax.Array,
    n_steps: jax.Array,
) -> Round:
    """Take `n_steps` steps, each scaled by its entry of `rates`.

    The optimiser sees each value in a unit of its own, and in place of its gradient the Newton step
    for that value alone. One rate then suits rare and abundant genes, whatever the optimiser.
    """
    variances, ridge = objective.variances, objective.ridge
    ridge = ridge._replace(cells=ridge.cells + objective.cell_ridge_weight * objective.cell_ridge)
    # Steps of a standard error are too slow at first, and steps of a spread too coarse at last.
    units = jax.tree.map(
        lambda v, s: jnp.sqrt(jnp.sqrt(v) * s) + 1e-30, variances, objective.spreads
    )

    def step(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        values, state, first, _ = carry
        slopes = passes.gradient(mesh, data, values, objective.noise)
        slopes = jax.tree.map(lambda g, r, x: g + r * x, slopes, ridge, values)
        if objective.lasso is not None:
            genes, signs = _proximal(slopes.genes, values.genes, variances.genes, objective.lasso)
            slopes = slopes._replace(genes=genes)
        newton = jax.tree.map(lambda g, v, u: g * v / u, slopes, variances, units)
        updates, state = optimizer.update(newton, state, values)
        values = jax.tree.map(lambda x, d, u: x + rates[index] * d * u, values, updates, units)
        if objective.lasso is not None:
            kept = (values.genes * signs > 0) | (objective.lasso == 0)
            values = values._replace(genes=jnp.where(kept, values.genes, 0))
        return values, state, jnp.where(index == 0, slopes.genes, first), slopes

    values, state, first, last = jax.lax.fori_loop(
        0, n_steps, step, (values, state, values.genes, values)
    )
    descents = jax.tree.map(lambda g, v: (g**2 * v).sum(), last, variances)
    since = (first**2 * variances.genes).sum(), (first * last.genes * variances.genes).sum()
    return Round(values, state, descents, *since)


def _proximal(
    slopes: jax.Array, values: jax.Array, variances: jax.Array, lasso: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Soft-threshold a Newton step, and return the gradient that it amounts to and its signs.

    That gradient vanishes exactly at the LASSO's optimum, so any optimiser can follow it. A value
    whose sign then differs, as it does from a sign of 0, is set to zero.
    """
    pull = values / jnp.where(variances > 0, variances, 1) - slopes
    return slopes + jnp.clip(pull, -lasso, lasso), jnp.sign(pull) * (jnp.abs(pull) > lasso)
