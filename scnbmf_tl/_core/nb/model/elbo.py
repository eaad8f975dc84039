"""The loss: the negative evidence lower bound (ELBO).

Every free value x, on either side, has a prior Normal(0, p) and an independent posterior
Normal(m, v). With the log-likelihood expanded to second order about the posterior means,

    -ELBO = -log p(y | m) + ½ Σ w Var[log μ] + ½ Σ ((m² + v) / p - log(v / p) - 1) + scale penalty

where w is each entry's information. A term u x s of the log mean, with a factor u and a loading s,
has the variance m_u² v_s + v_u m_s² + v_u v_s. So for each value, with sums along the other side:

    curvature    h = Σ w (m² + v)
    variance     v = p / (1 + p h)         where the ELBO is highest
    ridge        1 / p + Σ w v             the penalty on m² / 2, as long as w is held fixed

A `Penalty` can replace the learnt ridge with one number, or add a LASSO.
"""

from typing import Any, NamedTuple

import numpy as np

from .priors import Priors, precision


class Penalty(NamedTuple):
    """What a user may put in place of the ELBO's shrinkage, or beside it."""

    ridge: float | None = None  # on factors and loadings, which are then taken as certain
    l1: float = 0.0


class CellSums(NamedTuple):
    """What the loss needs to know of the cells' posterior, summed over cells."""

    squares: Any  # Σ m², for each column
    variances: Any  # Σ v, for each column
    log_shrinkage: Any  # Σ log(p / v)
    weighted_squares: Any  # Σ w m², as rows x genes
    weighted_variances: Any  # Σ w v, as rows x genes


def posterior_variances(prior_variances: Any, curvature: Any) -> Any:
    """Return v = p / (1 + p h)."""
    return prior_variances / (1 + prior_variances * curvature)


def gene_posterior_variances(priors: Priors, sums: CellSums) -> np.ndarray:
    """Return the best posterior variances of the genes' side."""
    return posterior_variances(priors.genes, sums.weighted_squares + sums.weighted_variances)


def prior_ridges(priors: Priors, penalty: Penalty) -> tuple[np.ndarray, np.ndarray]:
    """Return 1 / p for each column of the cells' side, and for each value of the genes'."""
    cells, genes = precision(priors.cells), precision(priors.genes)
    if penalty.ridge is not None:
        cells[priors.terms.factors] = genes[priors.terms.factors] = penalty.ridge
    return cells, genes


def lasso_weights(priors: Priors, penalty: Penalty, sums: CellSums, n_cells: int) -> np.ndarray:
    """Return l1 x each factor's spread, as a column, so that rescaling can't evade the LASSO."""
    weights, factors = np.zeros((priors.terms.number, 1)), priors.terms.factors
    weights[factors, 0] = penalty.l1 * np.sqrt(sums.squares[factors] / n_cells)
    return weights


def negative_elbo(
    log_likelihood: float,
    *,
    gene_side: np.ndarray,
    gene_variances: np.ndarray,
    sums: CellSums,
    n_cells: int,
    priors: Priors,
    penalty: Penalty,
) -> float:
    """Return the loss. The cells' variances must be the best ones for these `gene_variances`."""
    cell_ridge, gene_ridge = prior_ridges(priors, penalty)
    loss = (sums.squares @ cell_ridge + (gene_side**2 * gene_ridge).sum()) / 2 - log_likelihood
    loss += (lasso_weights(priors, penalty, sums, n_cells) * np.abs(gene_side)).sum()
    if penalty.ridge is None:
        # At their best, a cell's variances have v (h + 1 / p) = 1, which leaves log(p / v).
        loss += sums.log_shrinkage / 2
        is_free = priors.rows > 0
        ratios = gene_variances[is_free] / priors.genes[is_free]
        loss += (gene_variances * sums.weighted_squares).sum() / 2
        loss += (ratios - np.log(ratios) - 1).sum() / 2 + priors.scale_penalty
    return float(loss)
