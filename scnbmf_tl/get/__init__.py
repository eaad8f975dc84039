"""Tables and arrays from stored results."""

from ._biclusters import biclusters
from ._consensus import consensus_matrix
from ._expression import expression
from ._top_genes import top_genes

__all__ = ["biclusters", "consensus_matrix", "expression", "top_genes"]
