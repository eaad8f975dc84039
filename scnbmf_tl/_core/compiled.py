"""Compiling ahead of use, with the same settings everywhere and none of them global."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .sharding import by_rank

_OPTIONS: dict[str, dict[str, Any]] = {
    # The default level compiles more slowly, into no faster code. The default width skips AVX-512.
    "cpu": {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512},
    # Searching for the best kernel of each product takes seconds.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
}


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    """Describe a float32 array."""
    return jax.ShapeDtypeStruct(shape, np.float32)


def narrow(arrays: Any) -> Any:
    """Cast a tree of host arrays to float32."""
    return jax.tree.map(np.float32, arrays)


def compile_for(
    function: Callable[..., Any], mesh: Mesh, fixed: tuple[Any, ...], *examples: Any
) -> Callable[..., Any]:
    """Compile `function(*fixed, *arrays)` in single precision, for arrays like `examples`."""
    leaves, structure = jax.tree.flatten(examples)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _compile(function, mesh, fixed, structure, shapes)


@lru_cache(maxsize=48)
def _compile(
    function: Callable[..., Any],
    mesh: Mesh,
    fixed: tuple[Any, ...],
    structure: Any,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
) -> Callable[..., Any]:
    inputs, bound = structure.unflatten(shapes), partial(function, *fixed)
    with jax.enable_x64(False):
        placements = by_rank(mesh, inputs), by_rank(mesh, jax.eval_shape(bound, *inputs))
        placed = jax.jit(bound, in_shardings=placements[0], out_shardings=placements[1])
        return placed.lower(*inputs).compile(_OPTIONS.get(mesh.devices.flat[0].platform))
