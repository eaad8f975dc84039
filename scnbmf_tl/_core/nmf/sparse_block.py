"""The products of a sparse block of cells, at a cost in proportion to its non-zeros."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .lanes import REGISTER_WIDTH, add_scaled, dot, kernel, load, store
from .updates import CELLS, Loss, Side

_CACHE_LINE_BYTES = 64


class SparseBlock(NamedTuple):
    """Rows of a CSR matrix. It has the methods of `updates.Products`, on NumPy arrays."""

    starts: np.ndarray  # where each row begins in `genes` and `values`, and where the last ends
    genes: np.ndarray
    values: np.ndarray
    n_genes: int
    sum_of_squares: float

    def cross(self, side: Side, other: np.ndarray) -> np.ndarray:
        """Multiply the block by the other side's factors."""
        # Only the other side is read, so it can stand in for both.
        return np.stack([self._visit(side, run, run, divide=False)[0] for run in other])

    def ratio_cross(self, side: Side, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Multiply the block over its fit by the other side's factors."""
        runs = zip(usages, loadings, strict=True)
        return np.stack([self._visit(side, *run, divide=True)[0] for run in runs])

    def loss(self, loss: Loss, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return each run's loss. The zeros enter through sums over the factors alone."""
        wide_usages, wide_loadings = usages.astype(np.float64), loadings.astype(np.float64)
        if loss == "kl":
            runs = zip(usages, loadings, strict=True)
            ratios = (self._visit(CELLS, *run, divide=True)[1] for run in runs)
            at_counts = [(self.values * (np.log(run) - 1)).sum(dtype=np.float64) for run in ratios]
            return at_counts + (wide_usages.sum(-1) * wide_loadings.sum(-1)).sum(-1)
        overlap = (self.cross(CELLS, loadings) * wide_usages).sum((1, 2))
        fitted = ((wide_usages @ wide_usages.mT) * (wide_loadings @ wide_loadings.mT)).sum((1, 2))
        return np.maximum((self.sum_of_squares + fitted) / 2 - overlap, 0)

    def _visit(
        self, side: Side, usages: np.ndarray, loadings: np.ndarray, divide: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one run's product, and the values or ratios that weighed its terms."""
        rank = len(usages)
        width = math.ceil(rank / REGISTER_WIDTH) * REGISTER_WIDTH
        by_cell = _as_table(usages, width)
        by_gene = by_cell if loadings is usages else _as_table(loadings, width)
        sums = _zero_table(len(self.starts) - 1 if side == CELLS else self.n_genes, width)
        weights = np.empty_like(self.values) if divide else self.values
        _kernel_for(width)(*self[:3], weights, by_cell, by_gene, sums, side == CELLS, divide)
        return sums.T[:rank], weights


def sparse_block(matrix: sparse.csr_array, rows: slice) -> SparseBlock:
    """View some rows of a float32 matrix, in the types that the kernel is compiled for."""
    starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    held = slice(starts[0], starts[-1])
    genes = np.require(matrix.indices[held], np.int32, ["C", "W"])
    values = np.require(matrix.data[held], np.float32, ["C", "W"])
    squares = float(np.einsum("i,i", values, values, dtype=np.float64))
    # Unsigned positions spare the kernel a test for negative indices.
    return SparseBlock(
        (starts - starts[0]).view(np.uint64), genes, values, matrix.shape[1], squares
    )


def _zero_table(n_rows: int, width: int) -> np.ndarray:
    """Allocate a table whose rows straddle as few cache lines as they can."""
    memory = np.zeros(n_rows * width + _CACHE_LINE_BYTES, dtype=np.float32)
    skip = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


def _as_table(factors: np.ndarray, width: int) -> np.ndarray:
    table = _zero_table(factors.shape[1], width)
    table[:, : len(factors)] = factors.T
    return table


@cache
def _kernel_for(width: int) -> Callable[..., None]:
    # One function serves every product, since each that is compiled adds to the first call.
    @kernel
    def visit(
        starts: np.ndarray,
        genes: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        by_cell: np.ndarray,
        by_gene: np.ndarray,
        sums: np.ndarray,
        for_cells: bool,
        divide: bool,
    ) -> None:
        for cell in range(starts.size - 1):
            entries = range(starts[cell], starts[cell + 1])
            if divide:
                usage = load(by_cell, cell, width)
                for entry in entries:
                    weights[entry] = values[entry] / dot(usage, load(by_gene, genes[entry], width))
            if for_cells:
                total = load(sums, cell, width)
                for entry in entries:
                    total = add_scaled(total, weights[entry], load(by_gene, genes[entry], width))
                store(sums, cell, total)
            else:
                usage = load(by_cell, cell, width)
                for entry in entries:
                    gene = genes[entry]
                    store(sums, gene, add_scaled(load(sums, gene, width), weights[entry], usage))

    return visit
