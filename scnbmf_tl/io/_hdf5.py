"""The HDF5 formats other than AnnData's: 10x's and loom."""

from collections.abc import Sequence

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._messages import Argument, Message
from ._features import from_features

_VALUES_PER_BLOCK = 2**24
_UNREADABLE = {
    "umi": "Cell Ranger's list of molecules. Read filtered_feature_bc_matrix.h5 instead.",
    "mod": "a MuData file. Save its RNA as an .h5ad file, and read that.",
    "assays": "an h5Seurat file. Convert it to .h5ad in R, and read that.",
}


def read_hdf5(file: h5py.File, genome: str | None) -> AnnData:
    """Read a loom file or 10x's, whichever this is."""
    if isinstance(file.get("matrix"), h5py.Dataset):
        return _read_loom(file)
    groups = [
        name for name, item in file.items() if isinstance(item, h5py.Group) and "indptr" in item
    ]
    if groups == ["matrix"]:
        return _read_tenx(file["matrix"], genome)
    if groups:  # Cell Ranger 2 has a matrix for each genome
        _check_genome(genome, groups, required=len(groups) > 1)
        return _read_tenx(file[genome or groups[0]], None)
    known = (description for name, description in _UNREADABLE.items() if name in file)
    raise ValueError("this is " + next(known, "HDF5, but neither an AnnData, 10x's nor loom."))


def _check_genome(genome: str | None, genomes: list[str], *, required: bool) -> None:
    if genome not in genomes and (required or genome is not None):
        problem = f"the file holds the genomes {genomes}. Name one of them with "
        raise ValueError(Message(problem, Argument("genome"), "."))


def _read_tenx(group: h5py.Group, genome: str | None) -> AnnData:
    n_genes, n_cells = group["shape"][()]
    values = group["data"].astype(np.float32)[()]
    matrix = sparse.csr_matrix(
        (values, group["indices"][()], group["indptr"][()]), (n_cells, n_genes)
    )
    if "features" in group:
        features = _read_columns(group["features"], n_genes, index=["id"])
    else:
        features = pd.DataFrame({"name": _load(group["gene_names"])}, _load(group["genes"]))
    if genome is not None:
        _check_genome(genome, sorted(set(features.get("genome", ())) - {""}), required=True)
        chosen = (features["genome"] == genome).to_numpy()
        matrix, features = matrix[:, chosen], features[chosen]
    return from_features(matrix, pd.DataFrame(index=_load(group["barcodes"])), features)


def _read_loom(file: h5py.File) -> AnnData:
    n_genes, n_cells = file["matrix"].shape
    return AnnData(
        _to_sparse(file["matrix"]),
        _read_columns(file.get("col_attrs", {}), n_cells, ["CellID", "obs_names", "cell_names"]),
        _read_columns(file.get("row_attrs", {}), n_genes, ["Gene", "var_names", "gene_names"]),
        layers={name: _to_sparse(layer) for name, layer in file.get("layers", {}).items()},
    )


def _to_sparse(by_gene: h5py.Dataset) -> sparse.csr_matrix:
    step = max(_VALUES_PER_BLOCK // by_gene.shape[1], 1)
    starts = range(0, len(by_gene), step)
    blocks = [
        sparse.csr_matrix(by_gene[start : start + step], dtype=np.float32) for start in starts
    ]
    return sparse.vstack(blocks).T.tocsr()


def _read_columns(group: h5py.Group, length: int, index: Sequence[str]) -> pd.DataFrame:
    """Read the arrays with a value for each row, or one for all. One of `index` names them."""
    columns = {
        name: np.broadcast_to(_load(item), length).copy()
        for name, item in group.items()
        if isinstance(item, h5py.Dataset) and item.shape in ((), (1,), (length,)) and name[0] != "_"
    }
    names = next((columns.pop(name) for name in index if name in columns), np.arange(length))
    return pd.DataFrame(columns, pd.Index(names.astype(str)))


def _load(dataset: h5py.Dataset) -> np.ndarray:
    is_text = h5py.check_string_dtype(dataset.dtype)
    return np.asarray(dataset.asstr("utf-8")[()], object) if is_text else dataset[()]
