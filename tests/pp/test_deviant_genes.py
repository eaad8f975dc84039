import anndata as ad
import numpy as np
import pytest
from scipy import stats

from scnbmf_tl import datasets, pp


@pytest.fixture
def adata():
    adata = datasets.simulate(200, 80, signal=0, dispersion=0, n_batches=2, mean_count=5)
    adata.X = adata.X.toarray()
    adata.X[:, 0] = adata.X[0] = 0
    return adata


def deviance(counts):
    means = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, means)).sum(0)


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_scores_match_scipy(adata, batch_key):
    adata.var["highly_variable"] = False
    pp.deviant_genes(adata, n_top_genes=10, batch_key=batch_key)
    batches = adata.obs["batch"].to_numpy() if batch_key else np.zeros(200)
    expected = sum(deviance(adata.X[batches == b].astype(float)) for b in set(batches))
    np.testing.assert_allclose(adata.var["deviance"], expected, rtol=1e-9)
    assert adata.var["highly_variable"].equals(
        adata.var["deviance_ratio"].rank(ascending=False) <= 10
    )


def test_a_rare_types_markers_come_before_abundant_noisy_genes():
    rng = np.random.default_rng(0)
    means = np.tile(np.geomspace(0.02, 50, 1500), (1000, 1))
    markers = np.arange(100, 600, 50)
    means[:15, markers] += 5
    adata = ad.AnnData(rng.poisson(means * rng.gamma(8, 1 / 8, means.shape)))
    pp.deviant_genes(adata, 30)
    assert adata.var["highly_variable"].iloc[markers].all()
    assert adata.var["deviance"].rank(ascending=False).iloc[markers].min() > 200


def test_finds_markers_and_subsets(adata):
    adata.X[:40, 5:8] += 15
    assert pp.deviant_genes(adata, 3, batch_key="batch", subset=True, copy=True).n_vars == 3
    assert adata.n_vars == 80
    assert "deviance" not in adata.var
    pp.deviant_genes(adata, 3, batch_key="batch", subset=True)
    assert list(adata.var_names) == ["gene_5", "gene_6", "gene_7"]


def test_never_selects_empty_genes(adata):
    pp.deviant_genes(adata)
    assert list(np.flatnonzero(~adata.var["highly_variable"])) == [0]


def test_bad_input(adata):
    adata.layers["counts"], adata.layers["zeros"] = adata.X, adata.X * 0
    adata.X = np.log1p(adata.X)
    with pytest.raises(ValueError, match="layer='counts'"):
        pp.deviant_genes(adata)
    with pytest.raises(ValueError, match="only zeros"):
        pp.deviant_genes(adata, layer="zeros")
    with pytest.raises(ValueError, match="n_top_genes"):
        pp.deviant_genes(adata, 0, layer="counts")
