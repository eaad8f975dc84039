"""Data that break count models."""

import anndata as ad
import numpy as np
import pytest
from nb_reference import dense, log_likelihood, log_means, share_recovered, true_log_means
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import scnbmf_tl as snb


def assert_sound(adata):
    """Converged, finite, and no worse than depth x gene share at the same dispersions."""
    assert adata.uns["nbmf"]["converged"]
    assert np.isfinite(log_means(adata)).all()
    used = adata[adata.obs["nbmf_used"], adata.var["nbmf_used"]]
    depths, counts = np.exp(used.obs["nbmf_offset"].to_numpy()), dense(used.X)
    null = log_likelihood(adata, np.outer(depths / depths.sum(), counts.sum(axis=0)))
    assert log_likelihood(adata) >= null - 1e-6 * abs(null)
    assert adata.uns["nbmf"]["log_likelihood"] == pytest.approx(log_likelihood(adata), rel=1e-4)


def test_empty_cells_and_genes_are_left_out_in_one_warning(counts):
    values = dense(counts.X)
    values[[0, 17]], values[:, [5, 6, 199]] = 0, 0
    counts.X = values
    with pytest.warns(UserWarning, match="3 genes with no counts and 2 cells") as caught:
        snb.tl.nbmf(counts, 4)
    assert len(caught) == 1
    assert list(np.flatnonzero(~counts.obs["nbmf_used"])) == [0, 17]
    assert list(np.flatnonzero(~counts.var["nbmf_used"])) == [5, 6, 199]
    assert not counts.obsm["X_nbmf"][[0, 17]].any()
    assert_sound(counts)
    used = counts[counts.obs["nbmf_used"]]
    assert share_recovered(used.obsm["true_factors"], used.obsm["X_nbmf"]) > 0.95


def test_a_small_panel_with_rare_and_huge_genes():
    adata = snb.datasets.simulate(20_000, 150, n_comps=6)
    scales = np.geomspace(1e-3, 400, 150)
    means = np.exp(true_log_means(adata) - adata.var["true_intercept"].to_numpy()) * scales
    rng = np.random.default_rng(0)
    adata.X = np.minimum(rng.poisson(means * rng.gamma(3, 1 / 3, means.shape)), 10_000)
    assert (adata.X > 0).sum(axis=0).min() < 50
    snb.tl.nbmf(adata, 10)
    assert_sound(adata)
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"]) > 0.9


@pytest.mark.parametrize("mean_count", [3, 1e5])
def test_poisson_genes_and_bulk_counts(mean_count):
    adata = snb.datasets.simulate(300, 200, n_comps=4, mean_count=mean_count, dispersion=0)
    adata.obs["size"] = np.exp(adata.obs["true_offset"])
    snb.tl.nbmf(adata, 4, size_factor_key="size")
    assert_sound(adata)
    assert adata.var["nbmf_dispersion"].median() < 0.025
    snb.tl.nbmf(adata, 4, size_factor_key="size", dispersion=0)
    expected = stats.poisson.logpmf(dense(adata.X), np.exp(log_means(adata))).sum()
    assert adata.uns["nbmf"]["log_likelihood"] == pytest.approx(expected, rel=1e-4)
    assert np.corrcoef(log_means(adata).ravel(), true_log_means(adata).ravel())[0, 1] > 0.99


@pytest.mark.parametrize("count", [1e4, 1e7])
def test_one_huge_outlier(counts, count):
    counts.X = dense(counts.X)
    counts.X[3, 4] = count
    snb.tl.nbmf(counts, 5)
    assert_sound(counts)
    others = counts[np.arange(300) != 3]
    assert share_recovered(others.obsm["true_factors"], others.obsm["X_nbmf"]) > 0.9


@pytest.mark.filterwarnings("ignore:Left out of the fit")
@pytest.mark.parametrize(("n_cells", "n_genes", "n_comps"), [(60, 100_000, 20), (3000, 1000, 50)])
def test_wide_data_and_many_components(n_cells, n_genes, n_comps):
    adata = snb.datasets.simulate(n_cells, n_genes, n_comps=5, mean_count=0.5)
    snb.tl.nbmf(adata, n_comps)
    assert_sound(adata)
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"][:, :6]) > 0.9


@pytest.mark.filterwarnings("ignore:No factor improves")
@pytest.mark.parametrize(
    ("n_cells", "n_genes", "n_comps"), [(300, 200, 1), (2, 30, 2), (30, 1, 1), (6, 6, 6)]
)
def test_the_smallest_fits(n_cells, n_genes, n_comps):
    adata = snb.datasets.simulate(n_cells, n_genes, n_comps=1, n_types=2, mean_count=200)
    snb.tl.nbmf(adata, n_comps)
    assert adata.obsm["X_nbmf"].shape == (n_cells, n_comps)
    assert_sound(adata)


def test_identical_cells_have_no_structure():
    adata = ad.AnnData(np.tile(np.arange(1, 201), (300, 1)))
    with pytest.warns(UserWarning, match="no structure"):
        snb.tl.nbmf(adata, 4)
    assert_sound(adata)


def test_noise_gives_small_factors(counts, fitted):
    counts.X = np.random.default_rng(0).negative_binomial(3, 0.5, counts.shape)
    snb.tl.nbmf(counts, 4)
    assert_sound(counts)
    assert counts.uns["nbmf"]["deviance_explained"].sum() < 0.03


@pytest.mark.parametrize("learning_rate", [30, 1e4, 1e30])
def test_steps_that_overflow_are_retried_smaller(counts, fitted, learning_rate):
    snb.tl.nbmf(counts, 4, learning_rate=learning_rate)
    assert_sound(counts)
    assert np.isfinite(counts.uns["nbmf"]["loss"]).all()
    assert np.abs(log_means(counts) - log_means(fitted)).mean() < 0.06


@pytest.mark.parametrize("options", [{"max_iter": 3}, {"max_iter": 16, "learning_rate": 1e9}])
def test_reaching_max_iter_warns(counts, options):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        snb.tl.nbmf(counts, 4, **options)
    assert counts.uns["nbmf"]["converged"] is False
    assert counts.uns["nbmf"]["n_iter"] == options["max_iter"]
    assert np.isfinite(log_means(counts)).all()


def test_brain_cell_types_are_recovered(data_folder):
    adata = ad.read_h5ad(data_folder / "labelled" / "darmanis_gse67835.h5ad")
    adata = adata[adata.obs["cell_type"] != "hybrid"].copy()
    snb.pp.deviant_genes(adata)
    snb.tl.nbmf(adata)
    assert snb.metrics.cluster_scores(adata, n_fits=5)["ari"] > 0.85


def test_expected_counts_with_fractions_fit(data_folder):
    adata = ad.read_h5ad(data_folder / "labelled" / "chu_gse75748_subset.h5ad")
    snb.pp.deviant_genes(adata)
    snb.tl.nbmf(adata)
    assert adata.uns["nbmf"]["converged"]
    assert snb.metrics.cluster_scores(adata, n_fits=5)["nmi"] > 0.8
