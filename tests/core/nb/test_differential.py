"""The regression's shortcuts against plain dense algebra, and its optimum on extreme counts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, sparse, stats

from scnbmf_tl._core.groups import group_rows
from scnbmf_tl._core.nb.differential import Hypothesis, build_model_matrix, f_tests, glm
from scnbmf_tl._core.nb.differential.model_matrix import weigh
from scnbmf_tl._core.nb.differential.normalisation import _is_central, tmm_library_sizes
from scnbmf_tl._core.nb.dispersion.likelihood import profile_likelihoods
from scnbmf_tl._core.nb.dispersion.nodes import place_nodes, tabulate

DONORS, CONDITIONS = np.arange(12) // 3, np.arange(12) % 3
DOSES = np.random.default_rng(0).lognormal(size=12)
DENSE = np.column_stack([np.eye(4)[DONORS], np.eye(3)[CONDITIONS, 1:], DOSES])
MODEL = build_model_matrix(12, [DONORS, CONDITIONS], [DOSES])
EXTREMES = [0, 0, 0, 0.25, 1, 3, 80, 1e8]


def test_blocks_give_the_algebra_of_the_dense_matrix():
    rng = np.random.default_rng(1)
    weights, values = rng.lognormal(size=(12, 5)), rng.normal(size=(12, 5))
    weighted = weigh(MODEL, weights)
    fits, determinants = weighted.solve(weights * values), []
    for gene, weight in enumerate(weights.T):
        gram = DENSE.T * weight @ DENSE
        hat = DENSE @ np.linalg.solve(gram, DENSE.T * weight)
        np.testing.assert_allclose(fits[:, gene], hat @ values[:, gene])
        np.testing.assert_allclose(weighted.leverages()[:, gene], np.diag(hat))
        determinants.append(np.linalg.slogdet(gram).logabsdet)
    assert np.ptp(weighted.log_determinant() - determinants) < 1e-9


def test_terms_that_follow_from_others_add_no_rank():
    factors, numbers = [DONORS, CONDITIONS, DONORS // 2], [DOSES, 1e6 + 1e-2 * DOSES, np.ones(12)]
    assert build_model_matrix(12, factors, numbers).rank == MODEL.rank == DENSE.shape[1]


@pytest.mark.parametrize("dispersion", [1e-4, 0.2, 20])
def test_fit_and_contrast_match_scipys_optimum(dispersion):
    rng = np.random.default_rng(2)
    counts, offsets = rng.poisson(rng.lognormal(3, 1, 12)) * 1.0, rng.normal(0, 0.5, 12)

    def loss(coefficients):
        shares = 1 / (1 + dispersion * np.exp(offsets + DENSE @ coefficients))
        return -stats.nbinom.logpmf(counts, 1 / dispersion, shares).sum()

    best = optimize.minimize(loss, np.zeros(7), jac="3-point").x
    logs = glm.fit_log_means(counts[:, None], offsets[:, None], MODEL, dispersion).ravel() - offsets
    np.testing.assert_allclose(logs, DENSE @ best, atol=3e-3)
    null = build_model_matrix(12, [DONORS, CONDITIONS == 1], [DOSES])
    assert Hypothesis(null, CONDITIONS == 2).contrast() @ logs == pytest.approx(best[5], abs=3e-3)


def test_likelihood_curves_of_a_grouping_are_those_of_the_cells_estimator():
    rng = np.random.default_rng(3)
    sizes = rng.lognormal(0, 0.5, 12)
    counts = rng.poisson(sizes[:, None] * rng.lognormal(2, 1, (12, 40))) * 1.0
    counts[DONORS == 0, :10] = 0
    matrix, model = sparse.csr_array(counts), build_model_matrix(12, [DONORS], [])
    tables = [tabulate(matrix, place_nodes(sizes, rows)) for rows in group_rows(DONORS)]
    curves = glm.regression_likelihoods(counts, np.log(sizes)[:, None], model)
    assert np.ptp(curves - profile_likelihoods(matrix, tables), axis=1).max() < 0.05


@pytest.mark.parametrize("dispersion", [1e-4, 0.1, 100])
def test_sparse_and_extreme_counts_reach_the_optimum(dispersion):
    rng = np.random.default_rng(4)
    counts = rng.choice(EXTREMES, (12, 2000)) * (rng.random((12, 2000)) < np.linspace(0.2, 1, 2000))
    means = glm.exponentiate(glm.fit_log_means(counts, np.zeros((12, 1)), MODEL, dispersion))
    scores = (counts - means) / (1 + dispersion * means)
    information = means / (1 + dispersion * means)
    assert np.all(np.abs(DENSE.T @ scores) < 0.01 + 0.005 * (DENSE.T @ (information + abs(scores))))


@given(arrays(float, (12, 20), elements=st.sampled_from(EXTREMES)).filter(np.any))
def test_any_counts_give_finite_tests(counts):
    counts = counts[:, counts.any(axis=0)]
    hypothesis = Hypothesis(build_model_matrix(12, [DONORS, CONDITIONS], []), DOSES)
    tests = f_tests(counts, tmm_library_sizes(counts), MODEL, [hypothesis])
    assert all(np.isfinite(values).all() for values in tests)


@given(arrays(float, st.integers(1, 30), elements=st.integers(0, 5)), st.sampled_from([0.05, 0.3]))
def test_trimming_gives_ties_their_mean_rank(values, trim):
    ranks, n_trimmed = stats.rankdata(values), int(trim * len(values))
    expected = (ranks >= n_trimmed + 1) & (ranks <= len(values) - n_trimmed)
    np.testing.assert_array_equal(_is_central(values, trim), expected)
