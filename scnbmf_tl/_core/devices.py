"""Choosing where JAX computes."""

import os
from functools import cache
from typing import Any, TypeAlias

import jax

# JAX defines its device class in an extension module, where type checkers can't see it.
Device: TypeAlias = Any


def resolve_device(device: str | Device | None) -> Device:
    """Turn None (JAX's best), "cpu", "gpu", "gpu:1" or a JAX device into a JAX device."""
    # NMF on a CPU computes without JAX, and so does work in a forked process.
    if _first_user() != os.getpid() and jax.default_backend() != "cpu":
        refuse_forked()
    if device is None:
        return jax.local_devices()[0]
    if isinstance(device, jax.Device):
        return device
    platform, _, index = str(device).lower().partition(":")
    try:
        return jax.local_devices(backend=platform)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError):
        present = ", ".join(f"'{found.platform}:{found.id}'" for found in jax.local_devices())
        raise ValueError(
            f"JAX has no device {device!r} here; it has {present}. Leave `device` out, or install "
            "this package with its `cuda` or `tpu` extra."
        ) from None


def refuse_forked() -> None:
    """Raise, where JAX would hang."""
    if _first_user() != os.getpid():
        raise RuntimeError(
            "This process was forked after a fit, and JAX hangs in such a process. Start workers "
            'with `multiprocessing.get_context("spawn")`, or with joblib.'
        )


@cache
def _first_user() -> int:
    """Return the id of the process that started JAX. A fork inherits it, but not JAX's threads."""
    return os.getpid()
