"""The solver's compiled programs. They need only shapes, so they compile while the host works."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from ..compiled import compile_for, floats
from ..sharding import place
from . import descent, passes
from .descent import ADAM, STEPS_PER_ROUND, Objective, Optimizer, Round
from .design import Rows
from .likelihood import Noise
from .passes import Data, Sides


class Programs(NamedTuple):
    """Each waits for its compilation, if need be, when it is called."""

    assess: Callable[..., tuple[Any, Any]]
    initial_state: Callable[[Sides], Any]
    descend: Callable[..., Round]


def compile_programs(
    mesh: Mesh,
    data: Data,
    rows: Rows,
    n_genes: int,
    optimizer: Optimizer,
    *,
    lasso: bool,
    zero_inflated: bool,
) -> Programs:
    """Start compiling, in the background."""
    pool = ThreadPoolExecutor(2)

    def submit(function: Callable[..., Any], fixed: tuple[Any, ...], *examples: Any) -> Any:
        program = pool.submit(compile_for, function, mesh, fixed, *examples)
        return lambda *arrays: program.result()(*arrays)

    per_column = floats(rows.n_columns)
    noise = Noise(floats(n_genes), floats(n_genes) if zero_inflated else None)
    values = Sides(floats(*data.offsets.shape[:2], rows.n_columns), floats(rows.n_rows, n_genes))
    moments = floats(2 * rows.n_columns, n_genes)
    assess = submit(passes.assess, (mesh,), data, values, noise, per_column, moments)
    coarse = Sides(per_column, values.genes)
    objective = Objective(
        noise=noise,
        ridge=coarse,
        cell_ridge=values.cells,
        cell_ridge_weight=floats(),
        lasso=floats(rows.n_rows, 1) if lasso else None,
        variances=values,
        spreads=coarse,
    )
    with jax.enable_x64(False):
        state = jax.eval_shape(optimizer.init, values)
    schedule = floats(STEPS_PER_ROUND), np.int32(0)
    descend = submit(descent.descend, (mesh, optimizer), data, objective, values, state, *schedule)

    def zeros(_: Sides) -> Any:
        return place(mesh, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state))

    # Adam's state starts at zero, which spares a compilation.
    initial_state = zeros if optimizer is ADAM else submit(optimizer.init, (), values)
    pool.shutdown(wait=False)
    return Programs(assess, initial_state, descend)
