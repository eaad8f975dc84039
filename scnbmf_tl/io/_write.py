"""Writing an AnnData whole or not at all, wherever its matrices are."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.files import staged, uninterrupted
from .._messages import Argument, Message

_VALUES_PER_BLOCK = 2**25


def write(adata: AnnData, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Save an AnnData as an .h5ad file. An error or Ctrl-C leaves any earlier file as it was.

    Unlike `adata.write_h5ad`, it copies matrices that are on disk block by block, and it leaves
    `adata` unchanged. A column whose name the format forbids gets a `_` in it.

    Parameters
    ----------
    adata
        The data, such as those from `io.read`, with any results.
    path
        The file.
    overwrite
        Replace the file if it exists.
    """
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise FileNotFoundError(f"'{path}' isn't a file in a folder that exists.")
    if path.exists() and not overwrite:
        problem = f"'{path}' exists. Choose another name, or pass "
        raise FileExistsError(Message(problem, Argument("overwrite", True), "."))
    with (
        staged(path) as partial,
        uninterrupted(partial) as stream,
        h5py.File(stream, "w") as file,
        ad.settings.override(allow_write_nullable_strings=True),
    ):
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        _write_annotations(adata, file)
        matrices = {f"layers/{name}": adata.layers[name] for name in filter(None, adata.layers)}
        matrices |= {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
        for place, matrix in matrices.items():
            stream.check()
            if matrix is not None:
                _write_matrix(matrix, file, place, stream.check)


def _write_annotations(adata: AnnData, file: h5py.File) -> None:
    slots = {name: getattr(adata, name) for name in ("obs", "var", "uns", "obsm", "varm")}
    slots |= {"obsp": adata.obsp, "varp": adata.varp, "layers": {}}
    if adata.raw is not None:
        slots["raw"] = {"var": adata.raw.var, "varm": adata.raw.varm}
    for name, value in slots.items():
        ad.io.write_elem(file, name, _writable(value))
    if adata.raw is not None:
        file["raw"].attrs["encoding-type"] = "raw"


def _writable(value: Any) -> Any:
    """Return an element with its tables in the form that every reader of .h5ad files takes."""
    if not isinstance(value, pd.DataFrame):
        is_mapping = hasattr(value, "keys")
        return {key: _writable(value[key]) for key in value} if is_mapping else value
    columns: dict[str, Any] = {}
    for heading, column in value.items():
        name = str(heading).replace("/", "_")
        while name in columns or name in ("", ".", "_index"):
            name += "_"
        if pd.api.types.infer_dtype(column) in ("string", "empty"):
            column = column.astype(object)
            # Only a categorical can hold missing text in older versions of the format.
            is_plain = column.is_unique and column.notna().all()
            categories = pd.Index(column.dropna().unique(), dtype="object").sort_values()
            column = column if is_plain else column.astype(pd.CategoricalDtype(categories))
        columns[name] = column.reset_index(drop=True)
    index = value.index.astype(object) if value.index.inferred_type == "string" else value.index
    # The index is stored among the columns, under its name.
    return pd.DataFrame(columns, range(len(index))).set_axis(
        index.rename(None) if index.name in columns else index
    )


def _write_matrix(matrix: Any, file: h5py.File, place: str, check: Callable[[], None]) -> None:
    parent, _, name = place.rpartition("/")
    group = file[parent or "/"]
    if isinstance(matrix, np.ndarray) or sparse.issparse(matrix) or hasattr(matrix, "compute"):
        ad.io.write_elem(group, name, matrix)
        return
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
            check()
            ad.io.sparse_dataset(group[name]).append(block)
    else:
        target = group.create_dataset(name, matrix.shape, matrix.dtype)
        target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in spans:
            check()
            target[rows] = matrix[rows]
