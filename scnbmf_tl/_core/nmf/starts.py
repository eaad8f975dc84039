"""Starting points. Each is a pair of arrays, rank x cells and rank x genes."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg

from .updates import CELLS, GENES, TINY, Array, Side

Start: TypeAlias = tuple[np.ndarray, np.ndarray]
Cross: TypeAlias = Callable[[Side, np.ndarray], Array]  # as `Products.cross`

_OVERSAMPLING = 4
_POWER_STEPS = 5
_LIFT = 0.3  # of what the entry would hold were the factor spread like the matrix's sums


class Margins(NamedTuple):
    """The sums of the matrix, all above zero."""

    cells: np.ndarray
    genes: np.ndarray


def random_start(margins: Margins, rank: int, rng: np.random.Generator) -> Start:
    """Draw uniform factors, scaled so that the fit has about the matrix's row and column sums."""
    scale = 2 / np.sqrt(rank * margins.cells.sum())
    usages, loadings = ((1 - rng.random((rank, len(sums)))) * sums * scale for sums in margins)
    return usages, loadings


def nndsvd_start(cross: Cross, n_genes: int, rank: int, rng: np.random.Generator) -> Start:
    """Keep the larger one-signed part of each singular pair (Boutsidis and Gallopoulos 2008)."""
    left, values, right = _leading_svd(cross, n_genes, rank, rng)

    def parts(signs: np.ndarray | int) -> Start:
        roots = signs * np.sqrt(values)[:, None]
        return np.maximum(roots * left, 0), np.maximum(roots * right, 0)

    def size(sign: int) -> np.ndarray:
        return np.prod([np.linalg.norm(side, axis=1) for side in parts(sign)], axis=0)

    return parts(np.where(size(1) >= size(-1), 1, -1)[:, None])


def lift_zeros(start: Start, margins: Margins) -> Start:
    """Replace zeros, which a multiplicative update could never move, by small values."""

    def lift(factors: np.ndarray, sums: np.ndarray) -> np.ndarray:
        sizes = factors.sum(axis=1, keepdims=True)
        sizes = np.where(sizes > 0, sizes, sizes.mean() or 1)
        return np.where(factors > TINY, factors, _LIFT * sizes * sums / sums.sum())

    return lift(start[0], margins.cells), lift(start[1], margins.genes)


def _leading_svd(
    cross: Cross, n_genes: int, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run subspace iteration (Halko et al. 2011) on the solver's products. Vectors are rows."""

    def multiply(side: int, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(cross(side, vectors[None]))[0]

    def orthonormal(vectors: np.ndarray) -> np.ndarray:
        return linalg.qr(vectors.T, mode="economic", check_finite=False)[0].T

    right = rng.standard_normal((rank + _OVERSAMPLING, n_genes), dtype=np.float32)
    for _ in range(_POWER_STEPS):
        left = orthonormal(multiply(CELLS, right))
        sketch = multiply(GENES, left)
        right = orthonormal(sketch)
    turn_left, values, turn_right = np.linalg.svd(sketch @ right.T, full_matrices=False)
    return (turn_left.T @ left)[:rank], values[:rank], (turn_right @ right)[:rank]
