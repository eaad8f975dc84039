"""Placing cells with the genes' side held fixed.

The objective is that of the fit's cell step. With the genes fixed it falls apart into one small
convex problem for each cell, which BFGS solves. A cell's result doesn't depend on the other cells.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ...compiled import Program
from ...device_blocks import rows_per_block
from ...sharding import replicate
from ..model.family import Family, log1p
from ..model.parameters import GeneModel
from ..model.predictor import Design, dot
from .cells import BlockDesign, lay_out

MOST_STEPS = 200
# Of a fit's block. All of a block's cells wait for its slowest one.
_BLOCK_SHARE = 1 / 4
# A Newton step gains half its decrement, in log-likelihood. Between these two a cell's step is its
# last, and fades to nothing, so that rounding can't decide whether a whole step is taken.
_LEAST_DECREMENT, _LAST_DECREMENT = 0.06, 0.2
# Keeps the shared guess at a Hessian invertible when factors are collinear.
_LEAST_INDEPENDENCE = 0.01


class Placement(NamedTuple):
    """Where cells lie, and how well the model describes each."""

    free: np.ndarray  # factors, then the gene covariates' coefficients
    deviance: np.ndarray
    misfit: np.ndarray  # penalised deviance, over what the model's noise would roughly give
    n_steps: np.ndarray  # `MOST_STEPS` if the search was cut short
    log_likelihood: np.ndarray  # NaN unless a caller works it out, which takes gamma functions


class _Shared(NamedTuple):
    """The model, with genes last and the prior's mean at zero."""

    free_rows: Any
    fixed_rows: Any
    family: Family
    precision: Any
    loading_covariance: Any
    loading_variances: Any
    inverse_correlation: Any  # of an average cell's Hessian


class _Search(NamedTuple):
    values: jax.Array
    gradient: jax.Array
    inverse_hessian: jax.Array  # each cell's, as BFGS estimates it
    direction: jax.Array
    decrement: jax.Array  # -gradient · direction
    step_size: jax.Array  # zero after the last step
    is_guess: jax.Array  # whether `gradient` is still that of the first guess
    n_steps: jax.Array


def place_cells(
    counts: sparse.csr_array, design: Design, model: GeneModel, mesh: Mesh
) -> Placement:
    """Find each cell's free values."""
    n_rows = rows_per_block(counts.shape, mesh, cpu_share=_BLOCK_SHARE)
    blocks, designs = lay_out(counts, design, model.batch_effects.T, n_rows, mesh)
    fixed_columns, shared = blocks.split(design.fixed_columns()), replicate(mesh, _share(model))

    def visit(index: int, counts: Any, _: None) -> tuple[Any, None]:
        return _place_block(counts, designs[index], fixed_columns[index], shared), None

    found = blocks.join(blocks.visit(visit)[0])
    free = found[:, :-3] + model.prior.mean.astype(np.float32)
    deviance, misfit, n_steps = found[:, -3:].T
    return Placement(free, deviance, misfit, n_steps, np.full_like(deviance, np.nan))


def _share(model: GeneModel) -> _Shared:
    free, fixed, prior = model.free_rows(), model.fixed_rows(), model.prior
    fixed[0] += prior.mean @ free
    information = model.family.information(model.mean_counts)
    hessian = (free * information) @ free.T + model.average_ridge() + 1e-9 * np.eye(len(free))
    scales = np.sqrt(np.diag(hessian))
    correlation = hessian / np.outer(scales, scales) + _LEAST_INDEPENDENCE * np.eye(len(free))
    return _Shared(
        free_rows=free,
        fixed_rows=fixed,
        family=model.family,
        precision=prior.precision,
        loading_covariance=prior.loading_covariance,
        loading_variances=model.loading_variances,
        inverse_correlation=np.linalg.inv(correlation),
    )


