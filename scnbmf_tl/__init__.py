"""Negative binomial and non-negative matrix factorization for scanpy."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

# Beside scanpy the wait belongs here, not in the first call. Otherwise submodules load on first
# use, so that `scnbmf --help` needn't wait for JAX.
if TYPE_CHECKING or "anndata" in sys.modules:
    from . import datasets, get, io, metrics, pl, pp, tl
    from .tl import nbmf

__all__ = ["datasets", "get", "io", "metrics", "nbmf", "pl", "pp", "tl"]


def __getattr__(name: str) -> object:
    if name == "nbmf":
        return import_module(".tl", __name__).nbmf
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
