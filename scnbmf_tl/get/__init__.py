"""Tables and arrays from stored results."""

from ._biclusters import biclusters
from ._consensus import consensus_matrix
from ._differential_expression import differential_expression
from ._expression import expression
from ._top_genes import gene_scores, top_genes

__all__ = [
    "biclusters",
    "consensus_matrix",
    "differential_expression",
    "expression",
    "gene_scores",
    "top_genes",
]
