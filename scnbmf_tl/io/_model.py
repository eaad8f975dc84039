"""Saving a fit's gene side, which is all that `tl.project` needs."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem

from .._adata.atlas import read_atlas, read_landmarks
from .._adata.design import as_names
from .._adata.factors import FIT_METHODS
from .._adata.inputs import read_column
from .._adata.reference import check_whole, name_columns
from .._adata.results import read_fit, stored_keys
from .._messages import Argument, Message, Wording
from ._write import write

_ELEMENTS = ("obs", "var", "obsm", "varm", "uns")


def write_model(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    key: str | None = None,
    labels: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> None:
    """Save a fit as a small .h5ad file, with no counts and no pickled objects.

    Parameters
    ----------
    adata
        Holds a fit of `tl.nbmf`, `tl.nmf` or `tl.nsnmf`.
    path
        The file. It is replaced in one step, so a failure leaves any earlier one whole.
    key
        The fit to save. By default all of them.
    labels
        Columns of `obs` for `tl.transfer_labels`. The file then holds the embedding, these labels
        and any UMAP of about 20,000 cells, without their names. Otherwise it holds no single cell.
    overwrite
        Replace a file that isn't a model, such as one with cells. A model is always replaced.
    """
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise FileNotFoundError(f"`path` must name a file in a folder that exists, not '{path}'.")
    if path.exists() and not (overwrite or _is_model(path)):
        raise FileExistsError(
            f"'{path}' exists and isn't a model. Choose another `path`, or pass `overwrite=True`."
        )
    keys = (stored_keys(adata, FIT_METHODS) or ["nbmf"]) if key is None else [key]
    model = AnnData(
        obs=pd.DataFrame(index=adata.obs_names[:0]), var=pd.DataFrame(index=adata.var_names)
    )
    if labels and not set(keys) & set(stored_keys(adata, ["nbmf"])):
        problem = "Labels are transferred through a fit of nbmf. Leave "
        raise ValueError(Message(problem, Argument("labels"), " out."))
    for column in name_columns(adata):
        model.var[column] = read_column(adata, "var", column)
    for name in keys:
        fit = read_fit(adata, name, FIT_METHODS)
        model.uns[name] = entry = dict(fit.uns)
        check_whole(adata, name, entry)
        if fit.slots.method == "nbmf" and adata.n_obs and (found := read_landmarks(adata, fit)):
            entry["landmarks"] = found._asdict()
        if fit.slots.method == "nbmf" and labels:
            entry["atlas"] = read_atlas(adata, fit, as_names("labels", labels)).as_stored()
        for slot in entry["slots"]["obs"]:
            model.obs[slot] = read_column(adata, "obs", slot)[:0]
        for slot in entry["slots"]["var"]:
            model.var[slot] = read_column(adata, "var", slot)
        for slot in entry["slots"]["obsm"]:
            model.obsm[slot] = np.asarray(adata.obsm[slot][:0])
        for slot in entry["slots"]["varm"]:
            model.varm[slot] = np.asarray(adata.varm[slot])
    write(model, path, overwrite=True)


def read_model(path: str | PathLike[str]) -> AnnData:
    """Read a file from `write_model`, or the fits in any .h5ad file, for `tl.project`."""
    try:
        with h5py.File(Path(path).expanduser()) as file:
            # Not `read_h5ad`, which loads the layers even in backed mode.
            model = AnnData(**{name: read_elem(file[name]) for name in _ELEMENTS})
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no model file {str(path)!r}.") from None
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(
            f"{str(path)!r} is not a whole .h5ad file. Save the model again with "
            + Wording("`io.write_model`", "`scnbmf nbmf` or `nmf`")
            + "."
        ) from error
    if not stored_keys(model, FIT_METHODS):
        raise ValueError(
            f"{str(path)!r} holds no fit. Save one with "
            + Wording("`scnbmf_tl.io.write_model`", "`scnbmf nbmf` or `nmf`")
            + "."
        )
    return model


def _is_model(path: Path) -> bool:
    try:
        return read_model(path).n_obs == 0
    except ValueError:
        return False
