import anndata as ad
import numpy as np
import pandas as pd
import pytest
from planted import plant
from sklearn.exceptions import ConvergenceWarning

from scnbmf_tl import datasets, pl, tl
from scnbmf_tl._core.held_out import hold_out_cells


def suggestion(adata, ranks, **options):
    tl.select_rank(adata, ranks, **options)
    return adata.uns["select_rank"].get("suggested_rank")


@pytest.mark.parametrize("dispersion", [0, 0.5])
@pytest.mark.parametrize("rank", [3, 8, 15])
@pytest.mark.parametrize("method", ["nbmf", "nmf"])
def test_the_true_rank_is_found(method, rank, dispersion):
    if method == "nmf":
        adata = plant(800, 400, rank, dispersion=dispersion)
    else:
        adata = datasets.simulate(800, 400, n_comps=rank, n_types=rank + 1, dispersion=dispersion)
    assert abs(suggestion(adata, [*range(rank - 2, rank + 3), 20], method=method) - rank) <= 1


def test_batches_and_covariates_take_no_factors():
    adata = datasets.simulate(500, 300, n_comps=3, n_batches=5)
    adata.obs["batch"] = adata.obs["batch"].astype(str).mask(np.arange(500) == 0, "lone")
    ranks, terms = range(1, 11), {"batch_key": "batch", "covariate_keys": "true_offset"}
    assert suggestion(adata, ranks, **terms) <= 4 < 7 <= suggestion(adata, ranks)


@pytest.mark.parametrize("method", ["nbmf", "nmf"])
def test_overdispersed_noise_gets_no_rank(method):
    adata = datasets.simulate(300, 200, signal=0, mean_count=3.0)
    adata.obs["size"] = np.exp(adata.obs["true_offset"])
    sizes = {"size_factor_key": "size"} if method == "nbmf" else {}
    with pytest.warns(UserWarning, match="No structure"):
        assert suggestion(adata, [1, 2, 4], method=method, **sizes) is None
    assert pl.select_rank(adata, show=False).get_title() == "No structure found"


@pytest.mark.parametrize("seed", range(4))
def test_few_independent_genes_get_no_rank_though_some_dominate_the_totals(seed):
    rng = np.random.default_rng(seed)
    means = rng.lognormal(0.5, 1.5, 100) * rng.gamma(2, 0.5, (1000, 100))
    with pytest.warns(UserWarning, match="No structure"):
        assert suggestion(ad.AnnData(rng.poisson(means)), [1, 2, 8]) is None


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_the_table_survives_a_file_and_is_plotted(loss, tmp_path):
    adata = plant(300, 200, 3, dispersion=0)
    assert suggestion(adata, [5, 1, 2, 3], method="nmf", loss=loss, scale_genes=False) == 3
    adata.write_h5ad(tmp_path / "a.h5ad")
    loaded, summary = ad.read_h5ad(tmp_path / "a.h5ad"), adata.uns["select_rank"]["summary"]
    pd.testing.assert_frame_equal(loaded.uns["select_rank"]["summary"], summary)
    assert summary.index.tolist() == [1, 2, 3, 5]
    assert summary["error"].idxmin() == summary["explained"].idxmax() == 3
    lines = pl.select_rank(loaded, show=False).lines
    np.testing.assert_allclose(lines[0].get_ydata().astype(float), summary["explained"])
    assert lines[-1].get_xdata().tolist() == [3]


def test_too_few_samples_are_refused(counts):
    with pytest.raises(ValueError, match="consensus_rank"):
        tl.select_rank(ad.AnnData(counts.X[:12].toarray() + 1), 2)


def test_doubtful_suggestions_warn():
    adata = plant(300, 200, 6)
    with pytest.warns(UserWarning, match="largest rank tried, 3"):
        suggestion(adata, [2, 3], method="nmf")
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        suggestion(adata, [6, 12], method="nmf", max_iter=8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": []}, "empty"),
        ({"ranks": [0, 2]}, "`ranks`"),
        ({"ranks": [151]}, "up to 150"),
        ({"method": "pca"}, "`method`"),
        ({"loss": "kl"}, "belongs to `method='nmf'`"),
        ({"method": "nmf", "stability_runs": 1}, "agrees with itself"),
        ({"method": "nmf", "covariate_keys": "cell_type"}, "belongs to `method='nbmf'`"),
        ({"method": "nmf", "loss": "l1"}, "`loss`"),
        ({"max_cells": 0}, "`max_cells`"),
    ],
)
def test_bad_arguments_are_refused(counts, options, message):
    with pytest.raises(ValueError, match=message):
        tl.select_rank(counts, **options)
    assert not counts.uns


def test_a_covariate_of_one_cell_stays_in_the_fit(counts):
    held = hold_out_cells(np.zeros((300, 0)), np.random.default_rng([0, 1]))
    counts.obs["treated"] = 1.0 * (np.arange(300) == held.argmax())
    assert suggestion(counts, [2, 4, 8], covariate_keys="treated") == 4
