"""Placing cells with the gene side held fixed.

The objective and the passes are those of the fit. With the genes fixed it falls apart into one
small convex problem a cell, so each cell takes quasi-Newton steps and stops by itself. Its result
doesn't depend on the cells around it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..blocks import prefetched
from ..checkpoint import Checkpoint
from ..compiled import compile_for, narrow
from ..device_blocks import Layout, plan_layout
from ..sharding import Hosts, fetch, local_mesh, place
from . import likelihood, passes
from .design import Design
from .likelihood import Noise
from .passes import Data, dot
from .summary import GeneSide

_MOST_STEPS = 200
# A cell stops when a Newton step would gain less than half this, in log-likelihood.
_LEAST_DESCENT = 0.03


class Frozen(NamedTuple):
    """The gene side in the solver's coordinates, genes last."""

    free: Any  # the rows whose coefficients a cell may choose
    fixed: Any  # the intercept's, the covariates' and the levels' rows, then the average level's
    noise: Noise
    precisions: Any
    uncertainty: Any


class Projected(NamedTuple):
    """Where all cells lie, and how well the model describes them. Cells not given have zeros."""

    cells: np.ndarray  # factors, then the gene covariates' coefficients
    misfit: np.ndarray  # penalised deviance, over what the model's noise would roughly give


class _Search(NamedTuple):
    values: jax.Array
    slopes: jax.Array
    inverse: jax.Array  # of each cell's Hessian, as BFGS estimates it
    length: jax.Array
    n_steps: jax.Array


def project_nb(
    blocks: Iterable[tuple[np.ndarray, sparse.csr_array]],
    library_sizes: np.ndarray,
    design: Design,
    genes: GeneSide,
    mesh: Mesh,
    *,
    most_cells: int,
    advance: Callable[[int], object],
    checkpoints: Path | None = None,
) -> Projected:
    """Place blocks of at most `most_cells` cells, each given with its positions among all cells.

    A level of -1 is the average one. Every host passes its own blocks, and gets all the results.
    """
    own_mesh, results = local_mesh(mesh), []
    frozen = place(own_mesh, _freeze(genes))
    room = plan_layout(most_cells, len(genes.intercepts), own_mesh)
    for cells, data, known in prefetched(_load(blocks, library_sizes, design, room, own_mesh)):
        checkpoint = checkpoints and Checkpoint.of(checkpoints, fetch((data, known, frozen)))
        found = checkpoint.load(like=0) if checkpoint else None
        if found is None:
            program = compile_for(project_blocks, own_mesh, (own_mesh,), data, known, frozen)
            found = room.unstack(program(data, known, frozen))[: len(cells)]
            if checkpoint:
                checkpoint.save(found)
        results.append((cells, found))
        advance(len(cells))

    prior, n_comps = genes.prior, genes.loadings.shape[1]
    placed = np.zeros((len(library_sizes), len(prior.precisions) + 1), np.float32)
    for cells, found in chain(*Hosts.of(mesh).gather(results)):
        origins = prior.centre + design.of_cells(cells).indicators() @ prior.shifts
        placed[cells] = found
        placed[cells, :n_comps] = (found[:, :n_comps] - origins) @ prior.basis
    return Projected(placed[:, :-1], placed[:, -1])


def _load(
    blocks: Iterable[tuple[np.ndarray, sparse.csr_array]],
    library_sizes: np.ndarray,
    design: Design,
    room: Layout,
    mesh: Mesh,
) -> Iterator[tuple[np.ndarray, Data, jax.Array]]:
    """Put each block on the devices, with the fixed columns of its cells."""
    data, levels = None, np.where(design.levels < 0, len(design.categories), design.levels)
    for cells, counts in blocks:
        layout, offsets = room._replace(n_cells=len(cells)), np.log(library_sizes[cells])
        data = passes.load(mesh, layout, counts, offsets, levels[cells], like=data)
        known = np.column_stack([np.ones(len(cells)), design.covariates[cells]])
        yield cells, data, place(mesh, narrow(layout.stack(known)))


