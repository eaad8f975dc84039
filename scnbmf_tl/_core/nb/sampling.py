"""Drawing sparse negative binomial counts."""

import numpy as np
from scipy import sparse


def draw_counts(
    rng: np.random.Generator, means: np.ndarray, dispersions: np.ndarray, dropout: float
) -> sparse.csr_array:
    """Draw cells x genes counts, then set each to zero with probability `dropout`.

    A count is the number of events up to time `mean` in a Poisson process whose rate is gamma with
    mean 1. Drawing the wait for the first event settles the zeros at one random number each.
    """
    draws = rng.standard_exponential(means.shape, dtype=means.dtype).ravel()
    entries = np.flatnonzero(draws < means.ravel())  # a wait is never shorter than its draw
    dispersion = np.maximum(dispersions, 1e-12)[entries % means.shape[1]]
    growth = np.minimum(dispersion * draws[entries], 700)  # past this, exp overflows
    time_left = means.ravel()[entries] - np.expm1(growth) / dispersion
    seen = (time_left > 0) & (rng.random(len(entries)) >= dropout)
    dispersion, growth, time_left = dispersion[seen], growth[seen], time_left[seen]
    rates = rng.gamma(1 / dispersion + 1, dispersion * np.exp(-growth))  # given that wait
    counts = (1 + rng.poisson(rates * time_left)).astype(np.float32)
    rows, columns = (index.astype(np.int32) for index in np.divmod(entries[seen], means.shape[1]))
    return sparse.csr_array((counts, (rows, columns)), means.shape)
