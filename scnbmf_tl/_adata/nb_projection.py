"""Placing all of an AnnData's cells in a negative binomial model, block by block."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.blocks import as_sparse
from .._core.nb.design import Design
from .._core.nb.projection import Projected, project_nb
from .._core.nb.summary import GeneSide
from .._core.sharding import Mesh
from .feedback import progress_bar
from .stream import Source, cut


def place_cells(
    adata: AnnData,
    source: Source,
    cells: np.ndarray,
    genes: np.ndarray,
    library_sizes: np.ndarray,
    design: Design,
    model: GeneSide,
    mesh: Mesh,
    progress: bool | None,
    checkpoints: Path | None = None,
) -> Projected:
    """Place the masked `cells` by their masked `genes`, which are the model's."""
    # Blocks are sized for reading all genes. Cut to a few, several make one launch on the device.
    at_once = min(adata.n_vars // int(genes.sum()), len(source.bounds) - 1)
    n_cells = int(cells[source.bounds[0] : source.bounds[-1]].sum())
    with progress_bar("placing cells", progress, unit=" cells", total=n_cells) as advance:
        placed = project_nb(
            _joined_blocks(source, cells, genes, at_once),
            library_sizes,
            design,
            model,
            mesh,
            most_cells=at_once * source.most_rows,
            advance=advance,
            checkpoints=checkpoints,
        )
    if (failed := ~np.isfinite(placed.cells.sum(axis=1) + placed.misfit)).any():
        raise FloatingPointError(
            f"The model's means overflow for {failed.sum():,} of the cells, the first being "
            f"{adata.obs_names[failed][0]!r}. Check their covariates and size factors."
        )
    return placed


def _joined_blocks(
    source: Source, cells: np.ndarray, genes: np.ndarray, at_once: int
) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
    blocks = (
        (rows.start + np.flatnonzero(cells[rows]), as_sparse(cut(block, cells[rows], genes)))
        for rows, block in source.blocks()
        if cells[rows].any()
    )
    while group := list(islice(blocks, at_once)):
        positions, counts = zip(*group, strict=True)
        yield np.concatenate(positions), counts[0] if at_once == 1 else sparse.vstack(counts)
