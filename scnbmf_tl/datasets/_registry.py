"""Loading published data sets by name."""

import hashlib
from contextlib import suppress
from os import PathLike
from pathlib import Path

import anndata
import scanpy as sc
from anndata import AnnData

from .._adata.arguments import check_choice
from ..io import write
from ._content import build
from ._download import DAMAGE, check_whole, download
from ._entries import Entry, File, default_registry, read_registry
from ._parsers import PARSERS

_PARSED_VERSION = 1  # raise it when a parser's result changes, to retire the stored results


def available(*, registry: str | PathLike[str] | None = None) -> dict[str, str]:
    """Return the names that :func:`load` takes, each with a description.

    Parameters
    ----------
    registry
        A YAML file to use in place of the package's `data_registry.yaml`.
    """
    entries = read_registry(Path(registry or default_registry()))
    return {name: entry.description for name, entry in entries.items()}


def load(
    name: str,
    *,
    all_cells: bool = False,
    progress: bool = True,
    registry: str | PathLike[str] | None = None,
) -> AnnData:
    """Load a published data set, downloading it the first time.

    Files are kept under their own names in `sc.settings.datasetdir / name`. Those already there
    are used without the network, and are never changed or deleted.

    Parameters
    ----------
    name
        One of :func:`available`.
    all_cells
        Whether to include the samples that the scNBMF paper left out.
    progress
        Whether to show a bar for each download.
    registry
        A YAML file to use in place of the package's `data_registry.yaml`.

    Returns
    -------
    Cells x genes, with raw float32 values in `X`, the authors' labels in `obs["cell_type"]`, and
    the name, description and citation in `uns["dataset"]`.

    Raises
    ------
    OSError
        If a download fails or isn't the expected data.
    ValueError
        If the name is unknown, or files already in the folder aren't the expected data.
    """
    entries = read_registry(Path(registry or default_registry()))
    check_choice("name", name, entries)
    entry = entries[name] if all_cells else _without_extra_files(entries[name])
    check_choice("parser", entry.parser, PARSERS)
    folder = Path(sc.settings.datasetdir).absolute() / name
    files = _files_to_read(entry, folder)
    missing = [file for file in files if not (folder / file.name).exists()]
    for file in missing:
        download(file, folder, progress=progress)

    stored = _stored_path(entry, files, folder)
    try:
        adata = anndata.read_h5ad(stored)
    except (OSError, KeyError):  # not stored yet, or damaged
        adata = _parse(name, entry, files, folder, downloaded=missing)
        with suppress(OSError):  # a read-only or full folder only costs time
            _store(adata, stored)
    if entry.left_out and not all_cells:
        adata = adata[~adata.obs["cell_type"].isin(entry.left_out)].copy()
    adata.uns["dataset"] = {
        "name": name,
        "description": entry.description,
        "citation": entry.citation,
    }
    return adata


def _without_extra_files(entry: Entry) -> Entry:
    """Describe the paper's cells alone, if the others have files of their own."""
    files = [file for file in entry.files if not file.all_cells_only]
    if files == entry.files:
        return entry
    left_out = entry.left_out or []
    kept = {label: count for label, count in entry.cell_types.items() if label not in left_out}
    return entry._replace(files=files, cell_types=kept, shape=[sum(kept.values()), entry.shape[1]])


def _files_to_read(entry: Entry, folder: Path) -> list[File]:
    """Let the series' archive, if the user has put it there, stand in for the samples' files."""
    if entry.archive is None or not (folder / File(entry.archive).name).exists():
        return entry.files
    return [File(entry.archive), *(file for file in entry.files if not file.name.startswith("GSM"))]


def _parse(
    name: str, entry: Entry, files: list[File], folder: Path, downloaded: list[File]
) -> AnnData:
    for file in (file for file in files if file not in downloaded):
        try:
            check_whole(folder / file.name, file.sha256)
        except DAMAGE as error:
            raise ValueError(
                f"{folder / file.name} is damaged: {error}. Delete it to download it again, or "
                f"replace it with {file.url}"
            ) from None
    try:
        return build([folder / file.name for file in files], entry)
    except DAMAGE as error:
        for file in downloaded:
            (folder / file.name).unlink(missing_ok=True)
        urls = ", ".join(file.url for file in files[:3])
        if len(files) > 3:
            urls += f" and the {len(files) - 3} others in data_registry.yaml"
        problem = f"The files of {name} are not as expected: {str(error).rstrip('.')}."
        if downloaded:
            raise OSError(
                f"{problem} The downloads were discarded. Try again, or fetch {urls} by hand "
                f"into {folder}"
            ) from None
        raise ValueError(
            f"{problem} Delete them from {folder} to download them again, or replace them with "
            f"{urls}"
        ) from None


def _stored_path(entry: Entry, files: list[File], folder: Path) -> Path:
    """Name the parsed matrix after all that it depends on, so that a stale one is never read."""
    states = [(folder / file.name).stat() for file in files]
    sources = (_PARSED_VERSION, entry, [(state.st_size, state.st_mtime_ns) for state in states])
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
    return folder / ".parsed" / f"{entry.shape[0]}-cells-{digest}.h5ad"


def _store(adata: AnnData, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    for stale in path.parent.glob(f"{adata.n_obs}-cells-*.h5ad"):
        stale.unlink(missing_ok=True)
    write(adata, path, overwrite=True)
