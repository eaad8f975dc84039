"""Compiling ahead of use, with the same settings everywhere and none of them global."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

from .devices import Device

# Searching for the best kernel of each product takes seconds, and cuBLAS's choice is as good.
_OPTIONS: dict[str, dict[str, Any]] = {
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
}


def shapes_of(arrays: Any) -> Any:
    """Replace each array in a tree by its shape and type."""
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arrays)


def compile_for(
    function: Callable[..., Any], device: Device, fixed: tuple[Any, ...], *shapes: Any
) -> Callable[..., Any]:
    """Compile `function(*fixed, *arrays)` for arrays of these shapes, in single precision."""
    leaves, structure = jax.tree.flatten(shapes)
    return _compile(function, device, fixed, structure, tuple(leaves))


@lru_cache(maxsize=48)
def _compile(
    function: Callable[..., Any],
    device: Device,
    fixed: tuple[Any, ...],
    structure: Any,
    leaves: tuple[jax.ShapeDtypeStruct, ...],
) -> Callable[..., Any]:
    placement = jax.sharding.SingleDeviceSharding(device)
    with jax.enable_x64(False):
        traced = jax.jit(partial(function, *fixed), in_shardings=placement, out_shardings=placement)
        return traced.lower(*structure.unflatten(leaves)).compile(_OPTIONS.get(device.platform))
