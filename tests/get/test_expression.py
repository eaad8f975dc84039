import numpy as np
import pytest
import scanpy as sc
from nb_reference import dense, log_means

import scnbmf_tl as snb


def test_means_are_those_of_the_named_genes(fitted):
    table = snb.get.expression(fitted, ["gene_9", "gene_2"])
    assert list(table.columns) == ["gene_9", "gene_2"]
    assert table.index.equals(fitted.obs_names)
    np.testing.assert_allclose(table, np.exp(log_means(fitted))[:, [9, 2]], rtol=1e-4)
    np.testing.assert_allclose(
        snb.get.expression(fitted[5:8], "gene_9"), table.iloc[5:8, :1], rtol=1e-5
    )


def test_a_library_size_puts_cells_on_one_scale(fitted):
    totals = snb.get.expression(fitted, library_size=1e4).sum(axis=1)
    np.testing.assert_allclose(totals, 1e4, rtol=0.35)
    assert totals.mean() == pytest.approx(1e4, rel=0.02)


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_pearson_residuals_are_standardised(dropout):
    adata = snb.datasets.simulate(600, 300, n_comps=4, mean_count=8, dropout=dropout)
    snb.tl.nbmf(adata, 5, zero_inflated=dropout > 0)
    residuals = snb.get.expression(adata, kind="pearson").to_numpy()
    assert residuals.mean() == pytest.approx(0, abs=0.02)
    assert residuals.std() == pytest.approx(1, abs=0.05)
    assert np.all(residuals[dense(adata.X) == 0] < 0)


def test_leaving_out_the_covariates_removes_the_batch_effect():
    adata = snb.datasets.simulate(300, 200, n_comps=4, n_types=4, mean_count=3.0, n_batches=3)
    snb.tl.nbmf(adata, 4, batch_key="batch")
    spreads = []
    for covariates in (True, False):
        logs = np.log(snb.get.expression(adata, covariates=covariates, library_size=1e4))
        spreads.append(logs.groupby(adata.obs["batch"], observed=True).mean().std().mean())
    assert spreads[1] < 0.2 * spreads[0]
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(list("abc"))
    with pytest.raises(ValueError, match="renamed since the fit"):
        snb.get.expression(adata)
    assert snb.get.expression(adata, covariates=False).shape == (300, 200)


def test_unknown_genes_and_lost_counts_are_refused(fitted):
    with pytest.raises(KeyError, match="'CD4'"):
        snb.get.expression(fitted, ["gene_1", "CD4"])
    sc.pp.log1p(fitted)
    with pytest.raises(ValueError, match=r"doesn't hold raw counts.*that were fitted"):
        snb.get.expression(fitted, "gene_1", kind="pearson")


def test_a_library_size_is_in_counts_whatever_the_scale_of_the_size_factors(counts):
    totals = np.asarray(counts.X.sum(axis=1)).ravel()
    counts.obs["size"] = totals / totals.mean()
    snb.tl.nbmf(counts, 4, size_factor_key="size")
    found = snb.get.expression(counts, library_size=1e4).sum(axis=1)
    assert found.median() == pytest.approx(1e4, rel=0.05)
