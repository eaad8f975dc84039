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
from ..model.family import Family
from ..model.parameters import GeneModel
from ..model.predictor import Design, dot
from .cells import BlockDesign, lay_out

_USUAL_STEPS, MOST_STEPS = 5, 200
# Of a fit's block, since the search has more temporaries.
_BLOCK_SHARE = 1 / 2
# A Newton step gains half its decrement, in log-likelihood. Between these two a cell's step is its
# last, and fades to nothing, so that rounding can't decide whether a whole step is taken.
_LEAST_DECREMENT, _LAST_DECREMENT = 0.06, 0.2
# Keeps the first guess at a Hessian invertible when factors are collinear.
_LEAST_INDEPENDENCE = 0.01
# Most cells lie between centres, so the likelihood's choice among those is softened.
_TEMPERATURE = 4.0


class Placement(NamedTuple):
    """Where cells lie, and how well the model describes each."""

    free: np.ndarray  # factors, then the gene covariates' coefficients
    deviance: np.ndarray
    misfit: np.ndarray  # penalised deviance, over what the model's noise would roughly give
    n_steps: np.ndarray  # `MOST_STEPS` if the search was cut short


class _FixedGenes(NamedTuple):
    """The model, with genes last and the prior's mean at zero."""

    free_rows: Any
    fixed_rows: Any
    family: Family
    precision: Any
    loading_covariance: Any
    loading_variances: Any
    centres: Any
    inverse_correlations: Any  # of the Hessian at each centre, flattened
    weights: Any  # that keep abundant, noisy genes from choosing the centre


class _Search(NamedTuple):
    values: jax.Array
    gradient: jax.Array
    inverse_hessian: jax.Array  # each cell's, as BFGS estimates it
    direction: jax.Array
    decrement: jax.Array  # -gradient · direction
    step_size: jax.Array  # zero after the last step
    n_steps: jax.Array


def place_cells(
    counts: sparse.csr_array,
    design: Design,
    model: GeneModel,
    mesh: Mesh,
    *,
    with_deviance: bool = False,
) -> Placement:
    """Find each cell's free values. Its deviance and misfit are 0 unless they are asked for."""
    n_rows = rows_per_block(counts.shape, mesh, cpu_share=_BLOCK_SHARE)
    shared = replicate(mesh, _share(model))

    def search(counts: sparse.csr_array, design: Design, most_steps: int) -> np.ndarray:
        blocks, designs = lay_out(counts, design, model.batch_effects.T, n_rows, mesh)
        columns, limit = blocks.split(design.fixed_columns()), replicate(mesh, float(most_steps))

        def visit(index: int, counts: Any, _: None) -> tuple[Any, None]:
            return _place_block(
                with_deviance, counts, designs[index], columns[index], shared, limit
            ), None

        return blocks.join(blocks.visit(visit)[0])

    # All of a block's cells wait for its slowest, so the slow ones start again among themselves.
    found = search(counts, design, min(_USUAL_STEPS, MOST_STEPS))
    if (is_slow := found[:, -1] == MOST_STEPS).any():
        found[is_slow] = search(counts[is_slow], design.of_cells(is_slow), MOST_STEPS)
    free = found[:, :-3] + model.prior.mean.astype(np.float32)
    deviance, misfit, n_steps = found[:, -3:].T
    return Placement(free, deviance, misfit, n_steps)


def _share(model: GeneModel) -> _FixedGenes:
    free, fixed, prior = model.free_rows(), model.fixed_rows(), model.prior
    fixed[0] += prior.mean @ free
    centres = prior.centres - prior.mean
    ratios = np.exp(np.minimum(centres @ free, 30))
    information = model.family.information(model.mean_counts * ratios / ratios.mean(axis=0))
    hessians = np.stack([(free * weights) @ free.T for weights in information])
    hessians += model.average_ridge() + 1e-9 * np.eye(len(free))
    scales = np.sqrt(np.einsum("jkk->jk", hessians))
    correlations = hessians / scales[:, None] / scales[..., None]
    inverses = np.linalg.inv(correlations + _LEAST_INDEPENDENCE * np.eye(len(free)))
    return _FixedGenes(
        free_rows=free,
        fixed_rows=fixed,
        family=model.family,
        precision=prior.precision,
        loading_covariance=prior.loading_covariance,
        loading_variances=model.loading_variances,
        centres=centres,
        inverse_correlations=inverses.reshape(len(centres), -1),
        weights=1 / (1 + model.family.dispersions * model.mean_counts),
    )


