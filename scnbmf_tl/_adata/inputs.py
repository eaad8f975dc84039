"""Reading the matrix that a call works on. Every call validates here, once."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from .._core.blocks import Matrix, stored_values
from .._messages import ALL_GENES, ANNOTATION, INPUT, MATRIX, RAW, Wording, column_of


class Default(Enum):
    """Marks an omitted `mask_var`, for which None already means all genes."""

    HIGHLY_VARIABLE = "highly_variable"

    def __repr__(self) -> str:
        return "<var['highly_variable'] if present>"


MaskVar: TypeAlias = ArrayLike | str | Default | None
# What to do about negative values, or a function that works it out. None allows them.
Remedy: TypeAlias = str | Callable[[], str] | None

_NOT_FINITE = "NaN or infinite"


class Fault(NamedTuple):
    """Values of one kind that can't be fitted."""

    kind: str
    number: int
    first: str


def locate_matrix(adata: AnnData, layer: str | None, use_raw: bool = False) -> tuple[Any, str]:
    """Return `X`, a layer or the matrix of `raw` as it is stored, and its name."""
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"Expected an AnnData, not {type(adata).__name__}. Wrap a cells x genes table with "
            "`anndata.AnnData(table)`."
        )
    if 0 in adata.shape:
        raise ValueError(
            INPUT + f" is empty ({adata.n_obs} cells x {adata.n_vars} genes). Loosen the filters."
        )
    if use_raw:
        if layer is not None:
            raise ValueError(f"Pass either `use_raw=True` or `layer={layer!r}`, not both.")
        if adata.raw is None:
            raise ValueError("adata has no `raw`. Leave `use_raw` out.")
        return adata.raw.X, RAW
    if layer is not None and layer not in layer_names(adata):
        lacks = Wording("adata.layers has no", "the input has no layer")
        raise KeyError(lacks + f" {layer!r}. Its layers are {layer_names(adata)}.")
    stored = adata.X if layer is None else adata.layers[layer]
    if stored is None:
        also = "" if adata.raw is None else ", or `use_raw=True`"
        raise ValueError(MATRIX + f" is None. Pass one of {layer_names(adata)} as `layer`{also}.")
    named = Wording(f"adata.layers[{layer!r}]", f"the layer {layer!r}")
    return stored, MATRIX if layer is None else named


def is_in_memory(stored: object) -> bool:
    """Tell NumPy and SciPy matrices from those in a file or in a dask graph."""
    return isinstance(stored, np.ndarray) or sparse.issparse(stored)


def as_matrix(values: Any, slot: str) -> Matrix:
    """Return a plain array, or CSR with sorted indices and no duplicate or zero entries."""
    if not is_in_memory(values):
        raise TypeError(
            f"{slot} holds a {type(values).__module__}.{type(values).__name__}. Convert it to a "
            "NumPy or SciPy matrix."
        )
    if values.dtype.kind not in "buif":
        raise TypeError(f"{slot} holds {values.dtype} values. Convert them to real numbers.")
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    return np.asarray(values) if isinstance(values, np.ndarray) else _canonical(values)


def read_rows(stored: Any, rows: slice | np.ndarray, slot: str) -> Matrix:
    """Read a run of rows, or those at increasing positions."""
    if not (is_in_memory(stored) and isinstance(rows, slice) and rows == slice(0, stored.shape[0])):
        stored = stored[rows]
    return as_matrix(stored.compute() if hasattr(stored, "compute") else stored, slot)


def find_bad_values(
    block: Matrix, cells: pd.Index, genes: pd.Index, *, allow_negative: bool
) -> list[Fault]:
    """Look for values that can't be fitted in a block of these cells and genes."""
    values = stored_values(block)
    lowest, highest = values.min(initial=0), values.max(initial=0)
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        kind, is_bad = _NOT_FINITE, ~np.isfinite(values)
    elif lowest < 0 and not allow_negative:
        kind, is_bad = "negative", values < 0
    else:
        return []
    first = int(is_bad.argmax())
    if isinstance(block, np.ndarray):
        row, gene = divmod(first, len(genes))
    else:
        row, gene = int(np.searchsorted(block.indptr, first, "right")) - 1, block.indices[first]
    where = f"cell {cells[row]!r}, gene {genes[gene]!r}"
    return [Fault(kind, int(is_bad.sum()), where)]


def refuse_bad_values(faults: list[Fault], slot: str, if_negative: Remedy) -> None:
    """Raise if there are faults, saying how many of the worse kind and where the first is."""
    if not faults:
        return
    faults = [fault for fault in faults if fault.kind == _NOT_FINITE] or faults
    (kind, _, where), count = faults[0], sum(fault.number for fault in faults)
    remedy = "Remove those cells or genes, or fill the values in."
    if kind != _NOT_FINITE:
        remedy = if_negative() if callable(if_negative) else if_negative or ""
    raise ValueError(
        slot + f" has {count:,} {kind} value{'s' * (count > 1)}, the first at {where}. " + remedy
    )


def layer_names(adata: AnnData) -> list[str]:
    """List the layers. Newer anndata also shows `X` among them, under the key None."""
    return [name for name in adata.layers if name is not None]


def read_mask(adata: AnnData, mask_var: MaskVar) -> np.ndarray:
    """Resolve `mask_var` as `sc.pp.pca` does."""
    if isinstance(mask_var, Default):
        mask_var = mask_var.value if mask_var.value in adata.var.columns else None
    if mask_var is None:
        return np.ones(adata.n_vars, dtype=bool)
    name: str = "mask_var"
    if isinstance(mask_var, str):
        name, mask_var = column_of("var", mask_var), read_column(adata, "var", mask_var)
    mask = np.array(mask_var)
    if mask.shape != (adata.n_vars,) or pd.api.types.infer_dtype(mask, skipna=False) != "boolean":
        by_name = Wording("a list of genes, pass `mask_var=adata.var_names.isin(genes)`; for ")
        raise ValueError(
            name + f" must hold True or False for each of the {adata.n_vars} genes, but has shape "
            f"{mask.shape} and type {mask.dtype}. For "
            + by_name
            + "all genes, pass "
            + ALL_GENES
            + "."
        )
    if not mask.any():
        raise ValueError(name + " selects no gene. Pass " + ALL_GENES + " to use all genes.")
    return mask.astype(bool)


def read_column(adata: AnnData, axis: str, name: str) -> pd.Series:
    """Return a column of `obs` or `var`, or an error that lists the ones there are."""
    table = getattr(adata, axis)
    if name not in table.columns:
        raise KeyError(ANNOTATION[axis] + f" has no column {name!r}. It has {list(table.columns)}.")
    # A lazily read table gives an xarray.
    return table[name] if isinstance(table, pd.DataFrame) else table[[name]].to_memory()[name]


def _canonical(matrix: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    # anndata reads these two as they were stored, and some of scipy's kernels need one type.
    index_type = np.int32 if matrix.indices.itemsize <= 4 and matrix.nnz < 2**31 else np.int64
    matrix.indptr = matrix.indptr.astype(index_type, copy=False)
    matrix.indices = matrix.indices.astype(index_type, copy=False)
    if matrix.has_canonical_format and matrix.data.all():
        return matrix
    # A copy, to leave the user's matrix alone; wide, so that summed duplicates can't overflow.
    wide = matrix.data.astype(np.promote_types(matrix.dtype, np.float32))
    matrix = sparse.csr_array((wide, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
