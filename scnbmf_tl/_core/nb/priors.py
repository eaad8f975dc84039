"""Gaussian priors on both sides, with variances that are learnt from the data.

Each value has an independent Gaussian posterior, and the log-likelihood is expanded to second order
about the posterior means. The means then solve a ridge problem in which each value's ridge is its
prior's precision plus the curvature that the other side's uncertainty contributes.
"""

from typing import NamedTuple

import numpy as np

from .passes import Assessment

# Of intercepts, on the log scale: wide enough to have no say.
WIDE_VARIANCE = 1e4
# The prior on a gene's scale weighs as much as the gene's own loadings do.
_SCALE_PRIOR_WEIGHT = 1.0


class Priors(NamedTuple):
    """Prior variances. Factors are the leading columns; a variance of zero marks a fixed one."""

    n_comps: int
    cells: np.ndarray  # per column
    columns: np.ndarray  # of the gene side, per column
    gene_scales: np.ndarray  # per gene: multiplies the variance of its loadings
    floor: float  # under each factor's cell variance x gene variance

    @property
    def genes(self) -> np.ndarray:
        """The gene side's variances, as columns x genes."""
        is_factor = np.arange(len(self.columns))[:, None] < self.n_comps
        return self.columns[:, None] * np.where(is_factor, self.gene_scales, 1)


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
    variances = priors.genes
    ratios = assumed[variances > 0] / variances[variances > 0]
    # The cells' part already holds every term that has both sides' variances in it.
    genes = (assumed * found.gene_curvature).sum() + (ratios - np.log(ratios) - 1).sum()
    scales = (1 / priors.gene_scales + np.log(priors.gene_scales) - 1).sum()
    return float(found.cell_information + genes + _SCALE_PRIOR_WEIGHT * priors.n_comps * scales) / 2


def learn(priors: Priors, genes: np.ndarray, found: Assessment, n_cells: int) -> Priors:
    """Refit the factors' prior variances to the posterior's second moments.

    Each gene's scale has an inverse gamma prior. That gives the loadings heavy tails, so that
    markers are shrunk less than the many genes that hardly vary.
    """
    factors = slice(priors.n_comps)
    cells, columns = priors.cells.copy(), priors.columns.copy()
    moments = (genes**2 + gene_posterior(priors, found))[factors]
    cells[factors], columns[factors] = _above_floor(
        (found.cell_squares + found.cell_uncertainty)[factors] / n_cells,
        (moments / priors.gene_scales).mean(axis=1),
        priors.floor,
        n_cells / genes.shape[1],
    )
    own_scales = (moments / columns[factors, None]).mean(axis=0)
    gene_scales = (_SCALE_PRIOR_WEIGHT + own_scales) / (_SCALE_PRIOR_WEIGHT + 1)
    return priors._replace(cells=cells, columns=columns, gene_scales=gene_scales)


def _above_floor(
    cells: np.ndarray, genes: np.ndarray, floor: float, cells_per_gene: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest variances, given these second moments, whose product is at least `floor`.

    Without it the evidence bound would erase weak factors that do predict held-out counts.
    """
    square, linear, constant = genes / floor, cells_per_gene - 1, cells_per_gene * cells
    bound = 2 * constant / (linear + np.sqrt(linear**2 + 4 * square * constant))
    binds = cells * genes < floor
    return np.where(binds, bound, cells), np.where(binds, floor / bound, genes)
