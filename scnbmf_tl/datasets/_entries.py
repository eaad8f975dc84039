"""Reading data_registry.yaml."""

import re
from inspect import signature
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import yaml

from ..io import read_table

_PACKAGE = Path(__file__).parents[1]
_FILE_NAME = "data_registry.yaml"


class File(NamedTuple):
    """A file to download."""

    url: str
    sha256: str | None = None
    all_cells_only: bool = False

    @property
    def name(self) -> str:
        """The file's own name, which it keeps on disk."""
        return PurePosixPath(unquote(urlsplit(self.url).path)).name


class Entry(NamedTuple):
    """One data set. docs/datasets.md describes the fields."""

    description: str
    citation: str
    parser: str
    files: list[File]
    shape: list[int]
    cell_types: dict[str, int]
    left_out: list[str] | None = None
    options: dict[str, Any] | None = None
    archive: str | None = None
    obs_from_names: dict[str, str] | None = None
    obs_from_series_matrix: dict[str, str] | None = None
    rename_cell_types: dict[str, str] | None = None
    matrix_sha256: str | None = None
    cell_totals: dict[str, float] | None = None
    genes_confirmed: bool = True


def default_registry() -> Path:
    """Locate the registry: inside an installed package, or beside it in a checkout."""
    installed = _PACKAGE / _FILE_NAME
    return installed if installed.is_file() else _PACKAGE.parent / _FILE_NAME


def read_registry(path: Path) -> dict[str, Entry]:
    """Read every entry of a registry."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must map the names of data sets to their entries.")
    entries = {}
    for name, fields in content.items():
        try:
            entries[str(name)] = _to_entry(fields)
        except (AttributeError, TypeError, ValueError, re.error) as error:
            raise ValueError(f"The entry {name!r} of {path} is invalid: {error}.") from None
    return entries


def _to_entry(fields: dict[str, Any]) -> Entry:
    if unknown := fields.keys() - set(Entry._fields):
        raise ValueError(f"it has the unknown fields {sorted(unknown)}")
    if missing := set(Entry._fields) - Entry._field_defaults.keys() - fields.keys():
        raise ValueError(f"it lacks {sorted(missing)}")
    files = [File(file) if isinstance(file, str) else File(**file) for file in fields["files"]]
    cell_types = {str(label): count for label, count in fields["cell_types"].items()}
    left_out = [str(label) for label in fields.get("left_out", [])]
    entry = Entry(**fields)._replace(files=files, cell_types=cell_types, left_out=left_out)
    if len(entry.shape) != 2 or entry.shape[0] != sum(cell_types.values()):
        raise ValueError("`shape` must be [cells, genes], with as many cells as `cell_types` has")
    if not set(left_out) < cell_types.keys():
        raise ValueError("`left_out` must list some of the `cell_types`")
    if unknown := (entry.options or {}).keys() - signature(read_table).parameters.keys():
        raise ValueError(f"`options` has {sorted(unknown)}, which io.read_table doesn't take")
    patterns = entry.obs_from_names or {}
    if any(re.compile(pattern).groups != 1 for pattern in patterns.values()):
        raise ValueError("each pattern in `obs_from_names` must have one group in parentheses")
    if "cell_type" not in patterns | (entry.obs_from_series_matrix or {}):
        raise ValueError("it gives no source for `cell_type`")
    return entry
