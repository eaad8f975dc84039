"""The solver's compiled programs. They need only shapes, so they compile while the host works."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from ..compiled import compile_for, shapes_of
from ..devices import Device
from . import descent, passes
from .descent import STEPS_PER_ROUND, Objective, Optimizer, Round
from .passes import Assessment, Data, Sides


class Programs(NamedTuple):
    """Each waits for its compilation, if need be, when it is called."""

    assess: Callable[..., Assessment]
    initial_state: Callable[[Sides], Any]
    descend: Callable[..., Round]


def compile_programs(
    pool: Executor,
    device: Device,
    data: Data,
    shape: tuple[int, int],
    optimizer: Optimizer,
    *,
    lasso: bool,
) -> Programs:
    """Start compiling for a gene side of this shape (columns x genes)."""

    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float32)

    def submit(function: Callable[..., Any], fixed: tuple[Any, ...], *shapes: Any) -> Any:
        program = pool.submit(compile_for, function, device, fixed, *shapes)
        return lambda *arrays: program.result()(*arrays)

    data, per_column, per_gene = shapes_of(data), floats(shape[0]), floats(shape[1])
    values = Sides(floats(*data.offsets.shape, shape[0]), floats(*shape))
    assess = submit(passes.assess, (), data, values, per_gene, per_column, values.genes)
    coarse = Sides(per_column, values.genes)
    objective = Objective(
        dispersions=per_gene,
        ridge=coarse,
        cell_ridge=values.cells,
        cell_ridge_weight=floats(),
        lasso=floats(shape[0], 1) if lasso else None,
        variances=values,
        spreads=coarse,
    )
    with jax.enable_x64(False):
        state = shapes_of(jax.eval_shape(optimizer.init, values))
    schedule = floats(STEPS_PER_ROUND), jax.ShapeDtypeStruct((), np.int32)
    descend = submit(descent.descend, (optimizer,), data, objective, values, state, *schedule)
    return Programs(assess, submit(optimizer.init, (), values), descend)
