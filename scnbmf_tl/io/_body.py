"""Parsing the rows of a table with pandas."""

import csv
import io
from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._messages import Argument, Message
from ._cells import decimal_marks, is_word, to_number
from ._layout import Layout
from ._records import Record

_BLOCK_CELLS = 2**16


def cells_with_marks(layout: Layout) -> Iterator[tuple[int, str]]:
    """Yield the line and text of values that may show the decimal mark."""
    delimiter = layout.body[0].delimiter
    has_plain = False
    for record in layout.body:
        tail = record.text.split(delimiter, layout.values[0])[-1]
        has_mark = "." in tail or ("," in tail and (delimiter != "," or '"' in tail))
        if has_mark or not has_plain:  # one row of plain counts says as much as all of them
            cells = record.cells()
            values = [cells[index] for index in layout.values if index < len(cells)]
            has_plain = has_plain or any(cell.isdecimal() and cell != "0" for cell in values)
            yield from ((record.line, cell) for cell in values)


def read_body(
    layout: Layout, decimal: str, fill: float | None
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Return the values, rows x columns as in the file, and the text of each other column."""
    matrix = np.empty((len(layout.body), len(layout.values)))
    others = sorted({*range(layout.width)} - {*layout.values})
    rows: list[list[str]] = []
    step = max(1, _BLOCK_CELLS // layout.width)
    for start in range(0, len(matrix), step):
        parts = [_cut(record, layout, others) for record in layout.body[start : start + step]]
        matrix[start : start + step].ravel()[:] = _parse("".join(run for run, _ in parts), decimal)
        rows += [cells for _, cells in parts]
    if (is_bad := ~np.isfinite(matrix)).any():
        _check_gaps(is_bad, layout, decimal, may_fill=fill is not None)
        matrix[is_bad] = fill
    return matrix, {index: [row[place] for row in rows] for place, index in enumerate(others)}


def _cut(record: Record, layout: Layout, others: list[int]) -> tuple[str, list[str]]:
    """Return a row's values, one on each line, and its other cells."""
    # Usually the values end the row and have no quotes. Not splitting them halves the time.
    *left, run = record.text.split(record.delimiter, len(others))
    *names, _ = record._replace(text=record.delimiter.join([*left, ""])).cells()
    is_usual = len(names) == len(others) == layout.values[0] and '"' not in run
    if is_usual and run.count(record.delimiter) + 1 == len(layout.values):
        return run.replace(record.delimiter, "\n") + "\n", names
    cells = record.fitted(layout.width)
    return "".join(cells[i] + "\n" for i in layout.values), [cells[i] for i in others]


def _parse(lines: str, decimal: str) -> np.ndarray:
    """Parse a cell on each line, with NaN for each that isn't a number."""
    # As one column, because pandas pays for each column of each block.
    cells = pd.read_csv(
        io.BytesIO(lines.encode()),
        sep="\0",
        quoting=csv.QUOTE_NONE,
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


def _check_gaps(is_bad: np.ndarray, layout: Layout, decimal: str, *, may_fill: bool) -> None:
    """Report a cell that isn't a number. Filling is advised only if all are scattered gaps."""
    no_numbers = np.logical_and(is_bad.all(axis=0), len(is_bad) > 1)
    first_gap = None
    for row in np.flatnonzero(is_bad.any(axis=1)):
        record, is_text_row = layout.body[row], is_bad[row].all() and is_bad.shape[1] > 1
        cells = record.cells()
        for index in np.flatnonzero(is_bad[row]):
            cell = cells[column := layout.values[index]]
            if marks := decimal_marks(cell) if cell else []:
                remedy = f"The decimal mark is {decimal!r} elsewhere: write all numbers in one way."
                remedy = "That is too large a number." if decimal in marks else remedy
            elif may_fill:
                continue
            elif no_numbers[index]:
                remedy = Message(
                    "The column has no numbers. Delete it or, if it comes before the samples, "
                    "count the columns between the names and the first sample in ",
                    Argument("annotation_columns"),
                    ".",
                )
            elif is_word(cell) or "inf" in cell.lower():
                remedy = "The row has no numbers: delete it." if is_text_row else "Correct it."
            else:
                first_gap = first_gap or _describe_cell(layout, record.line, cells, column)
                continue
            raise ValueError(Message(_describe_cell(layout, record.line, cells, column), remedy))
    if first_gap:
        advice = "Correct it or, if all missing values are zeros, pass "
        raise ValueError(Message(first_gap, advice, Argument("fill", 0), "."))


def _describe_cell(layout: Layout, line: int, cells: list[str], column: int) -> str:
    name = "" if layout.name_column is None else f" ({cells[layout.name_column]!r})"
    heading = "" if layout.headings is None else f" ({layout.headings[column]!r})"
    content = f"holds {cells[column][:40]!r}" if cells[column] else "is empty"
    return f"line {line}{name}, column {column + 1}{heading} {content}. "
