"""Reading raw counts, with their library sizes, for the calls that model them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.blocks import as_sparse, stored_values, totals
from .._core.count_check import find_transformation
from .feedback import warn
from .inputs import Input, MaskVar, layer_names, read_column, read_input, read_matrix


class Counts(NamedTuple):
    """The counts that a model sees. They may share memory with the user's: never write."""

    matrix: sparse.csr_array  # float32, used cells x used genes, with no empty row or column
    library_sizes: np.ndarray  # of the used cells; positive
    cells: np.ndarray  # which of adata's cells are used
    genes: np.ndarray  # which of adata's genes are used
    chosen: np.ndarray  # which were asked for, empty or not
    slot: str


def read_counts(
    adata: AnnData,
    *,
    layer: str | None,
    mask_var: MaskVar,
    size_factor_key: str | None,
    check_values: bool,
) -> Counts:
    """Read the chosen genes' counts, leaving out genes and cells that have none."""
    source = read_count_input(adata, layer=layer, mask_var=mask_var, check_values=check_values)
    matrix = sparse.csr_array(source.chosen())
    cells = np.diff(matrix.indptr) > 0
    expressed = np.ones(adata.n_obs, dtype=np.float32) @ matrix > 0
    if not expressed.any():
        raise ValueError(
            f"{source.slot} has no counts in the {len(expressed):,} chosen genes. Choose other "
            "genes with `mask_var`, or pass `mask_var=None` to use all."
        )
    if size_factor_key is None:
        library_sizes = totals(source.matrix, axis=1)[cells]
    else:
        library_sizes = _read_size_factors(adata, size_factor_key, cells)
    genes = source.mask.copy()
    genes[source.mask] = expressed
    if not (cells.all() and expressed.all()):
        matrix = _drop_empty(matrix, cells, expressed)
        _warn_of_empty(source.slot, int((~expressed).sum()), int((~cells).sum()))
    return Counts(matrix, library_sizes, cells, genes, source.mask, source.slot)


def read_count_input(
    adata: AnnData, *, layer: str | None, mask_var: MaskVar, check_values: bool
) -> Input:
    """Read all cells and genes as CSR, refusing values that aren't counts."""

    def if_negative() -> str:
        return f"Raw counts are needed, not the output of `sc.pp.scale`. {_remedy(adata, layer)}"

    source = read_input(adata, layer=layer, mask_var=mask_var, if_negative=if_negative)
    if check_values and (evidence := find_transformation(source.matrix)):
        raise ValueError(
            f"{source.slot} doesn't hold raw counts: {evidence}. {_remedy(adata, layer)} "
            "If these values really are counts, pass `check_values=False`."
        )
    return source._replace(matrix=as_sparse(source.matrix))


def read_groups(adata: AnnData, key: str) -> np.ndarray:
    """Return a column of `obs` as codes from 0. Numbers are taken as categories."""
    codes, _ = pd.factorize(read_column(adata, "obs", key))
    if (missing := codes < 0).any():
        raise ValueError(
            f"adata.obs[{key!r}] is missing for {_number(missing.sum(), 'cell')}, the first being "
            f"{adata.obs_names[missing.argmax()]!r}. Fill it in, or drop those cells with "
            f"`adata = adata[adata.obs[{key!r}].notna()].copy()`."
        )
    return codes


def _remedy(adata: AnnData, refused: str | None) -> str:
    """Say what to type to get at the counts."""
    others = [name for name in (None, *layer_names(adata)) if name != refused]
    others.sort(key=lambda name: "count" not in str(name).lower())
    if found := [name for name in others if _holds_counts(adata, name)]:
        also = f" (or one of {found[1:]})" if found[1:] else ""
        return f"{read_matrix(adata, found[0])[1]} holds counts: pass `layer={found[0]!r}`{also}."
    if adata.raw is not None and _holds_counts(AnnData(adata.raw.X), None):
        return "adata.raw holds counts: make this call on `counts = adata.raw.to_adata()`."
    return (
        "No other slot holds counts. Load the data again, keep them with "
        "`adata.layers['counts'] = adata.X.copy()` before normalising, and pass `layer='counts'`."
    )


def _holds_counts(adata: AnnData, layer: str | None) -> bool:
    try:
        matrix = read_input(adata, layer=layer, mask_var=None, if_negative="").matrix
    except (TypeError, ValueError):
        return False
    # A layer of zeros and ones is a mask.
    return stored_values(matrix).max(initial=0) > 1 and find_transformation(matrix) is None


def _read_size_factors(adata: AnnData, key: str, cells: np.ndarray) -> np.ndarray:
    column = read_column(adata, "obs", key)
    remedy = "Size factors are positive numbers in proportion to each cell's depth, not logarithms."
    if not pd.api.types.is_any_real_numeric_dtype(column):
        raise TypeError(f"adata.obs[{key!r}] holds {column.dtype} values. {remedy}")
    factors = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if (bad := cells & ~(np.isfinite(factors) & (factors > 0))).any():
        raise ValueError(
            f"adata.obs[{key!r}] is zero, negative, infinite or missing for "
            f"{_number(bad.sum(), 'cell')}, the first being {adata.obs_names[bad.argmax()]!r}. "
            f"{remedy}"
        )
    return factors[cells]


def _drop_empty(
    matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray
) -> sparse.csr_array:
    """Drop rows and columns that have no entries, without copying the values."""
    indices = matrix.indices
    if not columns.all():
        indices = (np.cumsum(columns, dtype=indices.dtype) - 1)[indices]
    indptr = matrix.indptr[np.append(rows, True)]
    return sparse.csr_array((matrix.data, indices, indptr), (rows.sum(), columns.sum()))


def _warn_of_empty(slot: str, n_genes: int, n_cells: int) -> None:
    parts = [
        f"{_number(count, noun)} with no counts{where}"
        for count, noun, where in ((n_genes, "gene", ""), (n_cells, "cell", " in the chosen genes"))
        if count
    ]
    warn(f"Left out of the fit to {slot}: {' and '.join(parts)}.")


def _number(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
