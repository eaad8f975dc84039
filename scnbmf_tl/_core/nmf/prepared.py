"""A matrix made ready for the solver, on the back end that suits the device."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from ..blocks import Matrix, stored_values, totals
from ..sharding import Devices, resolve_mesh
from .accelerator import Accelerator, open_accelerators
from .host import Host, for_host, open_host
from .starts import Margins
from .updates import Loss

Backend: TypeAlias = Host | Accelerator

# Outside this range of the largest value, sums of squares or the floors would leave float32's.
_SAFE_RANGE = 2.0**-6, 2.0**24


class PreparedMatrix(NamedTuple):
    """A float32 matrix with no empty row or column. Every field is in multiples of `unit`."""

    matrix: Matrix
    backend: Backend
    margins: Margins
    sum_of_squares: float
    unit: float

    def size(self, loss: Loss) -> float:
        """Measure the matrix as the loss does: by its sum, or by half its sum of squares."""
        return float(self.margins.cells.sum()) if loss == "kl" else self.sum_of_squares / 2

    def in_own_units(self, loss: Loss, value: float) -> float:
        """Convert a value of the loss to what it is for the matrix as it was given."""
        return float(value) * self.unit ** (1 if loss == "kl" else 2)


@contextmanager
def prepare_matrix(
    matrix: Matrix, rank: int, n_runs: int, loss: Loss, device: Devices
) -> Iterator[PreparedMatrix]:
    """Prepare a matrix for up to `n_runs` runs at a time, of at most this rank."""
    unit, largest = 1.0, float(stored_values(matrix).max())
    if not _SAFE_RANGE[0] <= largest <= _SAFE_RANGE[1]:
        unit = 2.0 ** max(math.floor(math.log2(largest)), -126)  # a power of 2 divides exactly
        matrix = (matrix * np.float32(1 / unit)).astype(np.float32, copy=False)
    values = stored_values(matrix).ravel(order="K")
    sum_of_squares = float(np.einsum("i,i", values, values, dtype=np.float64))
    margins = Margins(totals(matrix, axis=1), totals(matrix, axis=0))
    devices = resolve_mesh(device).local_devices[:n_runs]
    # On a CPU, NumPy and numba beat XLA, and compile far less.
    if on_host := len(devices) == 1 and devices[0].platform == "cpu":
        matrix = for_host(matrix, n_runs)
    with ExitStack() as stack:
        backend: Backend = (
            stack.enter_context(open_host(matrix, rank, n_runs, loss))
            if on_host
            else open_accelerators(matrix, rank, n_runs, devices)
        )
        yield PreparedMatrix(matrix, backend, margins, sum_of_squares, unit)
