"""The CPU's back end: NumPy, with threads over the row blocks or else over the runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..blocks import Matrix, as_sparse, row_slices
from ..threads import open_threads
from .dense_block import DenseBlock
from .solver import RunState, Tolerance, run_round
from .sparse_block import sparse_block
from .updates import CELLS, Loss, Products, Side, UpdateRules

# Dense products are faster above this share of non-zeros.
_DENSE_ABOVE = 0.3
# A matrix up to this size is one dense block: threads and compiling would cost more than they save.
_SMALL_ENTRIES = 2**19
# Up to so many entries over all runs, dense products finish before the sparse kernel has compiled.
_BRIEF_ENTRIES = 2**22
# The same for scipy's sparse products, which serve only the Frobenius loss.
_BRIEF_NONZEROS = 2**21
_LEAST_INTERLEAVED_RUNS = 8
_DENSE_BLOCK_ENTRIES = 2**18
_LEAST_BLOCK_ROWS = 64
_LEAST_NONZEROS_A_THREAD = 2**17
# The factors of a batch are visited a dozen times an iteration, so they should stay in the cache.
# Sparse products are so quick that threads would then queue for the interpreter.
_BATCH_FACTOR_ENTRIES = {"dense": 2**17, "sparse": 2**19}


class Host(NamedTuple):
    """A matrix as row blocks, in one share for each thread. It supplies `updates.Products`."""

    shares: Sequence[Sequence[tuple[slice, Products]]]
    pool: Any  # a ThreadPoolExecutor, which a single thread never uses
    batch_size: int
    threads_take_runs: bool  # or else the shares of one run
    fixed_rank: None = None  # nothing is compiled for a shape, so a batch may have any

    def cross(self, side: Side, other: np.ndarray) -> np.ndarray:
        """Multiply the matrix by the other side's factors."""
        return self._gather(
            side,
            lambda rows, block: block.cross(side, other if side == CELLS else other[..., rows]),
        )

    def ratio_cross(self, side: Side, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Multiply the matrix over its fit by the other side's factors."""
        return self._gather(
            side,
            lambda rows, block: block.ratio_cross(side, usages[..., rows], loadings),
        )

    def loss(self, loss: Loss, usages: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return each run's loss."""

        def of_block(rows: slice, block: Products) -> np.ndarray:
            return block.loss(loss, usages[..., rows], loadings).astype(np.float64)

        return self._gather(None, of_block)

    def run_round(
        self,
        rules: UpdateRules,
        state: RunState,
        smoothing: np.ndarray | None,
        n_steps: int,
        tolerance: Tolerance,
    ) -> RunState:
        """Run one round of the solver."""
        with np.errstate(all="ignore"):  # the solver undoes a round that overflows
            return run_round(rules, self, state, smoothing, n_steps, tolerance)

    def map_batches(self, solve: Callable[..., Any], batches: Sequence[Any]) -> Iterator[Any]:
        """Call `solve(backend, batch)`, side by side unless the shares occupy the threads."""
        side_by_side = self.threads_take_runs and len(batches) > 1
        return (self.pool.map if side_by_side else map)(partial(solve, self), batches)

    def _gather(self, side: Side | None, product: Callable[[slice, Any], np.ndarray]) -> np.ndarray:
        """Join the blocks' products for the cells' side; add up anything else."""

        def join(parts: Iterator[np.ndarray]) -> np.ndarray:
            first = next(parts)
            if side != CELLS:
                return sum(parts, start=first)
            rest = list(parts)
            return np.concatenate([first, *rest], axis=-1) if rest else first

        def visit(share: Sequence[tuple[slice, Products]]) -> np.ndarray:
            with np.errstate(all="ignore"):  # each thread has its own setting
                return join(product(rows, block) for rows, block in share)

        if self.threads_take_runs:
            return join(map(visit, self.shares))
        others = [self.pool.submit(visit, share) for share in self.shares[1:]]
        return join(iter([visit(self.shares[0]), *(other.result() for other in others)]))


def for_host(matrix: Matrix, n_runs: int | None = None) -> Matrix:
    """Return a float32 matrix as dense or sparse, whichever is faster for its values."""
    n_entries = math.prod(matrix.shape)
    n_nonzeros = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    is_brief = n_entries <= max(_SMALL_ENTRIES, _BRIEF_ENTRIES // n_runs if n_runs else 0)
    if not is_brief and n_nonzeros <= _DENSE_ABOVE * n_entries:
        return as_sparse(matrix)
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix.toarray()


@contextmanager
def open_host(matrix: Matrix, rank: int, n_runs: int, loss: Loss) -> Iterator[Host]:
    """Split a matrix from `for_host` into blocks, and share them or the runs among threads."""
    with open_threads() as (pool, n_threads):
        shares = _share_out(matrix, n_threads, n_runs, loss)
        kind = "dense" if isinstance(matrix, np.ndarray) else "sparse"
        fitting = _BATCH_FACTOR_ENTRIES[kind] // (rank * sum(matrix.shape))
        batch_size = max(1, min(fitting, n_runs // n_threads))
        # Runs side by side also overlap their updates, but each holds its own factors.
        take_runs = len(shares) == 1 or (n_runs >= 2 * n_threads and fitting > 0)
        yield Host(shares, pool, batch_size, take_runs)


def unthreaded_host(matrix: Matrix) -> Host:
    """Split a float32 matrix into blocks for a caller that is itself one of several threads."""
    shares = _share_out(for_host(matrix), n_threads=1, n_runs=1, loss="kl")
    return Host(shares, pool=None, batch_size=1, threads_take_runs=True)


def _share_out(
    matrix: Matrix, n_threads: int, n_runs: int, loss: Loss
) -> list[list[tuple[slice, Products]]]:
    n_cells, n_genes = matrix.shape
    if isinstance(matrix, np.ndarray):
        is_small = matrix.size <= _SMALL_ENTRIES
        entries = max(_DENSE_BLOCK_ENTRIES, _LEAST_BLOCK_ROWS * n_genes)
        slices = row_slices(n_cells, n_genes, _SMALL_ENTRIES if is_small else entries)
        blocks: list[tuple[slice, Products]] = [(rows, DenseBlock(matrix[rows])) for rows in slices]
        cuts = np.unique(np.linspace(0, len(blocks), n_threads + 1).astype(int))
        return [blocks[start:stop] for start, stop in pairwise(cuts)]

    n_nonzeros = int(matrix.nnz)
    n_shares = max(1, min(n_threads, n_nonzeros // _LEAST_NONZEROS_A_THREAD))
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, n_nonzeros, n_shares + 1)[:-1])
    slices = (slice(*ends) for ends in pairwise(np.unique([*cuts, n_cells])))
    interleave = n_runs >= _LEAST_INTERLEAVED_RUNS
    in_scipy = loss == "frobenius" and n_runs * n_nonzeros <= _BRIEF_NONZEROS
    return [
        [(rows, sparse_block(matrix, rows)._replace(interleave=interleave, in_scipy=in_scipy))]
        for rows in slices
    ]
