"""Reading a table, from delimited text or a workbook."""

import math
import re
from collections.abc import Collection
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_integer
from .._messages import Argument, Message
from ._annotations import to_frame
from ._body import cells_with_marks, read_body
from ._cells import choose_decimal
from ._dialects import has_samples_in_rows, recognise, refuse_other_tables
from ._layout import Declared, Layout, find_layout
from ._names import is_not_measured
from ._records import find_delimiter, read_lines, to_records
from ._signatures import identify, naming
from ._workbook import read_sheet

_EDGE = 10  # totals and numeric annotations are looked for among this many names at each end


def read_table(
    path: str | PathLike[str],
    *,
    transpose: bool | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    annotation_rows: int | None = None,
    annotation_columns: int | None = None,
    skip_rows: int | None = None,
    skip_footer: int = 0,
    drop: Collection[str] | None = None,
    fill: float | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> AnnData:
    """Read a table of genes x samples from a workbook or from delimited text, gzipped or not.

    Options left at None are worked out from the file. Where it can be read in two ways, a
    ValueError names the line and the option that settles it. Rows and columns are the file's.

    Parameters
    ----------
    path
        The file.
    transpose
        Whether the file has samples in rows, not genes. By default only BD Rhapsody's has.
    sheet
        The name of a workbook's sheet.
    header, row_names
        Whether there are column names, and whether the first column holds row names.
    annotation_rows
        The number of rows above the values, not counting the column names.
    annotation_columns
        The number of columns left of the values, not counting the row names.
    skip_rows
        The number of lines above the table.
    skip_footer
        The number of non-empty rows below the table.
    drop
        Names of rows or columns to leave out. If None, one that looks like a total or a numeric
        annotation is an error; pass `[]` to read it as values.
    fill
        The value for cells that are empty or not a finite number. If None, they are an error.
    delimiter
        The character between cells.
    decimal
        `"."` or `","`. The other may stand between thousands.
    encoding
        The file's text encoding.

    Returns
    -------
    Samples x genes, with float64 values in `X`, names as written, the samples' annotations in
    `obs` and the genes' in `var`.
    """
    declared = Declared(
        header, row_names, annotation_rows, annotation_columns, skip_rows is not None
    )
    _check_options(declared, skip_rows, skip_footer, fill, delimiter, decimal)
    path = Path(path).expanduser()
    with naming(path):
        if (kind := identify(path)) == "workbook":
            records, decimal = read_sheet(path, sheet, decimal)
            records = [record for record in records if record.line > (skip_rows or 0)]
        elif kind != "text":
            raise ValueError(f"this is in the {kind} format. Read it with `scnbmf_tl.io.read`.")
        elif sheet is not None:
            raise ValueError(Message(Argument("sheet"), " is for workbooks, and this is text."))
        else:
            lines = read_lines(path, encoding)[skip_rows:]
            records = to_records(lines, delimiter or find_delimiter(lines), (skip_rows or 0) + 1)
        dialect = recognise(records, declared)
        records = dialect.records[: max(0, len(dialect.records) - skip_footer)]
        layout = find_layout(records, dialect.declared)
        if dialect.shape not in (None, shape := (len(layout.body), len(layout.values))):
            raise ValueError(
                f"the file states {dialect.shape} rows and columns but holds {shape}. If it isn't "
                "cut off, correct the numbers at its top."
            )
        if drop is not None and len(drop):
            layout = _drop(layout, [drop] if isinstance(drop, str) else drop)
        if not (layout.body and layout.values):
            raise ValueError("no values are left beside the names and annotations.")
        if drop is None or len(drop):
            refuse_other_tables(layout)
        decimal = decimal or choose_decimal(
            cells_with_marks(layout), records[0].delimiter, dialect.decimal
        )
        matrix, text = read_body(layout, decimal, fill)
        rows, columns = _describe_rows(layout, text, decimal), _describe_columns(layout, decimal)
        if dialect.samples is not None and len(dialect.samples) == len(columns):
            columns = to_frame(columns.index, dialect.samples.fillna("").items(), decimal)
        if drop is None and dialect.shape is None:
            _refuse_summaries(matrix, rows.index, columns.index)
    if has_samples_in_rows(layout) if transpose is None else transpose:
        return AnnData(matrix, rows, columns)
    return AnnData(matrix.T, columns, rows)


def _check_options(
    declared: Declared,
    skip_rows: int | None,
    skip_footer: int,
    fill: float | None,
    delimiter: str | None,
    decimal: str | None,
) -> None:
    counts = {name: getattr(declared, name) for name in ("annotation_rows", "annotation_columns")}
    for name, count in (counts | {"skip_rows": skip_rows, "skip_footer": skip_footer}).items():
        check_integer(name, 0 if count is None else count, least=0)
    is_character = re.fullmatch(r'[^"\r\n\d.\x80-\U0010ffff]', str(delimiter or ";"))
    for name, is_valid, expected in (
        # In pandas, `header=0` means the opposite of False.
        ("header", isinstance(declared.header, bool | None), "True, False or None"),
        ("row_names", isinstance(declared.row_names, bool | None), "True, False or None"),
        ("fill", fill is None or (isinstance(fill, Real) and math.isfinite(fill)), "a number"),
        ("delimiter", is_character, "one character, such as ';'"),
    ):
        if not is_valid:
            raise ValueError(Message(Argument(name), f" must be {expected}."))
    if declared.annotation_rows and declared.header is False:
        raise ValueError(Message(Argument("annotation_rows"), " needs the column names."))
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))


