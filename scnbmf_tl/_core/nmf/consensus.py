"""Consensus clustering of restarts' labels (Monti et al. 2003; Brunet et al. 2004)."""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score

from ..blocks import row_slices

MAX_SAMPLES = 10_000


class Tree(NamedTuple):
    """The average-linkage tree on 1 - consensus."""

    linkage: np.ndarray
    order: np.ndarray  # the samples from left to right
    cophenetic: float  # NaN if all pairs are equally far apart


class Consensus(NamedTuple):
    """How well the restarts of one rank agree."""

    tree: Tree
    dispersion: float
    silhouette: float  # NaN unless the tree has two clusters and one of them has two samples
    clusters: np.ndarray
    confidence: np.ndarray  # the mean consensus with the rest of the sample's cluster


def consensus_matrix(labels: np.ndarray) -> np.ndarray:
    """From labels (samples x runs; -1 for none), get the share of runs that join each pair."""
    n_samples, n_runs = labels.shape
    members = labels[:, :, None] == np.arange(labels.max() + 1)
    indicators = members.reshape(n_samples, -1).astype(np.float32)
    matrix = indicators @ indicators.T
    matrix /= n_runs
    np.fill_diagonal(matrix, 1)
    return matrix


def average_linkage(matrix: np.ndarray) -> Tree:
    """Build the tree, and correlate its distances with those that it was built from."""
    distances = np.subtract(1, squareform(matrix, checks=False), dtype=np.float64)
    linkage = hierarchy.linkage(distances, "average")
    cophenetic = np.nan
    if np.ptp(distances) > 0:
        # Centred in place: scipy's own coefficient holds five more copies of all the pairs.
        in_tree = hierarchy.cophenet(linkage)
        distances -= distances.mean()
        in_tree -= in_tree.mean()
        cophenetic = distances @ in_tree / np.sqrt((distances @ distances) * (in_tree @ in_tree))
    return Tree(linkage, hierarchy.leaves_list(linkage), float(np.minimum(cophenetic, 1)))


def summarize(labels: np.ndarray, rank: int, best_run: int) -> Consensus:
    """Cut the tree into `rank` clusters, each named after the best run's factor that it matches."""
    matrix = consensus_matrix(labels)
    tree = average_linkage(matrix)
    clusters = hierarchy.fcluster(tree.linkage, rank, "maxclust") - 1
    overlap = np.zeros((rank, rank))
    np.add.at(overlap, (clusters, labels[:, best_run]), 1)
    clusters = linear_sum_assignment(overlap, maximize=True)[1][clusters]

    members = np.eye(rank, dtype=np.float32)[clusters]
    with_others = (matrix @ members)[np.arange(len(clusters)), clusters] - 1
    confidence = with_others / np.maximum(members.sum(axis=0)[clusters] - 1, 1)
    spreads = (np.square(2 * matrix[rows] - 1) for rows in row_slices(*matrix.shape))
    dispersion = sum(spread.sum(dtype=np.float64) for spread in spreads) / matrix.size
    silhouette = np.nan
    if 1 < len(np.unique(clusters)) < len(clusters):
        distances = np.subtract(1, matrix, out=matrix)
        silhouette = silhouette_score(distances, clusters, metric="precomputed")
    return Consensus(tree, float(dispersion), float(silhouette), clusters, confidence.clip(0, 1))
