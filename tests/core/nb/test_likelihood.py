import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from scnbmf_tl._core import device_blocks
from scnbmf_tl._core.device_blocks import Layout, Scattered, pack_counts
from scnbmf_tl._core.nb import likelihood, passes
from scnbmf_tl._core.nb.dispersion.refit import tabulate_saturated
from scnbmf_tl._core.sharding import resolve_mesh


def terms(counts, means, dispersions, dropout=None):
    return likelihood.assess(counts, means, likelihood.Noise(dispersions, dropout))[1]


def log_likelihood(counts, means, dispersions, dtype):
    with jax.enable_x64(dtype == np.float64):
        lost = terms(*(jnp.asarray(x, dtype) for x in (counts, means, dispersions)))
        best = likelihood.saturated(np.maximum(counts, 1e-9), dispersions) * (counts > 0)
        return best - np.asarray(lost.misfit, np.float64)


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
    found = log_likelihood(counts, means, likelihood.POISSON_DISPERSION, np.float32)
    np.testing.assert_allclose(found, stats.poisson.logpmf(counts, means), atol=5e-3)


def test_log1p_keeps_its_digits_when_compiled():
    x = np.array([0, *np.geomspace(1e-30, 1e30, 5000), np.inf, np.nan], np.float32)
    np.testing.assert_allclose(jax.jit(likelihood.log1p)(x), np.log1p(x.astype(float)), rtol=4e-7)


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
            saturated(dispersion, 1)[0] - lost.slope.sum(),
            saturated(dispersion, 2)[0] + (lost.slope + lost.bend).sum(),
        )
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("scattered", [False, True])
def test_blocked_gradient_matches_autodiff(scattered, monkeypatch):
    rng = np.random.default_rng(0)
    counts = rng.poisson(1.5, (23, 11))
    cells, genes = rng.normal(0, 0.5, (23, 3)), rng.normal(0, 0.5, (3, 11))
    offsets, dispersions = rng.normal(size=23), rng.lognormal(size=11)
    layout, cpu = Layout(n_cells=23, n_blocks=4, n_rows=7), resolve_mesh("cpu")
    if scattered:
        monkeypatch.setattr(device_blocks, "_fits_dense", lambda *_: False)
    with jax.enable_x64(True), jax.default_device("cpu"):
        blocks = pack_counts(sparse.csr_array(counts, dtype=np.float32), layout, cpu)
        assert isinstance(blocks, Scattered) == scattered
        data = passes.Data(blocks, layout.stack(offsets[:, None], passes.PADDING_OFFSET), None)
        found = passes.gradient(
            cpu, data, passes.Sides(layout.stack(cells), genes), likelihood.Noise(dispersions)
        )
        expected = jax.grad(
            lambda u, v: -textbook(counts, offsets[:, None] + u @ v, np.log(dispersions)), (0, 1)
        )(cells, genes)
    np.testing.assert_allclose(layout.unstack(found.cells), expected[0], rtol=1e-9)
    np.testing.assert_allclose(found.genes, expected[1], rtol=1e-9)


@given(st.integers(1, 5000), st.integers(1, 200_000))
def test_a_layout_holds_every_cell_once(n_cells, n_genes):
    layout = device_blocks.plan_layout(n_cells, n_genes, resolve_mesh(None))
    cells = np.arange(n_cells)
    np.testing.assert_array_equal(layout.unstack(layout.stack(cells)), cells)
    assert layout.n_blocks * layout.n_rows <= 1.07 * n_cells + 2 * layout.n_blocks
