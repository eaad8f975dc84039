"""`pl.report`: the stored results as one HTML file."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..._adata.arguments import check_choice
from ..._adata.design import as_names
from ..._adata.genes import GeneSymbols, gene_names
from ..._adata.inputs import layer_names, locate_matrix, read_rows
from ..._adata.results import stored_keys
from ..._core.blocks import evenly_spaced, totals
from ..._core.files import staged
from ._colorings import Coloring, annotation_colorings, default_annotations
from ._maps import choose_mapped, describe_map, find_maps
from ._packing import pack
from ._settings import describe_settings, plain
from ._study import Study
from ._tabs import build_tabs, default_keys, written_columns
from ._words import count

_PACKAGES = ("scnbmf_tl", "scanpy", "anndata", "jax", "numpy")
_MOST_BULK_SAMPLES = 20_000
_N_ROWS_JUDGED = 50


def report(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    key: str | Sequence[str] | None = None,
    annotate: str | Sequence[str] | None = None,
    gene_symbols: GeneSymbols = None,
    unit: Literal["cell", "sample"] | None = None,
    title: str = "scnbmf report",
    notes: Mapping[str, object] | None = None,
    cautions: Sequence[str] = (),
) -> Path:
    """Write an interactive report: one HTML file that needs no network.

    Nothing is fitted, and nothing is written to `adata`.

    Parameters
    ----------
    adata
        Holds results of `tl.nbmf`, `tl.nmf`, `tl.nsnmf`, `tl.consensus_rank`, `tl.project`,
        `tl.transfer_labels` or `tl.differential_expression`. Two-column embeddings such as
        `obsm["X_umap"]`, and the biclusters of `tl.biclusters`, are shown too.
    path
        The file. One that is already there is replaced once the new one is whole.
    key
        The result to show, or several. By default all.
    annotate
        Columns of `obs` to colour and compare by. Every tab opens with the first. By default 8 that
        have 2 to 60 groups, with cell types first, and a projection's misfit.
    gene_symbols
        The column of `var` that names the genes. By default "feature_name", if there is one. False
        gives `var_names`.
    unit
        What the page calls a row of `adata`. By default "cell" if most values are zero, if there
        are over 20,000 rows or if there is a fit of `tl.nbmf`, and otherwise "sample".
    title
        The page's heading.
    notes
        Names and values to record beside the settings, such as where the data came from.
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
    if unit is not None:
        check_choice("unit", unit, ("cell", "sample"))
    if not isinstance(adata.obs, pd.DataFrame):  # read lazily
        adata = _with_tables_in_memory(adata)
    keys, maps = as_names("key", key) or default_keys(adata), find_maps(adata)
    study = Study(
        adata=adata,
        unit=unit or ("cell" if _has_single_cells(adata) else "sample"),
        gene_symbols=gene_symbols,
        genes=gene_names(adata, gene_symbols).astype(str),
        annotations=_read_annotations(adata, annotate),
        mapped=choose_mapped(maps, adata.n_obs),
    )
    tabs, gene_ids = build_tabs(study, keys), adata.var_names.astype(str)
    data = {
        "unit": study.unit,
        "cells": adata.obs_names.astype(str).tolist(),
        "genes": study.genes.tolist(),
        "geneIds": None if gene_ids.equals(study.genes) else gene_ids.tolist(),
        "annotations": study.annotations,
        "mapped": study.mapped,
        "maps": [describe_map(name, points, study.mapped) for name, points in maps.items()],
        "tabs": [tab.data for tab in tabs],
    }
    template = _environment(study.unit).get_template("templates/page.html.jinja")
    page = template.render(
        title=title,
        size=f"{count(adata.n_obs, study.unit)} × {count(adata.n_vars, 'gene')}",
        tabs=tabs,
        notes=notes or {},
        cautions=cautions,
        versions=_versions(),
        data=pack(data),
    )
    with staged(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return path


def _read_annotations(adata: AnnData, annotate: str | Sequence[str] | None) -> list[Coloring]:
    if annotate is not None:
        return annotation_colorings(adata, annotate)
    written = written_columns(adata)
    misfits = sorted(name for name in written if name.endswith("_misfit") and name in adata.obs)
    return annotation_colorings(adata, default_annotations(adata, written) + misfits)


def _has_single_cells(adata: AnnData) -> bool:
    if adata.n_obs > _MOST_BULK_SAMPLES or stored_keys(adata, ["nbmf"]):
        return True
    if adata.X is None:
        return False
    stored, slot = locate_matrix(adata, None)
    rows = read_rows(stored, evenly_spaced(np.arange(adata.n_obs), _N_ROWS_JUDGED), slot)
    return bool(totals(rows != 0, axis=1).mean() < adata.n_vars / 2)


def _with_tables_in_memory(adata: AnnData) -> AnnData:
    obs, var = adata.obs.to_memory(), adata.var.to_memory()
    obsm, varm = ({name: np.asarray(x[name]) for name in x} for x in (adata.obsm, adata.varm))
    layers = {name: adata.layers[name] for name in layer_names(adata)}
    return AnnData(adata.X, obs, var, adata.uns, obsm=obsm, varm=varm, layers=layers)


def _environment(unit: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "settings": describe_settings}
    environment.globals["unit"] = unit
    return environment


def _versions() -> dict[str, str]:
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _PACKAGES)
    return {name: package.version for name, package in found if package is not None}
