"""Writing a file so that it is either whole or as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden place to write to, and move the file to `path` unless there was an error."""
    with TemporaryDirectory(dir=path.parent, prefix=".scnbmf-") as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)
