"""Placing cells with the gene side held fixed.

The objective and the passes are those of the fit. With the genes fixed it falls apart into one
small convex problem a cell, so each cell takes quasi-Newton steps and stops by itself. Its result
doesn't depend on the cells around it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import itemgetter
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
from ..device_blocks import Layout, is_cpu, plan_layout
from ..sharding import Hosts, fetch, local_mesh, place
from ..threads import open_threads
from . import likelihood, passes
from .design import Design
from .likelihood import Noise
from .passes import Data, dot
from .summary import GeneSide

# Of a fit's block. A launch whose temporaries pass 32 MB has malloc map fresh pages every time.
_BLOCK_SHARE = 1 / 3
_MOST_STEPS = 200
# A Newton step gains half its descent, in log-likelihood. Between these two a cell's step is its
# last, and fades to nothing, so that rounding can't decide whether a whole step is taken.
_LEAST_DESCENT, _LAST_DESCENT = 0.06, 0.2
# Keeps the shared guess at a Hessian invertible when factors are collinear.
_LEAST_INDEPENDENCE = 0.01


class Frozen(NamedTuple):
    """The gene side in the solver's coordinates, genes last."""

    free: Any  # the rows whose coefficients a cell may choose
    fixed: Any  # the intercept's, the covariates' and the levels' rows, then the average level's
    noise: Noise
    precisions: Any
    uncertainty: Any
    coupling: Any  # the inverse of an average cell's Hessian, once that has a diagonal of ones


class Projected(NamedTuple):
    """Where all cells lie, and how well the model describes them. Cells not given have zeros."""

    cells: np.ndarray  # factors, then the gene covariates' coefficients
    misfit: np.ndarray  # penalised deviance, over what the model's noise would roughly give


class _Search(NamedTuple):
    values: jax.Array
    slopes: jax.Array
    inverse: jax.Array  # of each cell's Hessian, as BFGS estimates it
    direction: jax.Array
    descent: jax.Array  # the slope along `direction`
    length: jax.Array  # zero after the last step
    guessing: jax.Array  # whether `slopes` are still those of the first guess
    n_steps: Any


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
    n_rows = plan_layout(most_cells, len(genes.intercepts), own_mesh, cpu_share=_BLOCK_SHARE).n_rows
    for cells, layout, stacks in prefetched(_deal(blocks, library_sizes, design, n_rows, own_mesh)):
        checkpoint = checkpoints and Checkpoint.of(checkpoints, stacks, fetch(frozen))
        found = checkpoint.load(like=0) if checkpoint else None
        if found is None:
            found = layout.unstack(_launch(own_mesh, stacks, frozen))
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


def _deal(
    blocks: Iterable[tuple[np.ndarray, sparse.csr_array]],
    library_sizes: np.ndarray,
    design: Design,
    n_rows: int,
    mesh: Mesh,
) -> Iterator[tuple[np.ndarray, Layout, tuple[Data, np.ndarray]]]:
    """Deal each block into a stack of smaller ones, with the fixed columns of its cells."""
    data, levels = None, np.where(design.levels < 0, len(design.categories), design.levels)
    for cells, counts in blocks:
        layout = Layout(len(cells), mesh.size * math.ceil(len(cells) / n_rows / mesh.size), n_rows)
        offsets = np.log(library_sizes[cells])
        data = passes.deal(mesh, layout, counts, offsets, levels[cells], like=data)
        known = np.column_stack([np.ones(len(cells)), design.covariates[cells]])
        yield cells, layout, (data, narrow(layout.stack(known)))


def _launch(mesh: Mesh, stacks: tuple[Data, np.ndarray], frozen: Frozen) -> np.ndarray:
    """Run a block a device at a time. Cores do better on a block each than on sharing one."""
    launches = [
        jax.tree.map(itemgetter(slice(first, first + mesh.size)), stacks)
        for first in range(0, len(stacks[1]), mesh.size)
    ]
    program = compile_for(project_blocks, mesh, (mesh,), *launches[0], frozen)
    # An accelerator runs one large block while it receives the next.
    with open_threads(None if is_cpu(mesh) else 2) as (pool, _):
        found = pool.map(lambda launch: np.asarray(program(*launch, frozen)), launches)
        return np.concatenate(list(found))


