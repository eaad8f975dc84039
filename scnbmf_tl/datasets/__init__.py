"""Real and simulated data."""

from ._pbmc import pbmc
from ._simulate import simulate

__all__ = ["pbmc", "simulate"]
