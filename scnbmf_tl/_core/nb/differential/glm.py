"""Each gene's negative binomial regression: log mean = offset + model matrix x coefficients."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ...blocks import row_slices
from ..dispersion.levels import sum_over_counts
from ..dispersion.likelihood import GRID
from ..model.family import Family, saturated_log_likelihood
from .model_matrix import ModelMatrix, weigh

# Stands in for zero, so that a gene with no count in a condition still has a finite optimum.
_LEAST_COUNT = 1e-4
# A covariate's extreme values can send a log mean further than `exp` can follow.
_LARGEST_LOG_MEAN = 100
# Most genes take about five. One with a count of 1e8 among zeros can take hundreds.
_MAX_NEWTON_STEPS = 5000
# In the log mean. Convergence is quadratic, so such a step leaves an error of about its square.
_LAST_STEP = 0.03
# Few enough for a piece's temporaries to stay in cache.
_ENTRIES_PER_PIECE = 2**16


def gene_pieces(counts: np.ndarray, model: ModelMatrix) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the genes a few at a time, with their counts, so that memory stays bounded."""
    n_samples, n_genes = counts.shape
    width = n_samples * (1 + model.columns.shape[1] // 8)
    for genes in row_slices(n_genes, width, _ENTRIES_PER_PIECE):
        yield genes, np.ascontiguousarray(counts[:, genes])


def fit_log_means(
    counts: np.ndarray,
    offsets: np.ndarray,
    model: ModelMatrix,
    dispersions: np.ndarray | float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Return the likeliest log means, as samples x genes, by Newton's method.

    `offsets` is a column, and `start` holds log means that the model allows.

    No line search is needed. A count's Hessian peaks where mean x dispersion = 1, and grows at most
    e-fold for each unit that its log mean moves that way. So if the longest such move is t, a step
    scaled by log(1 + t) / t always lowers the loss (Sun and Tran-Dinh 2019).
    """
    counts = np.maximum(counts, _LEAST_COUNT)
    dispersions = np.broadcast_to(dispersions, counts.shape[1])
    if start is None:
        weighted = weigh(model, Family(dispersions).information(counts))
        start = offsets + weighted.solve(weighted.weights * (np.log(counts) - offsets))
    log_means, moving = start.copy(), np.arange(counts.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        current, family = log_means.take(moving, axis=1), Family(dispersions[moving])
        means = exponentiate(current)
        score = family.score(counts.take(moving, axis=1), means)
        # The observed information. With the expected one, convergence would only be linear.
        hessian = family.information(means) * (1 + family.dispersions * score)
        step = weigh(model, hessian).solve(score)
        towards_peak = np.where(family.dispersions * means < 1, step, -step)
        longest = towards_peak.max(axis=0, initial=1e-12)
        log_means[:, moving] = current + step * (np.log1p(longest) / longest)
        if not len(moving := moving[np.abs(step).max(axis=0) > _LAST_STEP]):
            break
    return log_means


def exponentiate(log_means: np.ndarray) -> np.ndarray:
    """Return means that are positive and finite."""
    return np.exp(log_means.clip(-_LARGEST_LOG_MEAN, _LARGEST_LOG_MEAN))


def regression_likelihoods(
    counts: np.ndarray, offsets: np.ndarray, model: ModelMatrix
) -> np.ndarray:
    """Return each gene's Cox-Reid adjusted log-likelihood along `GRID`, up to a constant."""
    curves = sum_over_counts(sparse.csr_array(counts), lambda y: saturated_log_likelihood(y, GRID))
    for genes, piece in gene_pieces(counts, model):
        log_means = None
        for point, dispersion in enumerate(GRID):
            log_means = fit_log_means(piece, offsets, model, dispersion, start=log_means)
            family, means = Family(dispersion), exponentiate(log_means)
            deviance = family.deviance(piece, means).sum(axis=0)
            adjustment = weigh(model, family.information(means)).log_determinant()
            curves[genes, point] -= (deviance + adjustment) / 2
    return curves
