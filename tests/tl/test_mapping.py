"""Mapping a new batch onto a reference, and labelling its cells."""

import anndata as ad
import numpy as np
import pytest
from nb_reference import dense, log_likelihood, log_means, true_log_means
from sklearn.neighbors import NearestNeighbors

import scnbmf_tl as snb


def distance(factors, expected):
    return np.linalg.norm(factors - expected) / np.linalg.norm(expected)


def mixing(query, reference):
    """The share of the query's neighbours that are the reference's, over their share of cells."""
    points = np.vstack([query.obsm["X_nbmf"], reference.obsm["X_nbmf"]])
    near = NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1][: query.n_obs]
    return (near >= query.n_obs).mean() / (reference.n_obs / len(points))


@pytest.fixture(scope="module")
def _cells():
    """Two halves of one batch, and the second again with a batch effect."""
    adata = snb.datasets.simulate(1600, 400, n_comps=6, n_types=5, mean_count=3.0)
    adata.var["highly_variable"] = np.arange(400) < 300
    adata.var["gene_ids"] = [f"ENSG{number:011}" for number in range(400)]
    rng, shifted = np.random.default_rng(0), adata[800:].copy()
    means = np.exp(true_log_means(shifted) + rng.normal(0, 0.5, 400))
    dispersions = adata.var["true_dispersion"].to_numpy()
    shifted.X = rng.poisson(means * rng.gamma(1 / dispersions, dispersions, means.shape))
    reference = snb.tl.nbmf(adata[:800].copy(), 8, copy=True)
    reference.obsm["X_umap"] = np.eye(5)[reference.obs["cell_type"].cat.codes] @ rng.normal(
        0, 10, (5, 2)
    ) + rng.normal(0, 0.1, (800, 2))
    return reference, adata[800:].copy(), shifted


@pytest.fixture
def reference(_cells):
    return _cells[0].copy()


@pytest.fixture
def same_batch(_cells):
    return _cells[1].copy()


@pytest.fixture
def new_batch(_cells):
    return _cells[2].copy()


def test_a_new_batch_lands_on_the_reference_and_its_slots_rebuild_its_fit(reference, new_batch):
    beside = snb.tl.project(new_batch, reference, adapt=False, copy=True)
    snb.tl.project(new_batch, reference)
    assert mixing(beside, reference) < 0.85 < 0.93 < mixing(new_batch, reference)
    used = new_batch[:, new_batch.var["nbmf_used"]]
    means = np.exp(log_means(used) + used.varm["nbmf_coefficients"].T)
    np.testing.assert_allclose(snb.get.expression(new_batch), means, rtol=1e-3)
    entry = new_batch.uns["nbmf"]
    assert entry["log_likelihood"] == pytest.approx(log_likelihood(new_batch, means), rel=1e-4)
    saturated = log_likelihood(new_batch, np.maximum(dense(used.X), 1e-300))
    assert entry["deviance"] == pytest.approx(2 * (saturated - entry["log_likelihood"]), rel=1e-3)


@pytest.mark.parametrize("cells", ["own", "all", "sorted", "a handful"])
def test_nothing_is_corrected_without_evidence(reference, same_batch, new_batch, cells):
    query = {
        "own": reference,
        "all": same_batch,
        "sorted": same_batch[same_batch.obs["cell_type"] == "type_1"],
        "a handful": new_batch[:8],
    }[cells].copy()
    alone = snb.tl.project(query, reference, adapt=False, copy=True)
    snb.tl.project(query, reference.copy())
    np.testing.assert_allclose(query.obsm["X_nbmf"], alone.obsm["X_nbmf"], atol=1e-3)


def test_a_query_of_several_batches(reference, same_batch, new_batch):
    query = ad.concat({"clean": same_batch[:400], "shifted": new_batch[400:]}, label="sample")
    snb.tl.project(query, reference, batch_key="sample")
    clean, shifted = query.uns["nbmf"]["batches"]["correction"]
    assert clean < 0.1 < 0.4 < shifted
    assert mixing(query[400:], reference) > 0.93
    with pytest.raises(ValueError, match="Leave `batch_key` out"):
        snb.tl.project(query, reference, batch_key="sample", adapt=False)


def test_labels_and_the_map_come_from_a_model_file_as_from_the_data(reference, new_batch, tmp_path):
    snb.io.write_model(reference, tmp_path / "model.h5ad", labels=["cell_type"])
    from_file = snb.tl.transfer_labels(new_batch, tmp_path / "model.h5ad", "cell_type", copy=True)
    assert "X_nbmf" not in new_batch.obsm
    snb.tl.transfer_labels(new_batch, reference, "cell_type")
    obs = new_batch.obs
    assert from_file.obs.equals(obs)
    is_right = obs["cell_type_predicted"].astype(str) == obs["cell_type"].astype(str)
    assert is_right.mean() > 0.95
    assert is_right[obs["cell_type_confidence"] > 0.9].mean() > 0.98
    islands = reference.obsm.to_df()[["X_umap1", "X_umap2"]]
    islands = islands.groupby(reference.obs["cell_type"], observed=True).mean()
    gaps = from_file.obsm["X_umap"] - islands.loc[obs["cell_type"]].to_numpy()
    assert (np.linalg.norm(gaps, axis=1) < 0.5).mean() > 0.97
    from_file.write_h5ad(tmp_path / "query.h5ad")


