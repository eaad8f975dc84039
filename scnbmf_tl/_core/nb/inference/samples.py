"""Which cells each stage of a fit takes."""

import numpy as np
from scipy import sparse

from ...groups import fill_up, first_cells_with, top_up_groups
from ..model.predictor import Design
from .stages import Stage

# Up to twice this many cells are fitted in one stage.
_PILOT_CELLS = 3072
_LEAST_CELLS_PER_BATCH = 50
# Up to this many cells, all are fitted in the end. A search for outliers would cost more.
_WHOLE_CELLS = 25_000
_MOST_OUTLIERS, _MOST_OUTLIER_SHARE = 1000, 0.1
_LEAST_CELLS = 14_000
# The share of the explained deviance that may be lost, on other cells, by fitting only a sample.
_MOST_LOSS = 0.008


def outliers_wanted(n_sampled: int, n_cells: int) -> int:
    """Say how many of the worst explained cells should join a fit that has a sample of them all."""
    if n_sampled == n_cells <= _WHOLE_CELLS:
        return 0
    return int(min(_MOST_OUTLIERS, _MOST_OUTLIER_SHARE * n_sampled))


def choose_pilot(counts: sparse.csr_array, design: Design, seed: int, *, room: int) -> np.ndarray:
    """Mark random cells, with some of each batch and one at least for each gene.

    `room` is how many cells to leave out at least, for outliers to take their place.
    """
    n_cells = counts.shape[0]
    size = n_cells - room if n_cells <= 2 * _PILOT_CELLS else _PILOT_CELLS
    if size == n_cells:
        return np.ones(n_cells, bool)
    chosen = represent_design(fill_up(np.zeros(n_cells, bool), size, seed), design, seed)
    return chosen | first_cells_with(counts, chosen, np.ones(counts.shape[1], bool))


def represent_design(chosen: np.ndarray, design: Design, seed: int) -> np.ndarray:
    """Mark more cells, until there are some of each batch, and each covariate's extremes."""
    chosen = top_up_groups(chosen, design.batches, _LEAST_CELLS_PER_BATCH, seed)
    chosen[design.covariates.argmin(axis=0)] = chosen[design.covariates.argmax(axis=0)] = True
    return chosen


def cells_needed(pilot: Stage) -> int:
    """Return the number of cells past which the genes' parameters hardly improve.

    Estimating d parameters from n cells costs each other cell d / n of deviance, as in Akaike's
    criterion. Weak structure therefore needs more cells than strong structure does.
    """
    last, losses = pilot.last, pilot.history.losses
    # A parameter that its prior holds in place counts for less than one.
    n_parameters = (last.estimate.gene_variances * last.sums.weighted_squares).sum()
    explained = 2 * (losses[0] - losses[-1]) / pilot.job.blocks.n_cells
    return int(max(n_parameters / max(_MOST_LOSS * explained, 1e-6), _LEAST_CELLS))
