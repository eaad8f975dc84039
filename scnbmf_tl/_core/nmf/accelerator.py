"""The back end for GPUs and TPUs: the matrix stays on the device, and a round is one program."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..blocks import Matrix
from ..compiled import Program
from ..devices import Device
from ..memory import device_memory
from .dense_block import DenseBlock
from .solver import RunState, Tolerance, run_round
from .updates import Array, UpdateRules

# TF32 and bfloat16 keep three digits at most, fewer than the stopping rule compares.
_PRECISION = "highest"
_MEMORY_SHARE = 0.8
_MEMORY_IF_UNKNOWN = 2**33
# What one run holds at its peak, in copies of the matrix and of its own factors.
_MATRIX_COPIES, _FACTOR_COPIES = 2, 12


class Accelerator(NamedTuple):
    """A dense matrix on a device.

    Every batch is padded to one number of runs and one rank, so that a whole survey, its permuted
    baseline included, compiles a single program.
    """

    block: DenseBlock
    device: Device
    batch_size: int
    fixed_rank: int
    replicas: tuple["Accelerator", ...] = ()  # the same matrix on further devices

    def run_round(
        self,
        rules: UpdateRules,
        state: RunState,
        smoothing: Array | None,
        n_steps: int,
        tolerance: Tolerance,
    ) -> RunState:
        """Run one round of the solver. The state stays on the device between rounds."""
        # A first round fed from the host would otherwise be compiled apart from the later ones.
        state = jax.device_put(state, self.device)
        return _run_round(rules, self.block, state, smoothing, np.int32(n_steps), tolerance)

    def map_batches(self, solve: Callable[..., Any], batches: Sequence[Any]) -> Iterator[Any]:
        """Call `solve(backend, batch)` for batches of runs, one on each device at a time."""
        backends = self, *self.replicas
        if not self.replicas:
            yield from map(partial(solve, self), batches)
            return
        with ThreadPoolExecutor(len(backends)) as pool:
            for first in range(0, len(batches), len(backends)):
                yield from pool.map(solve, backends, batches[first : first + len(backends)])


def open_accelerators(
    matrix: Matrix, rank: int, n_runs: int, devices: Sequence[Device]
) -> Accelerator:
    """Send the matrix to each device, and give each an equal part of the runs."""
    each = [open_accelerator(matrix, rank, math.ceil(n_runs / len(devices)), d) for d in devices]
    size = min(one.batch_size for one in each)
    first, *others = (one._replace(batch_size=size) for one in each)
    return first._replace(replicas=tuple(others))


def open_accelerator(matrix: Matrix, rank: int, n_runs: int, device: Device) -> Accelerator:
    """Send a float32 matrix to the device, and size the batches to the memory that is left."""
    free = device_memory(device, _MEMORY_IF_UNKNOWN)
    matrix_bytes = 4 * math.prod(matrix.shape)
    run_bytes = _MATRIX_COPIES * matrix_bytes + _FACTOR_COPIES * 4 * rank * sum(matrix.shape)
    fitting = int((_MEMORY_SHARE * free - matrix_bytes) // run_bytes)
    if fitting < 1:
        raise MemoryError(
            f"NMF of {matrix.shape[0]:,} cells x {matrix.shape[1]:,} genes needs "
            f"{(matrix_bytes + run_bytes) / _MEMORY_SHARE / 1e9:.1f} GB on {device}, which has "
            f"{free / 1e9:.1f} GB free. Use fewer genes, or pass `device='cpu'`, where a sparse "
            "matrix stays sparse."
        )
    if isinstance(matrix, np.ndarray):
        values = jax.device_put(matrix, device)
    else:
        cells = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
        entries = cells, matrix.indices.astype(np.int32, copy=False), matrix.data
        values = _densify(matrix.shape, *jax.device_put(entries, device))
    n_batches = math.ceil(n_runs / fitting)
    return Accelerator(DenseBlock(values), device, math.ceil(n_runs / n_batches), rank)


@Program.with_static(1)
def _densify(shape: tuple[int, int], cells: Array, genes: Array, values: Array) -> Array:
    return jnp.zeros(shape, values.dtype).at[cells, genes].set(values, unique_indices=True)


@Program.with_static(1)
def _run_round(rules: UpdateRules, block: DenseBlock, *arguments: Any) -> RunState:
    with jax.default_matmul_precision(_PRECISION):
        return run_round(rules, block, *arguments)
