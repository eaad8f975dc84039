"""A workbook's sheet as the rows of a text table, so that one reader finds the layout of both."""

from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from .._messages import Argument, Message
from ._cells import choose_decimal, is_number
from ._records import Record, join_cells


def read_sheet(path: Path, sheet: str | None, decimal: str | None) -> tuple[list[Record], str]:
    """Return the rows of a sheet that aren't empty, and the decimal mark of their numbers."""
    try:
        with (
            path.open("rb") as file,
            CalamineWorkbook.from_filelike(file) as book,
        ):
            rows = _choose_sheet(book, sheet)
    except CalamineError as error:
        raise ValueError(f"this workbook can't be read ({error}). Save it again.") from None
    # Only numbers that are stored as text have a decimal mark.
    texts = (
        (line, cell.strip())
        for line, row in enumerate(rows, 1)
        for cell in row
        if isinstance(cell, str)
    )
    decimal = decimal or choose_decimal(texts, "\t")
    table = ([_as_text(cell, decimal) for cell in row] for row in rows)
    return [
        Record(line, join_cells(cells, "\t"), "\t")
        for line, cells in enumerate(table, 1)
        if any(cells)
    ], decimal


def _choose_sheet(book: CalamineWorkbook, sheet: str | None) -> list[list]:
    """Return the cells of the named sheet, or else of the only visible one with numbers."""
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if sheet is not None and sheet not in (names := [each.name for each in sheets]):
        raise ValueError(Message(Argument("sheet"), f" must be one of {names}, not {sheet!r}."))
    cells = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in (visible if sheet is None else [sheet])
    }
    tables = [name for name, rows in cells.items() if _has_table(rows)]
    if len(tables) > 1:
        raise ValueError(
            Message(f"the sheets {tables} all hold numbers. Name one with ", Argument("sheet"), ".")
        )
    return cells[tables[0]] if tables else next(filter(None, cells.values()), [])


def _has_table(rows: list[list]) -> bool:
    """Tell whether two rows have two numbers each, as a sheet of notes seldom has."""
    numeric = (row for row in rows if sum(is_number(str(cell).strip()) for cell in row) > 1)
    return bool(next(numeric, None) and next(numeric, None))


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):  # as whole numbers are too, such as an Entrez id
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell).upper() if isinstance(cell, bool) else " ".join(str(cell).splitlines()).strip()
