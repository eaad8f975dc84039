"""Counts in blocks of one shape, so that one compiled program serves any number of cells."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from .compiled import Program
from .sharding import fetch, is_cpu, shard
from .threads import open_threads

# A CPU wants a block's temporaries in its cache; an accelerator wants few, large launches.
_CPU_BLOCK_ENTRIES, _ACCELERATOR_BLOCK_ENTRIES = 2**20, 2**26
# With fewer rows, a block's products are too thin to run at speed.
_LEAST_ROWS = 96
# Beyond this many threads, they wait for Python's lock more than they compute.
_MOST_THREADS = 8


class _Nonzeros(NamedTuple):
    """A block on the devices: each one's non-zeros, and their positions in its flattened rows."""

    positions: Any
    values: Any


def rows_per_block(shape: tuple[int, int], mesh: Mesh, *, cpu_share: float = 1) -> int:
    """Choose a block's height. It is one of a few, so that compiled programs can be reused."""
    n_cells, n_genes = shape
    entries = _CPU_BLOCK_ENTRIES if is_cpu(mesh) else _ACCELERATOR_BLOCK_ENTRIES
    most = max(entries // n_genes, _LEAST_ROWS) * (cpu_share if is_cpu(mesh) else 1)
    # Two blocks at least, so that two cores have one each.
    rows = min(_round_up(most / 1.2, steps=4), _round_up(n_cells / max(mesh.size, 2), steps=4))
    return rows * mesh.size


class Blocks:
    """Consecutive cells, `n_rows` to a block. The last block is padded with empty rows.

    Counts are kept sparse, and made dense for each visit: by the host for a single CPU, and
    otherwise by the devices, which then keep the non-zeros.
    """

    def __init__(self, counts: sparse.csr_array, n_rows: int, mesh: Mesh) -> None:
        self.mesh, self.n_cells, self.shape = mesh, counts.shape[0], (n_rows, counts.shape[1])
        self._on_host = is_cpu(mesh) and mesh.size == 1
        blocks = [counts[first : first + n_rows] for first in range(0, self.n_cells, n_rows)]
        blocks[-1].resize(self.shape)
        self._counts: list[Any] = blocks if self._on_host else _send_nonzeros(blocks, mesh)

    def split(self, values: np.ndarray) -> list[jax.Array]:
        """Put cells x columns on the devices, block by block, padded with zeros."""
        padded = np.pad(values, [(0, -self.n_cells % self.shape[0]), (0, 0)])
        return shard(self.mesh, np.split(padded, len(self._counts)))

    def join(self, blocks: Sequence[Any]) -> np.ndarray:
        """Undo `split`."""
        return np.concatenate(fetch(list(blocks)))[: self.n_cells]

    def visit(
        self, function: Callable[[int, Any, Any], tuple[Any, Any]], total: Any = None
    ) -> tuple[list[Any], Any]:
        """Call `function(index, counts, total)` on every block, for a result and a new total.

        Return all the results, and the last total. The first must be zero.
        """
        results: list[Any] = [None] * len(self._counts)

        def run(indices: range) -> Any:
            own, buffer = total, _aligned_buffer(self.shape) if self._on_host else None
            for index in indices:
                block = self._counts[index]
                counts = block.toarray(out=buffer) if self._on_host else _expand(self.shape, block)
                results[index], own = function(index, counts, own)
                if self._on_host:  # the buffer is about to be overwritten
                    jax.block_until_ready(results[index])
            return own

        if not self._on_host:
            return results, run(range(len(results)))
        # Cores do better on a block each than on sharing one.
        with open_threads() as (pool, n_threads):
            n_shares = min(n_threads, _MOST_THREADS, len(results))
            shares = [range(first, len(results), n_shares) for first in range(n_shares)]
            totals = list(pool.map(run, shares))
        return results, jax.tree.map(lambda *parts: sum(map(np.asarray, parts)), *totals)


def _send_nonzeros(blocks: list[sparse.csr_array], mesh: Mesh) -> list[_Nonzeros]:
    n_rows, n_genes = blocks[0].shape[0] // mesh.size, blocks[0].shape[1]
    width = _round_up(max(np.diff(block.indptr[::n_rows]).max() for block in blocks), steps=2)
    sent = []
    for block in blocks:
        # Padding lies past the end of the rows, where a scatter drops it.
        positions = np.tile(np.arange(width, dtype=np.int32) + n_rows * n_genes, (mesh.size, 1))
        values = np.zeros(positions.shape, np.float32)
        for device in range(mesh.size):
            part = block[device * n_rows : (device + 1) * n_rows].tocoo()
            positions[device, : part.nnz] = part.row * n_genes + part.col
            values[device, : part.nnz] = part.data
        sent.append(shard(mesh, _Nonzeros(positions, values)))
    return sent


@Program.with_static(1)
def _expand(shape: tuple[int, int], block: _Nonzeros) -> jax.Array:
    def scatter(positions: jax.Array, values: jax.Array) -> jax.Array:
        flat = jnp.zeros(math.prod(shape) // len(block.values), values.dtype).at[positions]
        return flat.set(values, indices_are_sorted=True, unique_indices=True, mode="drop")

    return jax.vmap(scatter)(block.positions, block.values).reshape(shape)


def _round_up(size: float, *, steps: int) -> int:
    """Round up to one of `steps` sizes per doubling."""
    unit = max(1, 2 ** int(size).bit_length() // (2 * steps))
    return max(1, math.ceil(size / unit)) * unit


def _aligned_buffer(shape: tuple[int, int]) -> np.ndarray:
    """Allocate at a multiple of 64 bytes, so that JAX on a CPU reads the array without a copy."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)