@Program.with_static(1)
def _place_block(
    with_deviance: bool,
    counts: jax.Array,
    design: BlockDesign,
    fixed_columns: jax.Array,
    shared: _FixedGenes,
    most_steps: jax.Array,
) -> jax.Array:
    """Return each cell's values, deviance, misfit and number of steps, side by side."""
    family, baseline = shared.family, design.means(fixed_columns, shared.fixed_rows)
    values, inverse_correlation = _start(counts, baseline, shared)

    def means_at(values: jax.Array) -> jax.Array:
        return baseline * jnp.exp(dot(values, shared.free_rows))

    rows = jnp.vstack([shared.free_rows**2, shared.loading_variances])
    sums = dot(family.information(means_at(values)), rows.T)
    # Σ w v, by which the genes' uncertainty shrinks a cell, is held at its value at the start.
    curvature, uncertainty = sums[:, :-1], sums[:, -1:]
    curvature += jnp.diag(shared.precision) + uncertainty * jnp.diag(shared.loading_covariance)
    scales = jax.lax.rsqrt(curvature + 1e-9)

    def step(search: _Search) -> _Search:
        """Try a move. The first is of zero, and only finds the gradient."""
        fade = (search.decrement - _LEAST_DECREMENT) / (_LAST_DECREMENT - _LEAST_DECREMENT)
        fade = jnp.clip(fade, 0, 1)
        move = fade * search.step_size * search.direction
        trial = search.values + move
        ridge = dot(trial, shared.precision) + uncertainty * dot(trial, shared.loading_covariance)
        gradient = ridge - dot(family.score(counts, means_at(trial)), shared.free_rows.T)
        # On a convex function, a step is good unless it ends more steeply uphill than it began
        # downhill.
        allowed = search.decrement * fade * search.step_size
        accept = _is_moving(search) & (_inner(move, gradient) <= allowed)
        inverse = _bfgs(search.inverse_hessian, move, gradient - search.gradient, accept)
        gradient = jnp.where(accept, gradient, search.gradient)
        direction, longer = -_times(inverse, gradient), jnp.minimum(2 * search.step_size, 1)
        return _Search(
            values=jnp.where(accept, trial, search.values),
            gradient=gradient,
            inverse_hessian=inverse,
            direction=direction,
            decrement=-_inner(direction, gradient),
            step_size=jnp.where(accept, longer * (fade == 1), search.step_size / 3),
            n_steps=search.n_steps + _is_moving(search),
        )

    zeros, ones = jnp.zeros_like(values), jnp.ones_like(uncertainty)
    inverse = inverse_correlation * scales[:, None] * scales[:, :, None]
    search = _Search(
        values, zeros, inverse, zeros, decrement=ones, step_size=ones, n_steps=0 * ones
    )
    search = jax.lax.while_loop(
        lambda search: (_is_moving(search) & (search.n_steps < most_steps)).any(), step, search
    )
    n_steps = jnp.where(_is_moving(search), MOST_STEPS, search.n_steps)
    # An overflow leaves a cell where it started, so it must be passed on.
    values = jnp.where(scales > 0, search.values, jnp.nan)
    if not with_deviance:
        return jnp.column_stack([values, 0 * ones, 0 * ones, n_steps])
    means, all_genes = means_at(values), np.ones((counts.shape[1], 2), np.float32)
    # On a CPU a product of matrices is far faster than a sum.
    deviance = dot(family.deviance(counts, means), all_genes)[:, 0]
    expected = dot(family.typical_deviance(means), all_genes)[:, 0]
    penalty = (values * dot(values, shared.precision)).sum(axis=1)
    return jnp.column_stack([values, deviance, (deviance + penalty) / expected, n_steps])


def _start(
    counts: jax.Array, baseline: jax.Array, shared: _FixedGenes
) -> tuple[jax.Array, jax.Array]:
    """Average the centres, and their Hessians' shapes, by a weighted Poisson likelihood."""
    logs = dot(shared.centres, shared.free_rows)
    likelihood = dot(counts, (logs * shared.weights).T)
    likelihood -= dot(baseline, (jnp.exp(logs) * shared.weights).T)
    shares = jax.nn.softmax(likelihood / _TEMPERATURE, axis=1)
    n_free = shared.centres.shape[1]
    inverses = dot(shares, shared.inverse_correlations).reshape(-1, n_free, n_free)
    return dot(shares, shared.centres), inverses


def _is_moving(search: _Search) -> jax.Array:
    return (search.decrement > _LEAST_DECREMENT) & (search.step_size > 0)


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
