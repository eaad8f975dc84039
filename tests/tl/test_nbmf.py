"""The model and the solver."""

import jax
import numpy as np
import optax
import pytest
import scanpy as sc
from nb_reference import dense, log_likelihood, log_means, share_recovered, true_log_means
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import scnbmf_tl as snb


def test_recovers_the_simulated_truth(fitted):
    assert fitted.uns["nbmf"]["converged"] is True
    assert share_recovered(fitted.obsm["true_factors"], fitted.obsm["nbmf_factors"]) > 0.95
    assert np.corrcoef(log_means(fitted).ravel(), true_log_means(fitted).ravel())[0, 1] > 0.98


def test_the_scanpy_workflow_finds_the_types(fitted):
    sc.pp.neighbors(fitted, use_rep="X_nbmf", transformer="sklearn")
    sc.tl.leiden(fitted, resolution=0.3, flavor="igraph", n_iterations=2)
    assert adjusted_rand_score(fitted.obs["cell_type"], fitted.obs["leiden"]) > 0.95


def test_the_slots_rebuild_the_stored_log_likelihood(fitted):
    assert fitted.uns["nbmf"]["log_likelihood"] == pytest.approx(log_likelihood(fitted), rel=1e-5)


def test_deviance_is_what_the_factors_gain(fitted):
    entry, counts = fitted.uns["nbmf"], dense(fitted.X)
    saturated = log_likelihood(fitted, np.maximum(counts, 1e-300))
    assert entry["deviance"] == pytest.approx(2 * (saturated - log_likelihood(fitted)), rel=1e-4)
    poisson_null = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    rough = 2 * (saturated - log_likelihood(fitted, poisson_null))
    assert 0.99 * rough < entry["null_deviance"] <= rough
    explained = 1 - entry["deviance"] / entry["null_deviance"]
    assert entry["deviance_explained"].sum() == pytest.approx(explained)


def test_shares_follow_the_deviance_lost_without_each_factor():
    adata = snb.datasets.simulate(300, 200, n_comps=4, n_types=1)
    weighted = adata.obsm["true_factors"] * [1.0, 0.7, 0.5, 0.3]
    adata.X = np.random.default_rng(0).poisson(5 * np.exp(weighted @ adata.varm["true_loadings"].T))
    adata.obs["size"] = 1.0
    snb.tl.nbmf(adata, 4, size_factor_key="size")
    terms = np.einsum("ck,gk->kcg", adata.obsm["nbmf_factors"], adata.varm["nbmf"])
    full = log_likelihood(adata)
    lost = np.array([full - log_likelihood(adata, np.exp(log_means(adata) - t)) for t in terms])
    shares = adata.uns["nbmf"]["deviance_explained"]
    assert np.all(np.diff(shares) < 0)
    np.testing.assert_allclose(shares / shares.sum(), lost / lost.sum(), rtol=0.35)


def test_factors_are_centred_uncorrelated_and_signed(fitted):
    factors = fitted.obsm["nbmf_factors"]
    assert type(factors) is np.ndarray
    np.testing.assert_allclose(factors.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(np.corrcoef(factors.T), np.eye(4), atol=1e-4)
    assert np.all((factors**3).sum(axis=0) > 0)


def test_the_loss_falls(fitted):
    entry = fitted.uns["nbmf"]
    assert np.all(np.diff(entry["loss"]) < 0)
    assert entry["loss_steps"][-1] == entry["n_iter"]


def test_the_default_stop_is_close_to_the_optimum(counts, fitted):
    snb.tl.nbmf(counts, 4, tol=1e-5)
    explained = [a.uns["nbmf"]["deviance_explained"].sum() for a in (fitted, counts)]
    assert counts.uns["nbmf"]["n_iter"] > fitted.uns["nbmf"]["n_iter"]
    assert explained[0] == pytest.approx(explained[1], rel=0.02)
    assert np.abs(log_means(counts) - log_means(fitted)).mean() < 0.02


def test_offsets_come_from_all_genes_or_from_size_factors(counts):
    counts.var["highly_variable"] = np.arange(200) < 150
    snb.tl.nbmf(counts, 4)
    np.testing.assert_allclose(counts.obs["nbmf_offset"], np.log(dense(counts.X).sum(axis=1)))
    assert counts.var["nbmf_used"].sum() == 150
    assert not counts.varm["nbmf"][150:].any()
    counts.obs["size"] = np.exp(counts.obs["true_offset"])
    snb.tl.nbmf(counts, 4, mask_var=None, size_factor_key="size")
    np.testing.assert_allclose(counts.obs["nbmf_offset"], counts.obs["true_offset"], atol=1e-6)
    errors = log_means(counts) - true_log_means(counts)
    assert abs(errors.mean()) < 0.05
    assert errors.std() < 0.3


def test_refitting_brings_dispersions_closer_to_the_truth(counts, fitted):
    snb.tl.nbmf(counts, 4, refit_dispersion=False)
    snb.tl.dispersion(counts)
    np.testing.assert_allclose(
        counts.var["nbmf_dispersion"], counts.var["nb_dispersion"], rtol=1e-6
    )
    first, refitted = (
        np.log(a.var["nbmf_dispersion"] / a.var["true_dispersion"]) for a in (counts, fitted)
    )
    assert first.median() > 0.5
    assert abs(refitted.median()) < 0.1
    assert refitted.std() < 0.35


@pytest.mark.parametrize("method", ["tagwise", "trended", "common"])
def test_each_dispersion_method_finds_the_typical_value(counts, method):
    snb.tl.nbmf(counts, 4, dispersion=method)
    found, trend = counts.var["nbmf_dispersion"], counts.var["nbmf_dispersion_trend"]
    assert found.median() == pytest.approx(counts.var["true_dispersion"].median(), rel=0.25)
    assert np.allclose(found, trend) == (method != "tagwise")
    assert (np.ptp(found) == 0) == (method == "common")


def test_given_dispersions_are_held_and_follow_their_genes(counts):
    truth = counts.var["true_dispersion"]
    mask = np.arange(200) >= 50
    for given in (truth.to_numpy(), truth.to_numpy()[mask], truth[::-1], list(truth)):
        snb.tl.nbmf(counts, 4, dispersion=given, mask_var=mask)
        np.testing.assert_array_equal(counts.var["nbmf_dispersion"], truth * mask)
    snb.tl.nbmf(counts, 4, dispersion=0.4)
    assert (counts.var["nbmf_dispersion"] == 0.4).all()


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam(1e-3),
        optax.adam(optax.cosine_decay_schedule(0.5, 400)),
        optax.sgd(1e-4),
        optax.sgd(0.3, momentum=0.8),
        optax.adagrad,
        optax.rmsprop(0.1),
    ],
)
def test_any_first_order_optimiser_reaches_the_same_fit(counts, fitted, optimizer):
    snb.tl.nbmf(counts, 4, optimizer=optimizer)
    assert np.abs(log_means(counts) - log_means(fitted)).mean() < 0.07


