"""Batches, covariates and zero inflation."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from nb_reference import dense, log_means, share_recovered, true_log_means
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import scnbmf_tl as snb


@pytest.fixture
def batched():
    return snb.datasets.simulate(300, 200, n_comps=4, n_types=4, mean_count=3.0, n_batches=3)


def redraw(adata, extra):
    """Draw the counts again with more terms in the log mean."""
    rng = np.random.default_rng(1)
    means = np.exp(true_log_means(adata) + extra)
    adata.X = rng.poisson(means * rng.gamma(4, 1 / 4, means.shape))
    adata.obs["size"] = np.exp(adata.obs["true_offset"])


def test_batch_effects_are_recovered_and_leave_the_factors(batched):
    plain = snb.tl.nbmf(batched, 4, copy=True)
    snb.tl.nbmf(batched, 4, batch_key="batch")
    truth = batched.obsm["true_factors"]
    assert (
        share_recovered(truth, batched.obsm["X_nbmf"])
        > 0.94
        > share_recovered(truth, plain.obsm["X_nbmf"])
    )
    assert list(batched.uns["nbmf"]["terms"]["level"]) == ["batch_0", "batch_1", "batch_2"]
    found, true = batched.varm["nbmf_coefficients"], batched.varm["true_batch_effects"]
    assert np.corrcoef(found.ravel(), true.ravel())[0, 1] > 0.9
    assert (
        abs(np.log(batched.var["nbmf_dispersion"] / batched.var["true_dispersion"]).median()) < 0.12
    )


def test_held_dispersions_allow_for_batches(batched):
    snb.tl.nbmf(batched, 4, batch_key="batch", refit_dispersion=False)
    snb.tl.dispersion(batched, groupby="batch")
    np.testing.assert_allclose(
        batched.var["nbmf_dispersion"], batched.var["nb_dispersion"], rtol=1e-6
    )


def test_a_type_in_one_batch_survives_and_shared_types_still_mix():
    adata = snb.datasets.simulate(1200, 500, n_comps=4, n_types=4, n_batches=2)
    adata = adata[(adata.obs["batch"] != "batch_0") | (adata.obs["cell_type"] != "type_0")].copy()
    snb.tl.nbmf(adata, 6, batch_key="batch")
    factors = pd.DataFrame(adata.obsm["X_nbmf"], adata.obs_names)
    clusters = KMeans(4, n_init=10, random_state=0).fit_predict(factors)
    assert adjusted_rand_score(adata.obs["cell_type"], clusters) > 0.98
    centres = factors.groupby([adata.obs["batch"], adata.obs["cell_type"]], observed=True).mean()
    between_batches = np.linalg.norm(
        (centres.loc["batch_1"] - centres.loc["batch_0"]).dropna(), axis=1
    )
    between_types = np.linalg.norm(centres.loc["batch_0"].diff().dropna(), axis=1)
    assert between_batches.max() < 0.08 * between_types.min()


def test_awkward_batches_give_finite_results(batched):
    values, codes = dense(batched.X), batched.obs["batch"].cat.codes.to_numpy() * 10
    values[codes == 0, :5], codes[7] = 0, 99
    batched.X, batched.obs["code"] = values, codes
    batched.obs["label"] = pd.Categorical([f"a/{code}" for code in codes]).add_categories("unused")
    fits = [snb.tl.nbmf(batched, 4, batch_key=key, copy=True) for key in ("code", "label")]
    np.testing.assert_allclose(*(fit.obsm["X_nbmf"] for fit in fits), atol=1e-4)
    assert list(fits[0].uns["nbmf"]["terms"]["level"]) == ["0", "10", "20", "99"]
    assert np.isfinite(snb.get.expression(fits[0])).all(axis=None)
    assert np.linalg.norm(fits[0].obsm["X_nbmf"][7]) > 0.3 * fits[0].obsm["X_nbmf"].std()


def test_a_continuous_covariate_is_recovered_in_any_units(counts):
    rng = np.random.default_rng(0)
    age, effects = rng.normal(size=300), rng.normal(0, 0.4, 200)
    redraw(counts, np.outer(age, effects))
    counts.obs["age"], counts.obs["seconds"] = age, 3e7 * age + 1e9
    fits = [
        snb.tl.nbmf(counts, 4, covariate_keys=[key], size_factor_key="size", copy=True)
        for key in ("age", "seconds")
    ]
    np.testing.assert_allclose(*(fit.obsm["X_nbmf"] for fit in fits), atol=1e-3)
    slopes = fits[0].varm["nbmf_coefficients"][:, 0] / fits[0].uns["nbmf"]["terms"]["scale"].item()
    assert np.abs(slopes - effects).mean() < 0.07
    assert share_recovered(counts.obsm["true_factors"], fits[0].obsm["X_nbmf"]) > 0.94


def test_gene_covariates_give_each_cell_a_coefficient(counts):
    rng = np.random.default_rng(0)
    content, biases = rng.normal(size=200), rng.normal(0, 0.4, 300)
    redraw(counts, np.outer(biases, content))
    counts.var["gc"] = 0.5 + 0.1 * content
    snb.tl.nbmf(counts, 4, gene_covariate_keys="gc", size_factor_key="size")
    assert np.corrcoef(counts.obsm["nbmf_gene_covariates"][:, 0], biases)[0, 1] > 0.93
    assert share_recovered(counts.obsm["true_factors"], counts.obsm["X_nbmf"]) > 0.94


def test_all_terms_together_rebuild_the_likelihood_and_are_saved_and_cleared(batched, tmp_path):
    rng = np.random.default_rng(0)
    batched.obs["age"], batched.obs["sex"] = rng.normal(size=300), rng.choice(["f/1", "m"], 300)
    batched.var["gc"] = rng.random(200)
    options = {
        "batch_key": "batch",
        "covariate_keys": ["sex", "age"],
        "gene_covariate_keys": ["gc"],
    }
    snb.tl.nbmf(batched, 4, zero_inflated=True, l1=2, **options)
    batched.write_h5ad(tmp_path / "fit.h5ad")
    adata = ad.read_h5ad(tmp_path / "fit.h5ad")

    terms, obs = adata.uns["nbmf"]["terms"], adata.obs
    columns = [
        (obs[t.column] - t.centre) / t.scale if t.continuous else obs[t.column] == t.level
        for t in terms.itertuples()
    ]
    logs = log_means(adata) + np.transpose(columns) @ adata.varm["nbmf_coefficients"].T
    means = np.exp(logs + adata.obsm["nbmf_gene_covariates"] @ adata.varm["nbmf_gene_covariates"].T)
    np.testing.assert_allclose(snb.get.expression(adata), means, rtol=1e-4)
    sizes, dropout = (
        1 / adata.var["nbmf_dispersion"].to_numpy(),
        adata.var["nbmf_dropout"].to_numpy(),
    )
    mass = (1 - dropout) * stats.nbinom.pmf(dense(adata.X), sizes, sizes / (sizes + means))
    expected = np.log(mass + dropout * (dense(adata.X) == 0)).sum()
    assert adata.uns["nbmf"]["log_likelihood"] == pytest.approx(expected, rel=1e-5)

    snb.tl.nbmf(adata, 4)
    assert not {"nbmf_coefficients", "nbmf_gene_covariates", "nbmf_dropout"} & {
        *adata.varm,
        *adata.obsm,
        *adata.var,
    }
    assert "terms" not in adata.uns["nbmf"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"covariate_keys": ["age", "noise", "months"]},
            r"\['age', 'months'\] of adata.obs are collinear",
        ),
        ({"batch_key": "batch", "covariate_keys": ["treated", "age"]}, r"\['batch', 'treated'\]"),
        ({"covariate_keys": ["constant"]}, "'constant'.* collinear with the intercept"),
        ({"covariate_keys": ["holes"]}, "'holes'.* missing for 1 cell, the first being 'cell_3'"),
        ({"batch_key": "age"}, "300 categories for 300 cells"),
        ({"batch_key": "batch", "covariate_keys": "batch"}, "named twice"),
        ({"batch_key": [0, 1]}, "names of columns"),
        ({"batch_key": "batch", "batch_correction": "some"}, "must be one of"),
        ({"batch_key": "donor"}, "no column 'donor'"),
        ({"gene_covariate_keys": ["name"]}, "is a number"),
        ({"gene_covariate_keys": ["length", "kilobases"]}, "of adata.var are collinear"),
    ],
)
def test_bad_covariates_are_named(batched, options, message):
    rng, obs = np.random.default_rng(0), batched.obs
    obs["age"], obs["noise"], obs["constant"] = rng.normal(size=300), rng.normal(size=300), 2.0
    obs["months"], obs["treated"] = 12 * obs["age"] + 1, obs["batch"] == "batch_1"
    obs["holes"] = obs["age"].where(np.arange(300) != 3)
    batched.var["name"], batched.var["length"] = "a", rng.random(200)
    batched.var["kilobases"] = batched.var["length"] / 1000
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        snb.tl.nbmf(batched, 4, **options)
    assert "nbmf" not in batched.uns


@pytest.mark.parametrize("dropout", [0, 0.1, 0.4])
def test_zero_inflation_recovers_the_dropout_rate(dropout):
    adata = snb.datasets.simulate(600, 300, n_comps=4, mean_count=8, dropout=dropout)
    snb.tl.nbmf(adata, 5, zero_inflated=True)
    assert np.abs(adata.var["nbmf_dropout"] - dropout).mean() < (0.02 if dropout else 0.004)
    assert abs(np.log(adata.var["nbmf_dispersion"] / adata.var["true_dispersion"]).median()) < 0.2
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"]) > 0.95


def test_low_counts_are_not_taken_for_dropout():
    rng = np.random.default_rng(0)
    means = 0.3 * np.exp(rng.normal(size=(600, 3)) @ rng.normal(0, 0.3, (3, 300)))
    adata = ad.AnnData(rng.poisson(rng.gamma(2, means / 2)))
    snb.tl.nbmf(adata, 5, zero_inflated=True)
    assert adata.var["nbmf_dropout"].median() < 0.03


def test_gene_covariates_inform_the_dropout_rate():
    adata, rng = snb.datasets.simulate(600, 300, n_comps=4, mean_count=8), np.random.default_rng(0)
    adata.var["gc"] = rng.random(300)
    rates = 0.05 + 0.4 * adata.var["gc"].to_numpy()
    adata.X = dense(adata.X) * (rng.random(adata.shape) > rates)
    errors = []
    for keys in (None, ["gc"]):
        snb.tl.nbmf(adata, 5, zero_inflated=True, gene_covariate_keys=keys)
        errors.append(np.abs(adata.var["nbmf_dropout"] - rates).mean())
    assert errors[1] < 0.8 * errors[0] < 0.04


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu_on_every_term(batched):
    batched.obs["sex"], batched.var["gc"] = np.arange(300) % 2 == 0, np.linspace(0, 1, 200)
    options = {
        "batch_key": "batch",
        "covariate_keys": "sex",
        "gene_covariate_keys": "gc",
        "zero_inflated": True,
    }
    fits = [
        snb.tl.nbmf(batched, 4, device=device, copy=True, **options) for device in ("gpu", "cpu")
    ]
    np.testing.assert_allclose(*(fit.obsm["X_nbmf"] for fit in fits), atol=5e-3)
