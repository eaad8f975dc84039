"""Correcting batches, and leaving alone those that need no correction."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from nb_reference import dense, share_recovered, true_log_means
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import scnbmf_tl as snb


def study(batches, effects=0.0, seed=0):
    """Six types. `batches` and `effects` are functions of them."""
    adata = snb.datasets.simulate(1000, 300, n_comps=6, n_types=6, mean_count=3.0)
    rng, types = np.random.default_rng(seed), adata.obs["cell_type"].cat.codes.to_numpy()
    codes = batches(types, rng)
    extra = effects(types, codes, rng) if callable(effects) else 0
    means = np.exp(true_log_means(adata) + extra)
    adata.X = rng.poisson(means * rng.gamma(5, 1 / 5, means.shape))
    adata.obs["batch"] = pd.Categorical([f"b{code}" for code in codes])
    return adata


def at_random(n_batches):
    return lambda types, rng: rng.integers(n_batches, size=len(types))


def on_genes(types, codes, rng):
    return rng.normal(0, 0.4, (codes.max() + 1, 300))[codes]


def ari(adata):
    clusters = KMeans(6, n_init=10, random_state=0).fit_predict(adata.obsm["X_nbmf"])
    return adjusted_rand_score(adata.obs["cell_type"], clusters)


def foreign_neighbours(adata, column="batch"):
    codes = pd.factorize(adata.obs[column])[0]
    near = NearestNeighbors(n_neighbors=10).fit(adata.obsm["X_nbmf"]).kneighbors()[1]
    return (codes[near] != codes[:, None]).mean()


MAKE_UPS = {
    "random": at_random(4),
    "sorted": lambda types, rng: np.where((types < 3) & (rng.random(len(types)) < 0.7), types, 3),
    "skewed": lambda types, rng: np.array(
        [rng.choice(4, p=np.roll([0.7, 0.2, 0.08, 0.02], each)) for each in types]
    ),
    "private": lambda types, rng: np.where(types < 2, types, rng.integers(2, size=len(types))),
}


@pytest.mark.parametrize("make_up", MAKE_UPS)
def test_batches_with_no_effect_change_nothing(make_up):
    adata = study(MAKE_UPS[make_up])
    plain = snb.tl.nbmf(adata, 8, copy=True)
    snb.tl.nbmf(adata, 8, batch_key="batch")
    np.testing.assert_allclose(adata.obsm["X_nbmf"], plain.obsm["X_nbmf"], atol=5e-3)
    assert not adata.uns["nbmf"]["batches"]["correction"].any()


@pytest.mark.parametrize("make_up", MAKE_UPS)
def test_real_effects_go_and_the_types_stay_whatever_the_make_up(make_up):
    clean, adata = study(MAKE_UPS[make_up]), study(MAKE_UPS[make_up], on_genes)
    for data in (clean, adata):
        snb.tl.nbmf(data, 8, batch_key="batch")
    assert ari(adata) > ari(clean) - 0.03
    assert foreign_neighbours(adata) > 0.9 * foreign_neighbours(clean)
    table = adata.uns["nbmf"]["batches"]
    assert table["n_cells"].tolist() == adata.obs["batch"].value_counts(sort=False).tolist()
    np.testing.assert_allclose(table["correction"], 0.33, atol=0.12)
    if make_up == "private":
        assert table["n_matched"].sum() == pytest.approx(
            (adata.obs["cell_type"].cat.codes > 1).sum(), rel=0.1
        )


def test_batches_that_share_no_type_stay_apart_and_are_named():
    adata = study(lambda types, rng: types % 2)
    plain = snb.tl.nbmf(adata, 8, copy=True)
    with pytest.warns(UserWarning, match=r"\['b0', 'b1'\] share no cell type"):
        snb.tl.nbmf(adata, 8, batch_key="batch")
    np.testing.assert_allclose(adata.obsm["X_nbmf"], plain.obsm["X_nbmf"], atol=5e-3)
    assert not adata.uns["nbmf"]["batches"]["n_matched"].any()


@pytest.mark.parametrize("batch_key", ["batch", ["study", "batch"]])
def test_samples_within_studies(batch_key):
    def effects(types, codes, rng):
        return on_genes(types, codes // 3, rng) + on_genes(types, codes, rng) / 3

    adata = study(at_random(6), effects)
    adata.obs["study"] = adata.obs["batch"].cat.codes // 3
    snb.tl.nbmf(adata, 8, batch_key=batch_key)
    assert foreign_neighbours(adata, "study") > 0.45
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"]) > 0.93


def test_a_batch_of_empty_cells_is_left_out():
    adata = study(lambda types, rng: np.r_[[2] * 5, rng.integers(2, size=995)], on_genes)
    adata.X[:5] = 0
    with pytest.warns(UserWarning, match="5 cells with no counts"):
        snb.tl.nbmf(adata, 8, batch_key="batch")
    assert adata.uns["nbmf"]["batches"]["level"].tolist() == ["b0", "b1"]
    assert not adata.obsm["X_nbmf"][:5].any()
    assert foreign_neighbours(adata[5:]) > 0.45


def test_many_small_batches():
    adata = study(at_random(40), on_genes)
    snb.tl.nbmf(adata, 8, batch_key="batch")
    assert foreign_neighbours(adata) > 0.95
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"]) > 0.9


def test_a_response_of_one_type_is_removed_or_kept_and_never_reversed():
    def effects(types, codes, rng):
        response = np.outer((codes == 1) * np.where(types == 0, 2.0, 0.7), np.arange(300) < 25)
        return on_genes(types, codes, rng) / 2 + response

    adata = study(at_random(2), effects)
    is_first = (adata.obs["cell_type"] == "type_0").to_numpy()
    kept = snb.tl.nbmf(adata, 8, batch_key="batch", batch_correction="shared", copy=True)
    snb.tl.nbmf(adata, 8, batch_key="batch")
    assert foreign_neighbours(kept[is_first]) < 0.15
    assert foreign_neighbours(adata[is_first]) > 0.4
    means = snb.get.expression(adata, covariates=False, library_size=1e4).iloc[:, :25].sum(axis=1)
    by_group = np.log(means).groupby([adata.obs["cell_type"], adata.obs["batch"]], observed=True)
    assert by_group.mean().unstack().diff(axis=1)["b1"].abs().max() < 0.1


@pytest.mark.filterwarnings("ignore:The batches")
def test_a_stray_batch_of_another_type_leaves_the_others_correction_alone():
    def batches(types, rng):
        return np.where(types == 0, 2, rng.integers(2, size=len(types)))

    def effects(types, codes, rng):
        own_markers = np.outer(codes == 2, 3.0 * (np.arange(300) < 30))
        return on_genes(types, codes, rng) + own_markers

    adata = study(batches, effects)
    snb.tl.nbmf(adata, 8, batch_key="batch")
    assert adata.uns["nbmf"]["batches"]["linked"].tolist() == [True, True, False]
    assert ari(adata) > 0.97
    assert foreign_neighbours(adata[adata.obs["batch"] != "b2"]) > 0.45


def test_a_sorted_sample_of_real_cells_keeps_its_type(data_folder):
    adata = ad.read_h5ad(data_folder / "labelled" / "baron_2donors_2000genes.h5ad")
    types, first = adata.obs["cell_type"], adata.obs["batch"] == adata.obs["batch"].iloc[0]
    adata = adata[~((types == "alpha") & first | (types == "beta") & ~first)].copy()
    snb.tl.nbmf(adata, batch_key="batch", mask_var=dense(adata.X).any(axis=0))
    endocrine = adata[adata.obs["cell_type"].isin(["alpha", "beta"])]
    assert foreign_neighbours(endocrine, "cell_type") < 0.01
    assert foreign_neighbours(adata[adata.obs["cell_type"] == "delta"]) > 0.3
