"""Negative binomial dispersions in the style of edgeR, from the non-zero counts alone."""

from .estimate import METHODS, Dispersions, Method, estimate_dispersion
from .moments import MAX_DISPERSION, MIN_DISPERSION, deviance_moments
from .quasi import quasi_to_dispersion
from .shrinkage import squeeze_variances
from .smoothing import local_fit

__all__ = [
    "MAX_DISPERSION",
    "METHODS",
    "MIN_DISPERSION",
    "Dispersions",
    "Method",
    "deviance_moments",
    "estimate_dispersion",
    "local_fit",
    "quasi_to_dispersion",
    "squeeze_variances",
]
