"""Reading a delimited table or a GCT file."""

import csv
import math
import re
from collections.abc import Collection, Iterable
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_integer
from ._body import find_decimal, read_body
from ._cells import is_word, is_zero_padded, to_number
from ._layout import Declared, Layout, find_layout
from ._names import is_name_heading, is_not_measured
from ._records import Record, find_delimiter, read_lines, to_records

_EDGE = 10  # totals and numeric annotations are looked for among this many names at each end


def read_table(
    path: str | PathLike[str],
    *,
    transpose: bool = False,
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
    """Read a table of genes x samples from delimited text or GCT, gzipped or not.

    Options left at None are worked out from the file. Where it can be read in two ways, the error
    names the line and the option that settles it. "Rows" and "columns" are always the file's.

    Parameters
    ----------
    path
        The file.
    transpose
        Whether the file has samples in rows, not genes.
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

    Raises
    ------
    ValueError
        If an option is invalid, or the file is malformed or ambiguous.
    OSError
        If the file can't be opened.
    """
    declared = Declared(
        header, row_names, annotation_rows, annotation_columns, skip_rows is not None
    )
    _check_options(declared, skip_rows, skip_footer, fill, delimiter, decimal)
    path = Path(path).expanduser()
    try:
        lines = read_lines(path, encoding)[skip_rows:]
        delimiter = delimiter or find_delimiter(lines)
        records = to_records(lines, delimiter, first_line=(skip_rows or 0) + 1)
        records = records[: max(0, len(records) - skip_footer)]
        stated_shape = None
        if records and records[0].cells()[0] in ("#1.2", "#1.3"):
            stated_shape, declared = _read_gct_preamble(records)
            records = records[2:]
        layout = find_layout(records, declared)
        shape = len(layout.body), len(layout.values)
        if stated_shape not in (None, shape):
            raise ValueError(
                f"the GCT file states {stated_shape} rows and columns but holds {shape}. If it "
                "isn't cut off, correct its second line."
            )
        if drop is not None:
            layout = _drop(layout, [drop] if isinstance(drop, str) else drop)
        if not (layout.body and layout.values):
            raise ValueError("no values are left beside the names and annotations.")
        decimal = decimal or find_decimal(layout)
        matrix, text = read_body(layout, decimal, fill)
        rows, columns = _describe_rows(layout, text, decimal), _describe_columns(layout, decimal)
        if drop is None and stated_shape is None:
            _refuse_summaries(matrix, rows.index, columns.index, layout)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None
    return AnnData(matrix, rows, columns) if transpose else AnnData(matrix.T, columns, rows)


def _check_options(
    declared: Declared,
    skip_rows: int | None,
    skip_footer: int,
    fill: float | None,
    delimiter: str | None,
    decimal: str | None,
) -> None:
    for name in ("header", "row_names"):
        # In pandas, `header=0` means the opposite of False.
        if not isinstance(value := getattr(declared, name), bool | None):
            raise ValueError(f"`{name}` must be True, False or None, not {value!r}.")
    for name, count in (
        ("annotation_rows", declared.annotation_rows),
        ("annotation_columns", declared.annotation_columns),
        ("skip_rows", skip_rows),
    ):
        if count is not None:
            check_integer(name, count, least=0)
    check_integer("skip_footer", skip_footer, least=0)
    if declared.annotation_rows and declared.header is False:
        raise ValueError("`annotation_rows` needs column names, but `header=False` was passed.")
    if fill is not None and not (isinstance(fill, Real) and math.isfinite(fill)):
        raise ValueError(f"`fill` must be a finite number, not {fill!r}.")
    if delimiter is not None and not re.fullmatch(r'[^"\r\n\d.\x80-\U0010ffff]', str(delimiter)):
        raise ValueError(f"`delimiter` must be one character such as ';', not {delimiter!r}.")
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))


def _read_gct_preamble(records: list[Record]) -> tuple[tuple[int, int], Declared]:
    """Read a GCT file's second line: rows, columns and, from version 1.3, annotations of each."""
    expected = 2 if records[0].cells()[0] == "#1.2" else 4
    sizes = " ".join(records[1].cells()).split() if len(records) > 1 else []
    if len(sizes) != expected or not all(size.isdecimal() for size in sizes):
        raise ValueError(f"the second line of this GCT file must hold {expected} whole numbers.")
    n_rows, n_columns, annotation_columns, annotation_rows = [*map(int, sizes), 1, 0][:4]
    return (n_rows, n_columns), Declared(
        True, True, annotation_rows, annotation_columns, starts_at_top=True, names_on_top=True
    )


