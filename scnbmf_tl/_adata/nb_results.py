"""A stored negative binomial fit, and the distribution that its slots describe."""

from typing import NamedTuple

import numpy as np
from anndata import AnnData

from .results import StoredFit, read_fit


class StoredNB(NamedTuple):
    """The slots of a `tl.nbmf` fit, for all of an AnnData's cells and genes."""

    stored: StoredFit
    used_cells: np.ndarray
    offsets: np.ndarray
    intercepts: np.ndarray
    dispersions: np.ndarray

    def means(self, cells: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return the fitted means of the cells and genes at these positions."""
        logs = self.stored.factors[cells] @ self.stored.loadings[genes].T
        logs += self.offsets[cells, None] + self.intercepts[genes]
        return np.exp(logs, out=logs)

    def zero_probabilities(self, means: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return the chance of a zero at each of these genes' `means`."""
        dispersions = self.dispersions[genes].astype(means.dtype)
        return np.exp(-np.log1p(dispersions * means) / dispersions)


def read_nb_fit(adata: AnnData, key: str) -> StoredNB:
    """Find a `tl.nbmf` fit."""
    fit = read_fit(adata, key, ["nbmf"])
    return StoredNB(
        fit,
        *(adata.obs[fit.slots.column(name)].to_numpy() for name in ("used", "offset")),
        *(adata.var[fit.slots.column(name)].to_numpy() for name in ("intercept", "dispersion")),
    )
