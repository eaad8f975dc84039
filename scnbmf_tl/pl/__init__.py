"""Plots of stored results."""

from ._association import factor_association
from ._biclusters import biclusters
from ._consensus import consensus
from ._deviant_genes import deviant_genes
from ._embedding import factors
from ._factors import convergence, deviance_explained, loadings
from ._mixing import batch_mixing
from ._noise import dispersion, zero_fraction
from ._projection import projection
from ._rank import select_rank
from ._report import report
from ._usage import usage
from ._volcano import volcano

__all__ = [
    "batch_mixing",
    "biclusters",
    "consensus",
    "convergence",
    "deviance_explained",
    "deviant_genes",
    "dispersion",
    "factor_association",
    "factors",
    "loadings",
    "projection",
    "report",
    "select_rank",
    "usage",
    "volcano",
    "zero_fraction",
]