def test_the_given_optimiser_is_the_one_that_steps(counts):
    with pytest.warns(ConvergenceWarning):
        snb.tl.nbmf(counts, 4, optimizer=optax.set_to_zero(), max_iter=24)
    assert not counts.varm["nbmf"].any()


def test_l1_gives_more_exact_zeros_as_it_grows(counts, fitted):
    zeros = []
    for l1 in (2, 10, 40):
        snb.tl.nbmf(counts, 4, l1=l1)
        zeros.append((counts.varm["nbmf"] == 0).mean())
        assert counts.uns["nbmf"]["log_likelihood"] == pytest.approx(
            log_likelihood(counts), rel=1e-5
        )
    assert fitted.varm["nbmf"].all()
    assert 0.01 < zeros[0] < zeros[1] < zeros[2] < 1


def test_l1_meets_the_lasso_conditions_whatever_the_factors_scale(counts):
    snb.tl.nbmf(counts, 4, l1=20, ridge=0, dispersion=0.3, tol=2e-6, max_iter=2000)
    means, loadings = np.exp(log_means(counts)), counts.varm["nbmf"]
    standard = counts.obsm["nbmf_factors"] / counts.obsm["nbmf_factors"].std(axis=0)
    pull = ((dense(counts.X) - means) / (1 + 0.3 * means)).T @ standard
    assert np.abs(pull[loadings == 0]).max() < 21
    np.testing.assert_allclose(pull[loadings != 0], 20 * np.sign(loadings[loadings != 0]), atol=1.5)


def test_l1_that_removes_everything_says_so(counts):
    with pytest.warns(UserWarning, match="Lower `l1`"):
        snb.tl.nbmf(counts, 4, l1=1e6)
    assert not counts.obsm["X_nbmf"].any()


def test_a_fixed_ridge_shrinks_and_none_maximises_the_likelihood(counts):
    fits = [
        snb.tl.nbmf(counts, 4, ridge=r, dispersion=0.3, tol=1e-4, copy=True) for r in (0, 10, 50)
    ]
    assert log_likelihood(fits[0]) > log_likelihood(fits[1]) > log_likelihood(fits[2])
    means = np.exp(log_means(fits[0]))
    scores = ((dense(counts.X) - means) / (1 + 0.3 * means)).T @ fits[0].obsm["nbmf_factors"]
    assert np.abs(scores).mean() < 0.2


def test_the_learnt_ridge_keeps_spare_factors_from_fitting_noise():
    adata = snb.datasets.simulate(400, 300, n_comps=3, mean_count=0.5)
    errors = [
        np.std(log_means(snb.tl.nbmf(adata, 12, ridge=ridge, copy=True)) - true_log_means(adata))
        for ridge in (None, 1)
    ]
    assert errors[0] < 0.6 * errors[1]


def test_a_seed_fixes_the_result_and_leaves_numpy_alone(counts, fitted):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    snb.tl.nbmf(counts, 4)
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)
    np.testing.assert_array_equal(before, np.random.get_state()[1])  # noqa: NPY002
    snb.tl.nbmf(counts, 4, random_state=1)
    assert np.abs(log_means(counts) - log_means(fitted)).mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_cells_and_genes_hardly_matters(counts, fitted, seed):
    rng = np.random.default_rng(seed)
    cells, genes = rng.permutation(300), rng.permutation(200)
    shuffled = snb.tl.nbmf(counts[cells, genes].copy(), 4, copy=True)
    assert np.abs(log_means(shuffled) - log_means(fitted)[cells][:, genes]).mean() < 0.02


def test_progress_is_shown_when_asked(counts, capsys):
    snb.tl.nbmf(counts, 4, progress=False)
    assert not capsys.readouterr().err
    snb.tl.nbmf(counts, 4, progress=True)
    assert f"{counts.uns['nbmf']['n_iter']} steps" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(counts):
    fits = [snb.tl.nbmf(counts, 4, device=device, copy=True) for device in ("gpu", "cpu")]
    np.testing.assert_allclose(*(fit.obsm["X_nbmf"] for fit in fits), atol=5e-3)


def test_a_jax_device_can_be_passed(counts):
    snb.nbmf(counts, 4, device=jax.devices("cpu")[0])
    assert share_recovered(counts.obsm["true_factors"], counts.obsm["X_nbmf"]) > 0.95
