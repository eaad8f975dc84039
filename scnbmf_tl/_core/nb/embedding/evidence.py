"""Judging whether a batch's shift is technical, or only makes two different types coincide.

One shift can lay any type on any other. It is believed if several distinct types show it. If only
one does, the shift must be larger than the gap between related types, and smaller than the gap
between unrelated ones.
"""

from typing import NamedTuple

import numpy as np

from ..model.parameters import GeneModel
from .matching import Matching, comparable_cells, evidence_of, hellinger

# A cluster shows a shift if its parts lie apart by about that much along it.
_MOST_DISAGREEMENT = 0.7
# Clusters are of several types if they spread this many times as much as one cluster does.
_SEVERAL_TYPES = 5.0
# Fewer cells than this may show a shift by chance.
_LEAST_CELLS = 5
# Related types lie apart by less than this many variances of the cells' log fold changes along the
# line between them. Unrelated ones differ by more than this squared Hellinger distance.
_RELATED_SEPARATION, _UNRELATED_HELLINGER = 5.0, 0.1
# With less separation than this a batch lies among the others, even if its shift isn't believed.
_APART = 7.5


class Verdict(NamedTuple):
    """What to do about each batch."""

    strengths: np.ndarray  # how far to correct it, from 0 to 1
    is_linked: np.ndarray  # whether it shares a type with another
    is_matched: np.ndarray  # for each cell: whether it has counterparts in another batch


def judge(
    matching: Matching,
    batches: np.ndarray,
    model: GeneModel,
    *,
    effects: np.ndarray | float = 0,
    unseen: np.ndarray | float = 0,
    anchor: int | None = None,
) -> Verdict:
    """Weigh each batch's shift.

    Batches may also have `effects` on genes that the factors can't show, with `unseen` separation.
    An `anchor` is a batch that stays where it is.
    """
    gaps, separation = matching.gaps, matching.separation + unseen
    partners, comparable = _partners(matching)
    own = matching.parts.means - matching.shifts
    along = np.einsum("jbk,bk->jb", own - partners, gaps) / ((gaps**2).sum(axis=1) + 1e-30)
    # A type's disagreement is weighed against the whole effect, and not just the part that shows.
    along *= matching.separation / (separation + 1e-30)
    has_partners = comparable > 0.5
    witnesses = comparable * has_partners * (np.abs(along) < _MOST_DISAGREEMENT)
    weights = witnesses / np.maximum(witnesses.sum(axis=0), 1e-30)
    centres = np.einsum("jb,jbk->bk", weights, partners)
    spreads, minority = _shared_spread(own - centres, partners - centres, weights)
    is_believed = spreads > _SEVERAL_TYPES * np.linalg.eigvalsh(matching.within)[-1]
    is_believed &= minority * witnesses.sum(axis=0) >= _LEAST_CELLS

    loadings = model.loadings - model.loadings.mean(axis=0)
    directions = gaps @ (loadings.T @ loadings)
    variances = (directions @ matching.biology * directions).sum(axis=1) + 1e-30
    is_distinct = (directions * gaps).sum(axis=1) ** 2 / variances + unseen > _RELATED_SEPARATION
    logs = model.intercepts + (centres + matching.shifts) @ loadings.T
    is_mild = hellinger(logs + effects, logs - gaps @ loadings.T) < _UNRELATED_HELLINGER
    is_believed |= is_distinct & is_mild & (witnesses.sum(axis=0) >= _LEAST_CELLS)

    is_linked = has_partners.any(axis=0) & (is_believed | (separation < _APART))
    is_linked &= is_linked.sum() > 1 or anchor is not None
    evidence = evidence_of(separation) * is_believed * is_linked
    # A batch that happens to lie at the average is corrected along with the others.
    strengths = np.maximum(evidence, evidence[batches[batches != anchor]].mean()) * is_linked
    return Verdict(strengths, is_linked, (has_partners * is_linked)[matching.clusters, batches])


def _shared_spread(
    own: np.ndarray, partners: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest variance that a batch's parts share with their partners.

    Also return about what share of the cells it rests on, which is the inverse of the kurtosis.
    """
    shared = (weights[..., None] * partners).transpose(1, 2, 0) @ own.swapaxes(0, 1)
    spreads, axes = np.linalg.eigh((shared + shared.swapaxes(1, 2)) / 2)
    squares = np.einsum("jbk,bk->jb", partners, axes[..., -1]) ** 2
    second, fourth = ((weights * squares**power).sum(axis=0) for power in (1, 2))
    return spreads[:, -1], second**2 / (fourth + 1e-300)


def _partners(matching: Matching) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the other batches beside each part, and how many cells can be compared.

    Other batches count by the squared distance between their shifts and this one's. So the samples
    of one study can't vouch for the shift between studies.
    """
    parts, shifts = matching.parts, matching.shifts
    squares, ones = (shifts**2).sum(axis=1), np.ones(len(shifts))
    floor = 1e-6 * squares.mean() + 1e-12
    # floor + |a - b|² as a product of two thin matrices, to stay linear in the batches.
    left = np.column_stack([squares + floor, ones, -2 * shifts])
    right = np.column_stack([ones, squares, shifts])

    def over_others(values: np.ndarray) -> np.ndarray:
        return left @ (right.T @ values) - floor * values

    sizes = parts.sizes[..., None]
    totals, weights = sizes.sum(axis=0), np.maximum(over_others(sizes), 1e-6 * floor)
    others = weights * (totals.sum() - totals) / np.maximum(over_others(totals), floor)
    others = np.minimum(others, sizes.sum(axis=1, keepdims=True) - sizes)
    means = over_others(sizes * (parts.means - shifts)) / weights * (others > 0)
    return means, comparable_cells(parts.sizes, others[..., 0])
