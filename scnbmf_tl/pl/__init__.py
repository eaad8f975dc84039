"""Plots of stored results."""

from ._factors import convergence, deviance_explained, loadings
from ._noise import dispersion, zero_fraction

__all__ = ["convergence", "deviance_explained", "dispersion", "loadings", "zero_fraction"]
