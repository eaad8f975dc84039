"""Parsing the rows of a table with pandas."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pandas as pd

from ._cells import decimal_marks, to_number
from ._layout import Layout
from ._records import Record, fit_to_width

_BLOCK_CELLS = 2**18  # small enough for the parser to stay in the processor's cache
_REUSED_BYTES = 30 * 2**20
_THREADS = 2
_MOST_UNDECIDED = 10_000


def find_decimal(layout: Layout) -> str:
    """Take the decimal mark from the first number that can be read in only one way."""
    delimiter = layout.body[0].delimiter
    undecided: list[tuple[int, str]] = []
    has_plain = False
    for record in layout.body:
        tail = record.text.split(delimiter, layout.values[0])[-1]
        if "." not in tail and ("," not in tail or (delimiter == "," and '"' not in tail)):
            has_plain = has_plain or bool(tail.strip(f'0 "{delimiter}'))
            continue
        cells = record.cells()
        for cell in (cells[index] for index in layout.values if index < len(cells)):
            marks = decimal_marks(cell)
            if len(marks) == 1:
                return marks[0]
            if marks and ("." in cell or "," in cell):
                undecided.append((record.line, cell))
            elif marks and cell != "0":
                has_plain = True
        if len(undecided) > _MOST_UNDECIDED:
            break
    usual = "," if delimiter == ";" else "."
    for line, cell in undecided:
        mark, other = ".," if "." in cell else ",."
        # Counts with marks between thousands show as a mix of 12 and 1.234. Locales that write
        # them so don't separate cells with commas.
        if mark != usual or (has_plain and delimiter != ","):
            raise ValueError(
                f"{cell!r} on line {line} could be {to_number(cell, mark):g} or "
                f"{to_number(cell, other):.0f}. Pass `decimal={mark!r}` for the first or "
                f"`decimal={other!r}` for the second."
            )
    return usual


def read_body(
    layout: Layout, decimal: str, fill: float | None
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Return the values, rows x columns as in the file, and the text of each other column."""
    # Once glibc has seen a large buffer freed, it keeps memory of that size for reuse. Otherwise it
    # returns the parser's buffers to the system after each block, which takes a third of the time.
    np.empty(_REUSED_BYTES, dtype=np.uint8)
    matrix = np.empty((len(layout.body), len(layout.values)))
    step = max(1, _BLOCK_CELLS // layout.width)

    def read_block(start: int) -> list[list[str]]:
        records, block = layout.body[start : start + step], matrix[start : start + step]
        parts = [
            fit_to_width(row, layout.width).cut(layout.values, layout.width) for row in records
        ]
        block[:] = _parse([run for run, _ in parts], records[0].delimiter, decimal).reshape(
            block.shape
        )
        if not np.isfinite(block).all():
            _fill(block, records, layout, decimal, fill)
        return [others for _, others in parts]

    # pandas parses without the interpreter lock. It also swaps the warning filters, which threads
    # can leave swapped.
    with warnings.catch_warnings(), ThreadPoolExecutor(_THREADS) as pool:
        rows = list(chain.from_iterable(pool.map(read_block, range(0, len(matrix), step))))
    others = sorted(set(range(layout.width)) - set(layout.values))
    return matrix, {index: [row[place] for row in rows] for place, index in enumerate(others)}


def _parse(pieces: list[str], delimiter: str, decimal: str) -> np.ndarray:
    """Parse runs of cells into one flat array, with NaN for each that isn't a number."""
    # Every cell is read as a line of its own, because pandas pays for each column of each block.
    cells = pd.read_csv(
        io.BytesIO(delimiter.join([*pieces, ""]).encode()),
        sep="\0",
        lineterminator=delimiter,
        names=["cell"],
        decimal=decimal,
        na_filter=False,
        skip_blank_lines=False,
        low_memory=False,
    )["cell"]
    if cells.dtype.kind in "iuf":
        return cells.to_numpy()
    # pandas' own `thousands` would take 1,5 for 15.
    codes, distinct = pd.factorize(cells.astype(str))
    return np.array([to_number(cell.strip(), decimal) for cell in distinct])[codes]


def _fill(
    block: np.ndarray,
    records: list[Record],
    layout: Layout,
    decimal: str,
    fill: float | None,
) -> None:
    """Fill the cells that aren't numbers, or report the first."""
    is_bad = ~np.isfinite(block)
    for row in np.flatnonzero(is_bad.any(axis=1)):
        cells = records[row].cells()
        for column in (layout.values[index] for index in np.flatnonzero(is_bad[row])):
            cell = cells[column]
            marks = decimal_marks(cell) if cell else []
            if fill is not None and not marks:
                continue
            place = f"line {records[row].line}"
            if layout.name_column is not None:
                place += f" ({cells[layout.name_column]!r})"
            place += f", column {column + 1}"
            if layout.headings is not None:
                place += f" ({layout.headings[column]!r})"
            if decimal in marks:
                raise ValueError(f"{place} holds {cell!r}, which is too large a number.")
            if marks:
                raise ValueError(
                    f"{place} holds {cell!r}, but the decimal mark is {decimal!r} elsewhere or by "
                    "the `decimal` option. Write all numbers in one way."
                )
            raise ValueError(
                f"{place} {f'holds {cell[:40]!r}, not a number' if cell else 'is empty'}. Correct "
                "it, or pass `fill=0` to put that value in all such cells. For rows or columns of "
                "text, pass `annotation_rows`, `annotation_columns` or `drop`."
            )
    block[is_bad] = fill
