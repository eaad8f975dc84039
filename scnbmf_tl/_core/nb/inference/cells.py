"""The cells of a job, laid out for compiled code."""

from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ...device_blocks import Blocks
from ...sharding import replicate
from ..model.predictor import Design, log_means


class BlockDesign(NamedTuple):
    """What is known of one block's rows beside their counts."""

    is_cell: Any  # rows x 1; 0 for padding
    offsets: Any  # rows x 1
    batches: Any  # rows x 1
    batch_effects: Any  # batches x genes, which all blocks share; None if there is no category

    def means(self, cell_side: jax.Array, gene_side: jax.Array) -> jax.Array:
        """Return μ. Padding has means and counts of zero, and so adds nothing to any sum."""
        logs = log_means(
            offsets=self.offsets,
            batch_effects=self.batch_effects,
            batches=self.batches,
            cell_side=cell_side,
            gene_side=gene_side,
        )
        return self.is_cell * jnp.exp(logs)


def lay_out(
    counts: sparse.csr_array, design: Design, batch_effects: np.ndarray, n_rows: int, mesh: Mesh
) -> tuple[Blocks, list[BlockDesign]]:
    """Cut cells into blocks."""
    blocks = Blocks(counts, n_rows, mesh)
    is_cell = blocks.split(np.ones((blocks.n_cells, 1)))
    offsets = blocks.split(np.log(design.library_sizes[:, None]))
    batches, effects = blocks.split(design.batches[:, None].astype(np.int32)), None
    if design.n_levels:
        effects = design.effects_by_batch(batch_effects)
        # Spare rows let studies with different numbers of batches share a compiled program.
        effects = replicate(mesh, np.pad(effects, [(0, -len(effects) % 32), (0, 0)]))
    return blocks, list(map(BlockDesign, is_cell, offsets, batches, repeat(effects)))
