"""Re-estimating each gene's zero inflation, one scoring step at a time."""

import numpy as np

from .likelihood import Terms

START = 0.05
_BOUNDS = 1e-4, 0.95
_LEAST_SPREAD = 1e-3
# However much the mean and the dispersion could stand in for it, this much information is kept.
_LEAST_OWN_SHARE = 0.02


def refit_dropout(
    dropout: np.ndarray,
    terms: Terms,
    mean_information: np.ndarray,
    dispersion_score: np.ndarray,
    dispersion_information: np.ndarray,
    gene_covariates: np.ndarray,
) -> np.ndarray:
    """Return better dropout rates, shrunk towards their regression on the gene covariates.

    A rare gene's zeros are as well explained by a lower mean or a larger dispersion. Only the
    information that those two leave over is counted, so such a gene takes the regression's rate.
    """
    with_dispersion = terms.dropout_with_dispersion / np.maximum(dispersion_information, 1e-9)
    shared = terms.dropout_with_mean**2 / mean_information
    shared += with_dispersion * terms.dropout_with_dispersion
    total = terms.dropout_information + 1e-9
    information = np.maximum(total - shared, _LEAST_OWN_SHARE * total)
    own = dropout + (terms.dropout_score - with_dispersion * dispersion_score) / information

    predictors = np.column_stack([np.ones(len(own)), gene_covariates])
    between = 0.0
    for _ in range(2):
        root = 1 / np.sqrt(1 / information + between + _LEAST_SPREAD**2)
        expected = predictors @ np.linalg.lstsq(predictors * root[:, None], own * root)[0]
        # DerSimonian and Laird's moment estimate of how much the true rates differ.
        between = max((information @ (own - expected) ** 2 - len(own)) / information.sum(), 0)
    share = between / (between + 1 / information)
    return np.clip(expected + share * (own - expected), *_BOUNDS)
