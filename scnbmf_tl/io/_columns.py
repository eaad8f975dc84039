"""Sorting a table's columns into row names, annotations and values."""

from ._cells import is_number, is_word
from ._names import are_names, is_name_heading, is_one_of, is_text_heading, names_or_values

MARGIN = 50  # text is looked for this far from the table's edges


def classify_columns(
    columns: list[tuple[str, ...]],
    headings: list[str] | None,
    first_line: int,
    row_names: bool | None,
    annotation_columns: int | None,
) -> tuple[int | None, list[int]]:
    """Return the column of row names and the columns of values, given a sample of each column."""
    labels = headings or [""] * len(columns)
    used = [index for index, cells in enumerate(columns) if labels[index] or any(cells)]
    if headings is None:
        # Without headings, an empty column among numbers can't be told from missing values.
        used = list(range(0 if any(map(is_number, columns[used[0]])) else used[0], len(columns)))
    name_column = used[0] if row_names or (row_names is None and annotation_columns) else None
    if row_names is None and name_column is None:
        name_column = _find_names(columns, headings, used, first_line)
    if annotation_columns is not None:
        first_value = used[0] + (name_column == used[0]) + annotation_columns
        return name_column, [i for i in used if i >= first_value and i != name_column]

    used = [index for index in used if index != name_column]
    text = {i for i in used[:MARGIN] + used[-MARGIN:] if _holds_text(columns[i], labels[i])}
    others = [labels[index] for index in used if index not in text]
    values = [index for index in used if index not in text or is_one_of(labels[index], others)]
    # Text amid numbers stays among the values, where it is reported: the numbers to its left
    # may be annotations too.
    return name_column, [index for index in used if values and values[0] <= index <= values[-1]]


def _holds_text(cells: tuple[str, ...], heading: str) -> bool:
    # A few numbers may be symbols that a spreadsheet turned into serial dates.
    if numbers := sum(map(is_number, cells)):
        return 20 * numbers < sum(map(is_word, cells))
    return is_text_heading(heading) or any(map(is_word, cells))


def _find_names(
    columns: list[tuple[str, ...]], headings: list[str] | None, used: list[int], first_line: int
) -> int | None:
    first, last = used[0], used[-1]
    if not any(map(is_number, columns[first])):
        return first
    found = are_names(
        columns[first],
        neighbours=columns[used[:2][-1]],
        corner=headings[first] if headings else None,
        across=headings[first + 1 :] if headings else [],
    )
    if found:
        return first
    if headings and is_name_heading(headings[last]) and _holds_text(columns[last], ""):
        return last
    if found is None:
        place = f"the first column ({columns[first][0]!r} on line {first_line})"
        raise names_or_values(place, "row_names")
    return None
