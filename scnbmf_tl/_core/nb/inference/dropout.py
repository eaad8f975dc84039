"""Re-estimating each gene's zero inflation, one scoring step at a time."""

import numpy as np
from scipy import sparse

from ...blocks import totals
from ..dispersion import MIN_DISPERSION
from ..model.family import POISSON_DISPERSION, DropoutTerms, Family

_BOUNDS = 1e-4, 0.95
_LONGEST_STEP = 0.15
_LEAST_SPREAD = 1e-3
# However much the mean and the dispersion could stand in for it, this much information is kept.
_LEAST_OWN_SHARE = 0.02


def first_dropout(counts: sparse.csr_array, dispersions: np.ndarray, *, refit: bool) -> Family:
    """Guess that the most widely detected genes' zeros, beyond a Poisson's, are mostly dropout.

    From too low a guess the dispersions grow to explain the zeros, and leave that state slowly.
    Where all means are low the counts can hardly correct a guess, so it is then close to none.
    """
    zeros = 1 - np.bincount(counts.indices, minlength=counts.shape[1]) / counts.shape[0]
    poisson = Family(POISSON_DISPERSION).zero_probability(totals(counts, axis=0) / counts.shape[0])
    excess = np.quantile(zeros, 0.02) - np.quantile(poisson, 0.02)
    dropout = np.clip(0.8 * np.minimum(zeros, excess), _BOUNDS[0], 0.5)
    if refit:
        # At high means the first estimate has taken about this much of the dropout for dispersion.
        dispersions = np.maximum(dispersions / (1 + 8 * dropout), MIN_DISPERSION)
    return Family(dispersions, dropout)


def refit_dropout(
    dropout: np.ndarray,
    terms: DropoutTerms,
    *,
    mean_information: np.ndarray,
    dispersion_score: np.ndarray,
    dispersion_information: np.ndarray,
    gene_covariates: np.ndarray,
) -> np.ndarray:
    """Return better dropout rates, shrunk towards their regression on the gene covariates.

    A rare gene's zeros are as well explained by a lower mean or a larger dispersion. Only the
    information that those two leave over is counted, so such a gene takes the regression's rate.
    """
    with_dispersion = terms.information_with_dispersion / np.maximum(dispersion_information, 1e-9)
    shared = terms.information_with_mean**2 / mean_information
    shared += with_dispersion * terms.information_with_dispersion
    total = terms.information + 1e-9
    information = np.maximum(total - shared, _LEAST_OWN_SHARE * total)
    own = dropout + (terms.score - with_dispersion * dispersion_score) / information

    predictors = np.column_stack([np.ones(len(own)), gene_covariates])
    between = 0.0
    for _ in range(2):
        root = 1 / np.sqrt(1 / information + between + _LEAST_SPREAD**2)
        expected = predictors @ np.linalg.lstsq(predictors * root[:, None], own * root)[0]
        # DerSimonian and Laird's moment estimate of how much the true rates differ.
        between = max((information @ (own - expected) ** 2 - len(own)) / information.sum(), 0)
    share = between / (between + 1 / information)
    step = np.clip(expected + share * (own - expected) - dropout, -_LONGEST_STEP, _LONGEST_STEP)
    return np.clip(dropout + step, *_BOUNDS)
