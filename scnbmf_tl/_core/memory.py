"""Refusing a job that can't fit, before it starts."""

import os
from pathlib import Path

from .devices import Device

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_memory(n_bytes: float, job: str, remedy: str, device: Device | None = None) -> None:
    """Raise if `n_bytes` are more than an accelerator has free, or else this machine has at all."""
    on_device = device is not None and device.platform != "cpu"
    limit = device_memory(device) if on_device else host_memory()
    if n_bytes > limit:
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB, and "
            f"{device if on_device else 'this machine'} has {limit / 1e9:,.1f} GB. {remedy}"
        )


def device_memory(device: Device, unknown: float = float("inf")) -> float:
    """Return an accelerator's free bytes, or `unknown` if its allocator keeps no count."""
    statistics = device.memory_stats() or {}
    return statistics.get("bytes_limit", unknown) - statistics.get("bytes_in_use", 0)


def host_memory() -> float:
    """Return the bytes of memory there are, or infinity where the system doesn't say."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical
