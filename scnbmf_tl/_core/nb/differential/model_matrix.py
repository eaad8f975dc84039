"""The model matrix of a regression on samples, and least squares on it with weights for each gene.

The factor with most levels, such as the donor of a paired design, gets no columns. Its levels are
blocks, and centring within them has the same effect as fitting them (the Frisch-Waugh-Lovell
theorem). So time grows in proportion to the samples, where it would grow with the donors cubed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

# Columns are standardised, so what is left of one below this length is rounding error.
_LEAST_LENGTH = 1e-6
# Keeps XᵀWX invertible when some means are near zero.
_LEAST_WEIGHT = 1e-9


class ModelMatrix(NamedTuple):
    """The log means that a model allows: a value for each block, plus a mix of the columns."""

    blocks: np.ndarray  # each sample's, counted from 0
    indicators: sparse.csr_array  # blocks x samples
    columns: np.ndarray  # samples x columns; orthonormal, and centred within blocks

    @property
    def rank(self) -> int:
        """The number of coefficients that can be estimated."""
        return self.indicators.shape[0] + self.columns.shape[1]

    def leverages(self) -> np.ndarray:
        """Return each sample's share in its own fitted value, under ordinary least squares."""
        return weigh(self, np.ones((len(self.blocks), 1))).leverages().ravel()

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return what ordinary least squares leaves of each column of `values`."""
        means = (self.indicators @ values) / self.indicators.sum(axis=1)[:, None]
        return values - means[self.blocks] - self.columns @ (self.columns.T @ values)


def build_model_matrix(
    n_samples: int, factors: Sequence[np.ndarray], numbers: Sequence[np.ndarray]
) -> ModelMatrix:
    """Span an intercept, `factors` and `numbers`. Terms that follow from others add nothing."""
    codes = [np.unique(factor, return_inverse=True)[1] for factor in factors]
    blocks, *others = sorted([*codes, np.zeros(n_samples, int)], key=_n_levels, reverse=True)
    indicators = sparse.eye_array(_n_levels(blocks), format="csr")[:, blocks]
    model = ModelMatrix(blocks, indicators, np.empty((n_samples, 0)))
    columns = np.column_stack(
        [model.columns]
        + [factor[:, None] == np.arange(1, _n_levels(factor)) for factor in others]
        + [(values - values.mean()) / values.std() for values in numbers if len(set(values)) > 1]
    )
    basis, lengths, _ = np.linalg.svd(model.residuals(columns), full_matrices=False)
    return model._replace(columns=basis[:, lengths > _LEAST_LENGTH])


def _n_levels(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1


class WeightedModel(NamedTuple):
    """The model matrix X with each gene's weights W, ready to solve XᵀWX."""

    model: ModelMatrix
    weights: np.ndarray  # samples x genes
    block_weights: np.ndarray  # blocks x genes
    centred: np.ndarray  # genes x columns x samples: less their weighted means within blocks
    gram: np.ndarray  # genes x columns x columns: XᵀWX of the centred columns

    def solve(self, weighted_values: np.ndarray) -> np.ndarray:
        """Return X (XᵀWX)⁻¹ Xᵀ `weighted_values`: for W z, the least squares fit to z."""
        block_means = (self.model.indicators @ weighted_values) / self.block_weights
        products = np.einsum("gcn,ng->gc", self.centred, weighted_values)
        coefficients = np.linalg.solve(self.gram, products[..., None])[..., 0]
        return block_means[self.model.blocks] + np.einsum("gcn,gc->ng", self.centred, coefficients)

    def log_determinant(self) -> np.ndarray:
        """Return log det XᵀWX of each gene, up to a constant."""
        return np.log(self.block_weights).sum(axis=0) + np.linalg.slogdet(self.gram).logabsdet

    def leverages(self) -> np.ndarray:
        """Return the diagonal of each gene's hat matrix, as samples x genes."""
        by_columns = np.einsum("gcn,gcn->ng", self.centred, np.linalg.inv(self.gram) @ self.centred)
        return self.weights * (1 / self.block_weights[self.model.blocks] + by_columns)


def weigh(model: ModelMatrix, weights: np.ndarray) -> WeightedModel:
    """Give the samples `weights`, a column of them for each gene."""
    weights = np.maximum(weights, _LEAST_WEIGHT)
    block_weights = model.indicators @ weights
    centred = np.empty((weights.shape[1], *model.columns.T.shape))
    for index, column in enumerate(model.columns.T[:, :, None]):
        means = (model.indicators @ (weights * column)) / block_weights
        centred[:, index] = (column - means[model.blocks]).T
    gram = (centred * weights.T[:, None]) @ centred.mT
    return WeightedModel(model, weights, block_weights, centred, gram)
