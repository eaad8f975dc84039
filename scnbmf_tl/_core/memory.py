"""Refusing a job that can't fit, before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from .devices import Device

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
    return min([physical, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and those above it, as Slurm sets them."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller. Version 2 has one tree, and names none.
        name, own = (
            "memory.limit_in_bytes" if controllers else "memory.max",
            PurePosixPath(group[1:]),
        )
        for folder in (own, *own.parents):
            # A container sees only part of the tree, and "max" stands for no limit.
            with suppress(OSError, ValueError):
                yield int((_CGROUP_ROOT / controllers / folder / name).read_text())
