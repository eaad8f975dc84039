import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import optimize, sparse, stats
from scipy.special import xlogy

from scnbmf_tl._core.nb.dispersion import (
    METHODS,
    MIN_DISPERSION,
    deviance_moments,
    estimate,
    estimate_dispersion,
    local_fit,
    squeeze_variances,
)
from scnbmf_tl._core.nb.dispersion.likelihood import GRID, profile_likelihoods
from scnbmf_tl._core.nb.dispersion.nodes import place_nodes, tabulate

methods = pytest.mark.parametrize("method", METHODS)


def draw(sizes, rates, dispersion):
    rng = np.random.default_rng(0)
    means = np.reshape(sizes, (-1, 1)) * rates
    counts = rng.poisson(means * rng.gamma(1 / dispersion, dispersion, means.shape))
    return sparse.csr_array(counts.astype(np.float32))


@pytest.mark.parametrize("method", ["ql", "tagwise"])
def test_recovers_each_genes_dispersion(method):
    rng = np.random.default_rng(1)
    sizes, truth = rng.lognormal(0, 0.5, 400), rng.lognormal(-1, 0.5, 300)
    found = estimate_dispersion(draw(sizes, np.geomspace(2, 500, 300), truth), sizes, method=method)
    assert np.sqrt(np.mean(np.log(found.values / truth) ** 2)) < 0.15


@methods
@pytest.mark.parametrize(
    ("sizes", "top"),
    [(np.ones(300), 50), (np.geomspace(1e-3, 1e3, 300), 50), (np.linspace(0.5, 2, 300), 1e7)],
    ids=["equal depths", "depths spanning a million", "huge counts"],
)
def test_recovers_a_shared_dispersion(method, sizes, top):
    counts = draw(sizes, np.geomspace(top / 50, top, 100), 0.4)
    found = estimate_dispersion(counts, sizes, method=method)
    assert np.median(found.values) == pytest.approx(0.4, rel=0.05)
    assert np.abs(np.log(found.values / 0.4)).max() < 0.5


@methods
def test_poisson_genes_sit_at_the_floor(method):
    sizes = np.linspace(0.5, 2, 200)
    found = estimate_dispersion(draw(sizes, np.geomspace(20, 1e7, 80), 1e-12), sizes, method=method)
    np.testing.assert_allclose(found.values, MIN_DISPERSION, rtol=0.25)


@pytest.mark.parametrize("n_groups", [2, 100])
def test_group_differences_are_not_noise(n_groups):
    rng = np.random.default_rng(2)
    sizes, groups = rng.lognormal(0, 0.3, 400), np.arange(400) % n_groups
    counts = draw(sizes, rng.lognormal(3, 1, (n_groups, 60))[groups], 0.2)
    grouped = estimate_dispersion(counts, sizes, groups=groups)
    assert np.median(grouped.values) == pytest.approx(0.2, rel=0.08)
    assert estimate_dispersion(counts, sizes).common > 0.4


@pytest.mark.parametrize("method", ["ql", "tagwise"])
def test_a_sample_of_genes_gives_the_trend_of_all(method, monkeypatch):
    sizes, rates = np.linspace(0.5, 2, 200), np.geomspace(0.5, 200, 1200)
    counts = draw(sizes, rates, 0.2 + 1 / np.sqrt(rates))
    whole = estimate_dispersion(counts, sizes, method=method)
    monkeypatch.setattr(estimate, "TREND_GENES", 400)
    sampled = estimate_dispersion(counts, sizes, method=method)
    np.testing.assert_allclose(sampled.trend, whole.trend, rtol=0.08)
    np.testing.assert_allclose(sampled.values, whole.values, rtol=0.08)


def test_units_of_library_size_and_small_fractions_do_not_matter():
    sizes = np.linspace(0.5, 2, 100)
    counts = draw(sizes, np.geomspace(1, 100, 60), 0.5)
    expected = estimate_dispersion(counts, sizes).values
    np.testing.assert_allclose(estimate_dispersion(counts, sizes * 1e7).values, expected, rtol=1e-6)
    np.testing.assert_allclose(estimate_dispersion(counts * 0.9999, sizes).values, expected, 2e-3)


