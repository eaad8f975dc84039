"""Fixing the rotation, scale and sign that the likelihood leaves open.

Each function returns a matrix by which to multiply centred factors. The loadings undo it.
"""

import numpy as np

from .clusters import scatter, soft_memberships, spread_out

# Principal components would have 1. Less gives weak factors, such as a rare type's, more say in
# distances; much less gives noise too much.
_SPREAD_POWER = 0.75
# What all genes share is an error in the library size. It mustn't separate cells, but a factor that
# holds nothing else still needs a finite scale.
_SHARED_WEIGHT = 0.01
_LEAST_VARIANCE = 1e-12
# The soft clusters' width is a share of the factors' total variance.
_N_CLUSTERS, _N_ROUNDS, _WIDTH = 20, 15, 0.1
# At 0.5 the clusters would become round, and weak factors' noise would have too much say.
_ROUNDING_POWER = 0.25
# Scatter below this share of the clusters' whole is not stretched any further.
_LEAST_SCATTER = 0.005


def fold_change_axes(factors: np.ndarray, loadings: np.ndarray, *, rotate: bool) -> np.ndarray:
    """Give the principal components of the fitted log fold changes, with spreads evened out a bit.

    Without `rotate` the matrix is diagonal, which keeps zero loadings.
    """
    effects = loadings - (1 - np.sqrt(_SHARED_WEIGHT)) * loadings.mean(axis=0)
    gene_gram = effects.T @ effects / len(effects)
    variances, axes = _eigen(factors.T @ factors / len(factors), rotate)
    colouring = axes * np.sqrt(variances)
    eigenvalues, rotation = _eigen(colouring.T @ gene_gram @ colouring, rotate)
    return (axes / np.sqrt(variances)) @ rotation * eigenvalues ** (_SPREAD_POWER / 2)


def rounding_axes(factors: np.ndarray) -> np.ndarray:
    """Shrink what varies inside soft clusters, so that the gaps between types count for more."""
    if not factors.any():
        return np.eye(factors.shape[1])
    total = scatter(factors)
    centres = spread_out(factors, _N_CLUSTERS, quantile=0.95)
    for _ in range(_N_ROUNDS):
        memberships = soft_memberships(factors, centres, _WIDTH * np.trace(total))
        sizes = memberships.sum(axis=1)
        centres = memberships @ factors / sizes[:, None]
    variances, axes = _eigen(total - (centres.T * sizes) @ centres / len(factors), rotate=True)
    axes = axes / (variances + _LEAST_SCATTER * variances.sum()) ** _ROUNDING_POWER
    return axes * np.sqrt(np.trace(total) / (total @ axes * axes).sum())


def principal_axes(factors: np.ndarray, *, rotate: bool) -> np.ndarray:
    """Give the signs, and if `rotate` the rotation, that make the factors uncorrelated."""
    axes = _eigen(factors.T @ factors / len(factors), rotate)[1]
    # The smaller population lies at the positive end, so that its markers load positively.
    scores = factors @ axes
    return axes * np.where(np.einsum("ck,ck,ck->k", scores, scores, scores) < 0, -1, 1)


def _eigen(gram: np.ndarray, rotate: bool) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram) if rotate else (np.diag(gram), np.eye(len(gram)))
    return np.maximum(values, _LEAST_VARIANCE * max(values.max(), 1)), vectors
