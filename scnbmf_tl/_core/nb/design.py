"""The terms of the log mean, as one product and one look-up.

    log mean = offset + cells @ genes[:columns] + the rows of `genes` for the cell's categories

The columns are, in order: factors (free on both sides), gene covariates (fixed on the gene side),
and the intercept and cell covariates (fixed on the cell side). Each level of a category is one more
row of the gene side.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax.tree_util import register_static
from scipy import sparse


class Design(NamedTuple):
    """What is known beside the counts. Covariates are standardised."""

    covariates: np.ndarray  # cells x covariates
    levels: np.ndarray  # cells x categories: each cell's levels, numbered across all categories
    categories: np.ndarray  # the category of each level
    gene_covariates: np.ndarray  # genes x covariates

    def of_cells(self, cells: np.ndarray | slice) -> "Design":
        """Return the design of some cells."""
        return self._replace(covariates=self.covariates[cells], levels=self.levels[cells])

    def indicators(self) -> sparse.csr_array:
        """Return which levels each cell has, as cells x levels. A level of -1 is none."""
        cells, category = np.nonzero(self.levels >= 0)
        entries = np.ones(len(cells), np.float32), (cells, self.levels[cells, category])
        return sparse.csr_array(entries, (len(self.levels), len(self.categories)))


@register_static
@dataclass(frozen=True, eq=False)
class Rows:
    """Where each kind of term lies on the gene side."""

    factors: slice
    gene_covariates: slice
    intercept: int
    covariates: slice
    levels: slice

    @classmethod
    def of(cls, n_comps: int, design: Design) -> "Rows":
        """Lay out a model with `n_comps` factors."""
        intercept = n_comps + design.gene_covariates.shape[1]
        n_columns = intercept + 1 + design.covariates.shape[1]
        return cls(
            slice(0, n_comps),
            slice(n_comps, intercept),
            intercept,
            slice(intercept + 1, n_columns),
            slice(n_columns, n_columns + len(design.categories)),
        )

    @property
    def n_comps(self) -> int:
        """The number of factors."""
        return self.factors.stop

    @property
    def n_columns(self) -> int:
        """The number of rows that take part in the product."""
        return self.levels.start

    @property
    def n_rows(self) -> int:
        """The number of all rows."""
        return self.levels.stop
