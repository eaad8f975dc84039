"""From INPUT to the AnnData that is fitted."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scanpy as sc
from anndata import AnnData
from anndata.abc import CSCDataset

from .. import datasets, io, pp
from .parser import Request


def read_input(request: Request, fitted_layer: str | None) -> AnnData:
    """Read INPUT and transform it as asked. A model's `fitted_layer` is the default one."""
    own, layer = request.own, request.fit.get("layer")
    if "base" in own and own.get("make_nonnegative") != "exponential":
        raise ValueError("`--base` belongs to `--make-nonnegative exponential`. Leave it out.")
    adata = _read(request)
    if own.get("use_raw"):
        if adata.raw is None:
            raise ValueError("The input has no raw slot. Leave `--use-raw` out.")
        # Not `raw.to_adata()`, which copies the matrix and so can't leave it in its file.
        raw, cells = adata.raw, {name: getattr(adata, name) for name in ("obsm", "obsp", "uns")}
        adata = AnnData(raw.X, adata.obs, raw.var, varm=dict(raw.varm), **cells)
    if layer is None and fitted_layer and fitted_layer in adata.layers:
        layer = request.fit["layer"] = fitted_layer
    if isinstance(adata.X if layer is None else adata.layers.get(layer), CSCDataset):
        adata = adata.to_memory()  # stored gene by gene, it can't be read in blocks of cells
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


def check_writable(adata: AnnData, folder: Path) -> None:
    """Write the input's annotations on trial, so that no fit is lost to them."""
    slots = {name: getattr(adata, name) for name in ("obs", "var", "uns", "obsm", "varm")}
    with TemporaryDirectory(dir=folder, prefix=".scnbmf-") as scratch:
        try:
            io.write(AnnData(**slots), Path(scratch, "trial.h5ad"))
        except (OSError, MemoryError):
            raise
        except Exception as error:  # anndata has error types of its own
            where = " ".join(getattr(error, "__notes__", ()))
            raise ValueError(
                f"The input can't be saved with the results: {error} {where}"
            ) from error


def load_dataset(name: str, own: Mapping[str, Any]) -> AnnData:
    """Load a data set of the registry."""
    if "datasetdir" in own:
        sc.settings.datasetdir = own["datasetdir"].expanduser()
    return datasets.load(name, all_cells=own.get("all_cells", False))


def is_transformed(request: Request) -> bool:
    """Tell whether the values that are fitted differ from the input's."""
    return "normalize" in request.own or "make_nonnegative" in request.own


def _read(request: Request) -> AnnData:
    own, keywords = request.own, dict(request.reading)
    if keywords.pop("keep_totals", False):
        keywords.setdefault("drop", [])
    name, *others = own["input"]
    path, known = Path(name).expanduser(), datasets.available()
    # A folder of a data set's name may well be an earlier run's output.
    if name in known and not (others or path.is_file() or any(path.glob("**/*.mtx*"))):
        if unused := sorted(keywords.keys() - {"transpose"}):
            raise ValueError(f"`--{unused[0].replace('_', '-')}` is for files, not for data sets.")
        adata = load_dataset(name, own)
        return adata.T if keywords.get("transpose") else adata
    if not path.exists():
        raise FileNotFoundError(
            f"There is no file {name!r}, and the data sets are {', '.join(known)}."
        )
    if own.get("all_cells"):
        raise ValueError("`--all-cells` is for data sets given by name. Leave it out.")
    return io.read(own["input"], backed=not is_transformed(request), **keywords)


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
