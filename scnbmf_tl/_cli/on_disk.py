"""An .h5ad or .zarr whose matrices stay in the file, on the way in and on the way out.

anndata's backed mode would load every layer, and its lazy reader needs dask and xarray.
"""

import math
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


def read_store(path: Path, files: ExitStack, *, in_memory: bool) -> AnnData:
    """Read a store. Of a large one, read the annotations and only open `X` and the layers."""
    is_zarr = path.is_dir()
    root: Any = zarr.open_group(path, mode="r") if is_zarr else files.enter_context(h5py.File(path))
    if "obs" not in root:
        raise ValueError("it holds no AnnData")
    stored: dict[str | None, Any] = {None: root["X"]} if "X" in root else {}
    stored |= {name: root["layers"][name] for name in root.get("layers", ())}
    n_values = sum(math.prod(_values(matrix).shape) for matrix in stored.values())
    # A matrix that is stored gene by gene can't be read in blocks of cells.
    by_gene = any(matrix.attrs.get("encoding-type") == "csc_matrix" for matrix in stored.values())
    if in_memory or by_gene or n_values <= MOST_LOADED_VALUES:
        return ad.read_zarr(path) if is_zarr else ad.read_h5ad(path)
    opened = {
        name: matrix if hasattr(matrix, "shape") else ad.io.sparse_dataset(matrix)
        for name, matrix in stored.items()
    }
    annotations = {name: ad.io.read_elem(root[name]) for name in _ANNOTATIONS if name in root}
    return AnnData(opened.pop(None, None), layers=opened, **annotations)


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Write an .h5ad, copying any matrix that is still in a file block by block."""
    matrices = {("layers", name): adata.layers[name] for name in adata.layers if name is not None}
    if adata.X is not None:
        matrices["/", "X"] = adata.X
    if all(isinstance(each, np.ndarray) or sparse.issparse(each) for each in matrices.values()):
        adata.write_h5ad(path)
        return
    AnnData(**{name: getattr(adata, name) for name in _ANNOTATIONS}).write_h5ad(path)
    with h5py.File(path, "a") as file:
        for (group, name), matrix in matrices.items():
            _copy(matrix, file[group], name)


def _values(matrix: Any) -> Any:
    return matrix if hasattr(matrix, "shape") else matrix["data"]


def _copy(matrix: Any, group: h5py.Group, name: str) -> None:
    step = max(_VALUES_PER_BLOCK // matrix.shape[1], 1)
    blocks = (slice(start, start + step) for start in range(0, matrix.shape[0], step))
    if isinstance(matrix, ad.abc.CSRDataset):
        ad.io.write_elem(
            group, name, matrix[next(blocks)], dataset_kwargs={"indptr_dtype": "int64"}
        )
        for rows in blocks:
            ad.io.sparse_dataset(group[name]).append(matrix[rows])
    else:
        target = group.create_dataset(name, matrix.shape, matrix.dtype)
        target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in blocks:
            target[rows] = matrix[rows]
