"""Starting points. Each is a pair of arrays, rank x cells and rank x genes."""

from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..blocks import Matrix
from .updates import TINY

Start: TypeAlias = tuple[np.ndarray, np.ndarray]

_OVERSAMPLING = 4
_POWER_STEPS = 4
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


def nndsvd_start(matrix: Matrix, rank: int, rng: np.random.Generator) -> Start:
    """Keep the larger one-signed part of each singular pair (Boutsidis and Gallopoulos 2008)."""
    left, values, right = randomized_svd(
        matrix,
        rank,
        n_oversamples=_OVERSAMPLING,
        n_iter=_POWER_STEPS,
        random_state=rng.integers(2**32),
    )

    def parts(signs: np.ndarray | int) -> Start:
        roots = signs * np.sqrt(values)[:, None]
        return np.maximum(roots * left.T, 0), np.maximum(roots * right, 0)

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
