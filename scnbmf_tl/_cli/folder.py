"""The output folder, which gets all of a run's files or none."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_SUBFOLDER = re.compile(r"(k|run)\d+")
_TABLES = (
    *("factors", "loadings", "clusters", "gene_clusters", "top_genes", "biclusters"),
    *("consensus", "ranks", "programmes"),
)
# All that any command writes, and so all that `--overwrite` may remove.
_FILES = ("results.h5ad", "model.h5ad", "report.html", *(f"{name}.csv" for name in _TABLES))


def check_folder(folder: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before the work, a folder that can't take the results."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file. Pass a folder as `--output`.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"{nearest} can't be written to. Choose another `--output`.")
    earlier = _earlier_results(folder)
    for path in inputs:
        if path.resolve() in map(Path.resolve, earlier):
            raise ValueError(f"The results would replace {path}. Choose another `--output`.")
    if earlier and not overwrite:
        raise FileExistsError(
            f"{earlier[0]} exists. Choose another `--output`, or pass `--overwrite`."
        )


@contextmanager
def staged_folder(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `folder` once all have been written."""
    home = folder if folder.exists() else folder.parent
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home, prefix=".scnbmf-") as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        check_folder(folder, overwrite=overwrite)  # another run may have finished meanwhile
        if folder.exists():
            _swap(folder, new, Path(scratch, "old"))
        else:
            new.rename(folder)


def _earlier_results(folder: Path) -> list[Path]:
    subfolders = sorted(path for path in folder.glob("*") if _SUBFOLDER.fullmatch(path.name))
    paths = (place / name for place in (folder, *subfolders) for name in _FILES)
    return [path for path in paths if path.is_file()]


def _swap(folder: Path, new: Path, old: Path) -> None:
    """Move the earlier results out and the new ones in. A failure moves everything back."""
    old.mkdir()
    earlier = _earlier_results(folder)
    moves = [(path, old / path.relative_to(folder)) for path in earlier]
    moves += [(path, folder / path.relative_to(new)) for path in new.rglob("*") if path.is_file()]
    with ExitStack() as undo:
        for source, target in moves:
            if not target.parent.is_dir():
                target.parent.mkdir()
                undo.callback(target.parent.rmdir)
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
    for subfolder in {path.parent for path in earlier} - {folder}:
        with suppress(OSError):  # it isn't empty
            subfolder.rmdir()
