"""Choosing a rank by how well it predicts a block of cells x genes that the fit never saw.

Thinning each count instead would leave its overdispersion in both parts, and spare factors would be
rewarded for learning it. Here a held-out cell is placed by some genes and judged on the rest.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .blocks import totals

N_FOLDS = 4
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 2000
# A rank is as good as the best if it is behind by less than so many standard errors, or by less
# than this share of all that the best gains over no factors.
_STANDARD_ERRORS, _NEGLIGIBLE_GAIN = 1, 0.005
_CLEAR_LEAD = 3  # standard errors by which the best rank must beat the baseline
_ROUNDING = 1e-6


class Comparison(NamedTuple):
    """The ranks' held-out errors."""

    error: np.ndarray  # the mean over cells
    explained: np.ndarray  # the share of the baseline's error that is gone
    standard_error: np.ndarray  # of `explained`'s distance from the best rank's
    suggested: int | None  # None if no rank clearly beats the baseline


def steady_sizes(counts: sparse.csr_array) -> np.ndarray:
    """Measure each cell's depth with genes weighted by their mean over their variance.

    A plain total gives away the count of a high, noisy gene, so a factor could predict that gene
    from the others even if all are independent.
    """
    means = totals(counts, axis=0) / counts.shape[0]
    variances = totals(counts.power(2), axis=0) / counts.shape[0] - means**2
    return counts @ (means / np.maximum(variances, means))


def hold_out_cells(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark random cells, leaving the fit one of each level of the cells x categories `levels`."""
    order = rng.permutation(len(levels))
    is_spare = np.ones(len(levels), dtype=bool)
    for codes in levels[order].T:
        is_spare[np.unique(codes, return_index=True)[1]] = False
    n_held = min(round(_HELD_OUT_SHARE * len(levels)), _MOST_HELD_OUT)
    return np.isin(np.arange(len(levels)), order[is_spare][:n_held])


def gene_folds(n_genes: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the genes to show and to predict. Folds are of one size, so they compile once."""
    for hidden in rng.permutation(n_genes)[n_genes % N_FOLDS :].reshape(N_FOLDS, -1):
        yield np.delete(np.arange(n_genes), hidden), np.sort(hidden)


def compare_ranks(ranks: Sequence[int], errors: np.ndarray, baseline: np.ndarray) -> Comparison:
    """Suggest the smallest rank that is as good as the best, from ranks x cells `errors`."""
    means, null = errors.mean(axis=1), max(baseline.mean(), np.finfo(float).tiny)
    best = means.argmin()
    # Cells differ far more than ranks do, so each cell is compared with itself.
    behind = np.vstack([errors, baseline]) - errors[best]
    spreads = behind.std(axis=1, ddof=1) / np.sqrt(len(baseline))
    slack = np.maximum(_STANDARD_ERRORS * spreads, _NEGLIGIBLE_GAIN * (null - means[best]))
    is_as_good = behind.mean(axis=1) <= slack
    has_structure = behind[-1].mean() > max(_CLEAR_LEAD * spreads[-1], _ROUNDING * null)
    suggested = int(ranks[is_as_good.argmax()]) if has_structure else None
    return Comparison(means, 1 - means / null, spreads[:-1] / null, suggested)
