"""What the text of a cell is: a number, a mark for a missing value, or a word."""

import math
import re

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
