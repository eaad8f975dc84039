"""Downloading a file, and checking that it is whole."""

import gzip
import tarfile
import zlib
from pathlib import Path

import pooch

from .._core.files import staged
from ._entries import File

# What the standard library raises on a damaged archive, and our parsers on wrong content.
DAMAGE = (ValueError, EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError)
_CHUNK_BYTES = 2**16
_TIMEOUT_SECONDS = 60


def download(file: File, folder: Path, *, progress: bool) -> None:
    """Put a file into `folder`. It gets its name there only once it has arrived whole."""
    downloader = pooch.HTTPDownloader(
        progressbar=progress, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS
    )
    folder.mkdir(parents=True, exist_ok=True)
    with staged(folder / file.name) as partial:
        try:
            downloader(file.url, partial, None)
            check_whole(partial, file.sha256)
        except (OSError, *DAMAGE) as error:
            if (response := getattr(error, "response", None)) is not None:
                response.close()  # pooch leaves an error page's connection open
            raise OSError(
                f"Could not download {file.url}: {str(error).rstrip('.')}. Try again, or fetch the "
                f"file by hand and save it as {folder / file.name}"
            ) from error


def check_whole(path: Path, sha256: str | None) -> None:
    """Raise one of `DAMAGE` for an error page, a wrong checksum or a broken archive."""
    with path.open("rb") as file:
        start = file.read(256).lstrip().lower()
    if not start:
        raise ValueError("the file is empty")
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise ValueError("it is a web page, not the data")
    if sha256 is not None and (found := pooch.file_hash(str(path))) != sha256:
        raise ValueError(f"its SHA-256 is {found}, not {sha256}")
    if path.suffix == ".gz":
        with gzip.open(path) as stream:
            while stream.read(_CHUNK_BYTES):  # gzip's own checksum is at the very end
                pass
    elif path.suffix == ".tar":
        with tarfile.open(path, "r:") as archive:
            archive.getmembers()
