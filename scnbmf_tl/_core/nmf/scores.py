"""Scores of the genes and factors of a non-negative fit. Each column is a factor."""

import numpy as np
from scipy.special import xlogy

# Added to both sides of a ratio, as a share of the mean loading, so that a trace of a gene in one
# factor and none in the others doesn't count as infinitely specific.
_PSEUDO_LOADING = 0.1


def strongest_rival(weights: np.ndarray) -> np.ndarray:
    """For each entry, return the largest of the others in its row; 0 if there is no other."""
    if weights.shape[1] == 1:
        return np.zeros_like(weights)
    ascending = np.sort(weights, axis=1)
    second, first = ascending[:, -2:-1], ascending[:, -1:]
    return np.where(weights == first, second, first)


def specificity(loadings: np.ndarray) -> np.ndarray:
    """Score how far each gene sets each factor apart from the factor that loads on it next most.

    Where the factor leads, this is the Poisson divergence of the two loadings, which needs both a
    high loading and a high ratio. Elsewhere it is their ratio less 1, and so negative.
    """
    loadings = loadings.astype(np.float64)
    padded = loadings + _PSEUDO_LOADING * loadings.mean()
    rival = strongest_rival(loadings) + _PSEUDO_LOADING * loadings.mean()
    ratio = padded / rival
    return np.where(ratio > 1, padded * np.log(ratio) - padded + rival, ratio - 1)


def kim_park_scores(loadings: np.ndarray) -> np.ndarray:
    """Score each gene from 0 (spread evenly) to 1 (in one factor), as Kim and Park (2007) do."""
    shares = row_shares(loadings)
    scores = 1 + xlogy(shares, shares).sum(axis=1) / np.log(loadings.shape[1])
    return np.where(shares.any(axis=1), scores, 0)


def sparseness(weights: np.ndarray) -> float:
    """Average Hoyer's sparseness over the columns: 0 if flat, 1 if a single entry isn't zero."""
    lengths = np.linalg.norm(weights.astype(np.float64), axis=0)
    if len(weights) == 1 or not lengths.any():
        return 0.0
    root = np.sqrt(len(weights))
    ratios = weights.sum(axis=0, dtype=np.float64)[lengths > 0] / lengths[lengths > 0]
    return float(np.mean((root - ratios) / (root - 1)))


def winners(weights: np.ndarray) -> np.ndarray:
    """Label each row by its largest entry, or -1 if all are zero."""
    return np.where(weights.any(axis=-1), weights.argmax(axis=-1), -1)


def row_shares(weights: np.ndarray) -> np.ndarray:
    """Scale each row to a sum of 1, which takes a cell's depth out. Empty rows stay zero."""
    sums = weights.sum(axis=1, keepdims=True, dtype=np.float64)
    return np.divide(weights, sums, out=np.zeros(weights.shape), where=sums > 0)
