"""The negative binomial distribution, with its Poisson and zero-inflated cases.

A count y with mean μ and dispersion φ has variance μ + φμ², and size r = 1/φ. With probability π,
the dropout, it is replaced by zero. The log-probability is split as

    log p(y | μ) = saturated(y) - deviance(y, μ) / 2

The first part has the gamma functions but not the mean, so compiled code needs only the second.
The formulas take NumPy or JAX arrays, and are arranged to keep their digits in float32.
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


class DropoutTerms(NamedTuple):
    """The log-likelihood's derivatives in the dropout."""

    score: Any
    information: Any
    information_with_mean: Any  # what it shares with the log mean
    information_with_dispersion: Any  # what it shares with the log dispersion


class LikelihoodTerms(NamedTuple):
    """The pieces of the deviance and of its derivatives in log φ. Each adds up over entries.

    They are combined only after they are summed, which spares a pass two arrays.
    """

    count_term: Any  # y log(y (μ + r) / (μ (y + r)))
    size_term: Any  # r log((y + r) / (μ + r))
    score: Any  # (y - μ) / (1 + φμ)
    squared_score: Any  # score² / (y + r)
    excess_information: Any  # the information x the variance's share beyond the Poisson's
    dropout: DropoutTerms | None = None

    @property
    def half_deviance(self) -> Any:
        """How far the log-likelihood lies below the saturated model's."""
        return self.count_term - self.size_term

    @property
    def dispersion_gradient(self) -> Any:
        """The first derivative of half the deviance in log φ."""
        return self.size_term - self.score

    @property
    def dispersion_hessian(self) -> Any:
        """The second derivative of half the deviance in log φ."""
        return -self.dispersion_gradient - self.squared_score


