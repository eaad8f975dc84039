"""Downloading a file, and checking that it is whole."""

import gzip
import tarfile
import zlib
from pathlib import Path
from time import sleep

import pooch
import requests

from .._core.files import staged
from ._entries import File

# What the standard library raises on a damaged archive, and our parsers on wrong content.
DAMAGE = (ValueError, EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError)
_CHUNK_BYTES = 2**16
_TIMEOUT_SECONDS = 60
_PAUSE_SECONDS = (1, 4, 15)  # before each new try
_BUSY = (408, 429, 500, 502, 503, 504)


def download(file: File, folder: Path, *, progress: bool) -> None:
    """Put a file into `folder`. It gets its name there only once it has arrived whole."""
    downloader = pooch.HTTPDownloader(
        progressbar=progress, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS
    )
    folder.mkdir(parents=True, exist_ok=True)
    for pause in (*_PAUSE_SECONDS, None):
        try:
            with staged(folder / file.name) as partial:
                downloader(file.url, partial, None)
                check_whole(partial, file.sha256)
            return
        except (OSError, *DAMAGE) as error:
            if (response := getattr(error, "response", None)) is not None:
                response.close()  # pooch leaves an error page's connection open
            if pause is None or not _may_pass(error):
                raise OSError(
                    f"Could not download {file.url}: {str(error).rstrip('.')}. Try again, or fetch "
                    f"the file by hand and save it as {folder / file.name}"
                ) from error
            sleep(pause)


def _may_pass(error: Exception) -> bool:
    """Tell a busy server or a broken transfer from a missing file or a full disk."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _BUSY
    return isinstance(error, (requests.RequestException, *DAMAGE))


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
