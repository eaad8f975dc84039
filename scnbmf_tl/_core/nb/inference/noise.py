"""Choosing the family's dispersions and dropout: at first, and again about the fitted means."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..dispersion import Method, estimate_dispersion
from ..model.family import POISSON_DISPERSION, Family
from ..model.predictor import Design
from .assessment import Assessment
from .dispersions import refit_dispersions
from .dropout import first_dropout, refit_dropout
from .state import Estimate, Job


class FirstNoise(NamedTuple):
    """The noise of the model without factors."""

    family: Family
    trend: np.ndarray  # of the dispersions
    abundance: np.ndarray  # which the trend follows


def first_noise(
    counts: sparse.csr_array,
    design: Design,
    dispersion: Method | np.ndarray,
    *,
    will_refit: bool,
    zero_inflated: bool,
) -> FirstNoise:
    """Estimate the dispersions as edgeR does, unless they are given."""
    if isinstance(dispersion, str):
        # A re-estimate allows for every term of the model, and at less cost.
        groups = None if will_refit else design.batches
        found = estimate_dispersion(counts, design.library_sizes, method=dispersion, groups=groups)
        noise = FirstNoise(Family(found.values), found.trend, found.abundance)
    else:
        given = np.maximum(dispersion, POISSON_DISPERSION)
        noise = FirstNoise(Family(given), trend=given, abundance=np.zeros_like(given))
    if not zero_inflated:
        return noise
    return noise._replace(family=first_dropout(counts, noise.family.dispersions, refit=will_refit))


def refit_noise(job: Job, estimate: Estimate, last: Assessment) -> Estimate:
    """Take one scoring step on each gene's log dispersion and dropout."""
    (dispersions, dropout), trend = estimate.family, estimate.trend
    terms, sums, layout = last.likelihood, last.sums, estimate.priors.terms
    mean_information = sums.weighted_squares[layout.intercept] + 1e-30
    excess = terms.excess_information / mean_information
    score = job.saturated(dispersions, derivative=1) - terms.dispersion_gradient
    hessian = job.saturated(dispersions, derivative=2) - terms.dispersion_hessian
    # The observed information in φ itself, times φ², can be negative. The expected one can't.
    expected = dispersions * terms.excess_information / (2 + 2 * dispersions * (1 - excess))
    information = np.maximum(score - hessian, expected)
    # Cox and Reid's adjustment for the fitted values, with each gene's leverage spread evenly.
    leverage = sums.weighted_squares * estimate.gene_variances
    leverage += sums.weighted_variances * estimate.gene_side**2
    score += leverage.sum(axis=0) * excess / 2

    if terms.dropout is not None:
        dropout = refit_dropout(
            dropout,
            terms.dropout,
            mean_information=mean_information,
            dispersion_score=score,
            dispersion_information=information if job.refit else np.full_like(score, np.inf),
            gene_covariates=estimate.gene_side[layout.gene_covariates].T,
        )
        score -= terms.dropout.information_with_dispersion * (dropout - estimate.family.dropout)
    if job.refit:
        dispersions, trend = refit_dispersions(
            dispersions, score, information, job.abundance, job.refit
        )
    return estimate._replace(family=Family(dispersions, dropout), trend=trend)
