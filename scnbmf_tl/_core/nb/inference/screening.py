"""Finding the cells that a pilot's types explain worst, from their non-zero counts alone.

Placing every cell in the model would tell as much, at ten times the cost.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...blocks import totals
from ...groups import nonzero_slices
from ..embedding.clusters import indicators, k_means
from ..embedding.factorization import Factorization, orient
from ..model.family import Family
from .stages import Stage

_N_CLUSTERS = 24
# A cluster's rates are smoothed with this many average cells.
_PRIOR_CELLS = 20
# Only counts of this many times their mean, and their deviance beyond this, are a surprise.
_LEAST_RATIO, _USUAL_DEVIANCE = 4, 6


class Screen(NamedTuple):
    """The expression of a pilot's clusters."""

    shares: np.ndarray  # genes x clusters, of the counts in the fitted genes
    dispersions: np.ndarray

    def surprise(self, counts: sparse.csr_array) -> np.ndarray:
        """Return each cell's deviance in genes that it has far more of than its cluster has."""
        scores, logs = np.zeros(counts.shape[0], np.float32), np.log(self.shares)
        for rows in nonzero_slices(counts, counts.shape[0]):
            block = counts[rows]
            clusters = (block.sqrt() @ logs).argmax(axis=1)
            cells = np.repeat(np.arange(len(clusters)), np.diff(block.indptr))
            depths = totals(block, axis=1).astype(np.float32)
            means = depths[cells] * self.shares[block.indices, clusters[cells]]
            high = np.flatnonzero(block.data > _LEAST_RATIO * means)
            family = Family(self.dispersions[block.indices[high]])
            excess = family.deviance(block.data[high], means[high]) - _USUAL_DEVIANCE
            scores[rows] = np.bincount(cells[high], np.maximum(excess, 0), len(clusters))
        return scores


def screen_of(pilot: Stage) -> Screen:
    """Cluster a pilot's cells."""
    factors = orient(Factorization(pilot.free, pilot.model)).factors
    sums = (
        indicators(k_means(factors, _N_CLUSTERS), _N_CLUSTERS).tocsr() @ pilot.job.counts
    ).toarray()
    sums += _PRIOR_CELLS * sums.sum(axis=0) / len(factors)
    shares = np.ascontiguousarray((sums / sums.sum(axis=1, keepdims=True)).T, np.float32)
    return Screen(shares, pilot.model.family.narrowed().dispersions)
