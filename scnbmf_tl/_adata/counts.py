"""Reading raw counts, with their library sizes, for the calls that model them."""

from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.blocks import Matrix, as_sparse, stored_values
from .._messages import ALL_GENES, Wording, column_of
from .count_advice import where_counts_are
from .design import is_continuous
from .feedback import warn
from .inputs import MaskVar, read_column
from .stream import Scan, Source, choose_genes, scan

# Products of counts and means must stay within float32.
_LARGEST_COUNT = _WIDEST_RATIO = 1e12


class Counts(NamedTuple):
    """The counts that a model sees. They may share memory with the user's: never write."""

    matrix: sparse.csr_array  # float32, sampled cells x used genes, with no empty row or column
    sampled: np.ndarray  # the positions of those cells
    library_sizes: np.ndarray  # of all cells; positive for the used ones
    means: np.ndarray  # of all genes, over the used cells; zero for features of other types
    cells: np.ndarray  # which of adata's cells are used
    genes: np.ndarray  # which of adata's genes are used
    chosen: np.ndarray  # which were asked for, empty or not
    mean_total: float  # of the used cells, with any genes that only `raw` has


def read_counts(
    adata: AnnData,
    source: Source,
    *,
    mask_var: MaskVar,
    size_factor_key: str | None,
    check_values: bool,
    wanted: np.ndarray,
) -> Counts:
    """Read the chosen genes of the `wanted` cells, leaving out genes and cells with no counts."""
    source, chosen = choose_genes(adata, source, mask_var)
    if size_factor_key is not None:
        read_size_factors(adata, size_factor_key, np.zeros(adata.n_obs, bool))  # before the pass
    found = scan_counts(adata, source, chosen, wanted, check_values=check_values)
    genes = chosen & (found.gene_totals > 0)
    if not genes.any():
        raise ValueError(
            source.slot
            + f" has no counts in the {chosen.sum():,} chosen genes. Choose other genes with "
            "`mask_var`, or pass " + ALL_GENES + " to use all."
        )
    sizes = found.cell_totals
    if size_factor_key is not None:
        sizes = read_size_factors(adata, size_factor_key, found.cells)
    warn_of_empty(source.slot, int((chosen & ~genes).sum()), int((~found.cells).sum()))
    matrix, means = (
        _drop_empty(as_sparse(found.sample), genes[chosen]),
        found.gene_totals / found.cells.sum(),
    )
    mean_total = float(found.cell_totals.sum() / found.cells.sum())
    return Counts(matrix, found.sampled, sizes, means, found.cells, genes, chosen, mean_total)


def scan_counts(
    adata: AnnData,
    source: Source,
    chosen: np.ndarray,
    wanted: np.ndarray,
    *,
    check_values: bool,
    size_genes: np.ndarray | None = None,
) -> Scan:
    """Scan a matrix, refusing values that aren't counts."""

    def if_negative() -> str:
        cause = Wording("Raw counts are needed, not the output of `sc.pp.scale`. ")
        return cause + where_counts_are(adata, source.slot)

    def check(block: Matrix) -> None:
        if (largest := stored_values(block).max(initial=0)) > _LARGEST_COUNT:
            raise ValueError(
                source.slot
                + f" holds {largest:.3g}, and counts are limited to {_LARGEST_COUNT:g}. If it "
                "stands for a missing value, remove that cell or gene."
            )

    return scan(
        adata,
        source,
        chosen,
        wanted,
        if_negative=if_negative,
        check=check,
        check_counts=check_values,
        size_genes=size_genes,
        as_csr=True,
    )


def read_size_factors(adata: AnnData, key: str, cells: np.ndarray) -> np.ndarray:
    """Return a column of `obs` that is positive for these cells."""
    column = read_column(adata, "obs", key)
    remedy = "Size factors are positive numbers in proportion to each cell's depth, not logarithms."
    if not is_continuous(column):
        raise TypeError(column_of("obs", key) + f" holds {column.dtype} values. {remedy}")
    factors = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if (bad := cells & ~(np.isfinite(factors) & (factors > 0))).any():
        raise ValueError(
            column_of("obs", key)
            + f" is zero, negative, infinite or missing for {_number(bad.sum(), 'cell')}, the "
            f"first being {adata.obs_names[bad.argmax()]!r}. {remedy}"
        )
    if cells.any() and factors[cells].max() > _WIDEST_RATIO * factors[cells].min():
        raise ValueError(
            column_of("obs", key) + f" spans more than a factor of {_WIDEST_RATIO:g}. {remedy}"
        )
    return factors


def _drop_empty(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Drop columns that have no entries, without copying the values."""
    if columns.all():
        return matrix
    indices = (np.cumsum(columns, dtype=matrix.indices.dtype) - 1)[matrix.indices]
    return sparse.csr_array((matrix.data, indices, matrix.indptr), (matrix.shape[0], columns.sum()))


def warn_of_empty(slot: str, n_genes: int, n_cells: int) -> None:
    """Count what was left out, if anything was, in one warning."""
    parts = [
        f"{_number(count, noun)} with no counts{where}"
        for count, noun, where in ((n_genes, "gene", ""), (n_cells, "cell", " in the chosen genes"))
        if count
    ]
    if parts:
        warn("Left out of the fit to " + slot + f": {' and '.join(parts)}.")


def _number(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
