"""From a file to its records: the rows of a table, each with its line number."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._messages import Argument, Message
from ._cells import is_number
from ._signatures import open_bytes

DELIMITERS = "\t;,| "  # a later one often occurs within the cells that an earlier one separates
_Item = TypeVar("_Item")


class Record(NamedTuple):
    """One row as text. It is split only on demand, to save memory."""

    line: int
    text: str
    delimiter: str

    def cells(self) -> list[str]:
        """Split the row, without quotes or the space around each cell."""
        return [cell.strip() for cell in _split(self.text, self.delimiter)]

    def fitted(self, width: int) -> list[str]:
        """Split the row into exactly `width` cells. Only empty ones may be cut off."""
        cells = self.cells()
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {self.line} ({self.text[:40]!r}) should have {width} cells but has "
                f"{len(cells)}. Correct it, or delete it if it is a note."
            )
        return cells[:width]


def read_lines(path: Path, encoding: str) -> list[str]:
    """Read a text file, gzipped or not."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding) as text:
            lines = [line.rstrip("\n") for line in text]
    except UnicodeError as error:
        problem = f"this is not {encoding} text ({error}). Save it as 'CSV UTF-8', or pass its "
        usual = ": 'cp1252' for Excel's CSV in Western languages, 'utf-16' for its Unicode Text."
        raise ValueError(Message(problem, Argument("encoding"), usual)) from None
    except LookupError:
        raise ValueError(f"{encoding!r} is not a known text encoding.") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line:  # pandas would silently end the cell there
            raise ValueError(f"line {number} has a NUL byte, so this isn't {encoding} text.")
    return lines


def find_delimiter(lines: Sequence[str]) -> str:
    """Choose the delimiter that sets numbers apart on most lines."""
    sample = [line[:10_000] for line in thinned([line for line in lines if line.strip()], 40)]
    scores = {}
    for delimiter in DELIMITERS:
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
    return join_cells([cell.replace("\n", " ") for cell in cells], delimiter)


def _split(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return text.split(delimiter)
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def join_cells(cells: list[str], delimiter: str) -> str:
    """Write a row, with quotes around the cells that need them."""
    return delimiter.join(
        '"' + cell.replace('"', '""') + '"'
        if delimiter in cell or '"' in cell or not cell
        else cell
        for cell in cells
    )
