"""Spreading cells over devices and hosts.

An array is either sharded by cell or replicated. Compiled programs follow their inputs, and XLA
adds up across devices whatever they sum over cells.
"""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .devices import Device, refuse_forked, resolve_device

Devices: TypeAlias = str | Device | Sequence[str | Device] | Mesh | None

_AXIS = "cells"


def resolve_mesh(device: Devices) -> Mesh:
    """Turn whatever names one device, or a list or mesh of them, into a mesh with one axis."""
    if isinstance(device, Mesh):
        device = list(device.devices.flat)
    devices = [
        resolve_device(one) for one in (device if isinstance(device, list | tuple) else [device])
    ]
    if len(set(devices)) < len(devices) or len({one.platform for one in devices}) != 1:
        raise ValueError(f"`device` must list different devices of one kind, not {device!r}.")
    return Mesh(np.array(devices), (_AXIS,))


def shard(mesh: Mesh, arrays: Any) -> Any:
    """Split host arrays among the devices, along their first axis, which must be the cells'."""
    return _put(mesh, PartitionSpec(_AXIS), arrays)


def replicate(mesh: Mesh, arrays: Any) -> Any:
    """Give every device the whole of each host array."""
    return _put(mesh, PartitionSpec(), arrays)


def _put(mesh: Mesh, split: PartitionSpec, arrays: Any) -> Any:
    """Copy arrays to the devices, with all floats as float32. Each host takes its own parts."""

    def narrow(value: Any) -> np.ndarray:
        array = np.asarray(value)
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def put(array: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(
            NamedSharding(mesh, split), array, array.shape
        )

    refuse_forked()
    arrays = jax.tree.map(narrow, arrays)
    # One device has one layout, so its programs are never compiled again for another.
    return jax.device_put(arrays, mesh.devices[0]) if mesh.size == 1 else jax.tree.map(put, arrays)


def fetch(arrays: Any) -> Any:
    """Bring whole arrays to every host."""

    def get(array: jax.Array) -> Any:
        if (
            not isinstance(array, jax.Array)
            or array.is_fully_addressable
            or array.is_fully_replicated
        ):
            return array
        return multihost_utils.process_allgather(array, tiled=True)

    return jax.device_get(jax.tree.map(get, arrays))


def is_cpu(mesh: Mesh) -> bool:
    """Tell whether the devices are CPUs."""
    return mesh.devices.flat[0].platform == "cpu"


def local_mesh(mesh: Mesh) -> Mesh:
    """Return this host's part of a mesh."""
    return Mesh(np.array(mesh.local_devices), mesh.axis_names)


class Hosts(NamedTuple):
    """The processes that share a job. Each reads and places its own run of cells."""

    own: int = 0
    number: int = 1

    @classmethod
    def of(cls, mesh: Mesh) -> "Hosts":
        """Return the processes that drive a mesh."""
        return cls(jax.process_index(), jax.process_count()) if mesh.is_multi_process else cls()

    def share(self, n_rows: int) -> range:
        """Return this host's rows."""
        return range(n_rows * self.own // self.number, n_rows * (self.own + 1) // self.number)

    def gather(self, value: Any) -> list[Any]:
        """Return every host's value, in order. All must call this together."""
        if self.number == 1:
            return [value]
        # As bytes, since the values differ in shape and JAX would narrow 64-bit numbers.
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        length = multihost_utils.process_allgather(np.int32(len(message) // 1024 + 1)).max()
        padded = np.pad(message, (0, 1024 * int(length) - len(message)))
        return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
