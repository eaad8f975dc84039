"""A dense block whose KL products are one fused pass, for the many low-rank runs of a survey.

At a rank of 3 a BLAS product does little but move the fit in and out of memory. Here the fit of a
tile of genes never leaves the registers.
"""

from typing import NamedTuple

import numpy as np

from .dense_block import DenseBlock
from .lanes import add_scaled, dot, kernel, load, quotient, scaled, store
from .updates import CELLS, Loss, Side

_TILE = 64  # genes
_HIGHEST_RANK = 10  # above it BLAS is faster


class TiledBlock(NamedTuple):
    """Rows of a dense matrix, held twice. It has the methods of `updates.Products`."""

    plain: DenseBlock
    tiles: np.ndarray  # (tiles x cells) x genes of a tile

    def cross(self, side: Side, other: np.ndarray) -> np.ndarray:
        """Multiply the block by the other side's factors."""
        return self.plain.cross(side, other)

    def ratio_cross(self, side: Side, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Multiply the block over its fit by the other side's factors."""
        n_runs, rank, n_genes = loadings.shape
        if rank > _HIGHEST_RANK:
            return self.plain.ratio_cross(side, usages, loadings)
        by_tile = _whole_tiles(loadings, fill=1).reshape(-1, _TILE)
        cell_sums = np.zeros(usages.shape, dtype=np.float32)
        gene_sums = by_tile if side == CELLS else np.zeros_like(by_tile)
        _visit(
            self.tiles, np.ascontiguousarray(usages), by_tile, cell_sums, gene_sums, side == CELLS
        )
        return cell_sums if side == CELLS else gene_sums.reshape(n_runs, rank, -1)[..., :n_genes]

    def loss(self, loss: Loss, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return each run's loss."""
        return self.plain.loss(loss, usages, loadings)


def tiled_block(values: np.ndarray) -> TiledBlock:
    """Lay float32 rows out in the order in which the kernel reads them."""
    tiles = _whole_tiles(values, fill=0).reshape(len(values), -1, _TILE).swapaxes(0, 1)
    return TiledBlock(DenseBlock(values), np.ascontiguousarray(tiles).reshape(-1, _TILE))


def _whole_tiles(values: np.ndarray, fill: float) -> np.ndarray:
    *leading, n_genes = values.shape
    padded = np.empty((*leading, n_genes + -n_genes % _TILE), dtype=np.float32)
    padded[..., :n_genes], padded[..., n_genes:] = values, fill
    return padded


@kernel
def _visit(
    tiles: np.ndarray,
    usages: np.ndarray,
    loadings: np.ndarray,
    cell_sums: np.ndarray,
    gene_sums: np.ndarray,
    for_cells: bool,
) -> None:
    n_runs, rank, n_cells = usages.shape
    n_tiles = tiles.shape[0] // n_cells
    for run in range(n_runs):
        for tile in range(n_tiles):
            first = run * rank * n_tiles + tile
            for cell in range(n_cells):
                fitted = scaled(usages[run, 0, cell], load(loadings, first, _TILE))
                for factor in range(1, rank):
                    loading = load(loadings, first + factor * n_tiles, _TILE)
                    fitted = add_scaled(fitted, usages[run, factor, cell], loading)
                ratio = quotient(load(tiles, tile * n_cells + cell, _TILE), fitted)
                for factor in range(rank):
                    row = first + factor * n_tiles
                    if for_cells:
                        cell_sums[run, factor, cell] += dot(ratio, load(loadings, row, _TILE))
                    else:
                        so_far = load(gene_sums, row, _TILE)
                        store(gene_sums, row, add_scaled(so_far, usages[run, factor, cell], ratio))
