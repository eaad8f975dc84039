"""Telling names from values where both are written as numbers."""

import re
from collections.abc import Sequence
from itertools import pairwise

from .._messages import Argument, Message
from ._cells import is_number, is_word, is_zero_padded, to_number

_NAME_HEADING = re.compile(
    r"(?!(?-i:SET|Set|set|IDS|Ids|ids|otu|row)$)"  # genes of human, mouse, fish and fly
    r"[#\s]*((gene|probe|set|transcript|protein|feature|sample|cell|patient|subject|barcode|row"
    r"|entrez|ensembl|ncbi|hgnc|otu|accession|symbol|name|label|index|identifier|u?id|ref)"
    r"s?[\s_.\-/\\]*)+|unnamed: 0",
    re.IGNORECASE,
)
_TEXT_HEADING = re.compile(
    r"(gene[\s_.]?)?(description|annotation|symbol|name|note|comment|remark)s?", re.IGNORECASE
)
_NOT_MEASURED = re.compile(
    r"(grand |row |column )?(totals?|sum|mean|average|median)|summe|gesamt|somme|suma|totale"
    r"|(gene|transcript|effective)?[ _.]?length|start|end|chr|chromosome|[ge]weight|[ge]order"
    r"|strand|width|gc([ _.]?content)?|entrez(gene)?[ _.]?id"
    r"|age|batch|class|cluster|condition|dose|group|replicate|sex|time"
    r"|_*(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)",
    re.IGNORECASE,
)


def plain_heading(cell: str) -> str:
    """Return a heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def is_name_heading(cell: str) -> bool:
    """Tell whether a cell says that names follow, as 'Gene ID' does."""
    return len(cell) < 40 and bool(_NAME_HEADING.fullmatch(cell))


def is_text_heading(cell: str) -> bool:
    """Tell whether a cell heads a column of text, as 'Notes' does even if there are none."""
    return bool(_TEXT_HEADING.fullmatch(cell))


def is_not_measured(name: str) -> bool:
    """Tell whether a name is usual for numbers that aren't measurements, as 'Total' is."""
    return bool(_NOT_MEASURED.fullmatch(name)) or is_name_heading(name)


def is_one_of(name: str, others: Sequence[str]) -> bool:
    """Tell whether a name differs from another only in its digits, as s1 does from s2."""
    stem = re.sub(r"\d+", "0", name)
    return "0" in stem and any(re.sub(r"\d+", "0", other) == stem for other in others[:100])


def are_names(
    cells: Sequence[str], *, neighbours: Sequence[str], corner: str | None, across: Sequence[str]
) -> bool | None:
    """Tell whether the first row or column holds names; None if it could be either.

    `neighbours` is the next row or column. If the other axis has names, `corner` is the one that
    belongs to `cells` and `across` are the rest.
    """
    words, numbers = sum(map(is_word, cells)), sum(map(is_number, cells))
    if words > numbers or any(map(is_zero_padded, cells)):
        return True
    if corner is not None:
        if is_one_of(corner, across):
            return False
        if not corner or is_name_heading(corner):
            return True
    if words:
        return None
    if numbers < len(cells):
        return False
    # Codes such as 1, 2, 1, 2 beside fractional measurements.
    are_codes = len(cells) >= 4 and all(map(str.isdecimal, cells)) and set(cells) != {"0"}
    if are_codes and not any(map(str.isdecimal, neighbours)):
        return None
    if corner is not None:
        return None if _are_identifiers(cells) or _are_steps(cells) else False
    # Nothing else is named, so numbers are values unless they are unlike their neighbours.
    counts_up = _counts_up(cells) and not _counts_up(neighbours)
    stand_out = len(cells) >= 10 and (
        (_are_steps(cells) and not _are_steps(neighbours))
        or (_are_identifiers(cells) and _share_of_identifiers(neighbours) < 0.5)
    )
    return None if counts_up or stand_out else False


def names_or_values(place: str, argument: str) -> ValueError:
    """Word the error for a first row or column that could be either."""
    names, values = Argument(argument, True), Argument(argument, False)
    problem = f"{place} could hold names or values. Pass "
    return ValueError(Message(problem, names, " for names or ", values, " for values."))


def _share_of_identifiers(cells: Sequence[str]) -> float:
    return len({cell for cell in cells if cell.isdecimal()}) / max(len(cells), 1)


def _are_identifiers(cells: Sequence[str]) -> bool:
    return _share_of_identifiers(cells) >= 0.9


def _are_steps(cells: Sequence[str]) -> bool:
    """Tell whether numbers run as time points or doses do, perhaps with replicates."""
    values = [to_number(cell.replace(",", "."), ".") for cell in cells]
    is_sorted = sorted(values) in (values, values[::-1])
    # A few measurements are often in order by chance, but seldom round as well.
    is_planned = len(values) >= 6 or all(float(f"{value:.3g}") == value for value in values)
    return is_sorted and is_planned and 2 * values.count(sorted(values)[0]) <= len(values)


def _counts_up(cells: Sequence[str]) -> bool:
    if len(cells) < 4 or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(b) - int(a) == 1 for a, b in pairwise(cells))
