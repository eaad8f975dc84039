"""Gaussian priors on both sides, with variances that are learnt from the data.

Each value has an independent Gaussian posterior, and the log-likelihood is expanded to second order
about the posterior means. The means then solve a ridge problem in which each value's ridge is its
prior's precision plus the curvature that the other side's uncertainty contributes.
"""

from typing import NamedTuple

import numpy as np

from .design import Rows
from .passes import Assessment

# The prior on a gene's scale weighs as much as the gene's own loadings do.
_SCALE_PRIOR_WEIGHT = 1.0


class Priors(NamedTuple):
    """Prior variances. A variance of zero marks a side of a column as fixed."""

    rows: Rows
    cells: np.ndarray  # per column
    by_row: np.ndarray  # of the gene side
    gene_scales: np.ndarray  # per gene: multiplies the variance of its loadings
    floor: float  # under each factor's cell variance x gene variance

    @property
    def genes(self) -> np.ndarray:
        """The gene side's variances, as rows x genes."""
        variances = np.repeat(self.by_row[:, None], len(self.gene_scales), axis=1)
        variances[self.rows.factors] *= self.gene_scales
        return variances


def precision(variances: np.ndarray) -> np.ndarray:
    """Invert variances, leaving fixed values without a penalty."""
    return np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)


def gene_posterior(priors: Priors, found: Assessment) -> np.ndarray:
    """Return the posterior variances of the gene side."""
    variances = priors.genes
    return variances / (1 + variances * (found.gene_curvature + found.gene_ridge))


def cost_of_uncertainty(priors: Priors, found: Assessment, assumed: np.ndarray) -> float:
    """Return what the negative evidence bound adds to the negative log posterior of the means.

    `assumed` are the gene side's posterior variances, as the assessment was given them.
    """
    free = priors.by_row > 0
    ratios = assumed[free] / priors.genes[free]
    # The cells' part already holds every term that has both sides' variances in it.
    genes = (assumed * found.gene_curvature).sum() + (ratios - np.log(ratios) - 1).sum()
    scales = (1 / priors.gene_scales + np.log(priors.gene_scales) - 1).sum()
    return (
        float(found.cell_information + genes + _SCALE_PRIOR_WEIGHT * priors.rows.n_comps * scales)
        / 2
    )


def learn(
    priors: Priors, genes: np.ndarray, found: Assessment, n_cells: int, categories: np.ndarray
) -> Priors:
    """Refit the prior variances to the posterior's second moments.

    Each gene's scale has an inverse gamma prior. That gives the loadings heavy tails, so that
    markers are shrunk less than the many genes that hardly vary. A category's levels share one
    variance, so that a small batch doesn't swallow its cells.
    """
    factors, levels = priors.rows.factors, priors.rows.levels
    cells = np.where(priors.cells > 0, found.cell_squares + found.cell_uncertainty, 0) / n_cells
    moments, by_row = genes**2 + gene_posterior(priors, found), priors.by_row.copy()
    cells[factors], by_row[factors] = _above_floor(
        cells[factors],
        (moments[factors] / priors.gene_scales).mean(axis=1),
        priors.floor,
        n_cells / genes.shape[1],
    )
    by_category = np.bincount(categories, moments[levels].mean(axis=1)) / np.bincount(categories)
    by_row[levels] = by_category[categories]
    own_scales = (moments[factors] / by_row[factors, None]).mean(axis=0)
    gene_scales = (_SCALE_PRIOR_WEIGHT + own_scales) / (_SCALE_PRIOR_WEIGHT + 1)
    return priors._replace(cells=cells, by_row=by_row, gene_scales=gene_scales)


def _above_floor(
    cells: np.ndarray, genes: np.ndarray, floor: float, cells_per_gene: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest variances for these second moments with a product of `floor` or more.

    Without it the evidence bound would erase weak factors that do predict held-out counts.
    """
    square, linear, constant = genes / floor, cells_per_gene - 1, cells_per_gene * cells
    bound = 2 * constant / (linear + np.sqrt(linear**2 + 4 * square * constant))
    binds = cells * genes < floor
    return np.where(binds, bound, cells), np.where(binds, floor / bound, genes)
