import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_score

from scnbmf_tl._core.nmf.biclusters import kim_park_genes, leading_run
from scnbmf_tl._core.nmf.consensus import consensus_matrix, summarise_consensus
from scnbmf_tl._core.nmf.scores import kim_park_scores, sparseness
from scnbmf_tl._core.nmf.survey import permute_genes, suggest_rank


@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_consensus_summaries_match_r(data_folder, rank):
    reference = np.load(data_folder / "reference/nmf_golub_consensus.npz")
    labels = reference[f"run_assignments_{rank}"].T
    np.testing.assert_allclose(consensus_matrix(labels), reference[f"consensus_{rank}"], atol=1e-6)
    found = summarise_consensus(labels, rank, best_run=0)
    expected = [reference[name][rank - 2] for name in ("cophenetic", "dispersion", "silhouette")]
    assert [found.tree.cophenetic, *found[1:3]] == pytest.approx(expected, abs=1e-5)


def test_gene_scores_and_rules_match_r(data_folder):
    reference = np.load(data_folder / "reference/nmf_golub_brunet.npz")
    loadings = reference["W_200"]
    np.testing.assert_allclose(kim_park_scores(loadings), reference["feature_score_kim"], atol=1e-9)
    assert sparseness(loadings) == pytest.approx(reference["sparseness_W"])
    assert sparseness(reference["H_200"]) == pytest.approx(reference["sparseness_H"])
    for name, rule in (("kim", kim_park_genes), ("max", leading_run)):
        for factor, chosen in enumerate(rule(loadings).T):
            assert set(np.flatnonzero(chosen)) == set(reference[f"features_{name}_{factor}"])


def test_consensus_matches_scipy():
    labels = np.random.default_rng(0).integers(3, size=(25, 16))
    distances = pdist(labels, "hamming")
    np.testing.assert_allclose(consensus_matrix(labels), 1 - squareform(distances))
    expected, _ = hierarchy.cophenet(hierarchy.average(distances), distances)
    assert summarise_consensus(labels, 3, best_run=0).tree.cophenetic == pytest.approx(expected)


def test_samples_with_equal_labels_weigh_as_many():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(6, 997))[rng.choice(6, 80, p=rng.dirichlet(np.ones(6)))]
    distances, found = pdist(labels, "hamming"), summarise_consensus(labels, 2, best_run=0)
    expected = hierarchy.cophenet(hierarchy.average(distances))
    np.testing.assert_allclose(hierarchy.cophenet(found.tree.linkage), expected, atol=1e-6)
    assert found.tree.cophenetic == pytest.approx(np.corrcoef(distances, expected)[0, 1])
    assert found.silhouette == pytest.approx(
        silhouette_score(labels, found.clusters, metric="hamming")
    )


def test_clusters_take_the_best_runs_numbers_and_confidence_marks_waverers():
    labels = np.array([[0, 1, 0, 0], [0, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 1], [1, 0, 1, 1]])
    found = summarise_consensus(labels, 2, best_run=1)
    assert found.clusters.tolist() == [1, 1, 1, 0, 0]
    assert found.confidence == pytest.approx([0.875, 0.875, 0.75, 1, 1])


def test_permuting_keeps_detections_and_depths_and_leaves_no_sample_empty():
    rng = np.random.default_rng(0)
    values = np.eye(5, dtype=np.float32)[rng.integers(5, size=60)] * rng.integers(1, 99, (60, 1))
    permuted = permute_genes(sparse.csr_array(values), rng).toarray()
    np.testing.assert_array_equal((permuted > 0).sum(axis=0), (values > 0).sum(axis=0))
    assert np.corrcoef(permuted.sum(axis=1), values.sum(axis=1))[0, 1] == pytest.approx(1)
    assert (permuted != values).any()


def test_the_suggested_rank_is_the_last_eligible_one_near_the_peak():
    ranks, cophenetic = [2, 3, 4, 5, 6], np.array([0.95, 1, 0.995, 0.9, 1])
    assert suggest_rank(ranks, cophenetic, np.arange(5) < 4) == 4
    assert suggest_rank(ranks, cophenetic, np.zeros(5, dtype=bool)) is None
