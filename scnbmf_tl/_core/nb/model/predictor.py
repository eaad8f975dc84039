"""The log mean of gene g in cell c, as a sum of terms.

    log μ = offset_c
          + Σ factor_c x loading_g              both free
          + Σ coefficient_c x gene covariate_g  the gene's side is fixed
          + intercept_g
          + Σ covariate_c x coefficient_g       the cell's side is fixed
          + Σ effect_g of the cell's level      one for each category

Every term has a row on the genes' side. All but the levels have a column on the cells' side too,
so that they make one matrix product. A level's row is looked up.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

# TF32 and bfloat16 would move a mean by up to 1%, far more than the noise of a large count.
dot = partial(jnp.matmul, precision="highest")


class Design(NamedTuple):
    """What is known of the cells beside their counts."""

    library_sizes: np.ndarray  # their logarithms are the offsets
    covariates: np.ndarray  # cells x covariates, standardised
    levels: np.ndarray  # cells x categories, numbered across all categories; -1 is the average one
    categories: np.ndarray  # the category of each level

    def of_cells(self, cells: np.ndarray | slice) -> "Design":
        """Return the design of some cells."""
        return Design(
            self.library_sizes[cells], self.covariates[cells], self.levels[cells], self.categories
        )

    def indicators(self) -> sparse.csr_array:
        """Return which levels each cell has, as cells x levels."""
        cells, category = np.nonzero(self.levels >= 0)
        entries = np.ones(len(cells), np.float32), (cells, self.levels[cells, category])
        return sparse.csr_array(entries, (len(self.levels), len(self.categories)))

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
    levels: slice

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
            levels=slice(n_columns, n_columns + len(design.categories)),
        )

    @property
    def n_comps(self) -> int:
        """The number of factors."""
        return self.factors.stop

    @property
    def n_columns(self) -> int:
        """The number of terms that take part in the product."""
        return self.levels.start

    @property
    def n_rows(self) -> int:
        """The number of all terms."""
        return self.levels.stop


def log_means(offsets: Any, cell_side: Any, gene_side: Any, levels: Any) -> Any:
    """Return log μ as cells x genes, in NumPy or inside compiled code. `offsets` are a column."""
    is_traced, n_columns = isinstance(cell_side, jax.Array), cell_side.shape[1]
    logs = offsets + (dot if is_traced else np.matmul)(cell_side, gene_side[:n_columns])
    effects = gene_side[n_columns:]
    for level in () if levels is None else levels.T:
        logs += (
            effects.at[level].get(mode="promise_in_bounds", wrap_negative_indices=False)
            if is_traced
            else effects[level]
        )
    return logs
