"""Measures of a result, on the same scale for every method."""

from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, f1_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import NearestNeighbors

from scnbmf_tl import get

KEPT = 0.8
N_NEIGHBOURS = 10
FEWEST_OF_A_TYPE = 10  # a mean over types leaves out rarer ones
RESOLUTIONS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2.0)


def neighbours(embedding: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=N_NEIGHBOURS).fit(embedding).kneighbors()[1]


def neighbour_graph(embedding: np.ndarray) -> ad.AnnData:
    """Build scanpy's usual graph, from exact neighbours."""
    cells = ad.AnnData(np.ascontiguousarray(embedding, np.float32))
    sc.pp.neighbors(cells, use_rep="X", transformer="sklearn")
    return cells


def common(types: np.ndarray, fewest: int = FEWEST_OF_A_TYPE) -> np.ndarray:
    names, sizes = np.unique(types, return_counts=True)
    return names[sizes >= fewest]


def kmeans_ari(embedding: np.ndarray, types: np.ndarray) -> float:
    fits = (KMeans(len(set(types)), n_init=3, random_state=seed) for seed in range(5))
    return np.mean([adjusted_rand_score(types, fit.fit_predict(embedding)) for fit in fits])


def purity(embedding: np.ndarray, types: np.ndarray) -> pd.Series:
    """Return, for each type, the share of its cells' neighbours that are of that type."""
    alike = types[neighbours(embedding)] == types[:, None]
    return pd.Series(alike.mean(axis=1)).groupby(types).mean()


def biology(embedding: np.ndarray, types: np.ndarray) -> dict[str, float]:
    """Score the recovery of types. The ARIs weigh cells equally, and the other two weigh types."""
    cells, aris, f1s = neighbour_graph(embedding), [], []
    for resolution in RESOLUTIONS:
        sc.tl.leiden(cells, resolution, flavor="igraph", n_iterations=2)
        aris.append(adjusted_rand_score(types, cells.obs["leiden"]))
        shared = contingency_matrix(types, cells.obs["leiden"])
        f1s.append(2 * shared / np.add.outer(shared.sum(axis=1), shared.sum(axis=0)))
    best_f1 = pd.Series(np.hstack(f1s).max(axis=1), np.unique(types))
    return {
        "kmeans_ari": kmeans_ari(cells.X, types),
        "leiden_ari": max(aris),
        "type_f1": best_f1[common(types)].mean(),
        "type_purity": purity(cells.X, types)[common(types)].mean(),
    }


def mixing(embedding: np.ndarray, types: np.ndarray, batches: np.ndarray) -> float:
    """Return neighbours from other batches, over what perfect mixing within types would give."""
    sizes = contingency_matrix(types, batches)
    alike_if_mixed = (sizes**2 / sizes.sum(axis=1, keepdims=True)).sum() / len(types)
    unlike = np.mean(batches[neighbours(embedding)] != batches[:, None])
    return min(unlike / (1 - alike_if_mixed), 1.0)


def labelling(predicted: np.ndarray, types: np.ndarray, query: np.ndarray) -> dict[str, float]:
    """Score the labels of the cells in `query`. F1 is over the types that both sides have."""
    shared = np.intersect1d(common(types[query]), common(types[~query]))
    return {
        "accuracy": np.mean(predicted == types[query]),
        "type_f1": f1_score(types[query], predicted, labels=shared, average="macro"),
    }


def predicted_by_neighbours(embedding: np.ndarray, values: np.ndarray) -> float:
    """Return the R², averaged over columns, of a cell's values from its neighbours' mean."""
    errors = values - values[neighbours(embedding)].mean(axis=1)
    return np.mean(1 - np.mean(errors**2, axis=0) / values.var(axis=0))


def thin(counts: sparse.csr_matrix) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Split each count binomially into a part to fit and a part to score."""
    kept = counts.copy()
    kept.data = np.random.default_rng(0).binomial(counts.data.astype(int), KEPT).astype(np.float32)
    kept.eliminate_zeros()
    return kept, counts - kept


def explained(
    means_of: Callable[[np.ndarray], np.ndarray],
    fitted: sparse.csr_matrix,
    held_out: sparse.csr_matrix | None = None,
) -> float:
    """Return the share of Poisson deviance that a fit explains, against depth x gene share.

    `means_of` returns the fitted means of some rows.
    """
    scored, scale = (fitted, 1.0) if held_out is None else (held_out, (1 - KEPT) / KEPT)
    depths, totals = (np.asarray(fitted.sum(axis=axis), float).ravel() for axis in (1, 0))
    known, deviances = np.flatnonzero(totals), np.zeros(2)
    for rows in np.array_split(np.flatnonzero(depths), len(depths) * len(known) // 2**24 + 1):
        entries = scored[rows][:, known].astype(float).tocoo()
        null = np.outer(depths[rows], totals[known] / totals.sum())
        for index, means in enumerate((means_of(rows)[:, known].astype(float), null)):
            ratios = entries.data / (scale * means[entries.row, entries.col])
            deviances[index] += entries.data @ (np.log(ratios) - 1) + scale * means.sum()
    return 1 - deviances[0] / deviances[1]


def explained_by_nbmf(adata: ad.AnnData, held_out: sparse.csr_matrix | None = None) -> float:
    used = adata.var["nbmf_used"].to_numpy()
    return explained(
        lambda rows: get.expression(adata[rows]).to_numpy(),
        adata.X[:, used],
        None if held_out is None else held_out[:, used],
    )
