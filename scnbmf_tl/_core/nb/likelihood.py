"""The negative binomial log-likelihood of each entry, in forms that keep their digits in float32.

It is split as `saturated(counts) - deviance / 2`. The first part has the gamma functions but not
the means, so compiled code needs only the second.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

# Below this a count model can't be told from the Poisson, even at counts of 1e9.
POISSON_DISPERSION = 1e-12
# Keeps ratios of counts to means finite.
_LEAST_MEAN = 1e-18


class Misfit(NamedTuple):
    """Half the deviance, and its first two derivatives in the log dispersion."""

    value: jax.Array
    slope: jax.Array
    curvature: jax.Array


def gradient(counts: jax.Array, means: jax.Array, dispersions: jax.Array) -> jax.Array:
    """Return the derivative of the negative log-likelihood in the log mean."""
    return (means - counts) / (1 + dispersions * means)


def information(means: jax.Array, dispersions: jax.Array) -> jax.Array:
    """Return the expected second derivative of the negative log-likelihood in the log mean."""
    return means / (1 + dispersions * means)


def misfit(counts: jax.Array, means: jax.Array, dispersions: jax.Array) -> Misfit:
    """Return the log-likelihood that is lost by having `means` rather than the counts as means."""
    sizes = 1 / dispersions
    means = means + _LEAST_MEAN
    error = counts - means
    low, high = jnp.minimum(counts, means), jnp.maximum(counts, means)
    # Each ratio is taken larger over smaller, so that log1p is accurate however far it is from 1.
    sign, gap = jnp.sign(error), jnp.abs(error) * sizes
    size_term = sign * sizes * jnp.log1p(jnp.abs(error) / (low + sizes))
    count_term = sign * counts * jnp.log1p(gap / (jnp.where(counts > 0, low, 1) * (high + sizes)))
    residual = error * sizes / (means + sizes)
    slope = size_term - residual
    return Misfit(count_term - size_term, slope, -slope - residual**2 / (counts + sizes))


def saturated(counts: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of positive counts at means equal to themselves. Zeros have 0."""
    sizes = 1 / dispersions
    normal = -np.log(2 * np.pi * counts * (1 + counts / sizes)) / 2
    return (
        normal + _stirling_error(counts + sizes) - _stirling_error(counts) - _stirling_error(sizes)
    )


def _stirling_error(x: np.ndarray) -> np.ndarray:
    """Return what Stirling's formula misses of log Γ(x). Differences of log Γ itself lose digits."""
    small, large = np.minimum(x, 100), np.maximum(x, 100)
    direct = gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    return np.where(x < 100, direct, (1 - 1 / (30 * large**2)) / (12 * large))
