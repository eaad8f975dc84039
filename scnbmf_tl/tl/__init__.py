"""Tools: each reads an AnnData, fits a model and writes the results back."""

from ..pl import consensus as plot_consensus
from ._biclusters import biclusters
from ._cluster_cells import cluster_cells
from ._consensus_rank import consensus_rank
from ._differential_expression import differential_expression
from ._dispersion import dispersion
from ._nbmf import nbmf
from ._nmf import nmf, nsnmf
from ._project import project
from ._select_rank import select_rank
from ._transfer_labels import transfer_labels

__all__ = [
    "biclusters",
    "cluster_cells",
    "consensus_rank",
    "differential_expression",
    "dispersion",
    "nbmf",
    "nmf",
    "nsnmf",
    "plot_consensus",
    "project",
    "select_rank",
    "transfer_labels",
]
