"""The products of a dense block of cells, in NumPy or in JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
        if _is_host_batch(usages):
            return _run_by_run(self.ratio_cross, side, usages, loadings)
        fitted = usages.mT @ loadings
        ratio = _reusing(fitted, fitted.__array_namespace__().divide, self.values, fitted)
        return (ratio @ loadings.mT).mT if side == CELLS else usages @ ratio

    def loss(self, loss: Loss, usages: Array, loadings: Array) -> Array:
        """Return each run's loss."""
        if _is_host_batch(usages):
            return _run_by_run(self.loss, loss, usages, loadings)
        xp = usages.__array_namespace__()
        terms = usages.mT @ loadings
        if loss == "frobenius":
            terms -= self.values
            terms *= terms
            return terms.sum((1, 2)) / 2
        excess = (terms - self.values).sum((1, 2))
        terms = _reusing(terms, xp.divide, self.values, terms)
        terms += TINY
        terms = _reusing(terms, xp.log, terms)
        terms *= self.values
        return terms.sum((1, 2)) + excess


def _is_host_batch(factors: Array) -> bool:
    return isinstance(factors, np.ndarray) and len(factors) > 1


def _run_by_run(
    product: Callable[..., Array], choice: Any, usages: Array, loadings: Array
) -> Array:
    """Take one run at a time, so that its fit of the block stays in the CPU's cache."""
    runs = zip(usages[:, None], loadings[:, None], strict=True)
    return np.concatenate([product(choice, *run) for run in runs])


def _reusing(spent: Array, function: Callable[..., Array], *operands: Array) -> Array:
    """Write over an array that is no longer needed, to stay in the cache. JAX does so itself."""
    return function(*operands, out=spent) if isinstance(spent, np.ndarray) else function(*operands)