def _drop(layout: Layout, names: Collection[str]) -> Layout:
    unwanted, headings = set(names), layout.headings or [""] * layout.width
    body, row_names = layout.body, []
    if (column := layout.name_column) is not None:
        row_names = ["".join(record.cells()[column : column + 1]) for record in body]
        body = [row for row, name in zip(body, row_names, strict=True) if name not in unwanted]
    if unknown := unwanted.difference(row_names, headings):
        raise ValueError(f"no row or column has such a name as {sorted(unknown)} to drop.")
    return layout._replace(
        body=body, values=[index for index in layout.values if headings[index] not in unwanted]
    )


def _describe_rows(layout: Layout, text: dict[int, list[str]], decimal: str) -> pd.DataFrame:
    names = None if layout.name_column is None else text[layout.name_column]
    if names is not None and "" in names:
        line = layout.body[names.index("")].line
        raise ValueError(f"line {line} has no row name. Add one, or delete it if it is a total.")
    headings = layout.headings or [""] * layout.width
    annotations = [
        (headings[index] or f"column_{index + 1}", cells)
        for index, cells in text.items()
        if index != layout.name_column and any(cells)
    ]
    return to_frame(names or map(str, range(len(layout.body))), annotations, decimal)


def _describe_columns(layout: Layout, decimal: str) -> pd.DataFrame:
    annotations = [
        (
            next(filter(None, row[: layout.values[0]]), f"annotation_{number}"),
            [row[index] for index in layout.values],
        )
        for number, row in enumerate(layout.annotation_rows, 1)
    ]
    names = layout.headings and [layout.headings[index] for index in layout.values]
    return to_frame(names or map(str, range(len(layout.values))), annotations, decimal)


def _refuse_summaries(matrix: np.ndarray, rows: pd.Index, columns: pd.Index) -> None:
    """Stop at rows or columns that would pass for a gene or a sample but probably aren't one."""
    # All are named at once, since `drop` ends the search.
    in_rows, in_columns = _familiar_summaries(rows), _familiar_summaries(columns)
    corner = matrix[np.ix_(~in_rows, ~in_columns)] if in_rows.any() or in_columns.any() else matrix
    found = [*rows[in_rows], *columns[in_columns]]
    for names, values in ((rows[~in_rows], corner), (columns[~in_columns], corner.T)):
        found += [names[-1]] if _ends_with_sum(values) else []
    if not (found := list(dict.fromkeys(found))):
        return
    problem = f"{found} look like totals or annotations, not genes or samples. "
    if any(name.isdecimal() for name in found):  # a number that stands in for a name
        raise ValueError(f"{problem}Delete the last row or column, which sums the others.")
    remedy = " to leave them out, or rename any that is a real gene or sample."
    raise ValueError(Message(problem, "Pass ", Argument("drop", found), remedy))


def _familiar_summaries(names: pd.Index) -> np.ndarray:
    """Mark names such as 'Total' near either end, counting on from each one found."""
    found = np.zeros(len(names), dtype=bool)
    for order in (range(len(names)), range(len(names))[::-1]):
        last = -1
        for step, index in enumerate(order):
            if step > last + _EDGE:
                break
            if is_not_measured(names[index]):
                found[index], last = True, step
    return found


def _ends_with_sum(values: np.ndarray) -> bool:
    head = values[:, :20]
    # Among few or repeated numbers, the last can be the sum by chance.
    return (
        len(head) > 3
        and len(np.unique(head[-1])) > 2
        and np.allclose(head[:-1].sum(axis=0), head[-1], rtol=1e-4, atol=0)
    )
