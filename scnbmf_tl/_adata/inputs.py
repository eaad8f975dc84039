"""Reading the matrix that a call works on. Every call validates here, once."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from .._core.blocks import Matrix, stored_values


class Default(Enum):
    """Marks an omitted `mask_var`, for which None already means all genes."""

    HIGHLY_VARIABLE = "highly_variable"

    def __repr__(self) -> str:
        return "<var['highly_variable'] if present>"


MaskVar: TypeAlias = ArrayLike | str | Default | None


class Input(NamedTuple):
    """A finite matrix of all cells and genes. It may share memory with the user's: never write."""

    matrix: Matrix  # dense, or CSR with sorted indices and no duplicate or zero entries
    slot: str  # as the user would type it, for messages
    mask: np.ndarray  # the chosen genes

    def chosen(self) -> Matrix:
        """Return the chosen genes' columns as float32."""
        matrix = self.matrix if self.mask.all() else self.matrix[:, self.mask]
        return matrix.astype(np.float32, copy=False)


def read_input(
    adata: AnnData,
    *,
    layer: str | None,
    mask_var: MaskVar,
    if_negative: str | Callable[[], str] | None,
) -> Input:
    """Read `X` or a layer.

    `if_negative` is the remedy for negative values, or a function that finds it. None allows them.
    """
    matrix, slot = read_matrix(adata, layer)
    mask = read_mask(adata, mask_var)
    values = stored_values(matrix)
    lowest, highest = values.min(initial=0), values.max(initial=0)
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        found = _describe(adata, matrix, ~np.isfinite(values), "NaN or infinite")
        raise ValueError(f"{slot} has {found}. Remove those cells or genes, or fill the values in.")
    if if_negative is not None and lowest < 0:
        found = _describe(adata, matrix, values < 0, "negative")
        remedy = if_negative() if callable(if_negative) else if_negative
        raise ValueError(f"{slot} has {found}. {remedy}")
    return Input(matrix, slot, mask)


def read_matrix(adata: AnnData, layer: str | None) -> tuple[Matrix, str]:
    """Return `X` or a layer in canonical form, and its name. The values aren't checked."""
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"Expected an AnnData, not {type(adata).__name__}. Wrap a cells x genes table with "
            "`anndata.AnnData(table)`."
        )
    if adata.isbacked:
        raise ValueError("adata is backed by a file. Load it with `adata = adata.to_memory()`.")
    if 0 in adata.shape:
        raise ValueError(
            f"adata is empty ({adata.n_obs} cells x {adata.n_vars} genes). Loosen the filters."
        )
    if layer is not None and layer not in layer_names(adata):
        raise KeyError(f"adata.layers has no {layer!r}. Its layers are {layer_names(adata)}.")
    slot = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"adata.X is None. Pass one of {layer_names(adata)} as `layer`.")
    if not (isinstance(matrix, np.ndarray) or sparse.issparse(matrix)):
        raise TypeError(
            f"{slot} is a {type(matrix).__module__}.{type(matrix).__name__}, not a NumPy or SciPy "
            "matrix. Load it with `adata = adata.to_memory()`."
        )
    if matrix.dtype.kind not in "buif":
        raise TypeError(f"{slot} holds {matrix.dtype} values. Convert them to real numbers.")
    if matrix.dtype == np.float16:
        matrix = matrix.astype(np.float32)
    return (np.asarray(matrix) if isinstance(matrix, np.ndarray) else _canonical(matrix)), slot


def layer_names(adata: AnnData) -> list[str]:
    """List the layers. Newer anndata also shows `X` among them, under the key None."""
    return [name for name in adata.layers if name is not None]


def read_mask(adata: AnnData, mask_var: MaskVar) -> np.ndarray:
    """Resolve `mask_var` as `sc.pp.pca` does."""
    if isinstance(mask_var, Default):
        mask_var = mask_var.value if mask_var.value in adata.var else None
    if mask_var is None:
        return np.ones(adata.n_vars, dtype=bool)
    name = "mask_var"
    if isinstance(mask_var, str):
        name, mask_var = f"adata.var[{mask_var!r}]", read_column(adata, "var", mask_var)
    mask = np.array(mask_var)
    if mask.shape != (adata.n_vars,) or pd.api.types.infer_dtype(mask, skipna=False) != "boolean":
        raise ValueError(
            f"{name} must hold True or False for each of the {adata.n_vars} genes, but has shape "
            f"{mask.shape} and type {mask.dtype}. For a list of genes, pass "
            "`mask_var=adata.var_names.isin(genes)`; for all genes, `mask_var=None`."
        )
    if not mask.any():
        raise ValueError(f"{name} selects no gene. Pass `mask_var=None` to use all genes.")
    return mask.astype(bool)


def read_column(adata: AnnData, axis: str, name: str) -> pd.Series:
    """Return a column of `obs` or `var`, or an error that lists the ones there are."""
    table = getattr(adata, axis)
    if name not in table:
        raise KeyError(f"adata.{axis} has no column {name!r}. It has {list(table.columns)}.")
    return table[name]


def _canonical(matrix: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    if matrix.has_canonical_format and matrix.data.all():
        return matrix
    # A copy, to leave the user's matrix alone; wide, so that summed duplicates can't overflow.
    wide = matrix.data.astype(np.promote_types(matrix.dtype, np.float32))
    matrix = sparse.csr_array((wide, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _describe(adata: AnnData, matrix: Matrix, is_bad: np.ndarray, kind: str) -> str:
    first = int(is_bad.argmax())
    if isinstance(matrix, np.ndarray):
        cell, gene = divmod(first, adata.n_vars)
    else:
        cell, gene = int(np.searchsorted(matrix.indptr, first, "right")) - 1, matrix.indices[first]
    count = int(is_bad.sum())
    return (
        f"{count:,} {kind} value{'s' * (count > 1)}, the first at cell "
        f"{adata.obs_names[cell]!r}, gene {adata.var_names[gene]!r}"
    )
