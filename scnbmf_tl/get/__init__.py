"""Tables and arrays from stored results."""

from ._top_genes import top_genes

__all__ = ["top_genes"]