def _drop(layout: Layout, names: Collection[str]) -> Layout:
    if not len(names):
        return layout
    unwanted, headings = set(names), layout.headings or [""] * layout.width
    body, row_names = layout.body, []
    if (column := layout.name_column) is not None:
        row_names = ["".join(record.cells()[column : column + 1]) for record in body]
        body = [row for row, name in zip(body, row_names, strict=True) if name not in unwanted]
    if unknown := unwanted.difference(row_names, headings):
        raise ValueError(f"`drop` has {sorted(unknown)}, but no row or column has such a name.")
    return layout._replace(
        body=body, values=[index for index in layout.values if headings[index] not in unwanted]
    )


def _describe_rows(layout: Layout, text: dict[int, list[str]], decimal: str) -> pd.DataFrame:
    names = None if layout.name_column is None else text[layout.name_column]
    if names is not None and "" in names:
        raise ValueError(
            f"line {layout.body[names.index('')].line} has no row name. Add one, pass "
            "`row_names=False` to number the rows, or `skip_footer` if it is below the table."
        )
    headings = layout.headings or [""] * layout.width
    annotations = [
        (headings[index] or f"column_{index + 1}", cells)
        for index, cells in text.items()
        if index != layout.name_column and any(cells)
    ]
    return _to_frame(names or map(str, range(len(layout.body))), annotations, decimal)


def _describe_columns(layout: Layout, decimal: str) -> pd.DataFrame:
    annotations = [
        (
            next(filter(None, row[: layout.values[0]]), f"annotation_{number}"),
            [row[index] for index in layout.values],
        )
        for number, row in enumerate(layout.annotation_rows, 1)
    ]
    if layout.headings is None:
        return _to_frame(map(str, range(len(layout.values))), annotations, decimal)
    return _to_frame([layout.headings[index] for index in layout.values], annotations, decimal)


def _to_frame(
    names: Iterable[str], annotations: list[tuple[str, list[str]]], decimal: str
) -> pd.DataFrame:
    frame = pd.DataFrame(index=pd.Index(list(names)))
    for heading, cells in annotations:
        key = heading.replace("/", "_")  # a slash would nest in an .h5ad file
        while key in frame or key == "_index":
            key += "_"
        numbers = np.array([to_number(cell, decimal) for cell in cells])
        is_text = is_name_heading(heading) or any(
            is_word(cell) or is_zero_padded(cell) or (math.isnan(number) and cell[:1].isdecimal())
            for cell, number in zip(cells, numbers, strict=True)
        )
        if is_text or np.isnan(numbers).all():
            frame[key] = pd.Categorical([cell or None for cell in cells])
        else:
            is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
            frame[key] = numbers.astype(np.int64) if is_whole else numbers
    return frame


def _refuse_summaries(
    matrix: np.ndarray, rows: pd.Index, columns: pd.Index, layout: Layout
) -> None:
    """Stop at rows or columns that would pass for a gene or a sample but probably aren't one."""
    for kind, names, values in (("row", rows, matrix), ("column", columns, matrix.T)):
        edges = sorted({*range(len(names))[:_EDGE], *range(len(names))[-_EDGE:]})
        suspects = [index for index in edges if is_not_measured(names[index])]
        is_named = (layout.name_column if kind == "row" else layout.headings) is not None
        if not suspects and _ends_with_sum(values):
            suspects = [len(names) - 1]
        if not suspects:
            continue
        first, found = suspects[0], list(names[suspects])
        place = (
            f"line {layout.body[first].line}"
            if kind == "row"
            else f"column {layout.values[first] + 1}"
        )
        remedy = f"Pass `drop={found}` to leave out" if is_named else "Delete"
        raise ValueError(
            f"{place} ({found[0]!r}) looks like a total or an annotation, not a gene or a sample. "
            f"{remedy} such {kind}s, pass `annotation_{kind}s` if they come before the values, or "
            "`drop=[]` to read them as values."
        )


def _ends_with_sum(values: np.ndarray) -> bool:
    head = values[:, :20]
    # Among few or repeated numbers, the last can be the sum by chance.
    return (
        len(head) > 3
        and len(np.unique(head[-1])) > 2
        and np.allclose(head[:-1].sum(axis=0), head[-1], rtol=1e-4, atol=0)
    )
