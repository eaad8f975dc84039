"""Writing a file so that it is either whole or as it was."""

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden place to write to, and move the file to `path` unless there was an error."""
    with TemporaryDirectory(dir=path.parent, prefix=".scnbmf-") as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)


class DeferringFile(io.FileIO):
    """A file whose writes never fail: it keeps the first error for `check`, and drops the rest."""

    error: BaseException | None = None

    def write(self, data: Any) -> int:
        """Write all of `data`, unless there has been an error."""
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and self.error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        """Set the file's size, unless there has been an error."""
        try:
            return super().truncate(size) if self.error is None else 0
        except OSError as error:
            self.error = error
            return 0

    def check(self) -> None:
        """Raise the error that was kept, if any."""
        if self.error is not None:
            raise self.error


@contextmanager
def uninterrupted(path: Path) -> Iterator[DeferringFile]:
    """Open a file for HDF5, and hold back a full disk or a signal until HDF5 has closed it.

    HDF5 crashes the process after a write that fails, and h5py swallows Ctrl-C.
    """
    with DeferringFile(path, "w+") as file, ExitStack() as restore:

        def defer(number: signal.Signals, handler: Any) -> None:
            def keep_error(*arguments: Any) -> None:
                try:
                    handler(*arguments)
                except BaseException as error:
                    file.error = error

            restore.callback(signal.signal, number, signal.signal(number, keep_error))

        if threading.current_thread() is threading.main_thread():  # no other gets signals
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    defer(number, handler)
        try:
            yield file
        finally:
            restore.close()
            file.check()
