"""The exact mean and variance of the unit deviance, which is far from χ² when counts are small."""

from functools import cache

import numpy as np
from scipy.special import betaln

MIN_DISPERSION = 0.01
MAX_DISPERSION = 102.4

_LOG_MEANS = np.linspace(np.log(1e-8), np.log(1e8), 161)
_LOG_DISPERSIONS = np.linspace(np.log(MIN_DISPERSION), np.log(MAX_DISPERSION), 28)
# Larger counts are summed in bins of relative width 1/10, the spread at the smallest dispersion.
_EXACT_COUNTS = 10
_LARGEST_COUNT = 4e11


def deviance_moments(means: np.ndarray, dispersions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `scale` and `df` such that scale x unit deviance has the two moments of a χ²(df).

    The arguments broadcast. Means must be positive, and dispersions count as lying between
    `MIN_DISPERSION` and `MAX_DISPERSION`. The adjustment is that of edgeR 4 (Chen et al. 2024).
    """
    # Below the table both results are close to powers of the mean, so its edge is extended.
    row, down = _locate(np.minimum(np.log(means), _LOG_MEANS[-1]), _LOG_MEANS)
    bounded = np.clip(dispersions, MIN_DISPERSION, MAX_DISPERSION)
    column, across = _locate(np.log(bounded), _LOG_DISPERSIONS)
    corner = row * len(_LOG_DISPERSIONS) + column

    def interpolate(table: np.ndarray) -> np.ndarray:
        upper, lower = (
            table.take(left) * (1 - across) + table.take(left + 1) * across
            for left in (corner, corner + len(_LOG_DISPERSIONS))
        )
        return np.exp(upper + down * (lower - upper))

    log_scale, log_df = _tables()
    return interpolate(log_scale), interpolate(log_df)


def misfit(
    counts: np.ndarray, means: np.ndarray, sizes: np.ndarray, cells: np.ndarray | float = 1
) -> np.ndarray:
    """Return the part of the negative log-likelihood that depends on the mean.

    `counts` may be summed over several `cells` with the same mean. The unit deviance is twice the
    excess over `misfit(counts, counts, sizes)`.
    """
    means = np.maximum(means, 1e-100, dtype=np.float64)
    ratio = means / sizes
    # log1p takes three times as long, and sizes of at most 100 don't need its digits.
    return counts * np.log(1 + 1 / ratio) + cells * sizes * np.log(1 + ratio)


def _locate(values: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    position = (values - grid[0]) / (grid[1] - grid[0])
    index = np.clip(position, 0, len(grid) - 2).astype(np.intp)
    return index, position - index


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Tabulate log scale and log df, as means x dispersions, by summing over the mass function."""
    step = 1 / _EXACT_COUNTS
    binned = np.exp(np.arange(np.log(_EXACT_COUNTS - 0.5) + step / 2, np.log(_LARGEST_COUNT), step))
    counts = np.concatenate([np.arange(_EXACT_COUNTS), binned])
    widths = np.concatenate([np.ones(_EXACT_COUNTS), binned * step])
    means = np.exp(_LOG_MEANS)[:, None]
    moments = []
    for size in np.exp(-_LOG_DISPERSIONS):
        least = misfit(counts, counts, size)
        # Each count's mass when the mean equals it. The deviance measures the fall from there.
        peak = widths * np.exp(-betaln(size, counts + 1) - least) / (counts + size)
        half = np.minimum(misfit(counts, means, size) - least, 200)  # exp is slow to underflow
        fall = np.exp(-half)
        total, weighted = fall @ peak, fall * half
        moments.append([2 * (weighted @ peak) / total, 4 * ((weighted * half) @ peak) / total])
    mean, square = np.ascontiguousarray(np.transpose(moments, (1, 2, 0)))
    scale = 2 * mean / (square - mean**2)
    return np.log(scale), np.log(scale * mean)
