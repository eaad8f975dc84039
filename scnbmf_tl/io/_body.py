"""Parsing the rows of a table with pandas."""

import io

import numpy as np
import pandas as pd

from ._cells import decimal_marks, to_number
from ._layout import Layout
from ._records import Record, fit_to_width

_BLOCK_CELLS = 2**21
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
    matrix = np.empty((len(layout.body), len(layout.values)), order="F")
    text: dict[int, list[str]] = {
        index: [] for index in sorted(set(range(layout.width)) - set(layout.values))
    }
    # Blocks bound the parser's memory. Each costs a little per column, so none is very short.
    step = max(256, _BLOCK_CELLS // layout.width)
    for start in range(0, len(layout.body), step):
        records, block = layout.body[start : start + step], matrix[start : start + step]
        frame = _parse(records, layout.width, list(text), decimal)
        for index, cells in text.items():
            cells += frame[index].tolist()
        block[:] = _to_numbers(frame.iloc[:, layout.values], decimal)
        is_bad = ~np.isfinite(block)
        if is_bad.any():
            _fill(block, is_bad, records, layout, decimal, fill)
    return matrix, text


def _parse(records: list[Record], width: int, text: list[int], decimal: str) -> pd.DataFrame:
    lines = "\n".join(fit_to_width(record, width) for record in records)
    frame = pd.read_csv(
        io.BytesIO(lines.encode()),
        sep=records[0].delimiter,
        header=None,
        decimal=decimal,
        converters=dict.fromkeys(text, str.strip),
        na_filter=False,
        skipinitialspace=True,
        low_memory=False,
    )
    if frame.shape != (len(records), width):
        raise ValueError(
            f"the quotes on lines {records[0].line} to {records[-1].line} don't pair up."
        )
    return frame


def _to_numbers(frame: pd.DataFrame, decimal: str) -> np.ndarray:
    """Convert to floats, with NaN for every cell that isn't a number."""
    is_parsed = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    if is_parsed.all():
        return frame.to_numpy()
    numbers = np.empty(frame.shape)
    numbers[:, is_parsed] = frame.loc[:, is_parsed].to_numpy()
    # pandas' own `thousands` would take 1,5 for 15.
    cells = frame.loc[:, ~is_parsed].astype(str).to_numpy()
    codes, distinct = pd.factorize(cells.ravel())
    values = np.array([to_number(cell.strip(), decimal) for cell in distinct])
    numbers[:, ~is_parsed] = values[codes].reshape(cells.shape)
    return numbers


def _fill(
    block: np.ndarray,
    is_bad: np.ndarray,
    records: list[Record],
    layout: Layout,
    decimal: str,
    fill: float | None,
) -> None:
    """Fill the cells that aren't numbers, or report the first."""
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
