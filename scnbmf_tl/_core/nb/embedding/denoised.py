"""Each cell's denoised expression, and weighted sums of it over the genes.

The factors miss two things that tell types apart. They weigh a fold change in a silent gene as
one in an expressed gene, and they leave a marker that stands alone to its gene's dispersion. So

    denoised_cg = log(1 + level_cg x √(posterior mean_cg / μ_cg))

The level is the fitted mean without batch or covariates. The root puts a value halfway between the
fit and the posterior, which in deep data is the noisy count itself. Counts and means are first
scaled to one depth, or the posterior's shrinkage would tell deep cells from shallow ones.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ...blocks import row_slices
from ...compiled import Program
from ...device_blocks import rows_per_block
from ...sharding import replicate
from ...threads import open_threads
from ..inference.cells import BlockDesign, lay_out
from ..model.family import Family, log1p
from ..model.parameters import GeneModel
from ..model.predictor import Design, dot

# Temporaries of this many entries stay in the cache.
_ENTRIES = 2**19


class Cells(NamedTuple):
    """Cells with their places in a model."""

    counts: sparse.csr_array
    design: Design
    free: np.ndarray
    factors: np.ndarray  # corrected for batches

    def of_cells(self, cells: np.ndarray | slice) -> "Cells":
        """Return some of them."""
        design = self.design.of_cells(cells)
        return Cells(self.counts[cells], design, self.free[cells], self.factors[cells])

    def at_depth(self, depth: float) -> "Cells":
        """Scale each cell's counts and library size to `depth`."""
        counts, sizes = self.counts, self.design.library_sizes
        values = counts.data * np.repeat((depth / sizes).astype(np.float32), np.diff(counts.indptr))
        return self._replace(
            counts=sparse.csr_array((values, counts.indices, counts.indptr), counts.shape),
            design=self.design._replace(library_sizes=np.full(len(sizes), depth)),
        )


def denoise(cells: Cells, model: GeneModel, depth: float) -> np.ndarray:
    """Return cells x genes."""
    values, family = np.empty(cells.counts.shape, np.float32), model.family.narrowed()
    cells, level_rows = cells.at_depth(depth), _level_rows(model, depth)

    def fill(rows: slice) -> None:
        part = cells.of_cells(rows)
        ratios = family.posterior_ratio(part.counts.toarray(), model.means(part.free, part.design))
        values[rows] = _denoised(_with_ones(part.factors) @ level_rows, ratios)

    with open_threads() as (pool, _):
        list(pool.map(fill, row_slices(len(values), len(model.loadings), _ENTRIES)))
    return values


def sum_denoised(
    cells: Cells, model: GeneModel, depth: float, weights: np.ndarray, mesh: Mesh
) -> np.ndarray:
    """Return `denoise(...) @ weights`, block by block on the devices."""
    cells, n_rows = cells.at_depth(depth), rows_per_block(cells.counts.shape, mesh)
    blocks, designs = lay_out(cells.counts, cells.design, model.batch_effects.T, n_rows, mesh)
    cell_side = blocks.split(np.hstack([cells.free, cells.design.fixed_columns()]))
    factors = blocks.split(_with_ones(cells.factors))
    gene_side = np.vstack([model.free_rows(), model.fixed_rows()])
    shared = replicate(mesh, (gene_side, _level_rows(model, depth), model.family, weights))

    def visit(index: int, counts: Any, _: None) -> tuple[Any, None]:
        return _sum_block(counts, designs[index], cell_side[index], factors[index], *shared), None

    return blocks.join(blocks.visit(visit)[0])


def sum_unmeasured(
    factors: np.ndarray, model: GeneModel, depth: float, weights: np.ndarray
) -> np.ndarray:
    """Return the same for genes without counts, whose posterior is the fit."""
    level_rows, ones = _level_rows(model, depth), np.ones(1, np.float32)
    slices = row_slices(len(factors), len(weights), _ENTRIES)
    return np.vstack(
        [_denoised(_with_ones(factors[rows]) @ level_rows, ones) @ weights for rows in slices]
    )


@Program
def _sum_block(
    counts: jax.Array,
    design: BlockDesign,
    cell_side: jax.Array,
    factors: jax.Array,
    gene_side: jax.Array,
    level_rows: jax.Array,
    family: Family,
    weights: jax.Array,
) -> jax.Array:
    ratios = family.posterior_ratio(counts, design.means(cell_side, gene_side))
    return dot(_denoised(dot(factors, level_rows), ratios), weights)


def _denoised(log_levels: Any, posterior_ratios: Any) -> Any:
    xp = log_levels.__array_namespace__()
    return log1p(xp.exp(log_levels) * xp.sqrt(posterior_ratios))


def _level_rows(model: GeneModel, depth: float) -> np.ndarray:
    return np.vstack([model.loadings.T, model.intercepts + np.log(depth)], dtype=np.float32)


def _with_ones(factors: np.ndarray) -> np.ndarray:
    return np.hstack([factors, np.ones((len(factors), 1))], dtype=np.float32)
