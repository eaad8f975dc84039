"""Consensus clustering of restarts' labels (Monti et al. 2003; Brunet et al. 2004).

Samples with the same label in every run are handled as one, with a weight. Only the tree looks at
pairs of them: the summaries are sums over the runs' labels.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment

MAX_SAMPLES = 10_000


class Tree(NamedTuple):
    """The average-linkage tree on 1 - consensus."""

    linkage: np.ndarray  # in scipy's format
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
    indicators = _indicators(labels)
    matrix = indicators @ indicators.T
    matrix /= labels.shape[1]
    np.fill_diagonal(matrix, 1)
    return matrix


def average_linkage(labels: np.ndarray) -> Tree:
    """Build the tree, and correlate its distances with those that it was built from."""
    n_samples = len(labels)
    merges = sorted(_merges(labels), key=lambda merge: merge[2])
    # Each merge names one sample of either side. scipy's format names the two subtrees.
    linkage, subtrees, sizes = np.zeros((n_samples - 1, 4)), np.arange(n_samples), [1] * n_samples
    for step, (first, second, height) in enumerate(merges):
        left, right = sorted(subtrees[[first, second]])
        sizes.append(sizes[left] + sizes[right])
        linkage[step], subtrees[second] = (left, right, height, sizes[-1]), n_samples + step
    # A merge's height is the mean distance of the pairs that it joins, so the squared correlation
    # is the share of the distances' variance that lies between merges.
    n_pairs = np.array(sizes)[linkage[:, :2].astype(int)].prod(axis=1)
    mean, mean_square = _moments(labels)
    between = np.average((1 - linkage[:, 2] - mean) ** 2, weights=n_pairs)
    variance = mean_square - mean**2
    cophenetic = min(np.sqrt(between / variance), 1) if variance > 1e-12 else np.nan
    return Tree(linkage, hierarchy.leaves_list(linkage), float(cophenetic))


def summarise_consensus(labels: np.ndarray, rank: int, best_run: int) -> Consensus:
    """Cut the tree into `rank` clusters, each named after the best run's factor that it matches."""
    (n_samples, n_runs), tree = labels.shape, average_linkage(labels)
    clusters = hierarchy.fcluster(tree.linkage, rank, "maxclust") - 1
    overlap = np.zeros((rank, rank))
    np.add.at(overlap, (clusters, labels[:, best_run]), 1)
    clusters = linear_sum_assignment(overlap, maximize=True)[1][clusters]

    members, indicators = np.eye(rank)[clusters], _indicators(labels)
    n_others = members.sum(axis=0) - members
    with_clusters = indicators @ (indicators.T @ members) / n_runs - members
    with_clusters /= np.maximum(n_others, 1)
    confidence = with_clusters[members > 0]
    silhouette = np.nan
    if 1 < len(np.unique(clusters)) < n_samples:
        nearest = np.where(members > 0, 0, with_clusters).max(axis=1)
        widths = (confidence - nearest) / np.maximum(1 - np.minimum(confidence, nearest), 1e-12)
        silhouette = np.mean(widths * (n_others[members > 0] > 0))
    mean, mean_square = _moments(labels)
    dispersion = 1 + 4 * (mean_square - mean) * (1 - 1 / n_samples)
    return Consensus(tree, float(dispersion), float(silhouette), clusters, confidence.clip(0, 1))


def _indicators(labels: np.ndarray) -> np.ndarray:
    members = labels[:, :, None] == np.arange(labels.max() + 1)
    return members.reshape(len(labels), -1).astype(np.float32)


def _moments(labels: np.ndarray) -> tuple[float, float]:
    """Return the mean of the consensus, and of its square, over pairs of different samples."""
    (n_samples, n_runs), indicators = labels.shape, _indicators(labels)
    together = (indicators.T @ indicators).astype(np.float64) / n_runs
    sums = np.array([n_runs * np.square(np.diag(together)).sum(), np.square(together).sum()])
    mean, mean_square = (sums - n_samples) / (n_samples * (n_samples - 1))
    return mean, mean_square


def _merges(labels: np.ndarray) -> list[tuple[int, int, float]]:
    """Join clusters along chains of nearest neighbours (Murtagh 1983).

    scipy does the same, but takes no weights. A merge is two samples and their clusters' distance.
    The second sample stands for the joined cluster from then on.
    """
    _, last, pattern = np.unique(labels[::-1], axis=0, return_index=True, return_inverse=True)
    stand_ins = (len(labels) - 1 - last)[pattern.ravel()][::-1]
    merges = [(sample, other, 0.0) for sample, other in enumerate(stand_ins) if sample != other]
    samples, sizes = np.unique(stand_ins, return_counts=True)
    n_runs, indicators = labels.shape[1], _indicators(labels[samples])
    # In runs that part two samples, which single precision holds exactly.
    distances = indicators @ -indicators.T
    distances += n_runs
    np.fill_diagonal(distances, np.inf)
    closed = np.zeros(len(samples), np.float32)  # infinite once a cluster has joined another
    heights = np.zeros(len(samples))
    chain: list[int] = []
    for _ in range(len(samples) - 1):
        chain = chain or [int(closed.argmin())]
        while True:
            row = distances[chain[-1]] + closed
            nearest = int(row.argmin())
            if len(chain) > 1 and row[chain[-2]] <= row[nearest]:
                break
            chain.append(nearest)
        pair = first, second = sorted((chain.pop(), chain.pop()))
        # Rounding mustn't put a merge below those that it contains.
        heights[second] = max(float(distances[first, second]) / n_runs, *heights[pair])
        merges.append((samples[first], samples[second], heights[second]))
        distances[second] = distances[:, second] = np.average(distances[pair], 0, sizes[pair])
        sizes[second] += sizes[first]
        closed[first] = np.inf
    return merges
