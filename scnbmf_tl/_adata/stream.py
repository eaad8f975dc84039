"""Reading a matrix block by block, whether it is in memory, in a file or a dask array.

A fit makes one `scan`, which validates every value and keeps a random sample of the cells. It
learns the gene side from that sample, and then places the cells of each of the `blocks`.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset
from scipy import sparse

from .._core.blocks import Matrix, as_sparse, nonzeros, prefetched, stored_values, totals
from .._core.count_check import summarise_cells
from .._core.groups import first_cells_with
from .._core.memory import check_memory
from .._core.sharding import Hosts
from .count_advice import refuse_transformed
from .feedback import warn
from .genes import GENE_EXPRESSION, feature_types, raw_positions
from .inputs import (
    Default,
    Fault,
    MaskVar,
    Remedy,
    as_matrix,
    find_bad_values,
    is_in_memory,
    locate_matrix,
    read_mask,
    read_rows,
    refuse_bad_values,
)

MAX_CELLS = 100_000
_ENTRIES_PER_BLOCK = 2**25
# A fit holds about this many copies of its sample at its peak.
_COPIES_OF_SAMPLE = 4
_USUAL_MASKS = (None, Default.HIGHLY_VARIABLE, "highly_variable")


class Source(NamedTuple):
    """A cells x genes matrix that hasn't been read yet.

    The first columns of a block are adata's genes. Any others are genes that only `raw` has, which
    count towards library sizes. `cut` drops them.
    """

    stored: Any
    slot: str  # as the user would type it, for messages
    hosts: Hosts
    bounds: list[int]  # of this host's blocks
    names: pd.Index  # of a block's columns
    types: np.ndarray  # their feature types
    positions: np.ndarray  # where they are in `stored`; -1 for those that read as zeros

    def blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Yield this host's rows and their values, reading each block while the last is in use."""
        if isinstance(self.stored, CSCDataset):
            raise ValueError(
                f"{self.slot} is stored gene by gene (CSC), so it can't be read cell by cell. Load "
                "it with `adata = adata.to_memory()`, or save it again after "
                "`adata.X = adata.X.tocsr()`."
            )
        spans = [slice(*pair) for pair in pairwise(self.bounds) if pair[0] < pair[1]]
        return prefetched((rows, self.read(rows)) for rows in spans)

    def read(self, rows: slice | np.ndarray) -> Matrix:
        """Read a run of rows, or those at increasing positions."""
        block = read_rows(self.stored, rows, self.slot)
        if np.array_equal(self.positions, np.arange(block.shape[1])):
            return block
        columns = np.flatnonzero(self.positions >= 0)
        ones = np.ones(len(columns), block.dtype), (self.positions[columns], columns)
        block = block @ sparse.csr_array(ones, (block.shape[1], len(self.positions)))
        return as_matrix(block, self.slot)


class Scan(NamedTuple):
    """What one pass finds. The sample may share memory with the user's matrix: never write."""

    cell_totals: np.ndarray  # over the `size_genes`
    gene_totals: np.ndarray  # of all of adata's genes
    cells: np.ndarray  # which cells have a value in a chosen gene
    sampled: np.ndarray  # the positions of the sample's cells, all of which have one
    sample: Matrix  # float32, those cells x the chosen genes


