"""`pl.report`: the stored results as one HTML file."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._adata.design import as_names
from ..._adata.inputs import layer_names
from ..._core.files import staged
from ._colorings import annotation_colorings, default_annotations
from ._packing import pack
from ._sections import build_section, default_keys, written_columns

_PACKAGES = ("scnbmf_tl", "scanpy", "anndata", "jax", "numpy")


def report(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    key: str | Sequence[str] | None = None,
    annotate: str | Sequence[str] | None = None,
    title: str = "scnbmf report",
    notes: Mapping[str, object] | None = None,
    cautions: Sequence[str] = (),
) -> Path:
    """Write an interactive report: one HTML file that needs no network.

    Nothing is fitted, and nothing is written to `adata`.

    Parameters
    ----------
    adata
        Holds results of `tl.nbmf`, `tl.nmf`, `tl.nsnmf` or `tl.consensus_rank`. Two-column
        embeddings such as `obsm["X_umap"]`, and the biclusters of `tl.biclusters`, are shown too.
    path
        The file. One that is already there is replaced once the new one is whole.
    key
        The result to show, or several. By default all.
    annotate
        Columns of `obs` to colour the samples by. By default the first 8 that have 2 to 60 groups,
        and a projection's misfit.
    title
        The page's heading.
    notes
        Names and values to record beside the parameters, such as where the data came from.
    cautions
        Sentences to show at the top of the page.

    Returns
    -------
    The file's path.
    """
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise FileNotFoundError(f"`path` must name a file in a folder that exists, not '{path}'.")
    if not adata.n_obs:
        raise ValueError("adata has no cells. To place some in a saved model, run `tl.project`.")
    if not isinstance(adata.obs, pd.DataFrame):  # read lazily
        adata = _with_tables_in_memory(adata)
    if annotate is None:
        written = written_columns(adata)
        misfits = sorted(name for name in written if name.endswith("_misfit") and name in adata.obs)
        annotate = default_annotations(adata, written) + misfits
    annotations = annotation_colorings(adata, annotate)
    sections = [build_section(adata, each) for each in as_names("key", key) or default_keys(adata)]
    data = {
        "samples": adata.obs_names.astype(str).tolist(),
        "genes": adata.var_names.astype(str).tolist(),
        "annotations": annotations,
        "sections": [section.data for section in sections],
    }
    page = (
        _environment()
        .get_template("report.html.jinja")
        .render(
            title=title,
            shape=adata.shape,
            sections=sections,
            notes=notes or {},
            cautions=cautions,
            versions=_versions(),
            data=pack(data),
        )
    )
    with staged(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path


def _with_tables_in_memory(adata: AnnData) -> AnnData:
    obs, var = adata.obs.to_memory(), adata.var.to_memory()
    obsm, varm = ({name: np.asarray(x[name]) for name in x} for x in (adata.obsm, adata.varm))
    layers = {name: adata.layers[name] for name in layer_names(adata)}
    return AnnData(adata.X, obs, var, adata.uns, obsm=obsm, varm=varm, layers=layers)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = _plain
    return environment


def _plain(value: Any) -> str:
    """Spell a value alike whether or not it has been through an .h5ad file."""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(str, value))
    return str(value)


def _versions() -> dict[str, str]:
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _PACKAGES)
    return {name: package.version for name, package in found if package is not None}
