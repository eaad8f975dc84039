"""Reading an .h5ad or .zarr, whose matrices may stay in the file.

anndata's backed mode would load every layer, and its lazy reader needs dask and xarray.
"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import pandas as pd
import zarr
from anndata import AnnData

MOST_LOADED_VALUES = 50_000_000


def read_store(path: Path, *, backed: bool) -> AnnData:
    """Read a store. With `backed`, a large one's matrices are only opened, and keep it open."""
    root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    layers = {name: f"layers/{name}" for name in root.get("layers", ())}
    stored = {place: root[place] for place in ("X", "raw/X", *layers.values()) if place in root}
    values = (matrix if hasattr(matrix, "shape") else matrix["data"] for matrix in stored.values())
    if not backed or sum(math.prod(each.shape) for each in values) <= MOST_LOADED_VALUES:
        adata = ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    else:
        opened = {
            place: matrix if hasattr(matrix, "shape") else ad.io.sparse_dataset(matrix)
            for place, matrix in stored.items()
        }
        parts = _read_elements(root, ("obs", "var", "uns", "obsm", "varm"))
        parts["layers"] = {name: opened[place] for name, place in layers.items()}
        if "raw/X" in opened:
            parts["raw"] = {"X": opened["raw/X"], **_read_elements(root["raw"], ("var", "varm"))}
        adata = AnnData(opened.get("X"), **parts)
    for frame in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        _restore_names(frame)
    return adata


def _read_elements(group: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: ad.io.read_elem(group[name]) for name in names if name in group}


def _restore_names(frame: pd.DataFrame) -> None:
    """Files converted from Seurat have numbers for names, and the names in a column `_index`."""
    if "_index" in frame and list(frame.index) == [str(row) for row in range(len(frame))]:
        frame.index = pd.Index(frame.pop("_index").astype(str).to_numpy())
