"""The exact mean and variance of the unit deviance, which is far from χ² when counts are small."""

from functools import cache

import numpy as np

from ..model.family import Family, saturated_log_likelihood

MIN_DISPERSION = 0.01
MAX_DISPERSION = 102.4

_LOG_MEANS = np.linspace(np.log(1e-8), np.log(1e8), 161)
_LOG_DISPERSIONS = np.linspace(np.log(MIN_DISPERSION), np.log(MAX_DISPERSION), 28)
# Larger counts are summed in bins 10% wide, which is their standard deviation at `MIN_DISPERSION`.
_EXACT_COUNTS = 10
_LARGEST_COUNT = 4e11
# Counts beyond this have no weight, and exp is slow when it underflows.
_LARGEST_DEVIANCE = 400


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
    for dispersion in np.exp(_LOG_DISPERSIONS):
        # A count's probability is that under the saturated model, times exp(-deviance / 2).
        saturated = widths * np.exp(np.append(0, saturated_log_likelihood(counts[1:], dispersion)))
        deviance = np.minimum(Family(dispersion).deviance(counts, means), _LARGEST_DEVIANCE)
        ratio = np.exp(-deviance / 2)
        sums = [(ratio * deviance**power) @ saturated for power in range(3)]
        moments.append([sums[1] / sums[0], sums[2] / sums[0]])
    mean, square = np.ascontiguousarray(np.transpose(moments, (1, 2, 0)))
    scale = 2 * mean / (square - mean**2)
    return np.log(scale), np.log(scale * mean)