@methods
@given(
    counts=arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=60).map(lambda s: (s[0] + 1, s[1])),
        elements=st.sampled_from([0, 0, 0, 0.25, 1, 3, 80, 1e7]),
    ),
    span=st.sampled_from([1, 3, 1e6]),
    n_alone=st.integers(0, 3),
)
def test_any_counts_give_finite_results(method, counts, span, n_alone):
    groups = np.minimum(np.arange(len(counts)), min(n_alone, len(counts) - 2))
    sizes = np.geomspace(1, span, len(counts))
    found = estimate_dispersion(sparse.csr_array(counts), sizes, method=method, groups=groups)
    for values in (found.values, found.trend, found.common):
        assert np.all(np.isfinite(values) & (values >= MIN_DISPERSION))
    np.testing.assert_allclose(found.means, counts.mean(axis=0, dtype=float), rtol=1e-6)


def test_refuses_cells_without_replicates():
    with pytest.raises(ValueError, match="at least two cells"):
        estimate_dispersion(sparse.csr_array(np.ones((3, 4))), np.ones(3), groups=np.arange(3))


@pytest.mark.parametrize("rate", [0.01, 30, 1e4])
def test_likelihood_matches_scipy_over_a_wide_range_of_depths(rate):
    sizes = np.geomspace(1e-3, 1e3, 200)
    counts = draw(sizes, rate, 0.5)
    y = counts.toarray().ravel().astype(float)

    def exact(dispersion):
        def score(log_rate):
            means = np.exp(log_rate) * sizes
            return np.sum((y - means) / (1 + dispersion * means))

        means = np.exp(optimize.brentq(score, -30, 30)) * sizes
        shares = 1 / (1 + dispersion * means)
        return stats.nbinom.logpmf(y, 1 / dispersion, shares).sum() - np.log(means @ shares) / 2

    (curve,) = profile_likelihoods(counts, [tabulate(counts, place_nodes(sizes, np.arange(200)))])
    assert np.ptp(curve - [exact(dispersion) for dispersion in GRID]) < 0.2


@pytest.mark.parametrize("dispersion", [0.01, 0.3, 7, 100])
@pytest.mark.parametrize("mean", [1e-5, 0.02, 0.9, 13, 200])
def test_deviance_moments_match_direct_sums(mean, dispersion):
    size = 1 / dispersion
    y = np.arange(int(60 + 30 * mean * (1 + dispersion)))
    mass = stats.nbinom.pmf(y, size, size / (size + mean))
    deviance = 2 * (xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size)))
    first = mass @ deviance
    scale = 2 * first / (mass @ deviance**2 - first**2)
    found = deviance_moments(np.array(mean), np.array(dispersion))
    np.testing.assert_allclose(found, [scale, scale * first], rtol=0.01)


def test_squeeze_recovers_its_prior():
    rng = np.random.default_rng(3)
    covariate, df = rng.uniform(0, 2, 4000), rng.uniform(3, 40, 4000)
    variances = np.exp(covariate) * rng.f(df, 12)
    df[0] = 0
    squeezed = squeeze_variances(variances, df, covariate)
    assert squeezed.prior_df == pytest.approx(12, rel=0.12)
    np.testing.assert_allclose(squeezed.prior, np.exp(covariate), rtol=0.1)
    assert squeezed.posterior[0] == pytest.approx(squeezed.prior[0])


def test_local_fit_keeps_a_line_and_averages_ties():
    x = np.random.default_rng(4).normal(size=200)
    anchors, fits = local_fit(x, 3 * x - 1, 0.3, linear=True)
    np.testing.assert_allclose(fits, 3 * anchors - 1)
    assert local_fit(np.ones(5), np.arange(5.0), 0.3, linear=True)[1] == pytest.approx([2])
