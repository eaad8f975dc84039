"""The update rules, written once for NumPy and JAX arrays and for any source of products.

Factors are float32 arrays of shape (runs, rank, cells) or (runs, rank, genes), so that a factor is
contiguous and a single run is a batch of one.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from jax import lax

Array: TypeAlias = Any  # of NumPy or of JAX
Loss: TypeAlias = Literal["frobenius", "kl"]
Solver: TypeAlias = Literal["auto", "mu"]
Side: TypeAlias = int

CELLS, GENES = 0, 1
TINY = 1e-30
_NEVER_ZERO = np.float32(2**-52)  # Brunet's floor: an entry at zero could never grow again
_SWEEPS = 2
_SIMPLEX_STEPS = 6


class Products(Protocol):
    """All that the rules need of the matrix X. Each is a concatenation or a sum over row blocks."""

    def cross(self, side: Side, other: Array) -> Array:
        """Return loadings @ X.T for the cells' side, and usages @ X for the genes'."""

    def ratio_cross(self, side: Side, usages: Array, loadings: Array) -> Array:
        """Return the same product with X / (usages.T @ loadings) in place of X."""

    def loss(self, loss: Loss, usages: Array, loadings: Array) -> Array:
        """Return each run's half sum of squares, or generalized Kullback-Leibler divergence."""


class UpdateRules(NamedTuple):
    """The choices that select the update rules."""

    loss: Loss
    solver: Solver

    @property
    def is_multiplicative(self) -> bool:
        """Whether the factors must stay above zero."""
        return self.loss == "kl" or self.solver == "mu"


def smooth(factors: Array, smoothing: Array | None) -> Array:
    """Mix the factors as nsNMF does. Plain NMF has no smoothing matrix."""
    return factors if smoothing is None else smoothing @ factors


def update_side(
    rules: UpdateRules,
    products: Products,
    side: Side,
    own: Array,
    other: Array,
    smoothing: Array | None,
) -> Array:
    """Lower the loss over one side's factors, with the other side held fixed.

    With a smoothing matrix each factor's loadings are held to a sum of 1. Were their scale free,
    the fit could use it to undo the smoothing.
    """
    other = smooth(other, smoothing)
    unit_sums = smoothing is not None and side == GENES
    if rules.loss == "kl":
        usages, loadings = (own, other) if side == CELLS else (other, own)
        # Lee and Seung (2001), eq. 5. Under the constraint only the divisor changes.
        moved = own * products.ratio_cross(side, usages, loadings)
        moved /= row_sums(moved if unit_sums else other) + TINY
    else:
        cross, gram = products.cross(side, other), other @ other.mT
        if rules.solver == "auto":
            return _coordinate_descent(own, cross, gram, unit_sums)
        step = own / (gram @ own + TINY)  # eq. 4
        moved = _onto_simplex(step * cross, step) if unit_sums else step * cross
    is_padding = own[..., :1] == 0  # a real factor has no zero
    return own.__array_namespace__().maximum(moved, _NEVER_ZERO * ~is_padding)


def extrapolate(
    rules: UpdateRules, current: Array, previous: Array, momentum: Array, floor: Array
) -> Array:
    """Carry on along the last step, by a share `momentum` of it, without turning negative.

    Under multiplicative updates no entry is left below `floor` times its factor's mean: from
    further down it would need hundreds of iterations to come back.
    """
    xp = current.__array_namespace__()
    push = current - previous
    push *= momentum
    if not rules.is_multiplicative:
        push += current
        return xp.maximum(push, xp.zeros_like(push[0, 0]))
    # The Padé form of current * (current / previous) ** momentum, which is cheaper and bounded.
    below = current + previous
    below += TINY
    ahead = below + push
    below -= push
    ahead /= below
    ahead *= current
    return xp.maximum(ahead, row_sums(ahead) * (floor / ahead.shape[-1]))


def row_sums(factors: Array) -> Array:
    """Sum each factor over its cells or genes, keeping the axis."""
    return factors.sum(-1, keepdims=True)


def repeat(count: Any, body: Callable[[Any, Any], Any], carry: Any, *, like: Array) -> Any:
    """Run `carry = body(index, carry)` in a loop that JAX compiles once, if `like` is JAX's."""
    if not isinstance(like, np.ndarray):
        return lax.fori_loop(np.int32(0), count, body, carry)
    for index in range(count):
        carry = body(index, carry)
    return carry


def _coordinate_descent(own: Array, cross: Array, gram: Array, unit_sums: bool) -> Array:
    """Solve exactly for one factor after another: HALS (Cichocki and Phan 2009)."""
    xp = own.__array_namespace__()
    rank = own.shape[1]
    identity = xp.eye(rank, dtype=own.dtype)
    hessian_diagonal = row_sums(gram * identity)
    # A factor whose other side is zero stays as it is, so that the other side can come back.
    inverse = (hessian_diagonal > TINY) / (hessian_diagonal + TINY)
    aim = cross * inverse
    keep = xp.where(hessian_diagonal > TINY, (identity - 1) * gram * inverse, identity)
    zeros = xp.zeros_like(own[:, 0])  # NumPy's maximum is far slower against a scalar

    def solve(index: Any, factors: Array) -> Array:
        factor = index % rank
        best = aim[:, factor] + (keep[:, factor, None] @ factors)[:, 0]
        best = _onto_simplex(best, xp.ones_like(best)) if unit_sums else xp.maximum(best, zeros)
        if isinstance(factors, np.ndarray):
            factors[:, factor] = best
            return factors
        return factors.at[:, factor].set(best)

    return repeat(np.int32(_SWEEPS * rank), solve, own.copy(), like=own)


def _onto_simplex(target: Array, step: Array) -> Array:
    """Return max(target - shift * step, 0), with the shift that sums it to 1 (Michelot 1986)."""
    xp = target.__array_namespace__()
    free = target >= xp.minimum(target.max(-1, keepdims=True), 0)
    for _ in range(_SIMPLEX_STEPS):
        shift = (row_sums(target * free) - 1) / (row_sums(step * free) + TINY)
        moved = target - shift * step
        free = moved > 0
    moved = xp.maximum(moved, 0)
    return moved / (row_sums(moved) + TINY)
