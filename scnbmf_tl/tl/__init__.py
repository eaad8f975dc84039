"""Tools: each reads an AnnData, fits a model and writes the results back."""

from ._dispersion import dispersion
from ._nbmf import nbmf

__all__ = ["dispersion", "nbmf"]
