"""A start for the factors: principal components of the log-normalised counts."""

import numpy as np
from scipy import linalg, sparse

_SPARE_DIRECTIONS = 8
_POWER_STEPS = 1


def principal_components(
    counts: sparse.csr_array, depths: np.ndarray, n_comps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return factors with a mean square of 1, and the mean square of each one's loadings.

    `depths` average 1. The SVD is randomized (Halko et al. 2011) and centres the genes implicitly,
    so the matrix stays sparse.
    """
    n_cells, rng = counts.shape[0], np.random.default_rng(seed)
    logged = np.repeat((1 / depths).astype(np.float32), np.diff(counts.indptr))
    logged *= counts.data
    matrix = sparse.csr_array(
        (np.log1p(logged, out=logged), counts.indices, counts.indptr), counts.shape
    )

    def centred_basis(vectors: np.ndarray) -> np.ndarray:
        # Against vectors that sum to zero, a matrix acts as if its columns were centred.
        basis = linalg.qr(vectors - vectors.mean(axis=0), mode="economic", check_finite=False)[0]
        return np.ascontiguousarray(basis - basis.mean(axis=0))

    width = min(n_comps + _SPARE_DIRECTIONS, *counts.shape)
    basis = centred_basis(matrix @ rng.standard_normal((counts.shape[1], width), np.float32))
    for _ in range(_POWER_STEPS):
        basis = centred_basis(matrix @ (matrix.T @ basis))
    reduced = (matrix.T @ basis).astype(np.float64)
    squares, rotation = np.linalg.eigh(reduced.T @ reduced)
    leading = slice(None, -n_comps - 1, -1)
    return basis @ rotation[:, leading] * np.sqrt(n_cells), squares[leading] / np.prod(counts.shape)
