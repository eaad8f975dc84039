"""Choosing where JAX computes."""

from typing import Any, TypeAlias

import jax

# JAX defines its device class in an extension module, where type checkers can't see it.
Device: TypeAlias = Any


def resolve_device(device: str | Device | None) -> Device:
    """Turn None (JAX's best), "cpu", "gpu", "gpu:1" or a JAX device into a JAX device."""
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
