"""Which genes have enough counts to test, and library sizes corrected for composition."""

import numpy as np

from .model_matrix import ModelMatrix

# Of the samples beyond the first few, only a share need express a gene (Chen et al. 2016).
_FEW_SAMPLES, _SHARE_OF_OTHERS = 10, 0.7
_TOTAL_PER_MIN_COUNT = 1.5
# The shares trimmed from each end (Robinson and Oshlack 2010).
_RATIO_TRIM, _ABUNDANCE_TRIM = 0.3, 0.05


def find_expressed(counts: np.ndarray, model: ModelMatrix, min_count: float) -> np.ndarray:
    """Mark the genes that reach `min_count`, scaled to the median depth, in enough samples.

    Enough is the size of the smallest condition or, in any design, 1 over the largest leverage.
    """
    n_samples = 1 / model.leverages().max()
    library_sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    enough = counts >= min_count * (library_sizes / np.median(library_sizes))[:, None]
    needed = min(n_samples, _FEW_SAMPLES + _SHARE_OF_OTHERS * (n_samples - _FEW_SAMPLES))
    is_common = enough.sum(axis=0) >= needed - 1e-9
    return is_common & (totals >= _TOTAL_PER_MIN_COUNT * min_count) & (totals > 0)


def tmm_library_sizes(counts: np.ndarray) -> np.ndarray:
    """Return each sample's total times its trimmed mean of M-values (TMM).

    If a few genes take many more reads in one sample, all others seem to fall. The factor that
    undoes this is the typical gene's ratio to a reference sample.
    """
    totals = np.maximum(counts.sum(axis=1), 1)
    quartiles = np.quantile(counts, 0.75, axis=1) / totals
    if np.median(quartiles) > 0:
        reference = counts[np.abs(quartiles - quartiles.mean()).argmin()]
    else:
        reference = counts[np.sqrt(counts).sum(axis=1).argmax()]
    logs = np.array([_trimmed_log_ratio(np.stack([sample, reference])) for sample in counts])
    return totals * 2 ** (logs - logs.mean())


def _trimmed_log_ratio(pair: np.ndarray) -> float:
    library_sizes = pair.sum(axis=1, keepdims=True)
    pair = pair.compress(pair.all(axis=0), axis=1)
    shares = pair / library_sizes
    ratios, abundances = np.log2(shares[0] / shares[1]), np.log2(shares).mean(axis=0)
    if not np.any(np.abs(ratios) > 1e-6):
        return 0
    kept = _is_central(ratios, _RATIO_TRIM) & _is_central(abundances, _ABUNDANCE_TRIM)
    variances = (1 / pair - 1 / library_sizes).sum(axis=0)
    return np.average(ratios[kept], weights=1 / variances[kept]) if kept.any() else 0


def _is_central(values: np.ndarray, trim: float) -> np.ndarray:
    n_trimmed = int(trim * len(values))
    return _is_above_lowest(values, n_trimmed) & _is_above_lowest(-values, n_trimmed)


def _is_above_lowest(values: np.ndarray, n_lowest: int) -> np.ndarray:
    """Mark the values whose rank is at least `n_lowest` + 1. Tied values share their mean rank."""
    edge = np.partition(values, n_lowest)[n_lowest]
    rank_of_edge = (np.count_nonzero(values < edge) + np.count_nonzero(values <= edge) + 1) / 2
    return values >= edge if rank_of_edge >= n_lowest + 1 else values > edge
