import anndata as ad
import h5py
import numpy as np
import pytest
import scanpy as sc
from nb_reference import dense, share_recovered
from sklearn.metrics import roc_auc_score

import scnbmf_tl as snb


def project(query, reference, **options):
    """Place each cell by itself. Adapting is tested in test_mapping.py."""
    options.setdefault("adapt", False)
    return snb.tl.project(query.copy(), reference, copy=True, **options)


def distance(factors, expected):
    return np.linalg.norm(factors - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 10},
        {"ridge": 5},
        {"size_factor_key": "size"},
        {"mask_var": np.arange(200) < 150},
        {
            "batch_key": "batch",
            "covariate_keys": ["age"],
            "gene_covariate_keys": ["gc"],
            "zero_inflated": True,
        },
    ],
    ids=lambda options: "+".join(options) or "plain",
)
def test_the_training_cells_get_their_own_factors(options):
    adata, rng = (
        snb.datasets.simulate(300, 200, n_comps=4, mean_count=3.0, n_batches=2),
        np.random.default_rng(0),
    )
    adata.obs["size"], adata.obs["age"] = np.exp(adata.obs["true_offset"]), rng.normal(size=300)
    adata.var["gc"] = rng.random(200)
    reference = snb.tl.nbmf(adata, 4, copy=True, **options)
    query = project(adata, reference)
    assert distance(query.obsm["X_nbmf"], reference.obsm["X_nbmf"]) < 0.05
    np.testing.assert_allclose(query.obs["nbmf_offset"], reference.obs["nbmf_offset"], atol=1e-6)
    np.testing.assert_array_equal(query.varm["nbmf"], reference.varm["nbmf"])
    assert (
        np.abs(np.log(snb.get.expression(query) / snb.get.expression(reference))).mean(axis=None)
        < 0.03
    )


def test_new_cells_are_placed_truly_and_alone_as_among_others():
    adata = snb.datasets.simulate(600, 200, n_comps=4, mean_count=3.0)
    reference = snb.tl.nbmf(adata[:300].copy(), 4, copy=True)
    query = project(adata[300:], reference)
    assert share_recovered(query.obsm["true_factors"], query.obsm["X_nbmf"]) > 0.94
    alone = project(adata[[317]], reference)
    np.testing.assert_allclose(alone.obsm["X_nbmf"][0], query.obsm["X_nbmf"][17], atol=1e-4)
    assert alone.obs["nbmf_misfit"].item() == pytest.approx(
        query.obs["nbmf_misfit"].iloc[17], rel=1e-4
    )


def test_genes_are_matched_by_name(counts, fitted):
    expected = project(counts, fitted)
    extra = ad.AnnData(np.full((300, 1), 500.0), obs=counts.obs[[]], var={"var_names": ["spike"]})
    query = ad.concat([extra, ad.AnnData(dense(counts.X), counts.obs[[]], counts.var[[]])], axis=1)
    query = project(query[:, np.random.default_rng(0).permutation(201)], fitted)
    np.testing.assert_allclose(query.obsm["X_nbmf"], expected.obsm["X_nbmf"], atol=1e-3)
    np.testing.assert_array_equal(query[:, fitted.var_names].varm["nbmf"], fitted.varm["nbmf"])


def test_missing_genes_leave_the_likelihood_and_are_not_zeros(counts, fitted):
    kept = np.arange(200) % 10 < 7
    with pytest.warns(UserWarning, match="lacks 60 of the model's 200 genes"):
        missing = project(counts[:, kept], fitted)
    assert distance(missing.obsm["X_nbmf"], fitted.obsm["X_nbmf"]) < 0.2
    assert abs((missing.obs["nbmf_offset"] - fitted.obs["nbmf_offset"]).mean()) < 0.03


def test_a_type_that_the_reference_lacks_stands_out():
    adata = snb.datasets.simulate(600, 400, n_comps=6, n_types=5, mean_count=3.0)
    rng = np.random.default_rng(0)
    is_new = (adata.obs["cell_type"] == "type_0").to_numpy()
    adata.X = dense(adata.X)
    adata.X[is_new] = adata.X[is_new][:, np.r_[rng.permutation(40), 40:400]]
    query = project(adata[300:], snb.tl.nbmf(adata[:300][~is_new[:300]].copy(), 6, copy=True))
    assert roc_auc_score(is_new[300:], query.obs["nbmf_misfit"]) > 0.95


def test_an_unseen_batch_is_the_average_one():
    adata = snb.datasets.simulate(
        300, 200, n_comps=4, mean_count=3.0, n_batches=3, batch_effect=0.2
    )
    reference = snb.tl.nbmf(adata, 4, batch_key="batch", copy=True)
    adata.obs["batch"] = "new"
    with pytest.warns(UserWarning, match="average batch"):
        renamed = project(adata, reference)
    del adata.obs["batch"]
    with pytest.warns(UserWarning, match="average batch"):
        unlabelled = project(adata, reference)
    np.testing.assert_allclose(renamed.obsm["X_nbmf"], unlabelled.obsm["X_nbmf"], atol=1e-5)
    assert distance(renamed.obsm["X_nbmf"], reference.obsm["X_nbmf"]) < 0.15


def test_empty_cells_are_flagged(counts, fitted):
    counts.X = dense(counts.X) * (np.arange(300) != 4)[:, None]
    with pytest.warns(UserWarning, match="1 cell with no counts"):
        query = project(counts, fitted)
    assert list(np.flatnonzero(~query.obs["nbmf_used"])) == [4]
    assert not query.obsm["X_nbmf"][4].any()


