"""The two passes over the counts: the gradient, and the occasional assessment."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..device_blocks import BLOCKS_AT_ONCE, CountBlocks, Layout, expand, pack_counts
from ..sharding import over_devices
from . import likelihood
from .likelihood import Noise

T = TypeVar("T")

# A padding row has no counts and, with this offset, means of zero.
PADDING_OFFSET = -200.0
# TF32 and bfloat16 would move a mean by up to 1%, far more than the noise of a large count.
dot = partial(jnp.matmul, precision="highest")


class Sides(NamedTuple, Generic[T]):
    """Something for each side of the product."""

    cells: T  # blocks x rows x columns
    genes: T  # rows x genes, so that a block of residuals is never transposed


class Data(NamedTuple):
    """What is known about the cells, block by block."""

    counts: CountBlocks
    offsets: Any  # blocks x rows x 1
    levels: Any  # blocks x rows x categories; None if there is no category


class Assessment(NamedTuple):
    """How well a point fits, and how well the counts determine it."""

    terms: likelihood.Terms  # summed over each gene
    cell_variances: Any  # blocks x rows x columns, of the posterior
    cell_ridge: Any  # blocks x rows x columns: what the genes' uncertainty adds to the prior's
    cell_squares: Any  # per column: the sum of squared values
    cell_uncertainty: Any  # per column: the sum of posterior variances
    cell_information: Any  # the sum of log(prior variance / posterior variance)
    gene_curvature: Any  # rows x genes: the sum of information x the cells' squared values
    gene_ridge: Any  # rows x genes: what the cells' uncertainty adds to the prior's


def deal(
    mesh: Mesh,
    layout: Layout,
    counts: sparse.csr_array,
    offsets: np.ndarray,
    levels: np.ndarray,
    like: Data | None = None,
) -> Data:
    """Deal cells into blocks that suit the devices."""
    return Data(
        pack_counts(counts, layout, mesh, like and like.counts),
        layout.stack(offsets[:, None].astype(np.float32), PADDING_OFFSET),
        layout.stack(levels.astype(np.int32)) if levels.size else None,
    )


def counts_and_means(block: Data, cells: jax.Array, genes: jax.Array) -> tuple[Any, Any]:
    """Inside compiled code, return one block's counts and means."""
    n_columns = cells.shape[1]
    logs = block.offsets + dot(cells, genes[:n_columns])
    for levels in () if block.levels is None else block.levels.T:
        logs += (
            genes[n_columns:].at[levels].get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
    means = jnp.exp(logs)
    return expand(block.counts, means), means


def gradient(mesh: Mesh, data: Data, values: Sides, noise: Noise) -> Sides:
    """Return the gradient of the negative log-likelihood: three products and one exp an entry."""

    def visit(block: Data, cells: jax.Array, genes: jax.Array, noise: Noise) -> tuple[Any, Any]:
        slopes = likelihood.gradient(*counts_and_means(block, cells, genes), noise)
        by_row = dot(cells.T, slopes), *_by_level(block, slopes, len(genes) - cells.shape[1])
        return dot(slopes, genes[: cells.shape[1]].T), by_row

    shared = values.genes, noise
    cells, genes = over_blocks(mesh, visit, (data, values.cells), shared, unroll=BLOCKS_AT_ONCE)
    return Sides(cells, jnp.concatenate(genes))


def assess(
    mesh: Mesh, data: Data, values: Sides, noise: Noise, cell_priors: Any, gene_moments: Any
) -> tuple[Any, Any]:
    """Measure the deviance and the curvatures, for `read_assessment`.

    A prior variance of zero marks a fixed column. `gene_moments` are the gene side's second moments
    above its posterior variances. Results come packed, since each array costs compile time.
    """

    def visit(block: Data, cells: jax.Array, *shared: Any) -> tuple[Any, Any]:
        genes, noise, cell_priors, gene_moments = shared
        counts, means = counts_and_means(block, cells, genes)
        weights, terms = likelihood.assess(counts, means, noise)
        curvature, ridge = jnp.split(dot(weights, gene_moments.T), 2, axis=1)
        variances = (block.offsets > PADDING_OFFSET) * cell_priors / (1 + cell_priors * curvature)
        # On a CPU a product of matrices is far faster than one with a vector, or than a sum.
        ones = np.ones((2, len(cells)), means.dtype)
        by_gene = [dot(ones, term)[:1] for term in terms if term is not None]
        by_gene += [
            dot(jnp.concatenate([cells**2, variances], axis=1).T, weights),
            *_by_level(block, weights, len(genes) - cells.shape[1]),
        ]
        return (variances, ridge), jnp.concatenate(by_gene)

    shared = values.genes, noise, cell_priors, gene_moments
    (variances, ridge), by_gene = over_blocks(mesh, visit, (data, values.cells), shared)
    gained = jnp.log(jnp.where(variances > 0, cell_priors / variances, 1)).sum()
    by_column = (values.cells**2).sum(axis=(0, 1)), variances.sum(axis=(0, 1))
    return (variances, ridge), (*by_column, gained, by_gene)


def read_assessment(per_cell: Any, sums: Any, noise: Noise) -> Assessment:
    """Bring the sums of `assess` to the host, and name its results."""
    squares, uncertainty, gained, by_gene = (np.asarray(part, np.float64) for part in sums)
    n_terms = likelihood.number_of_terms(noise)
    terms, curvature, ridge, levels = np.split(by_gene, n_terms + len(squares) * np.arange(3))
    return Assessment(
        likelihood.Terms(*terms),
        per_cell[0],
        per_cell[1],
        squares,
        uncertainty,
        gained,
        np.concatenate([curvature, levels]),
        np.concatenate([ridge, np.zeros_like(levels)]),
    )


def over_blocks(
    mesh: Mesh, visit: Callable[..., tuple[Any, Any]], blocks: Any, shared: Any, unroll: int = 1
) -> tuple[Any, Any]:
    """Stack the first thing that `visit(*block, *shared)` returns, and sum the second."""
    visit = jax.jit(visit)  # so that it is traced once, not twice

    def on_one_device(blocks: Any, shared: Any) -> tuple[Any, Any]:
        def step(sums: Any, block: Any) -> tuple[Any, Any]:
            stacked, summed = visit(*block, *shared)
            return jax.tree.map(jnp.add, sums, summed), stacked

        one = jax.eval_shape(lambda: visit(*jax.tree.map(lambda x: x[0], blocks), *shared))
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), one[1])
        sums, stacked = jax.lax.scan(step, zeros, blocks, unroll=unroll)
        return stacked, sums

    return over_devices(mesh, on_one_device, blocks, shared)


def _by_level(block: Data, entries: jax.Array, n_levels: int) -> list[jax.Array]:
    """Sum the rows of each level, if there are levels."""
    if block.levels is None:
        return []

    def scatter(levels: jax.Array, entries: jax.Array) -> jax.Array:
        sums = jnp.zeros((n_levels, entries.shape[1]), entries.dtype)
        for column in levels.T:
            sums = sums.at[column].add(
                entries, mode="promise_in_bounds", wrap_negative_indices=False
            )
        return sums

    def product(levels: jax.Array, entries: jax.Array) -> jax.Array:
        return dot(jax.nn.one_hot(levels, n_levels, dtype=entries.dtype).sum(axis=1).T, entries)

    # On an accelerator a scatter into so few rows would contend, and add up in no fixed order.
    return [jax.lax.platform_dependent(block.levels, entries, cpu=scatter, default=product)]
