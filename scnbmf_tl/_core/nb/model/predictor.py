"""The log mean of gene g in cell c, as a sum of terms.

    log μ = offset_c + Σ effect_g of the cell's level in each category     both fixed
          + Σ factor_c x loading_g                                         both free
          + Σ coefficient_c x gene covariate_g                             the gene's side is fixed
          + intercept_g + Σ covariate_c x coefficient_g                    the cell's side is fixed

Each term after the first line has a column on the cells' side and a row on the genes', so that
together they make one matrix product.

A batch is a combination of levels, such as a study and a sample. The levels' effects are estimated
beforehand and held fixed. If they were free, they would absorb any type of cell that fills a batch.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# TF32 and bfloat16 would move a mean by up to 1%, far more than the noise of a large count.
dot = partial(jnp.matmul, precision="highest")


class Design(NamedTuple):
    """What is known of the cells beside their counts."""

    library_sizes: np.ndarray  # their logarithms are the offsets
    covariates: np.ndarray  # cells x covariates, standardised
    batches: np.ndarray  # of each cell: a row of `levels`
    levels: np.ndarray  # batches x categories, numbered across all categories; -1 has no effect
    n_levels: int

    @property
    def n_batches(self) -> int:
        """The number of batches, which is 1 if there is no category."""
        return len(self.levels)

    def of_cells(self, cells: np.ndarray | slice) -> "Design":
        """Return the design of some cells."""
        return self._replace(
            library_sizes=self.library_sizes[cells],
            covariates=self.covariates[cells],
            batches=self.batches[cells],
        )

    def effects_by_batch(self, batch_effects: np.ndarray) -> np.ndarray:
        """Add up the levels x genes effects for each batch."""
        effects = np.pad(batch_effects, [(0, 1), (0, 0)]).astype(np.float32)
        return effects[self.levels].sum(axis=1)

    def fixed_columns(self) -> np.ndarray:
        """Return the cells' side of the intercept and the covariates."""
        return np.column_stack([np.ones(len(self.covariates)), self.covariates])


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Terms:
    """Which rows of the genes' side, and which columns of the cells', each term has."""

    factors: slice
    gene_covariates: slice
    intercept: int
    covariates: slice

    @classmethod
    def of(cls, n_comps: int, n_gene_covariates: int, design: Design) -> "Terms":
        """Lay out a model with `n_comps` factors."""
        intercept = n_comps + n_gene_covariates
        n_columns = intercept + 1 + design.covariates.shape[1]
        return cls(
            factors=slice(0, n_comps),
            gene_covariates=slice(n_comps, intercept),
            intercept=intercept,
            covariates=slice(intercept + 1, n_columns),
        )

    @property
    def n_comps(self) -> int:
        """The number of factors."""
        return self.factors.stop

    @property
    def number(self) -> int:
        """The number of all terms."""
        return self.covariates.stop


def log_means(
    *, offsets: Any, batch_effects: Any, batches: Any, cell_side: Any, gene_side: Any
) -> Any:
    """Return log μ as cells x genes, in NumPy or inside compiled code.

    `offsets` and `batches` are columns. `batch_effects` are batches x genes, or None.
    """
    if isinstance(cell_side, np.ndarray):
        return offsets + batch_effects[batches[:, 0]] + cell_side @ gene_side
    if batch_effects is not None:
        rows = batch_effects.at[batches[:, 0]]
        offsets += rows.get(mode="promise_in_bounds", wrap_negative_indices=False)
    return offsets + dot(cell_side, gene_side)
