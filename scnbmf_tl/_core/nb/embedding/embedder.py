"""The space in which cells are compared: the factors, joined with the denoised expression.

    embedding = factors @ factor_weights + denoised @ gene_weights - origin

Its columns span the principal components of the factors and of the denoised expression, side by
side. They are rotated to lie as close to the factors as they can, and so keep their order.
"""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import linalg

from ...groups import fill_up
from ...svd import randomized_svd
from ..model.parameters import GeneModel
from .clusters import damping, group_means, k_means, scatter
from .denoised import Cells, denoise, sum_denoised
from .orientation import rounding_axes

# The denoised expression's components are learnt from this many cells.
_SAMPLE_CELLS = 3000
# Its spread, as a multiple of the factors'.
_DENOISED_SPREAD = 2.0
# Expression is denoised at this multiple of the mean depth, so that rare genes have some say.
_DEPTH = 2.0
# Each gene is divided by this power of its variance. At 0.5, silent genes would count in full.
_SCALING_POWER = 0.125
# How much the directions are shrunk in which batches still differ within clusters.
_DAMPING, _MOST_CLUSTERS, _CELLS_PER_CLUSTER = 60.0, 30, 30


class Embedder(NamedTuple):
    """The map from a cell's factors and counts to its embedding."""

    gene_weights: np.ndarray  # genes x components
    factor_weights: np.ndarray
    origin: np.ndarray
    depth: float  # the library size at which expression is denoised

    def __call__(self, cells: Cells, model: GeneModel, mesh: Mesh) -> np.ndarray:
        """Return cells x components."""
        sums = sum_denoised(cells, model, self.depth, self.gene_weights, mesh)
        return (sums + cells.factors @ self.factor_weights - self.origin).astype(np.float32)


def fit_embedder(
    cells: Cells, model: GeneModel, *, is_corrected: np.ndarray, mesh: Mesh
) -> tuple[Embedder, np.ndarray]:
    """Learn the map from fitted cells, and embed them. `is_corrected` marks batches."""
    factors, depth = cells.factors, _DEPTH * float(cells.design.library_sizes.mean())
    sample = fill_up(np.zeros(len(factors), bool), _SAMPLE_CELLS, seed=0)
    gene_weights = _principal_weights(
        denoise(cells.of_cells(sample), model, depth), factors[sample]
    )
    both = np.hstack([factors, sum_denoised(cells, model, depth, gene_weights, mesh)], dtype=float)
    both -= (means := both.mean(axis=0))
    factors, components = np.hsplit(both, 2)

    rounding = rounding_axes(components)
    axes = linalg.block_diag(
        np.eye(model.n_comps) / _spread(factors),
        rounding * _DENOISED_SPREAD / _spread(components @ rounding),
    )
    axes = axes @ np.linalg.eigh(scatter(both @ axes))[1][:, -model.n_comps :]
    if (rows := is_corrected[cells.design.batches]).any():
        axes = axes @ _damp_batches(both[rows] @ axes, factors[rows], cells.design.batches[rows])
    axes = axes @ rounding_axes(both @ axes)
    axes = axes @ linalg.orthogonal_procrustes(both @ axes, factors)[0]
    axes *= np.sqrt(factors.var(axis=0).sum()) / _spread(both @ axes)
    of_factors, of_components = np.vsplit(axes, 2)
    return Embedder(gene_weights @ of_components, of_factors, means @ axes, depth), both @ axes


def _principal_weights(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the genes' weights in the principal components of `values`, which it overwrites."""
    values -= values.mean(axis=0)
    squares, n_comps = np.einsum("cg,cg->g", values, values), factors.shape[1]
    scales = (squares / len(values) + 1e-12) ** -_SCALING_POWER
    values *= scales
    # The search starts from the factors, and from the genes that they leave most unexplained.
    # Random probes would find a lone marker later, and would depend on the genes' order.
    explained = values.T @ np.linalg.qr(factors.astype(np.float32))[0]
    worst = np.argsort((explained**2).sum(axis=1) - squares * scales**2)[:n_comps]
    probes = np.hstack([explained, np.arange(len(scales))[:, None] == worst])
    *_, axes = randomized_svd(
        values.__matmul__, values.T.__matmul__, probes, rank=n_comps, n_power_steps=2
    )
    return axes.T * scales[:, None]


def _damp_batches(points: np.ndarray, factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Shrink what tells batches apart within the factors' clusters."""
    n_clusters = int(np.clip(len(points) // _CELLS_PER_CLUSTER, 1, _MOST_CLUSTERS))
    clusters = k_means(factors, n_clusters)
    parts = np.unique(batches * n_clusters + clusters, return_inverse=True)[1]
    centres = group_means(points, clusters, n_clusters)[1][clusters]
    part_means = group_means(points, parts, parts.max() + 1)[1][parts]
    return damping(_DAMPING * scatter(part_means - centres), scatter(points - part_means))


def _spread(centred: np.ndarray) -> float:
    return float(np.sqrt((centred**2).sum(axis=1).mean())) + 1e-30
