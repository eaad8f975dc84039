import anndata as ad
import numpy as np
import pytest
from planted import plant, recovery
from scipy.stats import zscore

from scnbmf_tl import get, tl
from scnbmf_tl._core.nmf.programmes import find_programmes

CONSENSUS = {"n_runs": 8, "combine": "consensus", "scale_genes": True}


@pytest.fixture
def adata():
    return plant(400, 300, 4, n_active=1)


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_planted_programmes_are_found_and_stable(adata, loss):
    tl.nmf(adata, 4, loss=loss, **CONSENSUS)
    usages, loadings, found = adata.obsm["X_nmf"], adata.varm["nmf"], adata.uns["nmf"]
    *identities, activity = recovery(adata.varm["true_loadings"], loadings)
    assert min(identities) > 0.95
    assert activity > 0.85  # no cell runs it alone
    assert found["factor_stability"].min() > 0.98
    assert (np.diff(found["factor_share"]) <= 0).all()
    np.testing.assert_array_equal(adata.obs["nmf_cluster"].cat.codes, usages.argmax(axis=1))
    scales = adata.var["nmf_scale"].to_numpy()
    np.testing.assert_allclose((loadings.T / scales).sum(axis=1), 1, rtol=1e-4)
    residual = (((adata.X.toarray() - usages @ loadings.T) / scales) ** 2).sum()
    assert found["residual"] == pytest.approx(residual, rel=1e-4)


def test_spare_programmes_are_less_stable(adata):
    tl.nmf(adata, 8, **CONSENSUS)
    stability = np.sort(adata.uns["nmf"]["factor_stability"])
    assert stability[0] < 0.9 < stability[-1]


def test_stray_factors_are_dropped_and_lower_the_stability():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(200, 0.1), 3)
    runs = truth * rng.lognormal(0, 0.05, (10, 3, 200))
    runs[:4, 2] = rng.dirichlet(np.full(200, 0.1), 4)
    found = find_programmes(runs, "frobenius", best=9, seed=0)
    order = (truth @ found.loadings).argmax(axis=1)
    np.testing.assert_allclose(found.loadings.T[order], truth, rtol=0.1, atol=1e-9)
    np.testing.assert_allclose(found.stability[order], [1, 1, 0.6], atol=0.04)
    assert found.n_outliers == 4


def test_medians_are_of_factors_of_length_one():
    runs = np.random.default_rng(0).dirichlet(np.full(8, 5), (9, 1))
    expected = np.median(runs[:, 0] / np.linalg.norm(runs, axis=2), axis=0)
    found = find_programmes(runs, "kl", best=0, seed=0)
    np.testing.assert_allclose(found.loadings[:, 0], expected / expected.sum())


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
@pytest.mark.parametrize("values", [np.full((9, 12), 3.0), np.eye(4)], ids=["constant", "identity"])
def test_degenerate_matrices_give_a_finite_consensus(values, loss):
    adata = tl.nmf(ad.AnnData(values), 4, loss=loss, n_runs=3, combine="consensus", copy=True)
    np.testing.assert_allclose(adata.obsm["X_nmf"] @ adata.varm["nmf"].T, values, atol=0.05)
    assert np.isfinite(adata.uns["nmf"]["factor_stability"]).all()


def test_one_run_is_no_consensus(adata):
    with pytest.raises(ValueError, match="`n_runs` of at least 2"):
        tl.nmf(adata, 4, combine="consensus")


@pytest.mark.parametrize("method", ["nmf", "nbmf"])
def test_regression_ranks_genes_outside_the_mask_as_least_squares_does(counts, method):
    counts.X = counts.X.toarray() * (np.arange(200) != 199)
    getattr(tl, method)(counts, 4, mask_var=np.arange(200) < 100)
    factors, shares = (
        counts.obsm["nbmf_factors" if method == "nbmf" else "X_nmf"],
        (counts.X / counts.X.sum(1, keepdims=True))[:, :-1],
    )
    if method == "nmf":
        factors = factors / factors.sum(axis=1, keepdims=True)
    else:
        factors, shares = factors - factors.mean(axis=0), np.log1p(1e4 * shares)
    expected = np.argsort(-np.linalg.lstsq(factors, zscore(shares))[0].T, axis=0)
    table = get.top_genes(counts, by="regression", n_genes=500)
    assert len(table) == 199
    np.testing.assert_array_equal(table[:10], counts.var_names.to_numpy()[expected[:10]])
    assert (expected[:10] >= 100).any()
