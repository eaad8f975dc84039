"""Finding where a table starts, and which rows and columns hold names, annotations and values."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ._cells import is_number, is_word
from ._columns import MARGIN, classify_columns
from ._names import are_names, is_name_heading, is_one_of, names_or_values
from ._records import Record, thinned

_SAMPLE_CELLS = 100_000


class Declared(NamedTuple):
    """What the user or the file's format says of the layout. None leaves it to be found."""

    header: bool | None
    row_names: bool | None
    annotation_rows: int | None
    annotation_columns: int | None
    starts_at_top: bool  # there are no titles to pass over
    names_on_top: bool = False  # no annotation row is above the column names


class Layout(NamedTuple):
    """The parts of a table. Columns are counted from 0."""

    headings: list[str] | None  # one for each column
    annotation_rows: list[list[str]]
    body: list[Record]
    width: int
    name_column: int | None
    values: list[int]


def find_layout(records: list[Record], declared: Declared) -> Layout:
    """Work out the parts of a table from its first rows and a sample of the others."""
    sample = _sample_with_numbers(records)
    if not sample:
        raise ValueError(
            "found no table of numbers"
            + (f"; line {records[0].line} is {records[0].text[:60]!r}. " if records else ". ")
            + "Cells must be separated by tabs, commas, semicolons, bars or spaces."
        )
    full_width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    sample = [row for row in sample if len(row) == full_width]
    width = max(map(_filled_width, sample))
    left = min(next(index for index, cell in enumerate(row) if cell) for row in sample)
    numeric = _numeric_columns(sample, left, width, declared)

    records = _without_notes(records, numeric, full_width, declared.starts_at_top)
    top = [record.cells() for record in records[: MARGIN + (declared.annotation_rows or 0)]]
    if declared.header is not False:
        _align_short_header(top, numeric, width, full_width)
    start = 0 if declared.starts_at_top else _count_titles(top, numeric, left, full_width, declared)
    records, top = records[start:], top[start:]
    if not (records and numeric):
        raise ValueError("no column of numbers is left beside the names and annotations.")

    n_header = _count_header_rows(records[0], top, numeric, left, declared)
    header, body = top[:n_header], records[n_header:]
    if not body:
        raise ValueError("no row of numbers is left below the names and annotations.")
    width = max([width, *map(_filled_width, header)])
    header = [_pad(row, width) for row in header]
    headings, annotation_rows = _split_header(header, numeric, declared.names_on_top)

    rows = [record.fitted(width) for record in _sample(body, width)]
    columns = list(zip(*rows, strict=True))
    name_column, values = classify_columns(
        columns, headings, body[0].line, declared.row_names, declared.annotation_columns
    )
    if headings is not None and (unnamed := [index for index in values if not headings[index]]):
        raise ValueError(
            f"line {records[0].line} has no name for column {unnamed[0] + 1}. Add one."
        )
    return Layout(headings, annotation_rows, body, width, name_column, values)


def _sample(records: list[Record], width: int) -> list[Record]:
    return thinned(records, max(20, min(200, _SAMPLE_CELLS // width)))


def _sample_with_numbers(records: list[Record]) -> list[list[str]]:
    if not records:
        return []
    rows = (record.cells() for record in _sample(records, len(records[len(records) // 2].cells())))
    return [row for row in rows if len(row) > 1 and any(map(is_number, row))]


def _filled_width(row: list[str]) -> int:
    return len(row) - sum(1 for _ in takewhile(lambda cell: not cell, reversed(row)))


def _pad(row: list[str], width: int) -> list[str]:
    return (row + [""] * width)[:width]


def _pick(row: list[str], columns: list[int]) -> list[str]:
    return [row[index] if index < len(row) else "" for index in columns]


def _is_text(cells: Sequence[str]) -> bool:
    return not any(map(is_number, cells)) and any(map(is_word, cells))


def _numeric_columns(
    sample: list[list[str]], left: int, width: int, declared: Declared
) -> list[int]:
    """List the first columns that mostly hold numbers; enough of them to tell rows apart."""
    if declared.annotation_columns:
        left += declared.annotation_columns + (declared.row_names is not False)
    elif declared.row_names:
        left += 1
    return [
        index
        for index in range(left, min(width, left + 2 * MARGIN))
        if sum(is_number(row[index]) for row in sample)
        >= max(1, sum(is_word(row[index]) for row in sample))
    ]


def _without_notes(
    records: list[Record], numeric: list[int], width: int, starts_at_top: bool
) -> list[Record]:
    """Leave out comments above the table, and lone cells that stand apart below it."""
    start = 0
    while not starts_at_top and start < len(records) - 1 and records[start].text.startswith("#"):
        start += 1
    # Some programs write the header itself as a comment.
    if start and len(records[start - 1].cells()) == width:
        following = records[start].cells()
        if not (is_name_heading(following[0]) or _is_text(_pick(following, numeric))):
            start -= 1
    stop = len(records)
    for index in range(len(records) - 1, start, -1):
        first, *others = records[index].cells()
        if any(others) or is_number(first):
            break
        if first.startswith("#") or records[index].line > records[index - 1].line + 1:
            stop = index
    return records[start:stop]


def _align_short_header(
    top: list[list[str]], numeric: list[int], width: int, full_width: int
) -> None:
    """Give R's header, which has no cell above the row names, an empty one."""
    first = next((index for index, row in enumerate(top) if len(row) == full_width), 0)
    if first == 0 or _filled_width(top[first - 1]) != width - 1:
        return
    row, below = top[first - 1], top[first]
    if is_name_heading(below[0]) or _is_text(_pick(below, numeric)):
        return  # a title above a complete header
    lacks_a_value = is_number(row[0]) == is_number(below[0]) and all(map(is_number, row[1:]))
    if not lacks_a_value or _is_text(row):
        row.insert(0, "")


def _count_titles(
    top: list[list[str]], numeric: list[int], left: int, width: int, declared: Declared
) -> int:
    """Count the rows above the table. Nothing that could be a value is passed over unexplained."""
    picked = [_pick(row, numeric) for row in top]
    if not declared.annotation_rows and declared.header is not False:
        for index, (row, cells) in enumerate(zip(top, picked, strict=True)):
            if all(cells) and _filled_width(row) <= width:
                is_header = 2 * sum(map(is_word, cells)) > len(cells)
                if is_header or not row[left] or is_name_heading(row[left]):
                    return index
                break
    return next(
        (
            index
            for index, (row, cells) in enumerate(zip(top, picked, strict=True))
            if any(cells) and (any(row[1:]) or is_number(row[0]))
        ),
        0,
    )


def _count_header_rows(
    first: Record, top: list[list[str]], numeric: list[int], left: int, declared: Declared
) -> int:
    has_header = declared.header
    if has_header is None:
        has_header = bool(declared.annotation_rows) or _has_header(first, top, numeric, left)
    if not has_header:
        return 0
    if declared.annotation_rows is not None:
        return 1 + declared.annotation_rows
    count = 1
    names = [_pad(row, left + 1)[left] for row in top]
    for index in range(1, len(top)):
        cells = _pick(top[index], numeric)
        only_headings = is_name_heading(names[index]) and not any(cells)
        is_units = numeric[0] > left and not names[index] and not any(map(is_number, cells))
        is_gene = is_one_of(names[index], names[index + 1 :])
        if is_gene or not (only_headings or is_units or _is_text(cells)):
            break
        # One word across a whole row may as well be a gene's "failed", unless the header goes on.
        if only_headings or is_units or len(set(cells)) > 1:
            count = index + 1
    return count


def _has_header(first: Record, top: list[list[str]], numeric: list[int], left: int) -> bool:
    names = [_pad(row, left + 1)[left] for row in top]
    is_named = numeric[0] > left or not is_number(names[0])
    columns = [index for index in numeric if index > left] if is_named else numeric
    cells = _pick(top[0], columns)
    if _is_text(_pick(top[0], numeric)):
        return True
    found = are_names(
        cells,
        neighbours=_pick(top[min(1, len(top) - 1)], columns),
        corner=names[0] if is_named else None,
        across=names[1:],
    )
    if found is None:
        raise names_or_values(f"line {first.line} ({first.text[:40]!r})", "header")
    return found


def _split_header(
    header: list[list[str]], numeric: list[int], names_on_top: bool
) -> tuple[list[str] | None, list[list[str]]]:
    """Return each column's heading, and the other rows of the header."""
    if not header:
        return None, []

    def fitness(row: list[str]) -> tuple[bool, bool, bool]:
        cells = _pick(row, numeric)
        heads_names = any(map(is_name_heading, row[: numeric[0]]))
        return all(cells), len(set(cells)) == len(cells), heads_names

    headings = header[0] if names_on_top else max(header, key=fitness)
    others = [row for row in header if row is not headings]
    if others and not names_on_top and not any(others[-1][numeric[0] :]):
        # The annotation columns have their headings on a row of their own.
        headings = others.pop()[: numeric[0]] + headings[numeric[0] :]
    return headings, others
