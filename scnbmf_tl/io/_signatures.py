"""Telling a file's format from its first bytes, whatever the file is called."""

import csv
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Literal

from .._messages import Message, text_of

_HDF5 = b"\x89HDF"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_UNPACK = "Unpack it, and read the file or folder that comes out."
_AS_CSV = "Save the table as CSV, and read that."
_UNREADABLE = {
    rb"(RD[XA]\d\n)?[XA]\n(\0\0\0[\x02\x03]|[23]\n\d+\n\d+\n)": (
        "an R data file. In R, save the counts with `write.csv`, or a Seurat or "
        "SingleCellExperiment object with `anndataR::write_h5ad`, and read that."
    ),
    rb"PK\x03\x04": f"a zip archive. {_UNPACK}",
    rb".{257}ustar": f"a tar archive. {_UNPACK}",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b": (
        f"compressed in a way other than by gzip, once. {_UNPACK}"
    ),
    rb"PAR1\x15|ARROW1\0": f"a Parquet or Arrow file. {_AS_CSV}",
    rb"\x80[\x02-\x05]|\x93NUMPY": f"a pickle or a NumPy file. {_AS_CSV}",
    rb"%PDF-": f"a PDF. {_AS_CSV}",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, as from a download that failed.",
    rb"BAM\x01|CRAM\x03|@[^\n]*\n[ACGTN]{20,}\r?\n\+": "a file of reads. Count them first.",
    rb"\^(DATABASE|SERIES) = ": "GEO's SOFT format. Download the series matrix instead.",
    rb"\d+[ \t]+\d+[ \t]+1\s+#": (
        "a CLS file, which holds only the samples' classes. Read the GCT or RES file that it "
        "belongs to, with this one beside it under the same name."
    ),
}


def identify(path: Path) -> Literal["HDF5", "Matrix Market", "workbook", "text"]:
    """Name a file's format, or say what it is if it can't be read."""
    with open_bytes(path) as file:
        start, is_gzipped = file.read(512), isinstance(file, gzip.GzipFile)
    if b"%%matrixmarket" in start[:30].lower():
        return "Matrix Market"
    if is_gzipped and start.startswith((_HDF5, _OLD_EXCEL, b"PK\3\4")):
        raise ValueError(f"this format can't be read while it is gzipped. {_UNPACK}")
    if start.startswith(_HDF5):
        return "HDF5"
    if start.startswith(_OLD_EXCEL) or (start.startswith(b"PK\3\4") and _is_workbook(path)):
        return "workbook"
    for signature, description in _UNREADABLE.items():
        if re.match(signature, start, re.DOTALL):
            raise ValueError(f"this is {description}")
    return "text"


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedReader | gzip.GzipFile]:
    """Open a file, gzipped or not."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is cut off or damaged ({error}).") from None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put a file's name before what is wrong with it."""
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(Message(f"{path}: ", text_of(error))) from error


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise ValueError("this workbook or zip archive is cut off or damaged.") from None
    if any(name.endswith(".iwa") for name in names):
        raise ValueError("this is a file of Apple's Numbers. Export it to Excel, and read that.")
    return not _WORKBOOK_PARTS.isdisjoint(names)
