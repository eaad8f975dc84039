"""Adapting to a query's batches, with the reference held fixed.

The reference's landmarks stand for one more batch, which the others are matched with and moved to.
The factors show only part of a batch's effect, since they were fitted without it. The rest is in
the genes' residuals, and counts as evidence too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..blocks import row_slices
from ..neighbours import find_neighbours
from ..threads import single_threaded_blas
from .embedding.clusters import indicators
from .embedding.evidence import judge
from .embedding.landmarks import Landmarks
from .embedding.local import LocalCorrection, fit_local_correction
from .embedding.matching import Matching, match_batches
from .inference.batch_effects import shrunken_log_ratios
from .inference.projection import place_cells
from .model.parameters import GeneModel
from .model.predictor import Design
from .novelty import score_novelty

SAMPLE_CELLS = 3000
# With fewer cells, a batch effect can't be told from the cells' own variation.
_LEAST_CELLS = 20
# Residuals count as evidence only beyond this many standard deviations of their χ².
_CHANCE = 6.0
# Of two shifts that match equally well, as they may for a sorted query, the smaller is taken.
_SHIFT_PENALTY = 0.035


class Adaptation(NamedTuple):
    """What was learnt of each of the query's batches."""

    effects: np.ndarray  # batches x genes
    correction: LocalCorrection | None  # to be applied after any that the reference has
    matched_shares: np.ndarray
    is_linked: np.ndarray
    novelty: np.ndarray  # of the sample's cells
    # Given the sample's embedding, learns to remove what the cells' own counts bring back into it.
    realign: Callable[[np.ndarray], LocalCorrection]


class _ResidualSums(NamedTuple):
    """Sums over each batch's cells, as batches x genes."""

    observed: np.ndarray  # counts, each weighted by 1 / (1 + φμ) as in the score
    expected: np.ndarray  # the same of their means, which is the information
    n_cells: np.ndarray

    def log_ratios(self) -> np.ndarray:
        """Return what to add to each batch's effects."""
        return shrunken_log_ratios(self.observed / self.expected, self.expected)


