"""Fixing the rotation, scale and sign that the likelihood leaves open."""

import numpy as np

from ..model.parameters import GeneModel
from ..model.predictor import Design
from .alignment import align

# Principal components would have 1. Less gives weak factors, such as a rare type's, more say in
# distances; much less gives noise too much.
_SPREAD_POWER = 0.75
# What all genes share is an error in the library size. It mustn't separate cells, but a factor that
# holds nothing else still needs a finite scale.
_SHARED_WEIGHT = 0.01
_LEAST_VARIANCE = 1e-12


def orient(
    free: np.ndarray, model: GeneModel, design: Design, *, rotate: bool
) -> tuple[np.ndarray, GeneModel]:
    """Return the same fit with centred, uncorrelated factors whose distances suit clustering."""
    factors, indicators = free[:, : model.n_comps], design.indicators()
    centred = factors - factors.mean(axis=0)
    axes = _fold_change_axes(centred, model.loadings.T, rotate=True)
    alignment = align(centred @ axes, indicators)
    shifts = np.linalg.solve(axes.T, alignment.shifts.T).T
    factors = factors - indicators @ shifts
    effects = np.pad(model.loadings @ shifts.T, [(0, 0), (design.covariates.shape[1], 0)])
    model = _centre_levels(model._replace(coefficients=model.coefficients + effects), design)

    origin = factors.mean(axis=0)
    centred = factors - origin
    if rotate:
        axes = axes @ alignment.stretch
    else:
        axes = _fold_change_axes(centred, model.loadings.T, rotate=False)
    axes = axes @ _principal_axes(centred @ axes, rotate=rotate)
    return np.hstack([centred @ axes, free[:, model.n_comps :]]), model.in_axes(origin, axes)


def _centre_levels(model: GeneModel, design: Design) -> GeneModel:
    """Make each category's effects average zero, so that the intercept is the average level's."""
    coefficients, intercepts = model.coefficients.copy(), model.intercepts.copy()
    effects, frequencies = (
        coefficients[:, design.covariates.shape[1] :],
        design.indicators().mean(0),
    )
    for category in np.unique(design.categories):
        own = design.categories == category
        average = effects[:, own] @ frequencies[own]
        effects[:, own] -= average[:, None]
        intercepts += average
    return model._replace(coefficients=coefficients, intercepts=intercepts)


def _fold_change_axes(factors: np.ndarray, loadings: np.ndarray, *, rotate: bool) -> np.ndarray:
    """Return the matrix by which to multiply centred `factors`. `loadings` are components x genes.

    The new factors are the principal components of the fitted log fold changes, with their spreads
    evened out a little. Without `rotate` the matrix is diagonal, which keeps zero loadings.
    """
    shared = loadings.mean(axis=1, keepdims=True)
    effects = loadings - (1 - np.sqrt(_SHARED_WEIGHT)) * shared
    gene_gram = effects @ effects.T / effects.shape[1]
    cell_gram = factors.T @ factors / len(factors)
    variances, axes = _eigen(cell_gram, rotate)
    colouring = axes * np.sqrt(variances)
    strengths, rotation = _eigen(colouring.T @ gene_gram @ colouring, rotate)
    return (axes / np.sqrt(variances)) @ rotation * strengths ** (_SPREAD_POWER / 2)


def _principal_axes(factors: np.ndarray, *, rotate: bool) -> np.ndarray:
    """Return the signs, and if `rotate` the rotation, that make centred `factors` uncorrelated."""
    axes = _eigen(factors.T @ factors / len(factors), rotate)[1]
    # The smaller population lies at the positive end, so that its markers load positively.
    scores = factors @ axes
    return axes * np.where(np.einsum("ck,ck,ck->k", scores, scores, scores) < 0, -1, 1)


def _eigen(gram: np.ndarray, rotate: bool) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram) if rotate else (np.diag(gram), np.eye(len(gram)))
    return np.maximum(values, _LEAST_VARIANCE * max(values.max(), 1)), vectors
