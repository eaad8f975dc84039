"""Plots of stored results."""

from ._biclusters import biclusters
from ._consensus import consensus
from ._factors import convergence, deviance_explained, loadings
from ._noise import dispersion, zero_fraction

__all__ = [
    "biclusters",
    "consensus",
    "convergence",
    "deviance_explained",
    "dispersion",
    "loadings",
    "zero_fraction",
]
