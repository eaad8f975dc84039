"""What the text of a cell is: a number, a mark for a missing value, or a word."""

import math
import re
from collections.abc import Iterable

from .._messages import Argument, Message

_MOST_UNDECIDED = 10_000
_SPACERS = " \xa0\u202f\u2009'’"  # between thousands, in one locale or another
_MISSING = re.compile(
    r"|[-–—.?]+|n[./]?[ad]\.?|[-+]?(nan|inf|infinity)|null|none|missing|#[\w/]+[!?]|#n/?[av]|#+",
    re.IGNORECASE,
)


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACERS}]\d{{3}})+)"
    return re.compile(
        rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    decimal: str.maketrans({"−": "-", decimal: ".", **dict.fromkeys(grouping + _SPACERS)})
    for decimal, grouping in (".,", ",.")
}


def decimal_marks(cell: str) -> list[str]:
    """List the decimal marks under which a cell is a number: both for 12 and for 1,234."""
    return [decimal for decimal, pattern in _NUMBER.items() if pattern.fullmatch(cell)]


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_word(cell: str) -> bool:
    """Tell whether a cell is neither a number nor a usual way to write a missing one."""
    return not (is_number(cell) or _MISSING.fullmatch(cell))


def is_zero_padded(cell: str) -> bool:
    """Tell whether a cell is an identifier such as 007."""
    return len(cell) > 1 and cell[0] == "0" and cell.isdecimal()


def to_number(cell: str, decimal: str) -> float:
    """Return a cell's value, or NaN if it isn't a number."""
    if not _NUMBER[decimal].fullmatch(cell):
        return math.nan
    return float(cell.translate(_TO_PYTHON[decimal]))


def choose_decimal(
    cells: Iterable[tuple[int, str]], delimiter: str, known: str | None = None
) -> str:
    """Take the decimal mark from the first of (line, cell) that can be read in only one way.

    `known` is the mark of the file's format, for where no number shows it.
    """
    undecided: list[tuple[int, str]] = []
    has_plain = False
    for line, cell in cells:
        marks = decimal_marks(cell)
        if len(marks) == 1:
            return marks[0]
        if marks and ("." in cell or "," in cell):
            undecided.append((line, cell))
        elif marks and cell != "0":
            has_plain = True
        if len(undecided) > _MOST_UNDECIDED:
            break
    usual = known or ("," if delimiter == ";" else ".")
    for line, cell in undecided:
        mark, other = ".," if "." in cell else ",."
        # Counts with marks between thousands show as a mix of 12 and 1.234. Locales that write
        # them so don't separate cells with commas.
        if mark != usual or (has_plain and delimiter != "," and not known):
            problem = (
                f"{cell!r} on line {line} could be {to_number(cell, mark):g} or "
                f"{to_number(cell, other):.0f}. Pass "
            )
            first, second = Argument("decimal", mark), Argument("decimal", other)
            raise ValueError(
                Message(problem, first, " for the first or ", second, " for the second.")
            )
    return usual
