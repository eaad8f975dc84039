"""Labelling and mapping cells by their nearest neighbours in a reference."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import NearestNeighbors

_N_NEIGHBOURS = 15
# At 0 a rare type is outvoted at its borders. At 1 it would annex its common neighbours' cells.
_BALANCE = 0.5


class Neighbours(NamedTuple):
    """For each cell, nearest first."""

    distances: np.ndarray
    positions: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Gaussian weights that add up to 1, and that fall most where the nearest stand out."""
        squares = self.distances**2 - self.distances[:, :1] ** 2
        weights = np.exp(-squares / (squares.mean(axis=1, keepdims=True) + 1e-30))
        return weights / weights.sum(axis=1, keepdims=True)


def find_neighbours(
    among: np.ndarray, cells: np.ndarray | None = None, n_neighbours: int = _N_NEIGHBOURS
) -> Neighbours:
    """Find the neighbours of `cells`, or by default each point's own among the others."""
    n_neighbours = min(n_neighbours, len(among) - (cells is None))
    search = NearestNeighbors(n_neighbors=n_neighbours, algorithm="brute")
    search.fit(among.astype(np.float32))
    return Neighbours(*search.kneighbors(None if cells is None else cells.astype(np.float32)))


def remoteness(found: Neighbours, own: Neighbours) -> np.ndarray:
    """Return how far cells are from their neighbours, over how far those are from their `own`."""
    spacings = own.distances.mean(axis=1)
    spacings = np.maximum(spacings, np.median(spacings) + 1e-30)
    return found.distances.mean(axis=1) / spacings[found.positions].mean(axis=1)


def vote(found: Neighbours, own: Neighbours, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's label, and the probability that it is right. Labels count from 0.

    The winner's share of the vote is calibrated on the reference's cells, each voted on by its
    `own` neighbours. New cells are harder, so the probability is never raised above that share.
    """
    balance = np.maximum(np.bincount(labels), _N_NEIGHBOURS) ** -_BALANCE

    def count(neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
        theirs = labels[neighbours.positions]
        weights = neighbours.weights * balance[theirs]
        starts = np.arange(0, theirs.size + 1, theirs.shape[1])
        votes = sparse.csr_array((weights.ravel(), theirs.ravel(), starts))
        votes.sum_duplicates()
        return votes.argmax(axis=1), votes.max(axis=1).toarray() / votes.sum(axis=1)

    (winners, shares), (own_winners, own_shares) = count(found), count(own)
    calibration = IsotonicRegression(out_of_bounds="clip").fit(own_shares, own_winners == labels)
    return winners, np.minimum(calibration.predict(shares), shares.clip(max=1))


def interpolate(found: Neighbours, places: np.ndarray) -> np.ndarray:
    """Average the neighbours' places on a map, leaving out those in another of its islands."""
    theirs = places[found.positions]
    weights = found.weights[..., None]
    estimate = (weights * theirs).sum(axis=1, keepdims=True)
    # Weiszfeld's iteration for the geometric median.
    for _ in range(8):
        distances = np.linalg.norm(theirs - estimate, axis=2, keepdims=True)
        pulls = weights / (distances + 0.01 * places.std() + 1e-30)
        estimate = (pulls * theirs).sum(axis=1, keepdims=True) / pulls.sum(axis=1, keepdims=True)
    return estimate[:, 0].astype(np.float32)
