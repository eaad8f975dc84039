"""The leading singular vectors of a matrix that is known only by its products."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

Product = Callable[[np.ndarray], np.ndarray]


def randomized_svd(
    times: Product, transposed_times: Product, probes: np.ndarray, *, rank: int, n_power_steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, s and Vᵀ (Halko et al. 2011). `probes` are `rank` columns or more."""

    def orthonormal(vectors: np.ndarray) -> np.ndarray:
        return linalg.qr(vectors, mode="economic", check_finite=False)[0]

    basis = orthonormal(times(probes))
    for _ in range(n_power_steps):
        basis = orthonormal(times(transposed_times(basis)))
    left, values, right = np.linalg.svd(transposed_times(basis).T, full_matrices=False)
    return basis @ left[:, :rank], values[:rank], right[:rank]
