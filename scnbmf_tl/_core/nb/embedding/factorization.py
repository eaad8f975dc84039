"""From a fitted model's own factors to those that users see."""

from typing import NamedTuple

import numpy as np

from ...groups import fill_up, top_up_groups
from ..model.parameters import GeneModel
from ..model.predictor import Design
from .clusters import damping
from .evidence import Verdict, judge
from .local import LocalCorrection, fit_local_correction
from .matching import Matching, match_batches
from .orientation import fold_change_axes, principal_axes, rounding_axes

# How much the directions of the corrections are shrunk in the end.
_DAMPING = 3.0
_MOST_REMATCHES = 3
# The correction is learnt from this many cells, and more if the batches are many.
_MOST_CELLS, _LEAST_CELLS_PER_BATCH = 8000, 300


class Factorization(NamedTuple):
    """A fit's cells and model in some axes, with the map that corrects its factors for batches."""

    free: np.ndarray  # factors, then the gene covariates' coefficients
    model: GeneModel
    correction: LocalCorrection | None = None

    @property
    def factors(self) -> np.ndarray:
        """The factors, before any correction."""
        return self.free[:, : self.model.n_comps]

    def corrected(self, factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Return any cells' factors with their batches' corrections taken off."""
        return factors - self.correction(factors, batches) if self.correction else factors

    def in_axes(self, origin: np.ndarray, axes: np.ndarray) -> "Factorization":
        """Return the same fit for the factors `(factors - origin) @ axes`."""
        return Factorization(
            np.hstack([(self.factors - origin) @ axes, self.free[:, self.model.n_comps :]]),
            self.model.in_axes(origin, axes),
            self.correction and self.correction.in_axes(origin, axes),
        )


def orient(fit: Factorization) -> Factorization:
    """Choose the axes with no regard to batches."""
    return fit.in_axes(*_choose_axes(fit.factors, fit.model.loadings, rotate=True))


def compare_batches(fit: Factorization, design: Design) -> tuple[np.ndarray, Verdict]:
    """Return clusters that span the batches, and what to do about each batch."""
    plain, is_linked = orient(fit), np.ones(design.n_batches, bool)
    clusters, is_matched = np.zeros(len(fit.free), int), np.zeros(len(fit.free), bool)
    # A false match pulls on the other batches' shifts, so those are found again without it.
    for _ in range(_MOST_REMATCHES):
        cells, n_linked = is_linked[design.batches], is_linked.sum()
        matching = _match(plain, design, cells)
        verdict = judge(matching, design.batches[cells], plain.model)
        is_linked &= verdict.is_linked
        clusters[cells], is_matched[cells] = matching.clusters, verdict.is_matched
        if is_linked.sum() in (0, n_linked):
            break
    return clusters, Verdict(verdict.strengths, is_linked, is_matched)


def correct_and_orient(
    fit: Factorization, design: Design, strengths: np.ndarray, *, rotate: bool
) -> Factorization:
    """Correct each batch by its strength, and choose axes whose distances suit clustering.

    Without `rotate` the factors are only centred and scaled.
    """
    if not strengths.any():
        return fit.in_axes(*_choose_axes(fit.factors, fit.model.loadings, rotate=rotate))
    origin, axes = _choose_axes(fit.factors, fit.model.loadings, rotate=True)
    plain, cells = fit.in_axes(origin, axes), fill_up(np.zeros(len(fit.free), bool), _MOST_CELLS, 0)
    cells = top_up_groups(cells, design.batches, _LEAST_CELLS_PER_BATCH, 0)
    cells &= strengths[design.batches] > 0
    matching = _match(plain, design, cells)
    correction, between = fit_local_correction(
        plain.factors[cells],
        design.batches[cells],
        matching,
        strengths=strengths,
        targets=strengths > 0,
    )
    plain = plain._replace(correction=correction)
    corrected = plain.corrected(plain.factors, design.batches)
    if not rotate:
        back = -origin @ axes, np.linalg.inv(axes)
        fit, corrected = plain.in_axes(*back), (corrected - back[0]) @ back[1]
        return fit.in_axes(*_choose_axes(corrected, fit.model.loadings, rotate=False))
    centred = corrected - (origin := corrected.mean(axis=0))
    # Where batches differ in their means, they also differ in ways that no displacement can remove.
    axes = damping(_DAMPING * between, matching.within)
    axes = axes @ rounding_axes(centred @ axes)
    return plain.in_axes(origin, axes @ principal_axes(centred @ axes, rotate=True))


def _match(fit: Factorization, design: Design, cells: np.ndarray) -> Matching:
    effects = design.effects_by_batch(fit.model.batch_effects.T)
    return match_batches(
        fit.factors[cells], design.batches[cells], fit.model, known_effects=effects
    )


def _choose_axes(
    factors: np.ndarray, loadings: np.ndarray, *, rotate: bool
) -> tuple[np.ndarray, np.ndarray]:
    centred = factors - (origin := factors.mean(axis=0))
    axes = fold_change_axes(centred, loadings, rotate=rotate)
    if rotate:
        axes = axes @ rounding_axes(centred @ axes)
    return origin, axes @ principal_axes(centred @ axes, rotate=rotate)
