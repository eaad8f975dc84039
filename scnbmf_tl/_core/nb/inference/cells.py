"""The cells of a job, laid out for compiled code."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ...device_blocks import Blocks
from ..model.predictor import Design, dot, log_means


class BlockDesign(NamedTuple):
    """What is known of one block's rows beside their counts."""

    is_cell: Any  # rows x 1; 0 for padding
    offsets: Any  # rows x 1
    levels: Any  # rows x categories; None if there is no category

    def means(self, cell_side: jax.Array, gene_side: jax.Array) -> jax.Array:
        """Return μ. Padding has means and counts of zero, and so adds nothing to any sum."""
        return self.is_cell * jnp.exp(log_means(self.offsets, cell_side, gene_side, self.levels))

    def sum_by_level(self, entries: jax.Array, n_levels: int) -> jax.Array:
        """Sum the rows of each level."""
        if self.levels is None:
            return entries[:0]

        def scatter(levels: jax.Array, entries: jax.Array) -> jax.Array:
            sums = jnp.zeros((n_levels, entries.shape[1]), entries.dtype)
            for level in levels.T:
                sums = sums.at[level].add(
                    entries, mode="promise_in_bounds", wrap_negative_indices=False
                )
            return sums

        def product(levels: jax.Array, entries: jax.Array) -> jax.Array:
            return dot(jax.nn.one_hot(levels, n_levels, dtype=entries.dtype).sum(axis=1).T, entries)

        # On an accelerator a scatter into so few rows would contend, and add up in no fixed order.
        return jax.lax.platform_dependent(self.levels, entries, cpu=scatter, default=product)


def lay_out(
    counts: sparse.csr_array, design: Design, n_rows: int, mesh: Mesh
) -> tuple[Blocks, list[BlockDesign]]:
    """Cut cells into blocks. The average level takes the row after all the others."""
    blocks = Blocks(counts, n_rows, mesh)
    is_cell = blocks.split(np.ones((blocks.n_cells, 1)))
    offsets = blocks.split(np.log(design.library_sizes[:, None]))
    codes = np.where(design.levels < 0, len(design.categories), design.levels).astype(np.int32)
    levels = blocks.split(codes) if codes.size else [None] * len(offsets)
    return blocks, list(map(BlockDesign, is_cell, offsets, levels))