def open_source(
    adata: AnnData,
    layer: str | None,
    *,
    use_raw: bool = False,
    copy: bool = False,
    writes: bool = True,
    hosts: Hosts | None = None,
) -> Source:
    """Find `X`, a layer or `raw`, and refuse now what couldn't be read or written back later."""
    if writes and getattr(adata, "isbacked", False) and adata.is_view:
        raise ValueError(
            "Results can't be written to a view of a backed AnnData. Pass the whole of it, or load "
            "the view with `adata = adata.to_memory()`."
        )
    stored, slot = locate_matrix(adata, layer, use_raw)
    if adata.isbacked and copy:
        raise ValueError(
            "A backed AnnData can't be copied. Pass `copy=False`, or load it with "
            "`adata = adata.to_memory()`."
        )
    names, types, positions = adata.var_names, feature_types(adata), np.arange(adata.n_vars)
    if use_raw:
        positions = raw_positions(adata)
        others = np.setdiff1d(np.arange(adata.raw.n_vars), positions)
        names = names.append(adata.raw.var_names[others])
        positions, in_raw = np.append(positions, others), feature_types(adata.raw)
        is_typed = "feature_types" in adata.var.columns
        types = np.append(types, in_raw[others]) if is_typed else in_raw[positions]
    hosts, n_cells = hosts or Hosts(), adata.n_obs
    rows = hosts.share(n_cells)
    n_blocks = -(-len(rows) * len(names) // _ENTRIES_PER_BLOCK)
    if is_in_memory(stored):
        stored = as_matrix(stored, slot)
        n_blocks = 1 if n_cells <= MAX_CELLS else n_blocks
    bounds = np.linspace(rows.start, rows.stop, min(max(n_blocks, 1), len(rows) or 1) + 1)
    return Source(stored, slot, hosts, bounds.round().astype(int).tolist(), names, types, positions)


def open_fitted(
    adata: AnnData,
    params: Mapping[str, Any],
    genes: np.ndarray,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
) -> Source:
    """Find the matrix of a fit with these `params` and used `genes`, unless another is named."""
    if layer is None and use_raw is None:
        layer, use_raw = params.get("layer"), params.get("use_raw")
        if use_raw and adata.raw is None:
            raise ValueError(
                "The fit was made on adata.raw, which has been removed. Pass the `layer` with "
                "those values, or `use_raw=False` if they are in `X`."
            )
    return for_model(open_source(adata, layer, use_raw=bool(use_raw), writes=False), genes)


def for_model(source: Source, genes: np.ndarray) -> Source:
    """Check that a source has a model's genes, and keep only features of their types."""
    if (absent := genes & (source.positions[: len(genes)] < 0)).any():
        raise ValueError(
            f"{source.slot} lacks {absent.sum():,} of the model's genes that adata has, such as "
            f"{source.names[absent.argmax()]!r}. Drop them from adata, or pass a `layer`."
        )
    return _of_same_types(source, genes)


def choose_genes(adata: AnnData, source: Source, mask_var: MaskVar) -> tuple[Source, np.ndarray]:
    """Resolve `mask_var`, and keep only features of the chosen ones' types.

    Antibodies, guides or peaks beside gene expression are chosen only by a mask of the user's own.
    """
    chosen, is_rna = read_mask(adata, mask_var), source.types[: adata.n_vars] == GENE_EXPRESSION
    is_usual = isinstance(mask_var, Default | str | None) and mask_var in _USUAL_MASKS
    if is_usual and (chosen & is_rna).any():
        chosen &= is_rna
    kept = _of_same_types(source, chosen)
    if (others := kept.positions != source.positions).any():
        warn(
            f"Left out of the genes and the library sizes: {others.sum():,} features of the types "
            f"{sorted(set(source.types[others]))} in var['feature_types']. To use them, pass a "
            "`mask_var` that has them."
        )
    return kept, chosen


def _of_same_types(source: Source, genes: np.ndarray) -> Source:
    is_kept = pd.Index(source.types).isin(set(source.types[np.flatnonzero(genes)]))
    return source._replace(positions=np.where(is_kept, source.positions, -1))


def choose_sample(n_cells: int, max_cells: int | None, seed: int) -> np.ndarray:
    """Mark at most `max_cells` cells at random, since files are often sorted by donor or type."""
    if max_cells is None or n_cells <= max_cells:
        return np.ones(n_cells, dtype=bool)
    return np.random.default_rng(seed).permutation(n_cells) < max_cells


def scan(
    adata: AnnData,
    source: Source,
    chosen: np.ndarray,
    wanted: np.ndarray,
    *,
    if_negative: Remedy,
    check: Callable[[Matrix], None] | None = None,
    check_counts: bool = False,
    size_genes: np.ndarray | None = None,
    as_csr: bool = False,
) -> Scan:
    """Validate all values, total them, and keep the `wanted` cells' `chosen` genes.

    If any cell is wanted, so is the first with each gene that the others lack. `check` may raise a
    ValueError for a block of finite, non-negative values. With `check_counts`, normalised or logged
    cells are refused.
    """
    parts: list[Scan] = []
    faults: list[Fault] = []
    refusals: list[ValueError] = []
    summaries: list[np.ndarray] = []
    seen = np.full(chosen.sum(), not wanted.any())
    for rows, block in source.blocks():
        faults += find_bad_values(
            block, adata.obs_names[rows], source.names, allow_negative=if_negative is None
        )
        if faults or refusals:
            continue  # to count the rest
        try:
            if check:
                check(block)
        except ValueError as refusal:
            refusals.append(refusal)
        if check_counts:
            summaries.append(summarise_cells(block))
        columns = cut(block, None, chosen)
        cells = nonzeros(columns, axis=1) > 0
        kept, gene_totals = wanted[rows] & cells, totals(block, axis=0)[: adata.n_vars]
        if (new := (gene_totals[chosen] > 0) & ~seen).any() and not kept[cells].all():
            kept |= first_cells_with(columns, kept, new)
        seen |= new
        sample = cut(columns, kept, None)
        sample = as_sparse(sample) if as_csr else sample
        sizes = totals(block if size_genes is None else cut(block, None, size_genes), axis=1)
        parts.append(Scan(sizes, gene_totals, cells, rows.start + np.flatnonzero(kept), sample))
        if len(parts) == 1:
            _check_sample_fits(sample, int(wanted.sum()))

    # Errors wait until here so that every host raises, and none is left waiting for another.
    gathered = source.hosts.gather((parts, faults, refusals, summaries))
    parts, faults, refusals, summaries = (
        [item for host in kind for item in host] for kind in zip(*gathered, strict=True)
    )
    refuse_bad_values(faults, source.slot, if_negative)
    if refusals:
        raise refusals[0]
    if check_counts:
        refuse_transformed(adata, np.concatenate(summaries), source.read, source.slot)
    return parts[0] if len(parts) == 1 else _join(parts, wanted)


def _join(parts: list[Scan], wanted: np.ndarray) -> Scan:
    sizes, gene_totals, cells, positions, samples = zip(*parts, strict=True)
    stack = np.vstack if isinstance(samples[0], np.ndarray) else sparse.vstack
    sampled, sample = np.concatenate(positions), stack(samples)
    if not (kept := wanted[sampled]).all():
        # A block can't know what later ones hold, and its size mustn't change the sample.
        kept |= first_cells_with(sample, kept, nonzeros(sample, axis=0) > 0)
        sampled, sample = sampled[kept], cut(sample, kept, None)
    return Scan(
        np.concatenate(sizes), np.sum(gene_totals, axis=0), np.concatenate(cells), sampled, sample
    )


def cut(matrix: Matrix, rows: np.ndarray | None, columns: np.ndarray | None) -> Matrix:
    """Return the masked rows and columns as float32, without a copy if that is all of them."""
    if columns is not None and columns.sum() < matrix.shape[1]:
        matrix = matrix[:, np.flatnonzero(columns)]
    if rows is not None and not rows.all():
        matrix = matrix[rows]
    return matrix.astype(np.float32, copy=False)


def _check_sample_fits(first: Matrix, n_wanted: int) -> None:
    n_bytes = stored_values(first).nbytes * (1 if isinstance(first, np.ndarray) else 2)
    check_memory(
        _COPIES_OF_SAMPLE * n_bytes * n_wanted / max(first.shape[0], 1),
        f"Fitting {n_wanted:,} cells x {first.shape[1]:,} genes",
        "Lower `max_cells`, or choose fewer genes.",
    )
