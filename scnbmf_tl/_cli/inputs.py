"""From INPUT to the AnnData that is fitted."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scanpy as sc
from anndata import AnnData

from .. import datasets, io, pp
from .on_disk import read_store
from .parser import Request

_NEED_MEMORY = ("transpose", "normalize", "make_nonnegative")
# In Cell Ranger's `outs`, or in the matrix's own folder.
_TENX_FOLDERS = (".", "filtered_feature_bc_matrix", "outs/filtered_feature_bc_matrix")


def read_input(request: Request, files: ExitStack) -> AnnData:
    """Read INPUT and transform it as asked. `files` keeps a large one open."""
    own, layer = request.own, request.fit.get("layer")
    if "base" in own and own.get("make_nonnegative") != "exponential":
        raise ValueError("`--base` belongs to `--make-nonnegative exponential`. Leave it out.")
    adata = _read(request, files)
    if own.get("use_raw"):
        if adata.raw is None:
            raise ValueError(f"{own['input']} has no raw slot. Leave `--use-raw` out.")
        # Not `raw.to_adata()`, which copies the matrix and so can't leave it in its file.
        raw, cells = adata.raw, {name: getattr(adata, name) for name in ("obsm", "obsp", "uns")}
        adata = AnnData(raw.X, adata.obs, raw.var, varm=dict(raw.varm), **cells)
    _make_names_unique(adata)
    if "subsample" in own:
        adata = _subsample(adata, own["subsample"], request.fit.get("random_state", 0))
    if "normalize" in own:
        pp.normalize(adata, own["normalize"], layer=layer)
    if "make_nonnegative" in own:
        base = {"base": own["base"]} if "base" in own else {}
        folded = pp.make_nonnegative(adata, own["make_nonnegative"], layer=layer, **base)
        if folded is not None:
            adata = folded
            request.fit.pop("layer", None)  # folding puts the layer's values in X
    return adata


def load_dataset(own: Mapping[str, Any]) -> AnnData:
    """Load a data set of the registry."""
    if "datasetdir" in own:
        sc.settings.datasetdir = own["datasetdir"].expanduser()
    return datasets.load(own["input"], all_cells=own.get("all_cells", False))


def _read(request: Request, files: ExitStack) -> AnnData:
    own = request.own
    path, transpose = Path(own["input"]).expanduser(), own.get("transpose", False)
    suffix, matrix = path.suffix.lower(), _find_tenx_matrix(path)
    is_dataset = own["input"] in datasets.available() and not (path.is_file() or matrix)
    if not (is_dataset or path.exists()):
        raise FileNotFoundError(
            f"There is no file {own['input']!r}, and the data sets are "
            f"{', '.join(datasets.available())}."
        )
    if own.get("all_cells") and not is_dataset:
        raise ValueError("`--all-cells` is for data sets given by name. Leave it out.")
    if path.is_file() and not matrix and suffix not in (".h5ad", ".h5"):
        keywords = dict(request.table)
        if keywords.pop("keep_totals", False):
            keywords.setdefault("drop", [])
        return io.read_table(path, transpose=transpose, **keywords)
    if request.table:
        raise ValueError(f"`{next(iter(request.table))}` is for tables, and {path} isn't one.")
    if is_dataset:
        adata = load_dataset(own)
    elif matrix:
        with _read_as(matrix.parent, "10x output (matrix.mtx.gz, features and barcodes)"):
            adata = sc.read_10x_mtx(matrix.parent, prefix=matrix.name.split("matrix.mtx")[0])
    elif suffix == ".h5":
        with _read_as(path, "a 10x .h5 file"):
            adata = sc.read_10x_h5(path)
    elif suffix in (".h5ad", ".zarr"):
        layer, in_memory = request.fit.get("layer"), any(name in own for name in _NEED_MEMORY)
        fitted = "raw/X" if "use_raw" in own else "X" if layer is None else f"layers/{layer}"
        with _read_as(path, f"an AnnData in {suffix} form"):
            adata = read_store(path, files, fitted, in_memory=in_memory)
    else:
        raise ValueError(f"The folder {path} is no .zarr and has no matrix.mtx. Name a file in it.")
    return adata.T if transpose else adata


def _find_tenx_matrix(path: Path) -> Path | None:
    if path.is_file():
        return path if path.name.endswith(("matrix.mtx", "matrix.mtx.gz")) else None
    for folder in _TENX_FOLDERS:
        found = sorted((path / folder).glob("*matrix.mtx*"))
        if len({file.name.removesuffix(".gz") for file in found}) > 1:
            raise ValueError(f"{path} holds several matrices. Name one, such as {found[0]}.")
        if found:
            return found[0]
    return None


@contextmanager
def _read_as(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # these readers fail in many ways, and seldom name the file
        raise ValueError(f"{path} can't be read as {kind}: {error}") from error


def _make_names_unique(adata: AnnData) -> None:
    """Add numbers to repeated names, which no table, report or saved model could tell apart."""
    for noun, names, make_unique in (
        ("sample", adata.obs_names, adata.obs_names_make_unique),
        ("gene", adata.var_names, adata.var_names_make_unique),
    ):
        if len(repeats := names[names.duplicated()]):
            make_unique()
            warnings.warn(
                f"Repeats of a {noun}'s name were numbered: {len(repeats):,} in all, the first "
                f"being {repeats[0]!r}.",
                stacklevel=1,
            )


def _subsample(adata: AnnData, size: int, seed: int) -> AnnData:
    if size < 1 or seed < 0:
        raise ValueError("`--subsample` must be at least 1, and `--random-state` at least 0.")
    rows = np.sort(np.random.default_rng(seed).permutation(adata.n_obs)[:size])
    return adata[rows].to_memory(copy=True)
