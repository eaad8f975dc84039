"""Labelling a data set's cells, and checking its content against the registry."""

import csv
import gzip
import hashlib
import math
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._adata.feedback import warn
from ..io._dialects import describe_samples
from ._entries import Entry
from ._parsers import PARSERS


def build(paths: list[Path], entry: Entry) -> AnnData:
    """Parse, label and check a data set. Raises ValueError if it isn't what `entry` describes."""
    series = [path for path in paths if path.name.endswith("_series_matrix.txt.gz")]
    adata = PARSERS[entry.parser]([path for path in paths if path not in series], entry)
    labels = {
        column: adata.obs_names.str.extract(pattern, expand=False)
        for column, pattern in (entry.obs_from_names or {}).items()
    }
    if entry.obs_from_series_matrix:
        samples = _describe_cells(adata.obs_names, series)
        for column, field in entry.obs_from_series_matrix.items():
            if field not in samples:
                raise ValueError(f"the series matrix has no {field!r}, only {list(samples)}")
            labels[column] = pd.Index(samples[field])
    for column, values in labels.items():
        adata.obs[column] = pd.Categorical(values)
    renamed = entry.rename_cell_types or {}
    adata.obs["cell_type"] = pd.Categorical(
        [renamed.get(label, str(label)) for label in adata.obs["cell_type"]]
    )
    _check(adata, entry)
    return adata


def _describe_cells(cells: pd.Index, paths: list[Path]) -> pd.DataFrame:
    """Look each cell up in GEO's series matrices, by its accession or else by its title."""
    samples = pd.concat([pd.DataFrame(), *map(_read_series_matrix, paths)])
    if "geo_accession" not in samples:
        raise ValueError("no series matrix lists any sample")
    for key in ("geo_accession", "title"):
        if key in samples and samples[key].is_unique and cells.isin(samples[key]).all():
            return samples.set_index(key, drop=False).loc[cells]
    absent = cells.difference(pd.Index(samples["geo_accession"]))
    raise ValueError(f"the series matrix doesn't list each cell once (missing: {list(absent[:3])})")


def _read_series_matrix(path: Path) -> pd.DataFrame:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        lines = (line for line in file if line.startswith("!Sample_"))
        return describe_samples(csv.reader(lines, delimiter="\t"))


def _check(adata: AnnData, entry: Entry) -> None:
    n_cells, n_genes = entry.shape
    if adata.n_obs != n_cells or (entry.genes_confirmed and adata.n_vars != n_genes):
        raise ValueError(
            f"found {adata.n_obs} cells x {adata.n_vars} genes, not {n_cells} x {n_genes}"
        )
    found = adata.obs["cell_type"].value_counts().to_dict()
    if found != entry.cell_types:
        raise ValueError(f"found the cell types {found}, not {entry.cell_types}")
    matrix = sparse.csr_array(adata.X)
    if matrix.min() < 0:
        raise ValueError("found negative values")
    for cell, expected in (entry.cell_totals or {}).items():
        total = matrix[np.flatnonzero(adata.obs_names == cell)].astype(float).sum()
        if not math.isclose(total, expected, rel_tol=1e-7):  # float32 rounds each value
            raise ValueError(f"the values of {cell} add up to {total:.2f}, not {expected}")
    if entry.matrix_sha256 is not None:
        digest = hashlib.sha256(matrix.astype("<i4").toarray().tobytes()).hexdigest()
        if digest != entry.matrix_sha256:
            raise ValueError(f"the counts have the SHA-256 {digest}, not {entry.matrix_sha256}")
    if adata.n_vars != n_genes:
        warn(
            f"The files list {adata.n_vars:,} features, where a published table made from them has "
            f"{n_genes:,}. Compare adata.var_names with what you expect."
        )