@Program
def _place_block(
    counts: jax.Array, design: BlockDesign, fixed_columns: jax.Array, shared: _Shared
) -> jax.Array:
    """Return each cell's values, deviance, misfit and number of steps, side by side."""
    family, baseline = shared.family, design.means(fixed_columns, shared.fixed_rows)
    search, uncertainty = _guess(counts, baseline, shared)

    def means_at(values: jax.Array) -> jax.Array:
        return baseline * jnp.exp(dot(values, shared.free_rows))

    def gradient_at(values: jax.Array) -> jax.Array:
        ridge = dot(values, shared.precision) + uncertainty * dot(values, shared.loading_covariance)
        return ridge - dot(family.score(counts, means_at(values)), shared.free_rows.T)

    def step(search: _Search) -> _Search:
        fade = (search.decrement - _LEAST_DECREMENT) / (_LAST_DECREMENT - _LEAST_DECREMENT)
        fade = jnp.where(search.is_guess, 1, jnp.clip(fade, 0, 1))
        move = fade * search.step_size * search.direction
        gradient = gradient_at(search.values + move)
        # On a convex function, a step is good unless it ends more steeply uphill than it began
        # downhill. The guess may not lead downhill at all, and so passes once it is short enough.
        allowed = search.decrement * jnp.where(search.is_guess, 1, fade * search.step_size)
        accept = _is_moving(search) & (_inner(move, gradient) <= allowed)
        inverse = _bfgs(
            search.inverse_hessian, move, gradient - search.gradient, accept & ~search.is_guess
        )
        gradient = jnp.where(accept, gradient, search.gradient)
        direction, longer = -_times(inverse, gradient), jnp.minimum(2 * search.step_size, 1)
        return _Search(
            values=jnp.where(accept, search.values + move, search.values),
            gradient=gradient,
            inverse_hessian=inverse,
            direction=direction,
            decrement=-_inner(direction, gradient),
            step_size=jnp.where(accept, longer * (fade == 1), search.step_size / 3),
            is_guess=search.is_guess & ~accept,
            n_steps=search.n_steps + _is_moving(search),
        )

    search = jax.lax.while_loop(lambda search: _is_moving(search).any(), step, search)
    means = means_at(search.values)
    deviance, information = family.deviance(counts, means).sum(axis=1), family.information(means)
    # This is within a fifth of an entry's expected deviance, whatever its mean.
    expected = 2 * (information * log1p(0.5 / (information + 1e-30))).sum(axis=1)
    penalty = (search.values * dot(search.values, shared.precision)).sum(axis=1)
    misfit = (deviance + penalty) / expected
    return jnp.column_stack([search.values, deviance, misfit, search.n_steps])


def _guess(counts: jax.Array, means: jax.Array, shared: _Shared) -> tuple[_Search, jax.Array]:
    """Aim first for a regression of log ratios, which unlike a Newton step has the right size.

    Also return Σ w v over genes, by which their uncertainty shrinks each cell.
    """
    information = shared.family.information((counts + means) / 2)
    gradient = dot(information * jnp.log((means + 1) / (counts + 1)), shared.free_rows.T)
    sums = dot(information, jnp.vstack([shared.free_rows**2, shared.loading_variances]).T)
    uncertainty = sums[:, -1:]
    ridge = jnp.diag(shared.precision) + uncertainty * jnp.diag(shared.loading_covariance)
    scales = jax.lax.rsqrt(sums[:, :-1] + ridge + 1e-9)
    inverse = shared.inverse_correlation * scales[:, None] * scales[:, :, None]
    direction, ones = -_times(inverse, gradient), jnp.ones_like(uncertainty)
    search = _Search(
        values=jnp.zeros_like(gradient),
        gradient=gradient,
        inverse_hessian=inverse,
        direction=direction,
        decrement=-_inner(direction, gradient),
        step_size=ones,
        is_guess=ones > 0,
        n_steps=0 * ones,
    )
    return search, uncertainty


def _is_moving(search: _Search) -> jax.Array:
    has_far_to_go = (search.decrement > _LEAST_DECREMENT) & (search.step_size > 0)
    return (search.is_guess | has_far_to_go) & (search.n_steps < MOST_STEPS)


def _bfgs(inverse: jax.Array, move: jax.Array, change: jax.Array, accept: jax.Array) -> jax.Array:
    """Update inverse Hessians with the `change` in the gradient that a `move` brought."""
    curvature = _inner(move, change)
    usable = accept & (curvature > 0)
    change, scaled = jnp.where(usable, change, 0), jnp.where(usable, move / curvature, 0)
    predicted = _times(inverse, change)
    half = (move + scaled * _inner(predicted, change)) / 2 - predicted
    return inverse + scaled[:, :, None] * half[:, None] + half[:, :, None] * scaled[:, None]


def _times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    return (matrices * vectors[:, None]).sum(axis=2)


def _inner(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left * right).sum(axis=1, keepdims=True)
