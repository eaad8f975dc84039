"""Placing an AnnData's cells in a negative binomial model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from .._core.blocks import Matrix, as_sparse
from .._core.checkpoint import Checkpoint
from .._core.nb.inference.dispersions import saturated_by_cell
from .._core.nb.inference.projection import MOST_STEPS, Placement, place_cells
from .._core.nb.inference.screening import Screen
from .._core.nb.model.parameters import GeneModel
from .._core.nb.model.predictor import Design
from .._core.sharding import Mesh, local_mesh
from .counts import Counts
from .feedback import warn
from .placing import place_all
from .stream import Source, cut


def place_in_nb(
    adata: AnnData,
    source: Source,
    *,
    cells: np.ndarray,
    genes: np.ndarray,
    design: Design,
    model: GeneModel,
    mesh: Mesh,
    progress: bool | None,
    checkpoints: Path | None = None,
    with_likelihood: bool = False,
) -> Placement:
    """Place the masked `cells` by their masked `genes`, which are the model's."""

    def place(positions: np.ndarray, values: Matrix) -> Placement:
        counts, own = as_sparse(values), design.of_cells(positions)
        inputs = counts.data, counts.indices, counts.indptr, own, model
        checkpoint = checkpoints and Checkpoint.of(checkpoints, inputs)
        if checkpoint and (saved := checkpoint.load(Placement._make(Placement._fields))):
            return saved
        placement = place_cells(counts, own, model, local_mesh(mesh), with_deviance=with_likelihood)
        if with_likelihood:
            saturated = saturated_by_cell(counts, model.family.dispersions)
            placement = placement._replace(log_likelihood=saturated - placement.deviance / 2)
        if checkpoint:
            checkpoint.save(placement)
        return placement

    placement = place_all(source, cells, genes, place, progress)
    if (failed := ~np.isfinite(placement.free.sum(axis=1) + placement.misfit)).any():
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
