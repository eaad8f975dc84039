"""Counts laid out for compiled code: a stack of equal row blocks, in as few bytes as possible."""

import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

# A CPU wants a block's temporaries in its cache; an accelerator wants few, large launches.
_CPU_BLOCK_ENTRIES = 2**20
_ACCELERATOR_BLOCK_ENTRIES = 2**26
# With fewer rows, a block's products are too thin to run at speed.
_LEAST_ROWS = 96
_MOST_DENSE_BYTES = 2**29
# XLA's CPU runtime overlaps independent blocks better than it splits one among threads.
BLOCKS_AT_ONCE = 2


class Layout(NamedTuple):
    """How cells are dealt into blocks: cell i goes to block i mod `n_blocks`.

    Dealing evens out the non-zeros of data that are sorted by sample. Spare rows are padding.
    """

    n_cells: int
    n_blocks: int
    n_rows: int

    def stack(self, values: np.ndarray, padding: float = 0) -> np.ndarray:
        """Turn cells x ... into blocks x rows x ..."""
        padded = np.full((self.n_rows * self.n_blocks, *values.shape[1:]), padding, values.dtype)
        padded[: self.n_cells] = values
        return padded.reshape(self.n_rows, self.n_blocks, *values.shape[1:]).swapaxes(0, 1)

    def unstack(self, blocks: np.ndarray | jax.Array) -> np.ndarray:
        """Undo `stack`."""
        return np.asarray(blocks).swapaxes(0, 1).reshape(-1, *blocks.shape[2:])[: self.n_cells]


class Scattered(NamedTuple):
    """Each block's non-zeros, with their positions in the flattened block."""

    positions: Any  # blocks x 1 x the most non-zeros of a block
    values: Any


CountBlocks: TypeAlias = np.ndarray | jax.Array | Scattered


def plan_layout(n_cells: int, n_genes: int, mesh: Mesh, *, cpu_share: float = 1) -> Layout:
    """Choose blocks that suit the device. Similar numbers of cells share a compiled program."""
    if is_cpu(mesh):
        rows = math.ceil(cpu_share * max(_CPU_BLOCK_ENTRIES // n_genes, _LEAST_ROWS))
        at_once = BLOCKS_AT_ONCE * mesh.size
    else:
        rows, at_once = max(_ACCELERATOR_BLOCK_ENTRIES // n_genes, 1), mesh.size
    n_blocks = at_once * math.ceil(n_cells / (rows * at_once))
    return Layout(n_cells, n_blocks, _round_up(math.ceil(n_cells / n_blocks), steps=16))


def pack_counts(
    counts: sparse.csr_array, layout: Layout, mesh: Mesh, like: CountBlocks | None = None
) -> CountBlocks:
    """Lay the counts out as dense narrow integers if that is faster, else scattered.

    The result has the form of `like` if they fit in it, so that one program serves a whole stream.
    """
    shape = (layout.n_blocks, layout.n_rows, counts.shape[1])
    narrow = np.min_scalar_type(math.ceil(counts.data.max(initial=0)))
    if not (like is None or isinstance(like, Scattered)):
        narrow = np.promote_types(narrow, like.dtype)
    blocks = (counts[block :: layout.n_blocks] for block in range(layout.n_blocks))
    if is_cpu(mesh) and _fits_dense(counts, math.prod(shape), narrow):
        dense = _aligned_zeros(shape, narrow)
        for target, block in zip(dense, blocks, strict=True):
            target.reshape(-1)[_flat_positions(block)] = block.data
        return dense

    width = _round_up(int(layout.stack(np.diff(counts.indptr)).sum(axis=1).max()), steps=8)
    if isinstance(like, Scattered):
        known = like.values.shape[2]
        width = known if width <= known else width + width // 4
    # Padding lies past the block's end, where a scatter drops it.
    positions = _aligned_zeros((layout.n_blocks, width), np.dtype(np.int32))
    positions += np.arange(width, dtype=np.int32) + shape[1] * shape[2]
    values = _aligned_zeros(positions.shape, np.dtype(np.float32))
    for index, block in enumerate(blocks):
        positions[index, : block.nnz] = _flat_positions(block)
        values[index, : block.nnz] = block.data
    return Scattered(positions[:, None], values[:, None])


def expand(block: CountBlocks, like: jax.Array) -> jax.Array:
    """Inside compiled code, return one block's counts with the shape and type of `like`."""
    if not isinstance(block, Scattered):
        return jnp.asarray(block, like.dtype)
    flat = jnp.zeros(like.size, like.dtype).at[block.positions[0]]
    values = block.values[0].astype(like.dtype)
    filled = flat.set(
        values,
        indices_are_sorted=True,
        unique_indices=True,
        mode="drop",
        wrap_negative_indices=False,
    )
    return filled.reshape(like.shape)


def is_cpu(mesh: Mesh) -> bool:
    """Tell whether the devices are CPUs."""
    return mesh.devices.flat[0].platform == "cpu"


def _fits_dense(counts: sparse.csr_array, n_entries: int, narrow: np.dtype) -> bool:
    room = max(_MOST_DENSE_BYTES, counts.data.nbytes + counts.indices.nbytes)
    fits = narrow.itemsize <= 4 and n_entries * narrow.itemsize <= room
    return fits and np.array_equal(counts.data, counts.data.astype(narrow))


def _flat_positions(block: sparse.csr_array) -> np.ndarray:
    starts = np.arange(block.shape[0], dtype=np.int32) * block.shape[1]
    return np.repeat(starts, np.diff(block.indptr)) + block.indices


def _round_up(size: int, *, steps: int) -> int:
    """Round up to one of `steps` sizes per doubling."""
    unit = max(1, 2 ** size.bit_length() // (2 * steps))
    return max(1, math.ceil(size / unit)) * unit


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocate at a multiple of 64 bytes, so that JAX on a CPU uses the array without a copy."""
    n_bytes = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
