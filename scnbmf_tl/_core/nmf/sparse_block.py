"""The products of a sparse block of cells, at a cost in proportion to its non-zeros."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .lanes import REGISTER_WIDTH, add_product, add_scaled, dot, kernel, load, quotient, store
from .updates import CELLS, Loss, Side

_CACHE_LINE_BYTES = 64


class SparseBlock(NamedTuple):
    """Rows of a CSR matrix. It has the methods of `updates.Products`, on NumPy arrays."""

    matrix: sparse.csr_array  # float32
    starts: np.ndarray  # its `indptr`, unsigned
    sum_of_squares: float
    interleave: bool = False  # give each run of a batch a lane, which suits low ranks
    in_scipy: bool = False  # take `cross` from scipy, which is slower but needs no compiling

    def cross(self, side: Side, other: np.ndarray) -> np.ndarray:
        """Multiply the block by the other side's factors."""
        if self.in_scipy:
            block = self.matrix if side == CELLS else self.matrix.T
            return np.stack([(block @ run.T).T for run in other])
        # Only the other side is read, so it can stand in for both.
        return np.stack([self._product(side, run, run, divide=False)[0] for run in other])

    def ratio_cross(self, side: Side, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Multiply the block over its fit by the other side's factors."""
        if self.interleave and usages.shape[1] <= REGISTER_WIDTH:
            return np.concatenate(
                [
                    self._interleaved(
                        side, usages[i : i + REGISTER_WIDTH], loadings[i : i + REGISTER_WIDTH]
                    )
                    for i in range(0, len(usages), REGISTER_WIDTH)
                ]
            )
        runs = zip(usages, loadings, strict=True)
        return np.stack([self._product(side, *run, divide=True)[0] for run in runs])

    def loss(self, loss: Loss, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return each run's loss. The zeros enter through sums over the factors alone."""
        wide_usages, wide_loadings = usages.astype(np.float64), loadings.astype(np.float64)
        if loss == "kl":
            runs = zip(usages, loadings, strict=True)
            ratios = (self._product(CELLS, *run, divide=True)[1] for run in runs)
            at_counts = [
                (self.matrix.data * (np.log(run) - 1)).sum(dtype=np.float64) for run in ratios
            ]
            return at_counts + (wide_usages.sum(-1) * wide_loadings.sum(-1)).sum(-1)
        overlap = (self.cross(CELLS, loadings) * wide_usages).sum((1, 2))
        fitted = ((wide_usages @ wide_usages.mT) * (wide_loadings @ wide_loadings.mT)).sum((1, 2))
        return np.maximum((self.sum_of_squares + fitted) / 2 - overlap, 0)

    def _product(
        self, side: Side, usages: np.ndarray, loadings: np.ndarray, divide: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one run's product, and the values or ratios that weighed its terms."""
        rank = len(usages)
        width = math.ceil(rank / REGISTER_WIDTH) * REGISTER_WIDTH
        by_cell = _as_table(usages, width)
        by_gene = by_cell if loadings is usages else _as_table(loadings, width)
        sums = _zero_table(self.matrix.shape[side], width)
        weights = np.empty_like(self.matrix.data) if divide else self.matrix.data
        _kernel_for(width)(
            self.starts,
            self.matrix.indices,
            self.matrix.data,
            weights,
            by_cell,
            by_gene,
            sums,
            side == CELLS,
            divide,
        )
        return sums.T[:rank], weights

    def _interleaved(self, side: Side, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return `ratio_cross` for up to a register's width of runs, in one pass."""
        n_runs, rank, _ = usages.shape
        by_cell, by_gene = (
            _as_table(factors.reshape(n_runs, -1), REGISTER_WIDTH) for factors in (usages, loadings)
        )
        sums = _zero_table(len(by_cell if side == CELLS else by_gene), REGISTER_WIDTH)
        zero = _zero_table(1, REGISTER_WIDTH)
        _interleaved_kernel(
            self.starts,
            self.matrix.indices,
            self.matrix.data,
            by_cell,
            by_gene,
            sums,
            zero,
            side == CELLS,
        )
        return sums.T[:n_runs].reshape(n_runs, rank, -1)


def sparse_block(matrix: sparse.csr_array, rows: slice) -> SparseBlock:
    """View some rows of a float32 matrix, in the types that the kernels are compiled for."""
    starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    held, starts = slice(starts[0], starts[-1]), starts - starts[0]
    # Set afterwards, since scipy would copy a view of less than half an array.
    block = sparse.csr_array((len(starts) - 1, matrix.shape[1]), dtype=np.float32)
    block.indptr = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    block.indices = np.require(matrix.indices[held], np.int32, ["C", "W"])
    block.data = np.require(matrix.data[held], np.float32, ["C", "W"])
    squares = float(np.einsum("i,i", block.data, block.data, dtype=np.float64))
    # Unsigned positions spare the kernels a test for negative indices.
    return SparseBlock(block, starts.view(np.uint64), squares)


def _zero_table(n_rows: int, width: int) -> np.ndarray:
    """Allocate a table whose rows straddle as few cache lines as they can."""
    memory = np.zeros(n_rows * width + _CACHE_LINE_BYTES, dtype=np.float32)
    skip = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


def _as_table(factors: np.ndarray, width: int) -> np.ndarray:
    table = _zero_table(factors.shape[1], width)
    table[:, : len(factors)] = factors.T
    return table


@kernel
def _interleaved_kernel(
    starts: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    by_cell: np.ndarray,
    by_gene: np.ndarray,
    sums: np.ndarray,
    zero: np.ndarray,
    for_cells: bool,
) -> None:
    # A table's rows are the first factor's cells or genes, then the second's, and so on.
    n_cells = starts.size - 1
    rank = len(by_cell) // n_cells
    n_genes = len(by_gene) // rank
    for cell in range(n_cells):
        for entry in range(starts[cell], starts[cell + 1]):
            gene, fitted = genes[entry], load(zero, 0, REGISTER_WIDTH)
            for factor in range(rank):
                usage = load(by_cell, factor * n_cells + cell, REGISTER_WIDTH)
                loading = load(by_gene, factor * n_genes + gene, REGISTER_WIDTH)
                fitted = add_product(fitted, usage, loading)
            ratio = quotient(values[entry], fitted)
            for factor in range(rank):
                row, column = factor * n_cells + cell, factor * n_genes + gene
                if for_cells:
                    other = load(by_gene, column, REGISTER_WIDTH)
                else:
                    row, other = column, load(by_cell, row, REGISTER_WIDTH)
                store(sums, row, add_product(load(sums, row, REGISTER_WIDTH), ratio, other))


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
