"""Saving a long fit's progress, so that it can resume after a kill."""

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import jax
import numpy as np

from .sharding import fetch


class Checkpoint(NamedTuple):
    """One file in a folder. Its name is a digest of its job, so no other job can resume from it."""

    path: Path

    @classmethod
    def of(cls, folder: Path, *job: Any) -> "Checkpoint":
        """Name the checkpoint of a job, which is a tree of arrays, numbers and strings."""
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(job):
            digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
        return cls(folder / f"{digest.hexdigest()[:24]}.npz")

    def save(self, arrays: Any) -> None:
        """Replace the saved tree in one step, so that a kill leaves the old one or the new one."""
        partial = self.path.with_suffix(f".{jax.process_index()}.partial")
        with partial.open("wb") as file:
            np.savez(file, *fetch(jax.tree.leaves(arrays)))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)

    def load(self, like: Any) -> Any:
        """Return the saved tree, which has the structure of `like`, or None if none is whole."""
        try:
            with self.path.open("rb") as file, np.load(file) as saved:
                return jax.tree.unflatten(jax.tree.structure(like), saved.values())
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return None
