"""Counts condensed onto a few library sizes.

With one rate per gene and group, a cell enters every sum through a smooth function of its log
library size. Interpolating that function at Chebyshev nodes turns a sum over cells into a weighted
sum over about ten nodes, and one sparse product gives the weights of all genes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from ...groups import nonzero_slices

# The relative error of interpolation is about exp(-10).
_LOG_ACCURACY = 10
_MAX_NEWTON_STEPS = 50
# Convergence is quadratic, so the error that is left after such a step is far smaller.
_LAST_STEP = 0.01


class Nodes(NamedTuple):
    """The library sizes that stand in for one group of cells."""

    members: np.ndarray  # the group's rows
    library_sizes: np.ndarray  # nodes x 1
    weights: np.ndarray  # members x nodes; each row sums to 1, and entries may be negative


class NodeCounts(NamedTuple):
    """One group's counts at its nodes, for the genes that it expresses."""

    nodes: Nodes
    cells: np.ndarray  # nodes x 1: how many cells each node stands for
    genes: np.ndarray  # the columns of the matrix that `counts` covers
    counts: np.ndarray  # nodes x genes

    def select(self, genes: np.ndarray) -> "NodeCounts":
        """Return the table of `matrix[:, genes]`, for sorted `genes`."""
        _, here, there = np.intersect1d(self.genes, genes, assume_unique=True, return_indices=True)
        return self._replace(genes=there, counts=self.counts.take(here, axis=1))


def place_nodes(library_sizes: np.ndarray, members: np.ndarray) -> Nodes:
    """Choose the nodes of a group. If it has few distinct library sizes, they are the nodes."""
    logs = np.log(library_sizes[members])
    distinct = np.unique(logs)
    width = max(distinct[-1] - distinct[0], 1e-6)
    # The functions are analytic within π of the real axis, so each node divides the error by
    # exp(arcsinh(2π / width)). Their values span exp(width), and the smallest must be accurate too.
    n_nodes = int(np.ceil((_LOG_ACCURACY + width) / np.arcsinh(2 * np.pi / width))) + 1
    if len(distinct) <= n_nodes:
        return Nodes(members, np.exp(distinct)[:, None], (logs[:, None] == distinct) * 1.0)
    points, middle = chebyshev.chebpts1(n_nodes), (distinct[0] + distinct[-1]) / 2
    to_series = np.linalg.inv(chebyshev.chebvander(points, n_nodes - 1))
    weights = chebyshev.chebvander(2 * (logs - middle) / width, n_nodes - 1) @ to_series
    return Nodes(members, np.exp(middle + points * width / 2)[:, None], weights)


def condense(
    counts: sparse.csr_array,
    nodes: Nodes,
    term: Callable[[sparse.csr_array], np.ndarray] = lambda block: block.data,
) -> np.ndarray:
    """Sum a `term` of each non-zero count over a group's cells, as nodes x genes."""
    sums = np.zeros((counts.shape[1], len(nodes.library_sizes)))
    for rows in nonzero_slices(counts, len(nodes.members)):
        block = counts[nodes.members[rows]]
        block.data = term(block)
        sums += block.T @ nodes.weights[rows]
    return sums.T


def tabulate(counts: sparse.csr_array, nodes: Nodes) -> NodeCounts:
    """Condense a group's counts."""
    sums = condense(counts, nodes)
    genes = np.flatnonzero(sums.sum(axis=0) > 0)
    return NodeCounts(nodes, nodes.weights.sum(axis=0)[:, None], genes, sums.take(genes, axis=1))


def log_likelihood_kernel(
    counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray, cells: np.ndarray | float = 1
) -> np.ndarray:
    """Return the terms of the log-likelihood that depend on the mean.

    Unlike the deviance they are linear in the counts, which may thus be summed over `cells`.
    """
    excess = np.maximum(means, 1e-100, dtype=np.float64) * dispersions
    # log1p takes three times as long, and dispersions of at least 0.01 don't need its digits.
    return -counts * np.log(1 + 1 / excess) - cells / dispersions * np.log(1 + excess)


def fit_rates(
    table: NodeCounts, dispersion: np.ndarray | float, start: np.ndarray | None = None
) -> np.ndarray:
    """Return each gene's maximum-likelihood mean per unit of library size.

    The rate is the ratio of counts to library sizes, both weighted by 1 / (1 + dispersion x mean).
    On the log scale that equation is nearly linear, so Newton's method needs a step or two.
    """
    library_sizes = table.nodes.library_sizes
    exposure = (table.cells * library_sizes).ravel()
    rates = table.counts.sum(axis=0) / exposure.sum() if start is None else start
    for _ in range(_MAX_NEWTON_STEPS):
        weights = 1 / (1 + library_sizes * (dispersion * rates))
        weighted = table.counts * weights
        observed, expected = weighted.sum(axis=0), exposure @ weights
        derivative = (
            1
            - np.einsum("ng,ng->g", weighted, weights) / observed
            + exposure @ (weights * weights) / expected
        )
        step = np.clip(np.log(observed / (rates * expected)) / derivative, -2, 2)
        rates = rates * np.exp(step)
        if np.abs(step).max(initial=0) < _LAST_STEP:
            break
    return rates
