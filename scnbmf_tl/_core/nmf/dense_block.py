"""The products of a dense block of cells, in NumPy or in JAX."""

from typing import NamedTuple

import numpy as np

from .updates import CELLS, TINY, Array, Loss, Side


class DenseBlock(NamedTuple):
    """Rows of a dense matrix. It has the methods of `updates.Products`."""

    values: Array

    def cross(self, side: Side, other: Array) -> Array:
        """Multiply the block by the other side's factors."""
        return other @ (self.values.mT if side == CELLS else self.values)

    def ratio_cross(self, side: Side, usages: Array, loadings: Array) -> Array:
        """Multiply the block over its fit by the other side's factors."""
        ratio = self._over(usages.mT @ loadings)
        return (ratio @ loadings.mT).mT if side == CELLS else usages @ ratio

    def loss(self, loss: Loss, usages: Array, loadings: Array) -> Array:
        """Return each run's loss, summed from entries that are each small near a good fit."""
        xp = usages.__array_namespace__()
        fitted = usages.mT @ loadings
        excess = fitted - self.values
        if loss == "kl":
            excess += self.values * xp.log(self._over(fitted) + TINY)
            return excess.sum((1, 2))
        return (excess * excess).sum((1, 2)) / 2

    def _over(self, fitted: Array) -> Array:
        # In place where that exists: a second temporary would push the first out of the cache.
        if isinstance(fitted, np.ndarray):
            return np.divide(self.values, fitted, out=fitted)
        return self.values / fitted
