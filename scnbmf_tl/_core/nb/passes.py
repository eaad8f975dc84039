"""The two passes over the counts: the gradient, and the occasional assessment.

The log mean is `offsets + cells @ genes`. Intercepts and covariates are columns of that product
like any factor, except that one side of them is held fixed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ..device_blocks import BLOCKS_AT_ONCE, CountBlocks, expand
from . import likelihood

T = TypeVar("T")

# A padding row has no counts and, with this offset, means of zero.
PADDING_OFFSET = -200.0
# TF32 and bfloat16 would move a mean by up to 1%, far more than the noise of a large count.
_dot = partial(jnp.matmul, precision="highest")


class Sides(NamedTuple, Generic[T]):
    """Something for each side of the product."""

    cells: T  # blocks x rows x columns
    genes: T  # columns x genes, so that a block of residuals is never transposed


class Data(NamedTuple):
    """What is known about the cells, block by block."""

    counts: CountBlocks
    offsets: jax.Array  # blocks x rows


class Assessment(NamedTuple):
    """How well a point fits, and how well the counts determine it."""

    misfit: likelihood.Misfit  # summed over each gene
    overdispersed_information: Any  # per gene: the sum of dispersion x information²
    cell_variances: Any  # blocks x rows x columns, of the posterior
    cell_ridge: Any  # blocks x rows x columns: what the genes' uncertainty adds to the prior's
    cell_squares: Any  # per column: the sum of squared values
    cell_uncertainty: Any  # per column: the sum of posterior variances
    cell_information: Any  # the sum of log(prior variance / posterior variance)
    gene_curvature: Any  # columns x genes: the sum of information x the cells' squared values
    gene_ridge: Any  # columns x genes: what the cells' uncertainty adds to the prior's


def gradient(data: Data, values: Sides, dispersions: jax.Array) -> Sides:
    """Return the gradient of the negative log-likelihood: three products and one exp an entry."""

    def visit(block: Data, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
        counts, means = _counts_and_means(block, cells, values.genes)
        slopes = likelihood.gradient(counts, means, dispersions)
        return _dot(slopes, values.genes.T), _dot(cells.T, slopes)

    return Sides(*_over_blocks(visit, data, values.cells, unroll=BLOCKS_AT_ONCE))


def assess(
    data: Data,
    values: Sides,
    dispersions: jax.Array,
    cell_priors: jax.Array,
    gene_variances: jax.Array,
) -> Assessment:
    """Measure the deviance and the curvatures. A prior variance of zero marks a fixed column."""
    gene_moments = jnp.concatenate([values.genes**2 + gene_variances, gene_variances])

    def visit(block: Data, cells: jax.Array) -> tuple[Any, Any]:
        counts, means = _counts_and_means(block, cells, values.genes)
        weights = likelihood.information(means, dispersions)
        curvature, ridge = jnp.split(_dot(weights, gene_moments.T), 2, axis=1)
        gained = cell_priors * curvature
        variances = (block.offsets[:, None] > PADDING_OFFSET) * cell_priors / (1 + gained)
        cell_moments = jnp.concatenate([cells**2, variances], axis=1)
        terms = (*likelihood.misfit(counts, means, dispersions), dispersions * weights**2)
        # XLA's CPU back end runs a product much faster than it runs a sum down columns.
        is_cell = (block.offsets > PADDING_OFFSET).astype(means.dtype)
        sums = [_dot(is_cell, term) for term in terms]
        return (variances, ridge), (
            sums,
            cell_moments.sum(axis=0),
            jnp.log1p(gained).sum(),
            _dot(cell_moments.T, weights),
        )

    per_cell, (sums, cell_sums, gained, gene_sums) = _over_blocks(
        visit, data, values.cells, unroll=1
    )
    return Assessment(
        likelihood.Misfit(*sums[:3]),
        sums[3],
        *per_cell,
        *jnp.split(cell_sums, 2),
        gained,
        *jnp.split(gene_sums, 2),
    )


def _counts_and_means(block: Data, cells: jax.Array, genes: jax.Array) -> tuple[Any, Any]:
    means = jnp.exp(block.offsets[:, None] + _dot(cells, genes))
    return expand(block.counts, means), means


def _over_blocks(
    visit: Callable[[Data, jax.Array], tuple[Any, Any]], data: Data, cells: jax.Array, unroll: int
) -> tuple[Any, Any]:
    """Stack the first thing that `visit` returns for each block, and sum the second."""
    visit = jax.jit(visit)  # so that it is traced once, not twice
    one_block = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (data, cells))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, *one_block)[1])

    def step(sums: Any, block: tuple[Data, jax.Array]) -> tuple[Any, Any]:
        stacked, summed = visit(*block)
        return jax.tree.map(jnp.add, sums, summed), stacked

    sums, stacked = jax.lax.scan(step, zeros, (data, cells), unroll=unroll)
    return stacked, sums