@single_threaded_blas()
def adapt(
    counts: sparse.csr_array,
    design: Design,
    model: GeneModel,
    *,
    landmarks: Landmarks,
    n_reference_cells: int,
    known_correction: LocalCorrection | None,
    known_batches: np.ndarray,
    mesh: Mesh,
) -> Adaptation | None:
    """Learn from a sample of the query. Each batch's last level is its own, with no effect yet.

    `known_batches` are the rows of the reference's `known_correction` for the design's batches.
    The `landmarks` have factors, then the embedding.
    Nothing is learnt if the model's means overflow.
    """
    references, embedded = np.hsplit(landmarks.draw(max(counts.shape[0], 1000)), 2)
    n_comps = model.n_comps
    batches = np.concatenate([design.batches, np.full(len(references), design.n_batches)])
    is_reference, n_cells = np.arange(design.n_batches + 1) == design.n_batches, counts.shape[0]

    def with_effects(effects: np.ndarray) -> GeneModel:
        all_effects = model.batch_effects.copy()
        all_effects[:, design.levels[:, -1]] = effects.T
        return model._replace(batch_effects=all_effects)

    def place(model: GeneModel) -> np.ndarray:
        # With the deviance, the compiled program is the one that will place all cells.
        return place_cells(counts, design, model, mesh, with_deviance=True).free

    def corrected(free: np.ndarray) -> np.ndarray:
        factors = free[:, :n_comps].astype(np.float64)
        if known_correction:
            factors -= known_correction(factors, known_batches[design.batches])
        return factors

    def match(
        free: np.ndarray, effects: np.ndarray, starts: list[bool]
    ) -> tuple[np.ndarray, Matching]:
        points, known = np.vstack([corrected(free), references]), np.pad(effects, [(0, 1), (0, 0)])
        found = [
            match_batches(points, batches, model, known_effects=known, from_means=from_means)
            for from_means in starts
        ]
        return points, min(found, key=lambda each: _mismatch(each, points, batches))

    def realign(embedding: np.ndarray) -> LocalCorrection:
        unshifted = matching._replace(shifts=0 * matching.shifts)
        points = np.vstack([embedding, embedded])
        return fit_local_correction(
            points, batches, unshifted, strengths=strengths, targets=is_reference
        )[0]

    free = place(model)
    if not np.isfinite(free).all():
        return None
    residuals = _sum_residuals(counts, design, model, free, np.ones(n_cells))
    effects = residuals.log_ratios()
    unseen = _unseen_separation(residuals, n_reference_cells)
    placed = place(with_effects(effects)) if unseen.any() else free
    # The factors can mistake part of a strong effect for another type, so the nearest may be wrong.
    starts = [False, True] if unseen.any() else [False]
    points, matching = match(placed, effects, starts)
    verdict = judge(
        matching,
        batches,
        model,
        effects=np.pad(effects, [(0, 1), (0, 0)]),
        unseen=np.pad(unseen, (0, 1)),
        anchor=design.n_batches,
    )
    strengths = verdict.strengths * np.append(residuals.n_cells >= _LEAST_CELLS, False)
    is_matched, correction = verdict.is_matched[:n_cells], None
    if strengths.any():
        placed[:, :n_comps] -= (matching.shifts - matching.shifts[-1])[design.batches]
        residuals = _sum_residuals(counts, design, with_effects(effects), placed, is_matched)
        effects = (effects + residuals.log_ratios()) * strengths[:-1, None]
        free = place(with_effects(effects))
        points, matching = match(free, effects, [False])
        correction, _ = fit_local_correction(
            points, batches, matching, strengths=strengths, targets=is_reference
        )
    else:
        effects = 0 * effects
    shifted = corrected(free) - (correction.shifts[design.batches] if correction else 0)
    sizes = np.bincount(design.batches, minlength=design.n_batches)
    return Adaptation(
        effects,
        correction,
        matched_shares=np.bincount(design.batches, is_matched, len(sizes)) / np.maximum(sizes, 1),
        is_linked=verdict.is_linked[:-1] | (sizes < _LEAST_CELLS),
        novelty=score_novelty(
            counts, design, with_effects(effects), free=free, shifted=shifted, references=references
        ),
        realign=realign,
    )


def _mismatch(matching: Matching, points: np.ndarray, batches: np.ndarray) -> float:
    """Return how far the shifted query lies from the reference, with a penalty on the shifts."""
    shifts, is_query = matching.shifts - matching.shifts[-1], batches < batches[-1]
    shifted = points[is_query] - shifts[batches[is_query]]
    squares = find_neighbours(points[~is_query], shifted, 1).distances ** 2
    return squares.mean() + _SHIFT_PENALTY * (shifts[batches[is_query]] ** 2).sum(axis=1).mean()


def _sum_residuals(
    counts: sparse.csr_array, design: Design, model: GeneModel, free: np.ndarray, used: np.ndarray
) -> _ResidualSums:
    by_batch = indicators(design.batches, design.n_batches, used.astype(np.float32))
    observed, expected = np.full((2, design.n_batches, counts.shape[1]), 1e-12)
    family = model.family.narrowed()
    for rows in row_slices(counts.shape[0], counts.shape[1], 2**18):
        means = model.means(free[rows], design.of_cells(rows))
        expected += by_batch[:, rows] @ family.information(means)
        observed += by_batch[:, rows] @ family.score(counts[rows].toarray(), means)
    return _ResidualSums(np.maximum(observed + expected, 0), expected, by_batch.sum(axis=1))


def _unseen_separation(residuals: _ResidualSums, n_reference_cells: int) -> np.ndarray:
    """Return the squared length of each batch's mean residual, in units of one cell's noise."""
    # The 1 keeps a single count of a rare gene from passing for an effect.
    chi_squared = ((residuals.observed - residuals.expected) ** 2 / (residuals.expected + 1)).sum(1)
    n_genes = (residuals.expected / (residuals.expected + 1)).sum(axis=1)
    excess = (chi_squared - n_genes - _CHANCE * np.sqrt(2 * n_genes)) / np.maximum(
        residuals.n_cells, 1
    )
    # The reference's own estimates are this far off.
    return np.maximum(excess - n_genes / n_reference_cells, 0)
