"""Placing an AnnData's cells in a negative binomial model."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from .._core.blocks import Matrix, as_sparse
from .._core.checkpoint import Checkpoint
from .._core.nb.embedding.denoised import Cells
from .._core.nb.embedding.embedder import Embedder
from .._core.nb.inference.dispersions import saturated_by_cell
from .._core.nb.inference.projection import MOST_STEPS, place_cells
from .._core.nb.inference.screening import Screen
from .._core.nb.model.parameters import GeneModel
from .._core.nb.model.predictor import Design
from .._core.sharding import Mesh, local_mesh
from .counts import Counts
from .feedback import warn
from .placing import place_all
from .stream import Source, cut


class PlacedCells(NamedTuple):
    """A `Placement`, and what follows from it."""

    free: np.ndarray
    deviance: np.ndarray
    misfit: np.ndarray
    n_steps: np.ndarray
    factors: np.ndarray  # corrected for batches
    embedding: np.ndarray
    log_likelihood: np.ndarray  # 0 unless it is asked for, since it takes gamma functions


def place_in_nb(
    adata: AnnData,
    source: Source,
    *,
    cells: np.ndarray,
    genes: np.ndarray,
    design: Design,
    model: GeneModel,
    correct: Callable[[np.ndarray, np.ndarray], np.ndarray],
    embedder: Embedder | None,
    mesh: Mesh,
    progress: bool | None,
    checkpoints: Path | None = None,
    with_likelihood: bool = False,
) -> PlacedCells:
    """Place the masked `cells` by their masked `genes`, which are the model's.

    `correct` takes factors and batches. Without an `embedder` the factors are the embedding.
    """
    mesh = local_mesh(mesh)

    def place(positions: np.ndarray, values: Matrix) -> PlacedCells:
        counts, own = as_sparse(values), design.of_cells(positions)
        inputs = counts.data, counts.indices, counts.indptr, own, model, embedder
        checkpoint = checkpoints and Checkpoint.of(checkpoints, inputs)
        if checkpoint and (saved := checkpoint.load(PlacedCells._make(PlacedCells._fields))):
            return saved
        found = place_cells(counts, own, model, mesh, with_deviance=with_likelihood)
        factors = embedding = correct(found.free[:, : model.n_comps], own.batches)
        if embedder:
            embedding = embedder(Cells(counts, own, found.free, factors), model, mesh)
        likelihood = np.zeros(len(positions))
        if with_likelihood:
            likelihood = saturated_by_cell(counts, model.family.dispersions) - found.deviance / 2
        placed = PlacedCells(*found, factors, embedding, likelihood)
        if checkpoint:
            checkpoint.save(placed)
        return placed

    placement = place_all(source, cells, genes, place, progress)
    sums = placement.free.sum(axis=1) + placement.embedding.sum(axis=1) + placement.misfit
    if (failed := ~np.isfinite(sums)).any():
        raise FloatingPointError(
            f"The model's means overflow for {failed.sum():,} of the cells, the first being "
            f"{adata.obs_names[failed][0]!r}. Check their covariates and size factors."
        )
    if (unsettled := placement.n_steps >= MOST_STEPS).any():
        warn(
            f"The factors of {unsettled.sum():,} cells, the first being "
            f"{adata.obs_names[unsettled][0]!r}, hadn't settled after {MOST_STEPS} steps. Check "
            "their counts, covariates and size factors.",
            ConvergenceWarning,
        )
    return placement


class _Surprise(NamedTuple):
    scores: np.ndarray


def find_outliers(
    source: Source, counts: Counts, screen: Screen, n_outliers: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the positions and the counts of the cells that most surprise a screen."""

    def score(_: np.ndarray, values: Matrix) -> _Surprise:
        return _Surprise(screen.surprise(as_sparse(values)))

    scores = place_all(source, counts.cells, counts.genes, score, progress=False).scores
    worst = np.sort(np.argsort(np.where(counts.cells, -scores, 1), kind="stable")[:n_outliers])
    own = worst[(source.bounds[0] <= worst) & (worst < source.bounds[-1])]
    values = as_sparse(cut(source.read(own), None, counts.genes))
    return worst, sparse.vstack(source.hosts.gather(values), format="csr")