def test_confidence_is_the_share_of_labels_that_are_right(reference, same_batch):
    rng = np.random.default_rng(0)
    for adata in (reference, same_batch):
        # Nothing in the counts tells the two halves of type 0 apart.
        is_second = (adata.obs["cell_type"] == "type_0") & (rng.random(800) < 0.5)
        adata.obs["label"] = adata.obs["cell_type"].astype(str).mask(is_second, "twin")
    snb.tl.transfer_labels(same_batch, reference, "label")
    obs = same_batch.obs[same_batch.obs["label_predicted"] != "unknown"]
    by_type = obs["label_confidence"].groupby(obs["cell_type"], observed=True).mean()
    assert 0.4 < by_type["type_0"] < 0.62
    assert by_type.drop("type_0").min() > 0.95


def test_the_order_of_the_querys_genes_does_not_matter(reference, new_batch):
    shuffled = new_batch[:, np.random.default_rng(0).permutation(400)].copy()
    for query in (new_batch, shuffled):
        snb.tl.project(query, reference)
    assert distance(shuffled.obsm["X_nbmf"], new_batch.obsm["X_nbmf"]) < 1e-3
    np.testing.assert_allclose(shuffled.obs["nbmf_misfit"], new_batch.obs["nbmf_misfit"], atol=0.05)


def test_a_model_without_labels_adapts_but_holds_no_cell(reference, new_batch, tmp_path):
    snb.io.write_model(reference, tmp_path / "model.h5ad")
    entry = snb.io.read_model(tmp_path / "model.h5ad").uns["nbmf"]
    assert "atlas" not in entry
    assert entry["landmarks"]["sizes"].min() >= 3
    snb.tl.project(new_batch, tmp_path / "model.h5ad")
    assert mixing(new_batch, reference) > 0.93
    with pytest.raises(KeyError, match=r"labels=\['cell_type'\]"):
        snb.tl.transfer_labels(new_batch, tmp_path / "model.h5ad", "cell_type")


def test_the_querys_own_map_is_kept(reference, same_batch):
    same_batch.obsm["X_umap"] = np.ones((800, 2))
    snb.tl.project(same_batch, reference)
    assert (same_batch.obsm["X_umap"] == 1).all()
    assert same_batch.obsm["X_nbmf_umap"].std() > 1


def test_a_type_that_the_reference_lacks_is_unknown_in_a_new_batch(reference, new_batch):
    reference = snb.tl.nbmf(reference[reference.obs["cell_type"] != "type_0"].copy(), 8, copy=True)
    snb.tl.transfer_labels(new_batch, reference, "cell_type")
    is_unknown = new_batch.obs["cell_type_predicted"] == "unknown"
    is_new = new_batch.obs["cell_type"] == "type_0"
    assert is_unknown[is_new].mean() > 0.8
    assert is_unknown[~is_new].mean() < 0.05


def test_a_rare_type_and_missing_labels(reference, same_batch):
    is_rare = (reference.obs["cell_type"] == "type_0").to_numpy()
    reference.obs.loc[is_rare & (is_rare.cumsum() > 5), "cell_type"] = np.nan
    snb.tl.transfer_labels(same_batch, reference, "cell_type", key_added="guess")
    rare = same_batch.obs[same_batch.obs["cell_type"] == "type_0"]
    assert (rare["guess_predicted"] == "type_0").mean() > 0.8


def test_genes_match_by_id_when_the_names_differ(reference, same_batch, tmp_path):
    expected = snb.tl.project(same_batch, reference, copy=True).obsm["X_nbmf"]
    same_batch.var_names = same_batch.var.pop("gene_ids").to_numpy() + ".7"
    snb.io.write_model(reference, tmp_path / "model.h5ad")
    snb.tl.project(same_batch, tmp_path / "model.h5ad")
    np.testing.assert_allclose(same_batch.obsm["X_nbmf"], expected, atol=1e-4)


@pytest.mark.parametrize("cut", ["query", "reference", "both"])
def test_either_side_may_be_cut_to_the_fitted_genes(reference, same_batch, cut):
    expected = snb.tl.project(same_batch, reference, copy=True).obsm["X_nbmf"]
    query = same_batch if cut == "reference" else same_batch[:, :300].copy()
    snb.tl.project(query, reference if cut == "query" else reference[:, :300].copy())
    assert distance(query.obsm["X_nbmf"], expected) < (1e-3 if cut == "reference" else 0.1)


@pytest.mark.parametrize("adapt", [True, False])
def test_genes_filled_with_zeros_count_as_absent(reference, same_batch, adapt):
    kept = np.arange(400) % 10 < 7
    with pytest.warns(UserWarning, match="lacks 90 of"):
        absent = snb.tl.project(same_batch[:, kept].copy(), reference, adapt=adapt, copy=True)
    same_batch.X = dense(same_batch.X) * kept
    with pytest.warns(UserWarning, match="no count of 90 .* filled with zeros"):
        snb.tl.project(same_batch, reference, adapt=adapt)
    np.testing.assert_allclose(same_batch.obsm["X_nbmf"], absent.obsm["X_nbmf"], atol=1e-3)
