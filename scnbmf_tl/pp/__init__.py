"""Preprocessing."""

from ._deviant_genes import deviant_genes
from ._transforms import make_nonnegative, normalize

__all__ = ["deviant_genes", "make_nonnegative", "normalize"]
