"""Real and simulated data."""

from ._pbmc import pbmc
from ._registry import available, load
from ._simulate import simulate

__all__ = ["available", "load", "pbmc", "simulate"]
