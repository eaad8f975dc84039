import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import scnbmf_tl as snb
from scnbmf_tl._core import graph


def test_clusters_and_map_follow_the_types_and_the_seed(fitted):
    fitted.obs["nbmf_used"] = np.arange(fitted.n_obs) > 0
    first, again = (snb.tl.cluster_cells(fitted, resolution=0.3, copy=True) for _ in range(2))
    assert "nbmf_cluster" not in fitted.obs
    np.testing.assert_array_equal(first.obsm["X_nbmf_umap"], again.obsm["X_nbmf_umap"])
    assert first.obs["nbmf_cluster"].isna().to_numpy().nonzero() == ([0],)
    used = first[1:]
    assert adjusted_rand_score(used.obs["cell_type"], used.obs["nbmf_cluster"]) > 0.9
    assert trustworthiness(used.obsm["X_nbmf"], used.obsm["X_nbmf_umap"]) > 0.95


def test_a_rare_type_among_many_cells_has_its_own_cluster_and_place(monkeypatch):
    monkeypatch.setattr(graph, "_MOST_EXACT_CELLS", 1000)
    monkeypatch.setattr(graph, "_CELLS_PER_REGION", 100)
    points, types = make_blobs([3000, 3000, 20], 8, center_box=(-5, 5), random_state=0)
    points = points.astype(np.float32)
    exact = NearestNeighbors(n_neighbors=14).fit(points).kneighbors(return_distance=False)
    found = graph.nearest_neighbors(points, 14, 0)[1]
    assert (found[:, :, None] == exact[:, None]).sum() > 0.95 * exact.size

    neighbors = graph.neighbor_graph(points, 0)
    clusters = graph.leiden(neighbors, 1, 0)
    np.testing.assert_array_equal(clusters == clusters.max(), types == 2)
    places = graph.umap(points, neighbors, 0)
    assert (KNeighborsClassifier().fit(places, types).predict(places) == types).all()


@pytest.mark.parametrize("points", [np.eye(3), np.arange(12)[:, None], np.eye(2).repeat(30, 0)])
def test_few_flat_or_repeated_points(points):
    neighbors = graph.neighbor_graph(points := points.astype(np.float32), 0)
    assert len(graph.leiden(neighbors, 1, 0)) == len(points)
    assert np.isfinite(graph.umap(points, neighbors, 0)).all()