def test_unusable_queries_and_references_are_refused_with_examples(counts, fitted):
    with pytest.raises(KeyError, match=r"tl\.nbmf"):
        snb.tl.project(counts, counts)
    with pytest.raises(ValueError, match=r"had 200 genes .* 150 now"):
        snb.tl.project(counts, fitted[:, :150].copy())
    with pytest.raises(ValueError, match="doesn't hold raw counts"):
        snb.tl.project(sc.pp.log1p(counts, copy=True), fitted)
    counts.var_names = [f"ENSG{index:05}" for index in range(200)]
    with pytest.raises(ValueError, match=r"only 0 of .*'gene_0'.*'ENSG00000'"):
        snb.tl.project(counts, fitted)
    counts.var_names = ["gene_1", *fitted.var_names[1:]]
    with pytest.raises(ValueError, match=r"duplicate gene names, such as \['gene_1'\]"):
        snb.tl.project(counts, fitted)
    assert "nbmf" not in counts.uns


def test_a_saved_model_has_no_cells_and_projects_alike(counts, fitted, tmp_path):
    snb.io.write_model(fitted, tmp_path / "model.h5ad")
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5ad"]
    model = snb.io.read_model(tmp_path / "model.h5ad")
    assert model.shape == (0, 200)
    assert snb.get.top_genes(model).equals(snb.get.top_genes(fitted))
    from_file = project(counts, tmp_path / "model.h5ad", key_added="mapped")
    np.testing.assert_array_equal(from_file.obsm["mapped"], project(counts, fitted).obsm["X_nbmf"])


def test_unreadable_models_say_why(counts, fitted, tmp_path):
    path = tmp_path / "model.h5ad"
    with pytest.raises(FileNotFoundError, match="no model file"):
        snb.io.read_model(path)
    path.write_text("<html>")
    with pytest.raises(ValueError, match=r"not a whole \.h5ad"):
        snb.io.read_model(path)
    counts.write_h5ad(path)
    with pytest.raises(ValueError, match="holds no fit"):
        snb.io.read_model(path)
    snb.io.write_model(fitted, path, overwrite=True)
    with h5py.File(path, "r+") as file:
        file["uns/nbmf/format_version"][()] = 99
    with pytest.raises(ValueError, match="newer scnbmf_tl"):
        snb.tl.project(counts, path)


@pytest.mark.gpu
def test_a_gpu_projects_as_the_cpu_does(counts, fitted):
    found = (project(counts, fitted, device=device).obsm["X_nbmf"] for device in ("gpu", "cpu"))
    assert distance(*found) < 0.005


@pytest.mark.parametrize(("method", "options"), [("nmf", {"scale_genes": True}), ("nsnmf", {})])
def test_non_negative_fits_project_from_a_saved_model(counts, tmp_path, method, options):
    reference = getattr(snb.tl, method)(counts, 4, tol=1e-7, max_iter=5000, copy=True, **options)
    snb.io.write_model(reference, tmp_path / "model.h5ad", key=method)
    query = project(counts[:, ::-1], tmp_path / "model.h5ad", key=method)
    assert distance(query.obsm[f"X_{method}"], reference.obsm[f"X_{method}"]) < 0.02
    assert (query.obs[f"{method}_cluster"] == reference.obs[f"{method}_cluster"]).mean() > 0.98
    assert snb.get.top_genes(query).equals(snb.get.top_genes(reference))
    counts.X = dense(counts.X) - 1
    with pytest.raises(ValueError, match="negative values"):
        snb.tl.project(counts, reference, key=method)


def test_a_covariate_in_other_units_is_refused(counts):
    counts.obs["mt"] = np.random.default_rng(0).uniform(0, 0.1, 300)
    reference = snb.tl.nbmf(counts, 4, covariate_keys="mt", copy=True)
    counts.obs["mt"] *= 100
    with pytest.raises(ValueError, match=r"'mt'.*Check its units"):
        snb.tl.project(counts, reference)


def test_an_overflow_is_never_stored(counts, fitted):
    fitted.var["nbmf_intercept"] += 200
    with pytest.raises(FloatingPointError, match="'cell_0'"):
        snb.tl.project(counts, fitted)
    assert "X_nbmf" not in counts.obsm


@pytest.mark.filterwarnings("ignore:The query lacks")
def test_a_fit_without_its_own_genes_is_no_reference(counts, fitted, tmp_path):
    for adata, message in (
        (fitted[:, :150], "subset"),
        (project(counts[:, :150], fitted), "is a projection"),
    ):
        with pytest.raises(ValueError, match=message):
            snb.io.write_model(adata, tmp_path / "model.h5ad")
    again = project(counts, project(counts[:, ::-1], fitted))
    assert distance(again.obsm["X_nbmf"], fitted.obsm["X_nbmf"]) < 0.05


def test_the_query_is_read_from_the_layer_that_was_fitted(counts):
    counts.layers["log"] = np.log1p(dense(counts.X))
    reference = snb.tl.nmf(counts, 4, layer="log", copy=True)
    query = project(counts, reference, key="nmf")
    assert distance(query.obsm["X_nmf"], reference.obsm["X_nmf"]) < 0.05
    del counts.layers["log"]
    with pytest.warns(UserWarning, match="layer 'log', which the query lacks"):
        project(counts, reference, key="nmf", check_values=False)
