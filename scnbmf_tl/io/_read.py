"""One reader for every format."""

import os
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
from anndata import AnnData

from .._adata.feedback import warn
from .._messages import Argument, Message
from ._folders import find_matrix
from ._hdf5 import read_hdf5
from ._matrix_market import read_matrix_market
from ._samples import add_annotations
from ._signatures import identify, naming
from ._stores import read_store
from ._table import read_table

_NO_GENOME = Message(Argument("genome"), " is for 10x's .h5 files.")


def read(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    transpose: bool | None = None,
    samples: str | PathLike[str] | None = None,
    genome: str | None = None,
    backed: bool = False,
    **table_options: Any,
) -> AnnData:
    """Read expression values from a file or a pipeline's folder, in whatever format it is.

    It reads .h5ad, .zarr, loom, 10x's HDF5, Matrix Market with its files of names, workbooks and
    text tables, among them GCT, RES, featureCounts' and GEO's series matrices. Of 10x's features
    only gene expression is kept.

    Parameters
    ----------
    path
        A file or a folder. Several are joined on the genes that they share, and `obs["batch"]`
        says where each cell came from.
    transpose
        For a table or a Matrix Market file, whether samples are in rows. By default a table has
        genes in rows, and a Matrix Market file is read the way its names fit. Other formats are
        turned round if it is True.
    samples
        A sample sheet, whose rows are matched by name and whose columns go to `obs`, or a CLS
        file. A CLS file with the name of a GCT or RES file is found without it.
    genome
        The genome to keep, of a 10x HDF5 file that has several.
    backed
        Leave the matrices of an .h5ad or .zarr on disk, if they hold over 50 million values.
    **table_options
        Those of `io.read_table`, for a table or a workbook.

    Returns
    -------
    Samples or cells x genes.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or in another format. The message says what to do.
    OSError
        If it can't be opened.
    """
    paths = [
        Path(each).expanduser() for each in ([path] if isinstance(path, str | PathLike) else path)
    ]
    if not paths or len({each.resolve() for each in paths}) < len(paths):
        raise ValueError("Name at least one file or folder, and each only once.")
    for each in [*paths, *([Path(samples).expanduser()] if samples else [])]:
        each.stat()  # a mistyped name shouldn't wait for the others to load
    parts = [
        _read_one(each, transpose, genome, backed and len(paths) == 1, table_options)
        for each in paths
    ]
    adata = parts[0] if len(parts) == 1 else _join(parts, paths)
    if samples is not None:
        add_annotations(adata, Path(samples).expanduser())
    elif len(paths) == 1 and (stem := re.fullmatch(r"(.+)\.(gct|res)(\.gz)?", paths[0].name)):
        classes = paths[0].with_name(f"{stem[1]}.cls")
        try:
            add_annotations(adata, classes)
        except FileNotFoundError:
            pass
        except ValueError as error:
            warn(f"The classes were left out. {error}")
    return adata


def _read_one(
    path: Path,
    transpose: bool | None,
    genome: str | None,
    backed: bool,
    table_options: dict[str, Any],
) -> AnnData:
    is_zarr = (path / ".zgroup").exists() or (path / "zarr.json").exists()
    with naming(path):
        path = find_matrix(path) if path.is_dir() and not is_zarr else path
    with naming(path):
        kind = "zarr" if is_zarr else identify(path)
        if genome is not None and kind != "HDF5":
            raise ValueError(_NO_GENOME)
        if kind not in ("text", "workbook"):
            if table_options:
                option = Argument(next(iter(table_options)))
                raise ValueError(Message(option, f" is for tables, not for the {kind} format."))
            if kind == "Matrix Market":
                return read_matrix_market(path, transpose)
            adata = _read_container(path, genome, backed=backed and not transpose)
            return adata.T if transpose else adata
    return read_table(path, transpose=transpose, **table_options)


def _read_container(path: Path, genome: str | None, *, backed: bool) -> AnnData:
    try:
        if path.is_file():
            with h5py.File(path) as file:
                if "obs" not in file or "mod" in file:
                    return read_hdf5(file, genome)
        if genome is not None:
            raise ValueError(_NO_GENOME)
        return read_store(path, backed=backed)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # these libraries fail in many ways, and seldom name the file
        raise ValueError(f"the file is cut off, damaged or open elsewhere ({error}).") from error


def _join(parts: list[AnnData], paths: list[Path]) -> AnnData:
    # Symbols are numbered where they repeat, and change between releases. Ids do neither.
    by_id = all("gene_ids" in part.var and part.var["gene_ids"].is_unique for part in parts)
    symbols = parts[0].var_names.to_series(parts[0].var["gene_ids"] if by_id else None)
    for part, path in zip(parts, paths, strict=True):
        if "batch" in part.obs:
            part.obs = part.obs.rename(columns={"batch": "original_batch"})
        if by_id:
            part.var_names = list(part.var["gene_ids"])
        elif not part.var_names.is_unique:
            raise ValueError(f"{path} repeats a gene's name, so it can't be joined with others.")
    names = [name for part in parts for name in part.obs_names]
    shared = set.intersection(*(set(part.var_names) for part in parts))
    if not shared:
        raise ValueError(f"{', '.join(map(str, paths))} have no gene in common.")
    if len(shared) < (most := max(part.n_vars for part in parts)):
        warn(f"Only the {len(shared):,} genes that all inputs have were kept, of up to {most:,}.")
    adata = ad.concat(
        dict(zip(_batch_names(paths), parts, strict=True)),
        label="batch",
        index_unique="_" if len(set(names)) < len(names) else None,
        merge="first",
    )
    if by_id:
        adata.var_names = list(symbols[adata.var_names])
    return adata


def _batch_names(paths: list[Path]) -> list[str]:
    """Name inputs by what their paths don't share: a/outs and b/outs are a and b."""
    parts = [list(Path(os.path.normpath(path.absolute())).parts) for path in paths]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1:
            for each in parts:
                each.pop(end)
    names = ["_".join(each) for each in parts]
    endings = (
        r"([_.-]?(filtered_feature_bc_)?matrix)?\.(mtx|h5|h5ad|zarr|loom|csv|tsv|txt|xlsx)(\.gz)?$"
    )
    short = [re.sub(endings, "", name) for name in names]
    return short if all(short) and len(set(short)) == len(short) else names
