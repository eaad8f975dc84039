"""Keeping compiled CPU programs in the user's cache folder, so that later sessions needn't wait.

The cache is only ever a short cut. A file that is missing, unreadable or damaged is compiled again,
and a folder that can't be written is left alone.
"""

import hashlib
import os
import pickle
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pooch
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from .devices import Device
from .files import staged

# About 30 MB. The least recently used go first.
_MOST_FILES = 200
_DIGEST_BYTES = 32


def locate(description: str) -> Path | None:
    """Return the file for a program, or None if `SCNBMF_CACHE_DIR` is set to nothing."""
    folder = os.environ.get("SCNBMF_CACHE_DIR", pooch.os_cache("scnbmf_tl"))
    name = hashlib.sha256((_circumstances() + description).encode()).hexdigest()[:32]
    return Path(folder, "programs", name).expanduser() if folder else None


def load(path: Path, device: Device) -> Any:
    """Return the program in a file, or None."""
    try:
        content = path.read_bytes()
        # Loading a program runs it, so it must be the user's own.
        is_own = not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
    except OSError:
        return None
    if not is_own or content[:_DIGEST_BYTES] != _digest(path, content[_DIGEST_BYTES:]):
        return None
    with suppress(OSError):
        path.touch()
    code, inputs, outputs = pickle.loads(content[_DIGEST_BYTES:])
    return deserialize_and_load(code, inputs, outputs, device.client, [device])


def save(path: Path, program: Any) -> None:
    """Write a program in one step, so that another process sees all of it or none."""
    content = pickle.dumps(serialize(program))
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with staged(path) as partial:
            partial.write_bytes(_digest(path, content) + content)
        files = sorted(path.parent.glob("?" * len(path.name)), key=lambda f: f.stat().st_mtime)
        for file in files[:-_MOST_FILES]:
            file.unlink()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


@cache
def _circumstances() -> str:
    """Describe all else that a program depends on: our source, the libraries and the processor."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    libraries = [version(name) for name in ("jax", "jaxlib", "optax")]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    # A cluster's nodes share a home folder, but not always their instruction sets.
    processor = (
        np.show_config(mode="dicts").get("SIMD Extensions"),
        platform.machine(),
        _cpu_features(),
    )
    return repr((code, libraries, platform.python_version(), settings, processor))


def _cpu_features() -> list[str]:
    if not (details := Path("/proc/cpuinfo")).exists():
        return [platform.processor()]
    with details.open() as lines:
        first = iter(lines.readline, "\n")
        return [line for line in islice(first, 50) if line.startswith(("flags", "Features"))]