class Family(NamedTuple):
    """How each gene's counts scatter about their means, which are those before any dropout."""

    dispersions: Any
    dropout: Any = None  # None without zero inflation

    def narrowed(self) -> "Family":
        """Return the family in float32, so that it doesn't widen the arrays that it meets."""
        return jax.tree.map(np.float32, self)

    def expectation(self, means: Any) -> Any:
        """Return E[y] = (1 - π) μ."""
        return means if self.dropout is None else (1 - self.dropout) * means

    def variance(self, means: Any) -> Any:
        """Return Var[y] = (1 - π) μ (1 + (φ + π) μ)."""
        excess = self.dispersions if self.dropout is None else self.dispersions + self.dropout
        return self.expectation(means) * (1 + excess * means)

    def zero_probability(self, means: Any) -> Any:
        """Return P(y = 0) = π + (1 - π) (1 + φμ)^(-1/φ)."""
        zero = _numpy(means).exp(-log1p(self.dispersions * means) / self.dispersions)
        return zero if self.dropout is None else self.dropout + (1 - self.dropout) * zero

    def score(self, counts: Any, means: Any) -> Any:
        """Return the log-likelihood's derivative in log μ: (y - μ) / (1 + φμ) for a real count."""
        score = (counts - means) / (1 + self.dispersions * means)
        if self.dropout is None:
            return score
        return score * self._not_dropped(counts, Family(self.dispersions).zero_probability(means))

    def information(self, means: Any) -> Any:
        """Return the Fisher information about log μ: (1 - π) μ / (1 + φμ)."""
        return self.expectation(means) / (1 + self.dispersions * means)

    def posterior_ratio(self, counts: Any, means: Any) -> Any:
        """Return E[λ | y] / μ for the Poisson's gamma-distributed mean λ: (1 + φy) / (1 + φμ)."""
        return _numpy(means).maximum(1 + self.dispersions * self.score(counts, means), 0)

    def deviance(self, counts: Any, means: Any) -> Any:
        """Return the unit deviance."""
        return 2 * self.likelihood_terms(counts, means).half_deviance

    def typical_deviance(self, means: Any) -> Any:
        """Return 2w log(1 + 1 / 2w), with w the information: roughly the expected deviance."""
        information = self.information(means)
        return 2 * information * log1p(0.5 / (information + 1e-30))

    def likelihood_terms(self, counts: Any, means: Any) -> LikelihoodTerms:
        """Return each entry's share of the deviance and of its derivatives."""
        xp, sizes = _numpy(means), 1 / self.dispersions
        excess = self.dispersions * self.information(means) ** 2
        means = means + _LEAST_MEAN
        error = counts - means
        low, high = xp.minimum(counts, means), xp.maximum(counts, means)
        # Each ratio is taken larger over smaller, so log1p is accurate however far it is from 1.
        sign, gap = xp.sign(error), xp.abs(error) * sizes
        size_term = sign * sizes * log1p(xp.abs(error) / (low + sizes))
        count_term = sign * counts * log1p(gap / (xp.where(counts > 0, low, 1) * (high + sizes)))
        score = error * sizes / (means + sizes)
        terms = LikelihoodTerms(count_term, size_term, score, score**2 / (counts + sizes), excess)
        return terms if self.dropout is None else self._inflate(counts, terms)

    def _inflate(self, counts: Any, terms: LikelihoodTerms) -> LikelihoodTerms:
        """Turn the terms of a plain negative binomial into those of its mixture with zero."""
        xp, dropout, is_zero = _numpy(terms.score), self.dropout, counts == 0
        zero = xp.exp(-terms.half_deviance)  # where the count is zero, this is its probability
        real = self._not_dropped(counts, zero)
        probability = xp.where(is_zero, dropout + (1 - dropout) * zero, 1 - dropout)
        dropout_score = xp.where(is_zero, 1 - zero, -1) / probability
        shared = xp.where(is_zero, zero / probability**2, 0)
        count_term = xp.where(is_zero, real * terms.size_term, terms.count_term)
        return LikelihoodTerms(
            count_term=count_term - xp.log(probability),
            size_term=real * terms.size_term,
            score=real * terms.score,
            squared_score=real * (terms.squared_score + (1 - real) * terms.dispersion_gradient**2),
            excess_information=terms.excess_information / (1 - dropout),
            dropout=DropoutTerms(
                score=dropout_score,
                information=dropout_score**2,
                information_with_mean=shared * terms.score,
                information_with_dispersion=-shared * terms.dispersion_gradient,
            ),
        )

    def _not_dropped(self, counts: Any, zero_probability: Any) -> Any:
        """Return the probability that an entry is a real count, given its value."""
        real = (1 - self.dropout) * zero_probability
        return _numpy(real).where(counts > 0, 1, real / (self.dropout + real))


def saturated_log_likelihood(counts: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return log p(y | μ = y) of positive counts. That of a zero is 0."""
    sizes = 1 / dispersions
    normal = -np.log(2 * np.pi * Family(dispersions).variance(counts)) / 2
    return (
        normal + _stirling_error(counts + sizes) - _stirling_error(counts) - _stirling_error(sizes)
    )


def log1p(x: Any) -> Any:
    """Return log(1 + x) for x >= 0. On a CPU, XLA's own takes far longer than its logarithm."""
    if not isinstance(x, jax.Array):
        return np.log1p(x)

    def by_log(x: jax.Array) -> jax.Array:
        # The last term restores what rounding 1 + x lost. The maximum stops XLA cancelling it.
        rounded = jnp.maximum(1 + x, 1)
        return jnp.log(rounded) + jnp.where(x < 1, x - (rounded - 1), 0)

    return jax.lax.platform_dependent(x, cpu=by_log, default=jnp.log1p)


def _stirling_error(x: np.ndarray) -> np.ndarray:
    """Return what Stirling's formula misses of log Γ(x), whose differences would lose digits."""
    small, large = np.minimum(x, 100), np.maximum(x, 100)
    direct = gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    return np.where(x < 100, direct, (1 - 1 / (30 * large**2)) / (12 * large))


def _numpy(array: Any) -> Any:
    """Return the NumPy that suits an array: JAX's, or the real one."""
    return jnp if isinstance(array, jax.Array) else np