def _freeze(genes: GeneSide) -> Frozen:
    prior = genes.prior
    loadings = prior.basis @ genes.loadings.T
    intercepts = genes.intercepts - prior.centre @ loadings
    coefficients = genes.coefficients.T.copy()
    coefficients[len(coefficients) - len(prior.shifts) :] -= prior.shifts @ loadings
    free = np.vstack([loadings, genes.gene_covariates.T])
    uncertainty = np.vstack([prior.uncertainty.T, 0 * genes.gene_covariates.T])
    weights = genes.means / (1 + genes.noise.dispersions * genes.means)
    hessian = (free * weights) @ free.T + np.diag(prior.precisions + uncertainty @ weights + 1e-9)
    scales = np.sqrt(np.diag(hessian))
    coupling = np.linalg.inv(
        hessian / np.outer(scales, scales) + _LEAST_INDEPENDENCE * np.eye(len(free))
    )
    fixed = np.vstack([intercepts, coefficients, np.zeros_like(intercepts)])
    return narrow(Frozen(free, fixed, genes.noise, prior.precisions, uncertainty, coupling))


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

    def step(search: _Search) -> _Search:
        fade = (search.descent - _LEAST_DESCENT) / (_LAST_DESCENT - _LEAST_DESCENT)
        fade = jnp.where(search.guessing, 1, jnp.clip(fade, 0, 1))
        move = fade * search.length * search.direction
        slopes = slopes_at(search.values + move)
        # On a convex function, a step is good unless it climbs out more steeply than it went in.
        # A guess may not lead downhill at all, and so passes once it is short enough.
        climb = _inner(move, slopes)
        allowed = search.descent * jnp.where(search.guessing, 1, fade * search.length)
        accept = _is_moving(search) & (climb <= allowed)
        inverse = _bfgs(search.inverse, move, slopes - search.slopes, accept & ~search.guessing)
        slopes = jnp.where(accept, slopes, search.slopes)
        return _Search(
            jnp.where(accept, search.values + move, search.values),
            slopes,
            inverse,
            *_newton(inverse, slopes),
            jnp.where(accept, jnp.minimum(2 * search.length, 1) * (fade == 1), search.length / 3),
            search.guessing & ~accept,
            search.n_steps + 1,
        )

    def unfinished(search: _Search) -> jax.Array:
        return _is_moving(search).any() & (search.n_steps < _MOST_STEPS)

    search = jax.lax.while_loop(unfinished, step, _guess(counts, start, frozen))

    weights, terms = likelihood.assess(counts, means_at(search.values), frozen.noise)
    usual = weights * likelihood.log1p(0.5 / (weights + 1e-30))
    penalty = dot(search.values**2, frozen.precisions) / 2
    misfit = (terms.misfit.sum(axis=1) + penalty) / usual.sum(axis=1)
    return jnp.column_stack([search.values, misfit]), ()


def _guess(counts: jax.Array, means: jax.Array, frozen: Frozen) -> _Search:
    """Aim first for a regression of log ratios, which unlike a Newton step has the right size."""
    weights = likelihood.information((counts + means) / 2, frozen.noise)
    slopes = dot(weights * jnp.log((means + 1) / (counts + 1)), frozen.free.T)
    curvature = frozen.precisions + dot(weights, (frozen.free**2 + frozen.uncertainty).T)
    scales = jax.lax.rsqrt(curvature + 1e-9)
    inverse = frozen.coupling * scales[:, None] * scales[:, :, None]
    length = jnp.ones((len(counts), 1))
    return _Search(
        jnp.zeros_like(slopes), slopes, inverse, *_newton(inverse, slopes), length, length > 0, 0
    )


def _is_moving(search: _Search) -> jax.Array:
    return search.guessing | ((search.descent > _LEAST_DESCENT) & (search.length > 0))


def _newton(inverse: jax.Array, slopes: jax.Array) -> tuple[jax.Array, jax.Array]:
    uphill = _times(inverse, slopes)
    return -uphill, _inner(uphill, slopes)


def _bfgs(inverse: jax.Array, move: jax.Array, change: jax.Array, accept: jax.Array) -> jax.Array:
    curvature = _inner(move, change)
    usable = accept & (curvature > 0)
    change = jnp.where(usable, change, 0)
    scaled = jnp.where(usable, move / curvature, 0)
    bent = _times(inverse, change)
    half = (move + scaled * _inner(bent, change)) / 2 - bent
    return inverse + scaled[:, :, None] * half[:, None] + half[:, :, None] * scaled[:, None]


def _times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    return (matrices * vectors[:, None]).sum(axis=2)


def _inner(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left * right).sum(axis=1, keepdims=True)
