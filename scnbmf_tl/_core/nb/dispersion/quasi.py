"""Quasi-likelihood variances (Lund et al. 2012), and the dispersions that they imply."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...blocks import row_slices
from ..model.family import Family
from .moments import MIN_DISPERSION, deviance_moments
from .nodes import NodeCounts, condense, fit_rates, log_likelihood_kernel

# Temporaries this small are reused by the allocator; larger ones are paged in afresh each time.
_VALUES_PER_PIECE = 2**13


class QuasiFit(NamedTuple):
    """Per gene: the variance as a multiple of the negative binomial's, and what it rests on."""

    variances: np.ndarray
    df: np.ndarray
    means: np.ndarray  # fitted, averaged over cells


def fit_quasi(
    counts: sparse.csr_array, tables: Sequence[NodeCounts], trend: np.ndarray, *, adjusted: bool
) -> QuasiFit:
    """Divide each gene's deviance at the `trend` dispersion by its residual df.

    If `adjusted`, both are corrected for small counts. Groups with no count of a gene add nothing.
    """

    def saturated(block: sparse.csr_array) -> np.ndarray:
        terms = np.empty(block.nnz)
        for piece in row_slices(block.nnz, 1, _VALUES_PER_PIECE):
            values = block.data[piece]
            terms[piece] = log_likelihood_kernel(values, values, trend.take(block.indices[piece]))
        return terms

    deviance, df, total = np.zeros((3, counts.shape[1]))
    for table in tables:
        genes, cells, dispersions = table.genes, table.cells, trend[table.genes]
        means = table.nodes.library_sizes * fit_rates(table, dispersions)
        total[genes] += (cells * means).sum(axis=0)
        if len(table.nodes.members) == 1:
            continue
        fitted = log_likelihood_kernel(table.counts, means, dispersions, cells)
        at_nodes = 2 * (condense(counts, table.nodes, saturated).take(genes, axis=1) - fitted)
        information = Family(dispersions).information(means)
        residual_df = cells * (1 - information / (cells * information).sum(axis=0))
        scale, unit_df = deviance_moments(means, dispersions) if adjusted else (1, 1)
        deviance[genes] += (scale * at_nodes).sum(axis=0)
        df[genes] += (unit_df * residual_df).sum(axis=0)
    return QuasiFit(mean_deviance(deviance, df), df, total / counts.shape[0])


def mean_deviance(deviance: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the quasi-likelihood variances, or zero where the fit is exact."""
    return np.divide(deviance, df, out=np.zeros_like(df), where=(df > 0) & (deviance > 0))


def quasi_to_dispersion(variances: np.ndarray, trend: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the dispersion that gives the quasi-likelihood variance at each (positive) mean."""
    return np.maximum(
        (variances * Family(trend).variance(means) - means) / means**2, MIN_DISPERSION
    )
