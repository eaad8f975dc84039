"""From a file to its records: the rows of a table, each with its line number."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from ._cells import is_number

_DELIMITERS = "\t;,| "  # a later one often occurs within the cells that an earlier one separates
_GZIP_SIGNATURE = b"\x1f\x8b"
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
_Item = TypeVar("_Item")


class Record(NamedTuple):
    """One row as text. It is split only on demand, since pandas does that for the values."""

    line: int
    text: str
    delimiter: str

    def cells(self) -> list[str]:
        """Split the row, without quotes or the space around each cell."""
        return [cell.strip() for cell in _split(self.text, self.delimiter)]

    def width(self) -> int:
        """Count the cells, splitting only the part of the row that has quotes."""
        quoted, quote, plain = self.text.rpartition('"')
        return len(_split(quoted + quote, self.delimiter)) + plain.count(self.delimiter)

    def cut(self, columns: list[int], width: int) -> tuple[str, list[str]]:
        """Return the cells of `columns` as delimited text, and the row's other cells."""
        first, last = columns[0], columns[-1]
        quoted, quote, plain = self.text.rpartition('"')
        n_quoted = len(_split(quoted + quote, self.delimiter)) if quote else 0
        if n_quoted > first or last - first >= len(columns):
            cells, chosen = self.cells(), set(columns)
            others = [cell for index, cell in enumerate(cells) if index not in chosen]
            return _join([cells[index] for index in columns], self.delimiter), others
        # Usually the columns are one run without quotes, which needn't be split.
        rest = plain.split(self.delimiter, first - n_quoted + bool(quote))[-1]
        run = rest.rsplit(self.delimiter, width - 1 - last)[0]
        before, after = self.text[: len(self.text) - len(rest)], rest[len(run) :]
        others = self._replace(text=f"{before}0{after}").cells()
        del others[first]
        return run, others


def read_lines(path: Path, encoding: str) -> list[str]:
    """Read a text file, gzipped or not."""
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        with path.open("rb") as file:
            if b"\0" in file.read(1024):  # many an .xls file is really tab-separated text
                raise ValueError("this is a workbook. Save the sheet as 'CSV UTF-8' and read that.")
    remedy = (
        "Save it as 'CSV UTF-8', or pass its `encoding`: 'cp1252' for Excel's plain CSV in "
        "Western languages, 'utf-16' for its Unicode Text."
    )
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_SIGNATURE) else file
        try:
            with io.TextIOWrapper(stream, encoding) as text:
                lines = [line.rstrip("\n") for line in text]
        except UnicodeError as error:
            raise ValueError(f"this is not {encoding} text ({error}). {remedy}") from None
        except LookupError:
            raise ValueError(f"`encoding={encoding!r}` is not a known text encoding.") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is cut off or damaged ({error}).") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line:  # pandas would silently end the cell there
            raise ValueError(
                f"line {number} has a NUL byte. Remove it, or pass `encoding` if the file isn't "
                f"{encoding} text."
            )
    return lines


def find_delimiter(lines: Sequence[str]) -> str:
    """Choose the delimiter that sets numbers apart on most lines."""
    sample = [line[:10_000] for line in thinned([line for line in lines if line.strip()], 40)]
    scores = {}
    for delimiter in _DELIMITERS:
        rows = (_split(line, delimiter) for line in sample if delimiter in line)
        scores[delimiter] = sum(
            len(row) > 1 and any(is_number(cell.strip()) for cell in row) for row in rows
        )
    best = max(scores.values())
    return next(delimiter for delimiter, score in scores.items() if 2 * score >= best)


def to_records(lines: Iterable[str], delimiter: str, first_line: int) -> list[Record]:
    """Leave out empty rows, and join the lines of a cell that has line breaks in it."""
    records = []
    numbered = enumerate(lines, first_line)
    for line, text in numbered:
        if not text.strip(f'{delimiter} \t\xa0"'):
            continue
        if '"' in text and text.count('"') % 2:
            text = _complete(line, text, (following for _, following in numbered), delimiter)
        if delimiter == " ":
            quoted, quote, plain = text.strip().rpartition('"')
            text = quoted + quote + (re.sub(" +", " ", plain) if "  " in plain else plain)
        records.append(Record(line, text, delimiter))
    return records


def fit_to_width(record: Record, width: int) -> Record:
    """Return a row with exactly `width` cells. Only empty cells may be cut off."""
    surplus = record.width() - width
    if surplus == 0:
        return record
    if surplus > 0 and record.text.endswith(record.delimiter * surplus):
        return record._replace(text=record.text[:-surplus])
    cells = record.cells()
    if surplus > 0 and not any(cells[width:]):
        return record._replace(text=_join(cells[:width], record.delimiter))
    raise ValueError(
        f"line {record.line} ({record.text[:40]!r}) should have {width} cells but has "
        f"{len(cells)}. Correct the line, or pass `skip_rows` or `skip_footer` to leave out lines "
        "above or below the table."
    )


def thinned(items: Sequence[_Item], count: int) -> list[_Item]:
    """Pick up to `count` evenly spaced items."""
    return list(items[:: max(1, -(-len(items) // count))])


def _complete(line: int, text: str, following: Iterable[str], delimiter: str) -> str:
    problem = f"line {line} ({text[:40]!r}) opens a quote that it doesn't close. Remove the quote."
    lines = (f"{part}\n" for part in chain([text], following))
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise ValueError(problem) from None
    # Two stray quotes look like one cell with line breaks, which holds the rows between them.
    if any("\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0 for cell in cells):
        raise ValueError(problem)
    return _join([cell.replace("\n", " ") for cell in cells], delimiter)


def _split(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return text.split(delimiter)
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def _join(cells: list[str], delimiter: str) -> str:
    return delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)
