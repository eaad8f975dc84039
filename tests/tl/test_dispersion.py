import anndata as ad
import numpy as np
import pandas as pd
import pytest

from scnbmf_tl import datasets, tl


@pytest.fixture
def adata():
    return datasets.simulate(400, 200, signal=0, mean_count=20)


@pytest.mark.parametrize("method", ["ql", "tagwise", "trended", "common"])
def test_finds_the_truth_and_survives_saving(adata, method, tmp_path):
    tl.dispersion(adata, method=method)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    errors = np.log(saved.var["nb_dispersion"] / saved.var["true_dispersion"])
    assert errors.abs().median() < (0.1 if method in ("ql", "tagwise") else 0.45)
    np.testing.assert_allclose(saved.var["nb_dispersion_mean"], adata.X.toarray().mean(0), 1e-5)
    assert saved.uns["nb_dispersion"]["method"] == "dispersion"
    assert saved.uns["nb_dispersion"]["params"]["method"] == method


def test_mask_key_and_copy(adata):
    adata.var["highly_variable"] = chosen = np.arange(200) < 50
    before = adata.var.copy()
    result = tl.dispersion(adata, key_added="phi", copy=True)
    pd.testing.assert_frame_equal(adata.var, before)
    np.testing.assert_array_equal(result.var["phi_used"], chosen)
    for column in ("phi", "phi_trend", "phi_mean"):
        np.testing.assert_array_equal(result.var[column] > 0, chosen)


def test_groupby_removes_batch_effects():
    adata = datasets.simulate(400, 100, signal=0, dispersion=0.2, n_batches=4, mean_count=10)
    adata.X = adata.X.toarray()
    adata.X[0] = 0
    adata.obs["size"] = np.exp(adata.obs["true_offset"])
    with pytest.warns(UserWarning, match="1 cell with no counts"):
        tl.dispersion(adata, groupby="batch", size_factor_key="size")
    assert adata.uns["nb_dispersion"]["common"] == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mle"}, "`method` must be one of"),
        ({"groupby": "true_offset"}, "group of its own"),
        ({"groupby": "gaps"}, "missing for 1 cell, the first being 'cell_399'"),
        ({"layer": "log"}, "doesn't hold raw counts"),
    ],
)
def test_bad_input_leaves_adata_alone(adata, options, message):
    adata.obs["gaps"] = ["a"] * 399 + [None]
    adata.layers["log"] = adata.X.log1p()
    with pytest.raises(ValueError, match=message):
        tl.dispersion(adata, **options)
    assert not adata.uns
    assert "nb_dispersion" not in adata.var
