"""Programmes that batches share."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from planted import batch_variance, plant, plant_in_batches, recovery

from scnbmf_tl import get, io, pp, tl
from scnbmf_tl._core.nmf.scores import row_shares

OPTIONS = {"batch_key": "batch", "scale_genes": True}


@pytest.fixture(scope="module")
def _donors():
    return plant_in_batches(1500, 500, n_types=4, n_batches=4, n_users=2)


@pytest.fixture
def donors(_donors):
    return _donors.copy()


@pytest.fixture(scope="module")
def shared(_donors):
    return tl.nmf(_donors, 5, copy=True, **OPTIONS)


def correlations(adata, key="X_nmf"):
    """Planted x fitted programmes, by their shares of each cell."""
    truth, found = row_shares(adata.obsm["true_usages"]), row_shares(adata.obsm[key])
    return np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :]


def test_types_keep_their_programmes_and_donors_get_none(donors, shared):
    assert correlations(tl.nmf(donors, 5, scale_genes=True, copy=True))[:4].max(axis=1).min() < 0.6
    assert correlations(shared)[:4].max(axis=1).min() > 0.95


def test_a_programme_of_some_donors_is_found_and_says_which(shared):
    matches = correlations(shared)
    assert matches[4].max() > 0.8
    active = shared.uns["nmf"]["batch_active"]
    assert active.iloc[:, matches[4].argmax()].to_dict() == {
        "0": True,
        "1": True,
        "2": False,
        "3": False,
    }
    assert active.iloc[:, matches[:4].argmax(axis=1)].all(axis=None)
    raised = shared.varm["true_loadings"][:, 4] / shared.varm["true_loadings"][:, :4].mean(axis=1)
    top = get.top_genes(shared, by="regression")[matches[4].argmax()]
    assert raised[top.astype(int)].min() > 2


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (tl.nmf, {"loss": "kl"}),
        (tl.nmf, {"scale_genes": True, "max_cells": 800}),
        (tl.nmf, {"scale_genes": True, "n_runs": 3, "combine": "consensus"}),
        (tl.nsnmf, {"theta": 0.2}),
    ],
)
def test_every_kind_of_fit_takes_batches(donors, call, options):
    call(donors, 5, batch_key="batch", key_added="fit", **options)
    assert correlations(donors, "fit")[:4].max(axis=1).min() > 0.9


def test_several_columns_and_dense_values_give_the_same_fit(donors, shared):
    codes = donors.obs["batch"].astype(int)
    donors.obs["site"], donors.obs["day"], donors.X = codes // 2, codes % 2, donors.X.toarray()
    tl.nmf(donors, 5, batch_key=["site", "day"], scale_genes=True)
    np.testing.assert_allclose(donors.obsm["X_nmf"], shared.obsm["X_nmf"], rtol=1e-3, atol=0.1)


def test_a_new_donor_is_corrected_by_a_saved_model(donors, tmp_path):
    is_new = donors.obs["batch"] == "3"
    query, reference = donors[is_new].copy(), donors[~is_new].copy()
    io.write_model(tl.nmf(reference, 5, copy=True, **OPTIONS), tmp_path / "model.h5ad")
    tl.project(query, tmp_path / "model.h5ad", key="nmf")
    query.obsm["true_usages"] = query.obsm["true_usages"][:, :4]
    assert correlations(query).max(axis=1).min() > 0.95
    assert (
        query.uns["nmf"]["explained_variance"]
        > 0.9 * tl.nmf(query, 4, scale_genes=True, copy=True).uns["nmf"]["explained_variance"]
    )


def test_a_query_of_several_batches_is_corrected_unless_asked_not_to_be(donors, shared):
    options = {"key": "nmf", "copy": True}
    placed = tl.project(donors, shared, batch_key="batch", **options)
    assert correlations(placed)[:4].max(axis=1).min() > 0.95
    assert list(placed.uns["nmf"]["batch_active"].index) == ["0", "1", "2", "3"]
    plain, few = (tl.project(one, shared, adapt=False, **options) for one in (donors, donors[:9]))
    assert plain.uns["nmf"]["explained_variance"] < placed.uns["nmf"]["explained_variance"]
    np.testing.assert_allclose(few.obsm["X_nmf"], plain.obsm["X_nmf"][:9], rtol=1e-3, atol=1e-3)


def test_batches_with_no_effect_change_little():
    adata = plant(600, 300, 4)
    adata.obs["batch"] = np.where(np.arange(600) == 0, 7, np.arange(600) % 3)
    plain = tl.nmf(adata, 4, scale_genes=True, copy=True)
    tl.nmf(adata, 4, **OPTIONS)
    assert recovery(plain.varm["nmf"], adata.varm["nmf"]).min() > 0.99


def test_a_few_bulk_samples_are_corrected_too():
    rng = np.random.default_rng(0)
    classes, batches = np.arange(24) % 2, np.arange(24) // 12
    means = rng.lognormal(4, 0.3, (2, 200))[classes] * rng.lognormal(0, 0.7, (2, 200))[batches]
    adata = ad.AnnData(rng.poisson(means), obs={"batch": batches})
    tl.nmf(adata, 2, loss="kl", batch_key="batch")
    assert pd.crosstab(adata.obs["nmf_cluster"], classes).max(axis=1).sum() == 24


def test_batches_take_no_rank_and_the_true_rank_is_stable():
    adata = plant_in_batches(900, 400, n_types=4, n_batches=4, n_users=0)
    tl.select_rank(adata, [3, 4, 8, 12], method="nmf")
    assert adata.uns["select_rank"]["suggested_rank"] == 8
    tl.select_rank(adata, [3, 4, 8, 12], method="nmf", batch_key="batch")
    assert adata.uns["select_rank"]["suggested_rank"] == 4
    summary = adata.uns["select_rank"]["summary"]
    assert summary["stability"][4] > 0.99 > 0.9 > summary["stability"][12]
    assert summary["n_stable"][4] == 4


def test_a_type_of_one_batch_is_kept_and_a_batch_of_one_type_is_flagged():
    adata = plant(800, 300, 4)
    is_own = adata.obs["cell_type"] == "type 0"
    adata.obs["batch"] = np.where(is_own, 0, np.arange(800) % 2)
    assert correlations(tl.nmf(adata, 4, copy=True, **OPTIONS)).max(axis=1).min() > 0.9
    adata.obs["batch"] = np.where(is_own, "sorted", "mixed")
    with pytest.warns(UserWarning, match=r"\['sorted'\], seem to hold one broad cell type"):
        tl.nmf(adata, 4, **OPTIONS)


def test_unusable_batches_are_refused(donors):
    donors.obs["barcode"], donors.obs["gap"] = donors.obs_names, [None, *donors.obs["batch"][1:]]
    for key, message in {"barcode": "1,500 batches", "gap": "missing for 1 cell"}.items():
        with pytest.raises(ValueError, match=message):
            tl.nmf(donors, 3, batch_key=key)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", ["pancreas_celseq_indrop", "pancreas_human_mouse"])
def test_pancreas_programmes_do_not_follow_the_batch(data_folder, name):
    adata = ad.read_h5ad(data_folder / f"labelled/{name}.h5ad")
    pp.deviant_genes(adata, batch_key="batch")
    tl.nmf(adata, 15, **OPTIONS)
    assert batch_variance(adata.obs, adata.obsm["X_nmf"]).max() < 0.15
