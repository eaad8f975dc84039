"""The negative binomial log-likelihood of each entry, in forms that keep their digits in float32.

It is split as `saturated(counts) - deviance / 2`. The first part has the gamma functions but not
the means, so compiled code needs only the second.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

# Below this a count model can't be told from the Poisson, even at counts of 1e9.
POISSON_DISPERSION = 1e-12
# Keeps ratios of counts to means finite.
_LEAST_MEAN = 1e-18


class Noise(NamedTuple):
    """How each gene's counts scatter about their means."""

    dispersions: Any
    dropout: Any = None  # the chance of a zero whatever the mean; None without zero inflation


class Terms(NamedTuple):
    """Half the deviance, and what is needed to refit the noise. All add up over entries.

    The first three are subtracted only after they are summed, which spares a pass two arrays.
    """

    count_term: Any  # count x log(count x (mean + size) / (mean x (count + size)))
    size_term: Any  # size x log((count + size) / (mean + size))
    residual: Any  # the log-likelihood's derivative in the log mean
    bend: Any  # the second derivative is -(slope + bend)
    excess_information: Any  # the information, times the variance's share beyond the Poisson's
    dropout_score: Any = None
    dropout_information: Any = None
    dropout_with_mean: Any = None  # the information that it shares with the log mean ...
    dropout_with_dispersion: Any = None  # ... and with the log dispersion

    @property
    def misfit(self) -> Any:
        """Half the deviance."""
        return self.count_term - self.size_term

    @property
    def slope(self) -> Any:
        """The misfit's derivative in the log dispersion."""
        return self.size_term - self.residual


def number_of_terms(noise: Noise) -> int:
    """Return how many of the `Terms` this noise has."""
    return len(Terms._fields) - (len(Terms._field_defaults) if noise.dropout is None else 0)


def log1p(x: jax.Array) -> jax.Array:
    """Return log(1 + x) for x >= 0. On a CPU, XLA's own takes far longer than its logarithm."""

    def by_log(x: jax.Array) -> jax.Array:
        # The maximum keeps XLA from cancelling the 1s, between which lies what rounding lost.
        rounded = jnp.maximum(1 + x, 1)
        return jnp.log(rounded) + jnp.where(x < 1, x - (rounded - 1), 0)

    return jax.lax.platform_dependent(x, cpu=by_log, default=jnp.log1p)


def gradient(counts: jax.Array, means: jax.Array, noise: Noise) -> jax.Array:
    """Return the derivative of the negative log-likelihood in the log mean."""
    slopes = (means - counts) / (1 + noise.dispersions * means)
    if noise.dropout is None:
        return slopes
    zero = jnp.exp(-log1p(noise.dispersions * means) / noise.dispersions)
    return slopes * _not_dropped(counts, zero, noise.dropout)


def information(means: jax.Array, noise: Noise) -> jax.Array:
    """Return the expected second derivative of the negative log-likelihood in the log mean."""
    weights = means / (1 + noise.dispersions * means)
    return weights if noise.dropout is None else weights * (1 - noise.dropout)


def assess(counts: jax.Array, means: jax.Array, noise: Noise) -> tuple[jax.Array, Terms]:
    """Return each entry's information and terms."""
    sizes, weights = 1 / noise.dispersions, information(means, noise)
    means = means + _LEAST_MEAN
    error = counts - means
    low, high = jnp.minimum(counts, means), jnp.maximum(counts, means)
    # Each ratio is taken larger over smaller, so that log1p is accurate however far it is from 1.
    sign, gap = jnp.sign(error), jnp.abs(error) * sizes
    size_term = sign * sizes * log1p(jnp.abs(error) / (low + sizes))
    count_term = sign * counts * log1p(gap / (jnp.where(counts > 0, low, 1) * (high + sizes)))
    residual = error * sizes / (means + sizes)
    bend, excess = residual**2 / (counts + sizes), noise.dispersions * weights**2
    terms = Terms(count_term, size_term, residual, bend, excess)
    return weights, terms if noise.dropout is None else _inflate(counts, terms, noise.dropout)


def _inflate(counts: jax.Array, terms: Terms, dropout: jax.Array) -> Terms:
    is_zero = counts == 0
    zero = jnp.exp(-terms.misfit)  # the negative binomial's chance of it, where the count is zero
    kept = _not_dropped(counts, zero, dropout)
    chance = jnp.where(is_zero, dropout + (1 - dropout) * zero, 1 - dropout)
    score = jnp.where(is_zero, 1 - zero, -1) / chance
    shared = jnp.where(is_zero, zero / chance**2, 0)
    return Terms(
        jnp.where(is_zero, kept * terms.size_term, terms.count_term) - jnp.log(chance),
        kept * terms.size_term,
        kept * terms.residual,
        kept * (terms.bend + (1 - kept) * terms.slope**2),
        terms.excess_information / (1 - dropout),
        score,
        score**2,
        shared * terms.residual,
        -shared * terms.slope,
    )


def _not_dropped(counts: jax.Array, zero: jax.Array, dropout: jax.Array) -> jax.Array:
    """Return the chance that an entry is a real count, given its value."""
    real = (1 - dropout) * zero
    return jnp.where(counts > 0, 1, real / (dropout + real))


def saturated(counts: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of positive counts at means equal to themselves. Zeros have 0."""
    sizes = 1 / dispersions
    normal = -np.log(2 * np.pi * counts * (1 + counts / sizes)) / 2
    return (
        normal + _stirling_error(counts + sizes) - _stirling_error(counts) - _stirling_error(sizes)
    )


def _stirling_error(x: np.ndarray) -> np.ndarray:
    """Return what Stirling's formula misses of log Γ(x), whose differences would lose digits."""
    small, large = np.minimum(x, 100), np.maximum(x, 100)
    direct = gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    return np.where(x < 100, direct, (1 - 1 / (30 * large**2)) / (12 * large))
