"""An .h5ad or .zarr whose matrices stay in the file, on the way in and on the way out.

anndata's backed mode would load every layer, and its lazy reader needs dask and xarray.
"""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import zarr
from anndata import AnnData
from scipy import sparse

MOST_LOADED_VALUES = 50_000_000
_VALUES_PER_BLOCK = 2**25
_ANNOTATIONS = ("obs", "var", "uns", "obsm", "varm")


def read_store(path: Path, files: ExitStack, fitted: str, *, in_memory: bool) -> AnnData:
    """Read a store. Of a large one, read the annotations and only open the matrices.

    `fitted` is the place in the store of the matrix that will be fitted.
    """
    is_zarr = path.is_dir()
    root: Any = zarr.open_group(path, mode="r") if is_zarr else files.enter_context(h5py.File(path))
    if "obs" not in root:
        raise ValueError("it holds no AnnData")
    layers = {name: f"layers/{name}" for name in root.get("layers", ())}
    stored = {place: root[place] for place in ("X", "raw/X", *layers.values()) if place in root}
    n_values = sum(math.prod(_values(matrix).shape) for matrix in stored.values())
    # A matrix that is stored gene by gene can't be read in blocks of cells.
    by_gene = fitted in stored and stored[fitted].attrs.get("encoding-type") == "csc_matrix"
    if in_memory or by_gene or n_values <= MOST_LOADED_VALUES:
        return ad.read_zarr(path) if is_zarr else ad.read_h5ad(path)
    opened = {
        place: matrix if hasattr(matrix, "shape") else ad.io.sparse_dataset(matrix)
        for place, matrix in stored.items()
    }
    parts = _read_elements(root, _ANNOTATIONS)
    parts["layers"] = {name: opened[place] for name, place in layers.items()}
    if "raw/X" in opened:
        parts["raw"] = {"X": opened["raw/X"], **_read_elements(root["raw"], ("var", "varm"))}
    return AnnData(opened.get("X"), **parts)


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Write an .h5ad, copying any matrix that is still in a file block by block."""
    matrices = {("layers", name): adata.layers[name] for name in adata.layers if name is not None}
    if adata.X is not None:
        matrices["/", "X"] = adata.X
    if adata.raw is not None:
        matrices["raw", "X"] = adata.raw.X
    if all(isinstance(each, np.ndarray) or sparse.issparse(each) for each in matrices.values()):
        adata.write_h5ad(path)
        return
    AnnData(**{name: getattr(adata, name) for name in _ANNOTATIONS}).write_h5ad(path)
    with h5py.File(path, "a") as file:
        if adata.raw is not None:
            ad.io.write_elem(file, "raw", {"var": adata.raw.var, "varm": dict(adata.raw.varm)})
            file["raw"].attrs["encoding-type"] = "raw"
        for (group, name), matrix in matrices.items():
            _copy(matrix, file[group], name)


def _read_elements(group: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: ad.io.read_elem(group[name]) for name in names if name in group}


def _values(matrix: Any) -> Any:
    return matrix if hasattr(matrix, "shape") else matrix["data"]


def _copy(matrix: Any, group: h5py.Group, name: str) -> None:
    by_gene = isinstance(matrix, ad.abc.CSCDataset)
    length, width = matrix.shape[::-1] if by_gene else matrix.shape
    step = max(_VALUES_PER_BLOCK // width, 1)
    spans = (slice(start, start + step) for start in range(0, length, step))
    if isinstance(matrix, ad.abc.CSRDataset | ad.abc.CSCDataset):
        blocks = (matrix[:, span] if by_gene else matrix[span] for span in spans)
        # The input's own type is wide enough for the whole, as the first block's may not be.
        settings = {"indptr_dtype": matrix.group["indptr"].dtype}
        ad.io.write_elem(group, name, next(blocks), dataset_kwargs=settings)
        for block in blocks:
            ad.io.sparse_dataset(group[name]).append(block)
    else:
        target = group.create_dataset(name, matrix.shape, matrix.dtype)
        target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in spans:
            target[rows] = matrix[rows]
