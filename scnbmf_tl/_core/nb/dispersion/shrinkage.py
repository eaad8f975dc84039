"""Empirical Bayes shrinkage of variances towards a trend (Smyth 2004; limma's squeezeVar).

Each variance is taken to be its prior value times an F(df, prior df) variable.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq, minimize_scalar
from scipy.special import digamma, gammaln, polygamma

from .smoothing import local_fit

_LEAST_DF = 0.01
_PRIOR_DF_RANGE = (2.0, 1e4)
_LEAST_GENES = 3


class Squeezed(NamedTuple):
    """Shrunken variances, and the prior that they were shrunk towards."""

    posterior: np.ndarray
    prior: np.ndarray
    prior_df: float


def squeeze_variances(variances: np.ndarray, df: np.ndarray, covariate: np.ndarray) -> Squeezed:
    """Shrink quasi-likelihood variances, whose `df` may be unequal, fractional or zero.

    The prior follows `covariate`, and its df maximise the likelihood. With too few genes to learn
    from, the prior is the weakest allowed, centred on 1.
    """
    known = df >= _LEAST_DF
    prior, prior_df = np.ones(len(df)), _PRIOR_DF_RANGE[0]
    if np.count_nonzero(positive := known & (variances > 0)) >= _LEAST_GENES:
        floored = np.maximum(variances[known], 1e-12 * np.median(variances[positive]))
        half = df[known] / 2
        anchors, fits = local_fit(
            covariate[known],
            np.log(floored) - _log_bias(half),
            0.3 + 0.7 * (500 / len(half)) ** (1 / 3),
            weights=1 / polygamma(1, half),
            linear=True,
        )
        trend = np.exp(np.interp(covariate, anchors, fits))
        prior_df = _likeliest_prior_df(floored / trend[known], half)
        prior = trend * np.exp(_log_bias(prior_df / 2))
    return Squeezed((prior_df * prior + df * variances) / (prior_df + df), prior, prior_df)


def moment_prior_df(variances: np.ndarray, df: np.ndarray, covariate: np.ndarray) -> float:
    """Return the prior df that explain the scatter of log variances about a spline trend.

    This older estimate sets the weight of the trend in edgeR's tagwise dispersions.
    """
    known = df > 0
    variances, half, covariate = variances[known], df[known] / 2, covariate[known]
    if len(half) < _LEAST_GENES:
        return _PRIOR_DF_RANGE[0]
    logs = np.log(np.maximum(variances, 1e-5 * (np.median(variances) or 1))) - _log_bias(half)
    n_knots = 2 + (len(half) >= 6) + (len(half) >= 30)
    knots = np.unique(np.quantile(covariate, np.linspace(0, 1, n_knots)))
    basis = np.ones((len(half), 1))
    if len(knots) > 1:
        basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(covariate)
    residuals = logs - basis @ np.linalg.lstsq(basis, logs)[0]
    excess = residuals @ residuals / (len(half) - len(knots)) - polygamma(1, half).mean()
    if excess < 1e-7:
        return np.inf
    return 2 * np.exp(brentq(lambda log: polygamma(1, np.exp(log)) - excess, -20, 20))


def _log_bias(half_df: np.ndarray | float) -> np.ndarray:
    """Return the mean of log(χ² / df)."""
    return digamma(half_df) - np.log(half_df)


def _likeliest_prior_df(ratios: np.ndarray, half_df: np.ndarray) -> float:
    def cost(log_prior_df: float) -> float:
        half = np.exp(log_prior_df) / 2
        scale = half * np.exp(_log_bias(half))
        return np.sum(
            (half_df + half) * np.log1p(half_df * ratios / scale)
            + half_df * np.log(scale)
            - gammaln(half_df + half)
            + gammaln(half)
        )

    best = minimize_scalar(cost, bounds=np.log(_PRIOR_DF_RANGE), options={"xatol": 1e-3})
    return float(np.exp(best.x))
