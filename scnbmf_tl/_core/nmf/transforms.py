"""bioNMF's normalizations and its ways to remove negative values. Rows are samples."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse

from ..blocks import Matrix, row_slices, totals

# The axis along which each gene's, or each sample's, values lie.
_EACH_GENE, _EACH_SAMPLE = 0, 1
_ROUNDING = 1e-12

Transform = Callable[[np.ndarray], np.ndarray]


def _center(values: np.ndarray, axis: int | None) -> np.ndarray:
    values -= values.mean(axis=axis, keepdims=True)
    return values


def _lengths(values: np.ndarray, axis: int) -> np.ndarray:
    squares = np.einsum("sg,sg->g" if axis == _EACH_GENE else "sg,sg->s", values, values)
    return np.expand_dims(np.sqrt(squares), axis)


def _to_length(values: np.ndarray, axis: int, length: float) -> np.ndarray:
    """Centre and scale. What is constant becomes zero, not magnified rounding."""
    before = _lengths(values, axis)
    centred = _lengths(_center(values, axis), axis)
    varies = centred > _ROUNDING * before
    values *= np.divide(length, centred, out=np.zeros_like(centred), where=varies)
    return values


def _standardize(values: np.ndarray, axis: int) -> np.ndarray:
    return _to_length(values, axis, np.sqrt(values.shape[axis] - 1))


def _getz(values: np.ndarray) -> np.ndarray:
    values /= values.mean(axis=_EACH_SAMPLE, keepdims=True)
    return _to_length(values, _EACH_GENE, 1)


# Each overwrites the float64 array that it is given, and returns it.
NORMALIZATIONS: Mapping[str, Transform] = {
    "center": lambda x: _center(x, None),
    "center_genes": lambda x: _center(x, _EACH_GENE),
    "center_samples": lambda x: _center(x, _EACH_SAMPLE),
    "center_both": lambda x: _center(_center(x, _EACH_GENE), _EACH_SAMPLE),
    "standardize_genes": lambda x: _standardize(x, _EACH_GENE),
    "standardize_samples": lambda x: _standardize(x, _EACH_SAMPLE),
    "standardize_both": lambda x: _standardize(_standardize(x, _EACH_GENE), _EACH_SAMPLE),
    "getz": _getz,
}


def fold(matrix: Matrix, axis: int) -> Matrix:
    """Replace each row or column by two neighbours: its positive part, then its negative part."""
    pairs = np.arange(2 * matrix.shape[axis]).reshape(2, -1).T.ravel()
    if isinstance(matrix, np.ndarray):
        parts = np.concatenate([np.maximum(matrix, 0), np.maximum(-matrix, 0)], axis=axis)
    else:
        stack = sparse.hstack if axis else sparse.vstack
        parts = stack([matrix.maximum(0), (-matrix).maximum(0)], format="csr")
    return parts[:, pairs] if axis else parts[pairs]


def gene_deviations(matrix: Matrix) -> np.ndarray:
    """Return each gene's standard deviation (over n - 1), exactly 0 for a constant gene."""
    n_samples = matrix.shape[0]
    means = totals(matrix, axis=0) / n_samples
    if isinstance(matrix, np.ndarray):
        squares = sum(np.square(matrix[rows] - means).sum(0) for rows in row_slices(*matrix.shape))
    else:
        genes, n_genes = matrix.indices, matrix.shape[1]
        squares = np.bincount(genes, np.square(matrix.data - means[genes]), n_genes)
        squares += (n_samples - np.bincount(genes, minlength=n_genes)) * means**2
    deviations = np.sqrt(squares / max(n_samples - 1, 1))
    return np.where(deviations > _ROUNDING * means, deviations, 0)


def divide_genes(matrix: Matrix, scales: np.ndarray) -> Matrix:
    """Divide each gene of a float32 matrix by its scale, into a new matrix."""
    if isinstance(matrix, np.ndarray):
        return matrix / scales.astype(np.float32)
    values = matrix.data / scales.astype(np.float32)[matrix.indices]
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