def _freeze(genes: GeneSide) -> Frozen:
    prior = genes.prior
    loadings = prior.basis @ genes.loadings.T
    intercepts = genes.intercepts - prior.centre @ loadings
    coefficients = genes.coefficients.T.copy()
    coefficients[len(coefficients) - len(prior.shifts) :] -= prior.shifts @ loadings
    frozen = Frozen(
        np.vstack([loadings, genes.gene_covariates.T]),
        np.vstack([intercepts, coefficients, np.zeros_like(intercepts)]),
        genes.noise,
        prior.precisions,
        np.vstack([prior.uncertainty.T, 0 * genes.gene_covariates.T]),
    )
    return narrow(frozen)


def project_blocks(mesh: Mesh, data: Data, known: jax.Array, frozen: Frozen) -> jax.Array:
    """Return each cell's values, and its misfit as a last column."""
    return passes.over_blocks(mesh, _project_block, (data, known), (frozen,))[0]


def _project_block(block: Data, known: jax.Array, frozen: Frozen) -> tuple[jax.Array, tuple[()]]:
    counts, start = passes.counts_and_means(block, known, frozen.fixed)

    def means_at(values: jax.Array) -> jax.Array:
        return start * jnp.exp(dot(values, frozen.free))

    def slopes_at(values: jax.Array) -> jax.Array:
        means = means_at(values)
        ridge = dot(likelihood.information(means, frozen.noise), frozen.uncertainty.T)
        slopes = dot(likelihood.gradient(counts, means, frozen.noise), frozen.free.T)
        return slopes + (frozen.precisions + ridge) * values

    def newton(search: _Search) -> tuple[jax.Array, jax.Array]:
        direction = -(search.inverse * search.slopes[:, None]).sum(axis=2)
        return direction, -(direction * search.slopes).sum(axis=1, keepdims=True)

    def step(search: _Search) -> _Search:
        direction, descent = newton(search)
        move = search.length * direction
        slopes = slopes_at(search.values + move)
        # On a convex function, a step is good unless it climbs out more steeply than it went in.
        ascent = (direction * slopes).sum(axis=1, keepdims=True)
        accept = (ascent < descent) & (descent > _LEAST_DESCENT)
        inverse = _bfgs(search.inverse, move, slopes - search.slopes, accept)
        return _Search(
            jnp.where(accept, search.values + move, search.values),
            jnp.where(accept, slopes, search.slopes),
            inverse,
            jnp.where(accept, jnp.minimum(2 * search.length, 1), search.length / 3),
            search.n_steps + 1,
        )

    def unfinished(search: _Search) -> jax.Array:
        return (newton(search)[1] > _LEAST_DESCENT).any() & (search.n_steps < _MOST_STEPS)

    first = likelihood.gradient(counts, start, frozen.noise)
    # A count far above its mean is given the curvature that it will have once the mean has risen.
    weights = jnp.maximum(likelihood.information(start, frozen.noise), jnp.abs(first) / 2)
    curvature = frozen.precisions + dot(weights, (frozen.free**2 + frozen.uncertainty).T) + 1e-9
    inverse = jnp.eye(curvature.shape[1]) / curvature[:, None]
    search = _Search(
        0 * curvature,
        dot(first, frozen.free.T),
        inverse,
        jnp.ones_like(block.offsets),
        jnp.int32(0),
    )
    search = jax.lax.while_loop(unfinished, step, search)

    weights, terms = likelihood.assess(counts, means_at(search.values), frozen.noise)
    ones = jnp.ones((counts.shape[1], 1))
    usual = weights * jnp.log1p(0.5 / (weights + 1e-30))
    penalty = dot(search.values**2, frozen.precisions[:, None]) / 2
    misfit = (dot(terms.misfit, ones) + penalty) / dot(usual, ones)
    return jnp.concatenate([search.values, misfit], axis=1), ()


def _bfgs(inverse: jax.Array, move: jax.Array, change: jax.Array, accept: jax.Array) -> jax.Array:
    curvature = (move * change).sum(axis=1, keepdims=True)
    usable = accept & (curvature > 0)
    change = jnp.where(usable, change, 0)
    scaled = jnp.where(usable, move / curvature, 0)
    bent = (inverse * change[:, None]).sum(axis=2)
    half = (move + scaled * (bent * change).sum(axis=1, keepdims=True)) / 2 - bent
    return inverse + scaled[:, :, None] * half[:, None] + half[:, :, None] * scaled[:, None]
