import numpy as np
import pytest
from scipy import stats

from scnbmf_tl.datasets import simulate
from scnbmf_tl.metrics import cluster_scores


def true_means(adata):
    logs = adata.obsm["true_factors"] @ adata.varm["true_loadings"].T
    logs += np.add.outer(adata.obs["true_offset"].values, adata.var["true_intercept"].values)
    if "batch" in adata.obs:
        logs += adata.varm["true_batch_effects"].T[adata.obs["batch"].cat.codes]
    return np.exp(logs.astype(float))


@pytest.mark.parametrize("mean_count", [0.05, 3, 1e4])
@pytest.mark.parametrize("dispersion", [None, 0, 20])
def test_counts_follow_the_stored_truth(mean_count, dispersion):
    adata = simulate(300, 150, mean_count=mean_count, dispersion=dispersion, n_batches=3)
    counts, means = adata.X.toarray().astype(float), true_means(adata)
    assert means.mean() == pytest.approx(mean_count, rel=1e-3)
    law = stats.poisson(means)
    if dispersion != 0:
        sizes = 1 / adata.var["true_dispersion"].to_numpy()
        law = stats.nbinom(sizes, sizes / (sizes + means))
    quantiles = np.random.default_rng(1).uniform(law.cdf(counts - 1), law.cdf(counts))
    assert stats.kstest(quantiles.ravel(), "uniform").pvalue > 1e-3


def test_rank_and_cell_types():
    adata = simulate(200, 50, n_comps=7, n_types=4)
    assert np.linalg.matrix_rank(adata.obsm["true_factors"] @ adata.varm["true_loadings"].T) == 7
    assert cluster_scores(adata, use_rep="true_factors", n_fits=1)["ari"] > 0.95


def test_dropout_thins_the_non_zeros():
    assert simulate(dropout=0.3).X.nnz / simulate().X.nnz == pytest.approx(0.7, abs=0.01)


def test_seed():
    first, again, other = (simulate(20, 10, random_state=seed).X.toarray() for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_cells", 0), ("n_comps", 501), ("dropout", 2), ("dispersion", -1), ("dispersion", [1, 2])],
)
def test_bad_arguments(name, value):
    with pytest.raises(ValueError, match=name):
        simulate(**{name: value})
