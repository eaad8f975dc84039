"""The output folder, which gets all of a run's files or none."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from .stopping import commit

_LIST = ".scnbmf-files"  # names the files that the run in this folder wrote
_TABLES = (
    *("factors", "loadings", "clusters", "gene_clusters", "top_genes", "biclusters"),
    *("consensus", "ranks", "programmes", "gene_annotations"),
)
RESULT_FILES = ("results.h5ad", "model.h5ad", "report.html", *(f"{name}.csv" for name in _TABLES))
COMPARISON_FILES = (
    *("results.h5ad", "report.html"),
    *("differential_expression.csv", "comparisons.csv", "pseudobulks.csv"),
)


def check_folder(
    folder: Path, *, overwrite: bool, planned: Collection[str], inputs: Iterable[Path] = ()
) -> Path:
    """Refuse a folder that can't take the planned files, and return the nearest that exists."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    for path in (nearest, *((folder / name).parent for name in planned)):
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, not a folder. Choose another `--output`.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"{nearest} can't be written to. Choose another `--output`.")
    earlier = _earlier_results(folder)
    for path in inputs:
        if path.resolve() in map(Path.resolve, earlier):
            raise ValueError(f"The results would replace {path}. Choose another `--output`.")
    for path in (folder / name for name in planned):
        if os.path.lexists(path) and path not in earlier:
            raise FileExistsError(
                f"{path} is in the way, and no run into {folder} wrote it. Move it, or choose "
                "another `--output`."
            )
    if earlier and not overwrite:
        raise FileExistsError(
            f"{earlier[0]} exists. Choose another `--output`, or pass `--overwrite`."
        )
    return nearest


@contextmanager
def staged_folder(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `folder` once all have been written."""
    home = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with TemporaryDirectory(dir=home, prefix=".scnbmf-") as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        names = [path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file()]
        (new / _LIST).write_text("\n".join(sorted(names)), encoding="utf-8")
        # Another run may have finished meanwhile.
        check_folder(folder, overwrite=overwrite, planned=names)
        commit()
        if folder.exists():
            _swap(folder, new, Path(scratch, "old"))
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            new.rename(folder)


def _earlier_results(folder: Path) -> list[Path]:
    """List the files of the run into this very folder, and none of a run into a subfolder."""
    if (folder / _LIST).is_file():
        names = (folder / _LIST).read_text(encoding="utf-8").splitlines()
    elif _holds_a_run(folder):  # a hidden file is easily lost in a copy
        subfolders = [f"{p.name}/" for p in folder.iterdir() if re.fullmatch(r"(k|run)\d+", p.name)]
        names = [place + name for place in ("", *subfolders) for name in RESULT_FILES]
    else:
        return []
    paths = [folder / name for name in names if re.fullmatch(r"(\w+/)?\w+\.\w+", name)]
    return [p for p in paths if p.is_file() and (p.parent == folder or not _holds_a_run(p.parent))]


def _holds_a_run(folder: Path) -> bool:
    names = ("report.html", "results.h5ad", "clusters.csv")
    return (folder / _LIST).is_file() or all((folder / name).is_file() for name in names)


def _swap(folder: Path, new: Path, old: Path) -> None:
    """Move the earlier results out and the new ones in. A failure moves everything back."""
    old.mkdir()
    earlier = _earlier_results(folder)
    earlier += [folder / _LIST] if (folder / _LIST).exists() else []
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
