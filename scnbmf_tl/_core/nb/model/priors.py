"""The priors, and how their variances are learnt from the data.

    factor_ck  ~ Normal(0, cells_k)
    loading_gk ~ Normal(0, rows_k x scale_g)
    scale_g    ~ inverse gamma

The scales give the loadings heavy tails, so that markers are shrunk less than the many genes that
hardly vary. The other terms are Gaussian too. A variance of zero marks a side of a term as fixed.
"""

from typing import NamedTuple

import numpy as np

from .predictor import Terms

# The prior on a gene's scale weighs as much as the gene's own loadings do.
_SCALE_PRIOR_WEIGHT = 1.0


class Priors(NamedTuple):
    """Prior variances."""

    terms: Terms
    cells: np.ndarray  # of each column of the cells' side
    rows: np.ndarray  # of each row of the genes' side
    gene_scales: np.ndarray
    floor: float  # under each factor's cells_k x rows_k

    @property
    def genes(self) -> np.ndarray:
        """The variances of the genes' side, as rows x genes."""
        variances = np.repeat(self.rows[:, None], len(self.gene_scales), axis=1)
        variances[self.terms.factors] *= self.gene_scales
        return variances

    @property
    def scale_penalty(self) -> float:
        """The negative log density of the genes' scales, which is 0 at scales of 1."""
        excess = 1 / self.gene_scales + np.log(self.gene_scales) - 1
        return _SCALE_PRIOR_WEIGHT * self.terms.n_comps * float(excess.sum()) / 2


def precision(variances: np.ndarray) -> np.ndarray:
    """Invert variances, leaving fixed values without a penalty."""
    return np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)


def learn_priors(
    priors: Priors, *, cell_moments: np.ndarray, gene_moments: np.ndarray, n_cells: int
) -> Priors:
    """Refit the variances to the posterior's second moments, which for cells are averaged."""
    factors = priors.terms.factors
    cells, rows = np.where(priors.cells > 0, cell_moments, 0), priors.rows.copy()
    cells[factors], rows[factors] = _above_floor(
        cells[factors],
        (gene_moments[factors] / priors.gene_scales).mean(axis=1),
        floor=priors.floor,
        cells_per_gene=n_cells / gene_moments.shape[1],
    )
    own_scales = (gene_moments[factors] / rows[factors, None]).mean(axis=0)
    gene_scales = (_SCALE_PRIOR_WEIGHT + own_scales) / (_SCALE_PRIOR_WEIGHT + 1)
    return priors._replace(cells=cells, rows=rows, gene_scales=gene_scales)


def _above_floor(
    cells: np.ndarray, genes: np.ndarray, *, floor: float, cells_per_gene: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest variances for these second moments with a product of `floor` or more.

    Without a floor the ELBO would erase weak factors that do predict held-out counts.
    """
    square, linear, constant = genes / floor, cells_per_gene - 1, cells_per_gene * cells
    bound = 2 * constant / (linear + np.sqrt(linear**2 + 4 * square * constant))
    binds = cells * genes < floor
    return np.where(binds, bound, cells), np.where(binds, floor / bound, genes)
