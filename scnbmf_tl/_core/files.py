"""Writing a file so that it is either whole or as it was."""

import io
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_MOST_KEPT_BYTES = 2**26  # a longer write is a matrix, which HDF5 doesn't read back


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden place to write to, and move the file to `path` unless there was an error."""
    with TemporaryDirectory(dir=path.parent, prefix=".scnbmf-") as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)


class DeferringFile(io.FileIO):
    """A file whose writes never fail. It keeps the error for `check`, and the rest in memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        """Write all of `data`."""
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self._unwritten:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        if rest:
            self._unwritten.append((self.tell(), bytes(rest[:_MOST_KEPT_BYTES])))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        """Read what was written, as HDF5 does and relies on, with zeros past the end."""
        target, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(target) or 0
        target[count:] = bytes(len(target) - count)
        for place, data in self._unwritten:
            first, last = max(place, start), min(place + len(data), start + len(target))
            if first < last:
                target[first - start : last - start] = data[first - place : last - place]
        return len(target)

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
    with DeferringFile(path) as file, ExitStack() as restore:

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
