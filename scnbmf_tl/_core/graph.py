"""A graph of nearest neighbours, its Leiden clusters and its UMAP, with nothing to compile.

umap-learn and pynndescent, which scanpy uses for these, compile for longer than a whole analysis.
"""

import random

import igraph
import numpy as np
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

_N_NEIGHBORS = 14  # scanpy's 15 count the cell itself
_MOST_EXACT_CELLS = 15_000
_CELLS_PER_REGION, _N_SEARCHED_REGIONS = 400, 10
_BLOCK_PAIRS = 2**18  # few enough to stay in the cache
_N_STEPS, _N_DRAWN_NEIGHBORS, _N_REPELLING = 500, 32, 5


def neighbor_graph(points: np.ndarray, seed: int) -> sparse.csr_matrix:
    """Connect nearest neighbours, with UMAP's weights (McInnes et al. 2018, section 3.1)."""
    n_neighbors = min(_N_NEIGHBORS, max(len(points) // 3 - 1, 1))
    distances, neighbors = nearest_neighbors(points, n_neighbors, seed)
    excess = distances - distances.min(axis=1, keepdims=True)
    # Bisect for each point's scale, at which its weights add up to log2 of their number.
    scale = excess.mean(axis=1, keepdims=True) + np.float32(1e-12)
    for step in 2.0 ** np.arange(2, -8, -1, dtype=np.float32):
        total = np.exp(-excess / scale).sum(axis=1, keepdims=True)
        scale *= np.exp2(np.where(total > np.log2(n_neighbors + 1), -step, step))
    starts = np.arange(0, neighbors.size + 1, n_neighbors)
    weights = np.exp(-excess / scale).ravel()
    graph = sparse.csr_matrix((weights, neighbors.ravel(), starts), (len(points), len(points)))
    return graph + graph.T - graph.multiply(graph.T)


def nearest_neighbors(points: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and rows of each point's neighbours.

    Many points are divided into regions by k-means, and each searches only the regions near it.
    """
    if len(points) <= _MOST_EXACT_CELLS:
        return _search(points, count).kneighbors()
    n_regions = len(points) // _CELLS_PER_REGION
    kmeans = MiniBatchKMeans(n_regions, init="random", n_init=1, max_iter=2, random_state=seed)
    centres = kmeans.set_params(batch_size=8192, compute_labels=False).fit(points).cluster_centers_
    searched = _search(centres, _N_SEARCHED_REGIONS).kneighbors(points, return_distance=False)
    regions = np.arange(n_regions)
    members_of = _rows_with(searched[:, :1], regions)
    count, squares = count + 1, (points**2).sum(axis=1)
    best_scores = np.full((len(points), count), np.inf, dtype=np.float32)
    neighbors = np.repeat(np.arange(len(points))[:, None], count, axis=1)
    for members, seekers in zip(members_of, _rows_with(searched, regions), strict=True):
        for rows in np.array_split(seekers, len(seekers) * len(members) // _BLOCK_PAIRS + 1):
            # Squared distances, less the seeker's own squared length, after the best so far.
            scores = np.empty((len(rows), count + len(members)), dtype=np.float32)
            scores[:, :count] = best_scores[rows]
            scores[:, count:] = points[rows] @ (-2 * points[members].T) + squares[members]
            best = np.argpartition(scores, count - 1, axis=1)[:, :count]
            best_scores[rows] = np.take_along_axis(scores, best, axis=1)
            candidates = np.append(np.zeros(count, dtype=int), members)[best]
            earlier = np.take_along_axis(neighbors[rows], best % count, axis=1)
            neighbors[rows] = np.where(best < count, earlier, candidates)
    distances = np.stack([np.linalg.norm(points - points[each], axis=1) for each in neighbors.T], 1)
    # The nearest is the point itself. An outlier's regions may hold too few others to replace it.
    others = np.argsort(distances, axis=1)[:, 1:]
    return np.take_along_axis(distances, others, 1), np.take_along_axis(neighbors, others, 1)


def leiden(graph: sparse.csr_matrix, resolution: float, seed: int) -> np.ndarray:
    """Return each point's community, numbered from 0, the largest first."""
    edges = sparse.triu(graph, k=1)
    network = igraph.Graph(graph.shape[0], zip(edges.row.tolist(), edges.col.tolist(), strict=True))
    igraph.set_random_number_generator(random.Random(seed))
    try:
        found = network.community_leiden("modularity", edges.data.tolist(), resolution)
    finally:
        igraph.set_random_number_generator(random)  # igraph's default
    by_size = np.argsort(-np.bincount(found.membership), kind="stable")
    return np.argsort(by_size)[found.membership]


def umap(points: np.ndarray, graph: sparse.csr_matrix, seed: int) -> np.ndarray:
    """Descend UMAP's cross-entropy, with the similarity 1 / (1 + d²), from the leading two axes.

    In each step every point is drawn to one neighbour, and pushed from a few random points.
    """
    n_points, rng = len(points), np.random.default_rng(seed)
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))  # there may be only one axis
    start = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]).T[::-1]
    start = 3 * start / (start[0].std() or 1) + rng.normal(0, 1e-3, start.shape)
    # Shuffled once, the points at any fixed offset are random ones.
    order = rng.permutation(n_points)
    places, graph = start[:, order].astype(np.float32, order="C"), graph[order][:, order]
    cumulative = np.cumsum(np.append(0, graph.data), dtype=np.float64)
    first, last = cumulative[graph.indptr[:-1]], cumulative[graph.indptr[1:]]
    draws = (first + (last - first) * rng.random(n_points) for _ in range(_N_DRAWN_NEIGHBORS))
    partners = [graph.indices[np.searchsorted(cumulative, each) - 1] for each in draws]
    for step, rate in enumerate(np.linspace(1, 0, _N_STEPS, endpoint=False, dtype=np.float32)):
        gap = places.take(partners[step % len(partners)], axis=1) - places
        # Both ends of an edge move in UMAP, so here each moves twice as far, but never past.
        places += gap * np.minimum(4 * rate / (1 + gap[0] ** 2 + gap[1] ** 2), 1)
        for offset in rng.integers(1, n_points, _N_REPELLING):
            gap = places - np.roll(places, offset, axis=1)
            squared = gap[0] ** 2 + gap[1] ** 2
            places += rate * np.clip(gap * (2 / ((squared + 1e-3) * (squared + 1))), -4, 4)
    return places.T[np.argsort(order)]


def _search(points: np.ndarray, count: int) -> NearestNeighbors:
    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points)


def _rows_with(table: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """List, for each of the sorted `values`, the rows of `table` that hold it."""
    order = np.argsort(table, axis=None, kind="stable")
    return np.split(order // table.shape[1], np.searchsorted(table.flat[order], values[1:]))
