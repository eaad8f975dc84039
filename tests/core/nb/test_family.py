import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats

from scnbmf_tl._core.nb.inference.dispersions import tabulate_saturated
from scnbmf_tl._core.nb.model import family
from scnbmf_tl._core.nb.model.family import Family


def terms(counts, means, dispersions):
    return Family(dispersions).likelihood_terms(counts, means)


def log_likelihood(counts, means, dispersions, dtype):
    with jax.enable_x64(dtype == np.float64):
        lost = terms(*(jnp.asarray(x, dtype) for x in (counts, means, dispersions)))
        best = family.saturated_log_likelihood(np.maximum(counts, 1e-9), dispersions) * (counts > 0)
        return best - np.asarray(lost.half_deviance, np.float64)


def draw(seed, mean, dispersion):
    rng = np.random.default_rng(seed)
    means = (mean * rng.lognormal(0, 1, 200)).astype(np.float32).astype(np.float64)
    counts = rng.poisson(means * rng.gamma(1 / dispersion, dispersion, 200))
    return counts.astype(np.float32).astype(np.float64), means


@pytest.mark.parametrize("mean", [1e-3, 1, 300, 1e7])
@pytest.mark.parametrize("dispersion", [1e-6, 0.01, 1, 100])
def test_log_likelihood_matches_scipy(mean, dispersion):
    counts, means = draw(0, mean, dispersion)
    expected = stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + dispersion * means))
    for dtype, tolerance in ((np.float64, 2e-5), (np.float32, 3e-3)):
        found = log_likelihood(counts, means, dispersion, dtype)
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("mean", [0.01, 10, 1e7])
def test_the_smallest_dispersion_is_poisson_even_in_float32(mean):
    counts, means = draw(1, mean, 1e-14)
    found = log_likelihood(counts, means, family.POISSON_DISPERSION, np.float32)
    np.testing.assert_allclose(found, stats.poisson.logpmf(counts, means), atol=5e-3)


def test_log1p_keeps_its_digits_when_compiled():
    x = np.array([0, *np.geomspace(1e-30, 1e30, 5000), np.inf, np.nan], np.float32)
    np.testing.assert_allclose(jax.jit(family.log1p)(x), np.log1p(x.astype(float)), rtol=4e-7)


def test_counts_far_from_their_means_keep_their_digits():
    counts, means = np.array([1e7, 1.0, 0.0, 3.0]), np.array([1e-6, 1e9, 1e9, 1e-12])
    expected = np.log(counts + 1) - counts * np.log1p(2 / means) - 2 * np.log1p(means / 2)  # size 2
    np.testing.assert_allclose(log_likelihood(counts, means, 0.5, np.float32), expected, rtol=1e-5)


def textbook(counts, log_means, log_dispersions):
    sizes = jnp.exp(-log_dispersions)
    return jax.scipy.stats.nbinom.logpmf(counts, sizes, sizes / (sizes + jnp.exp(log_means))).sum()


def test_dispersion_derivatives_match_autodiff():
    counts = np.random.default_rng(0).negative_binomial(1, 0.2, (50, 1)).astype(float)
    saturated, dispersion = (
        tabulate_saturated(sparse.csr_array(counts), np.ones(1)),
        np.array([0.7]),
    )
    with jax.enable_x64(True):
        lost = terms(jnp.asarray(counts), jnp.full((50, 1), 3.0), dispersion)
        slope = jax.grad(lambda log: textbook(counts, np.log(3.0), log))
        expected = slope(np.log(0.7)), jax.grad(slope)(np.log(0.7))
        found = (
            saturated(dispersion, 1)[0] - lost.dispersion_gradient.sum(),
            saturated(dispersion, 2)[0] - lost.dispersion_hessian.sum(),
        )
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("dropout", [None, 0.3])
def test_moments_zeros_and_score_follow_from_the_mass_function(dropout):
    counts, model = np.arange(400.0), Family(0.6, dropout)

    def mass(mean):
        plain = stats.nbinom.pmf(counts, 1 / 0.6, 1 / (1 + 0.6 * mean))
        return (1 - (dropout or 0)) * plain + (dropout or 0) * (counts == 0)

    expectation = mass(4) @ counts
    assert model.expectation(4.0) == pytest.approx(expectation)
    assert model.variance(4.0) == pytest.approx(mass(4) @ (counts - expectation) ** 2)
    assert model.zero_probability(4.0) == pytest.approx(mass(4)[0])
    numeric = np.log(mass(4 * np.exp(1e-6)) / mass(4 * np.exp(-1e-6))) / 2e-6
    np.testing.assert_allclose(model.score(counts, 4.0), numeric, atol=1e-5)
    if dropout is None:
        assert model.information(4.0) == pytest.approx(mass(4) @ numeric**2)
