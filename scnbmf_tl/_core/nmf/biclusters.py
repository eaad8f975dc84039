"""Rules that pick each factor's genes or samples. Weights and results are items x factors."""

import numpy as np
from scipy.stats import median_abs_deviation

from .scores import kim_park_scores, strongest_rival

_NEARLY_EXCLUSIVE = 0.99  # no score is above 1


def kim_park_genes(loadings: np.ndarray) -> np.ndarray:
    """Give each gene of outlying specificity, and of a loading not small, to its largest factor.

    Where specific genes are so common that no score could be an outlier, as in most single-cell
    data, a gene needs twice its loading in any other factor, and more than the mean loading.
    """
    scores = kim_park_scores(loadings)
    cutoff = np.median(scores) + 3 * median_abs_deviation(scores, scale="normal")
    if cutoff >= _NEARLY_EXCLUSIVE:
        return (loadings >= 2 * strongest_rival(loadings)) & (loadings > loadings.mean())
    largest = loadings.max(axis=1)
    chosen = (scores >= cutoff) & (largest >= np.median(loadings)) & (largest > 0)
    return chosen[:, None] & (loadings.argmax(axis=1)[:, None] == np.arange(loadings.shape[1]))


def active_samples(usages: np.ndarray) -> np.ndarray:
    """Pick samples that use a factor at least half as much as its typical user does.

    The typical usage is the mean weighted by usage, so it doesn't depend on how many samples
    ignore the factor.
    """
    usages = usages.astype(np.float64)
    return 2 * usages * usages.sum(axis=0) > np.square(usages).sum(axis=0)


def leading_run(weights: np.ndarray) -> np.ndarray:
    """Go down each factor until an item weighs as much in another (Carmona-Saez et al. 2006)."""
    order = np.argsort(-weights, axis=0, kind="stable")
    leads = np.take_along_axis(weights > strongest_rival(weights), order, axis=0)
    chosen = np.empty(weights.shape, dtype=bool)
    np.put_along_axis(chosen, order, np.logical_and.accumulate(leads, axis=0), axis=0)
    return chosen


def above_threshold(weights: np.ndarray, share: float) -> np.ndarray:
    """Pick items that reach a share of their factor's largest weight."""
    return (weights >= share * weights.max(axis=0)) & (weights > 0)
