"""Compiling in single precision, with the same settings everywhere and none of them global."""

from collections.abc import Callable
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import jax

from . import program_cache

COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # The default level compiles more slowly, into no faster code. The default width skips AVX-512.
    "cpu": {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512},
    # Searching for the best kernel of each product takes seconds.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
}


class Program:
    """A function that is compiled once for each kind of input, however many threads call it.

    Its first `n_static` arguments are hashable settings, and the others are trees of arrays. It
    runs on the devices that those are on.
    """

    def __init__(self, function: Callable[..., Any], n_static: int = 0) -> None:
        self.function, self._n_static, self._lock = function, n_static, Lock()

    @classmethod
    def with_static(cls, n_static: int) -> Callable[[Callable[..., Any]], "Program"]:
        """Return a decorator for a function whose first arguments are settings."""
        return partial(cls, n_static=n_static)

    def __call__(self, *arguments: Any) -> Any:
        """Run the function, compiling it first if need be."""
        static, arrays = arguments[: self._n_static], arguments[self._n_static :]
        leaves, structure = jax.tree.flatten(arrays)
        kinds = tuple((leaf.shape, leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves)
        with self._lock:
            executable = _compile(self.function, static, structure, kinds)
        return executable(*arrays)


@lru_cache(maxsize=128)
def _compile(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    structure: Any,
    kinds: tuple[tuple[Any, ...], ...],
) -> Callable[..., Any]:
    device, *others = next(where.device_set for _, _, where in kinds if where)
    description = repr((function.__module__, function.__name__, static, structure, kinds, device))
    # A user's optimiser is known only by its address, which means nothing in another session.
    is_kept = device.platform == "cpu" and not others and " at 0x" not in repr(static)
    # A program that came from JAX's own cache can't be saved whole.
    is_kept &= not jax.config.values["jax_compilation_cache_dir"]
    path = program_cache.locate(description) if is_kept else None
    with jax.enable_x64(False):
        if path and (executable := program_cache.load(path, device)):
            return executable
        leaves = [
            jax.ShapeDtypeStruct(shape, dtype, sharding=where) for shape, dtype, where in kinds
        ]
        # An input that is never read must still say which devices the program is for.
        jitted = jax.jit(partial(function, *static), keep_unused=True)
        lowered = jitted.lower(*structure.unflatten(leaves))
        executable = lowered.compile(COMPILER_OPTIONS.get(device.platform))
    if path:
        program_cache.save(path, executable)
    return executable
