"""Numbers and lists as they stand in a sentence."""

from collections.abc import Iterable

_MOST_LISTED = 6


def plural(noun: str) -> str:
    """Spell the plural of one of the report's nouns."""
    return noun + ("es" if noun.endswith(("s", "ch")) else "s")


def count(number: int, noun: str) -> str:
    """Write "1 cell" or "2,500 cells"."""
    return f"{number:,} {noun if number == 1 else plural(noun)}"


def percent(share: float) -> str:
    """Write a share, with a decimal where rounding would turn some into none or all."""
    return f"{share:.0%}" if 0.095 <= share < 0.995 or share in (0, 1) else f"{share:.1%}"


def listed(items: Iterable[object], joint: str = "and") -> str:
    """Write "a, b and c", cutting a long list short."""
    names = [str(item) for item in items]
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED - 1 :] = [f"{len(names) - _MOST_LISTED + 1:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def named(noun: str, names: Iterable[object]) -> str:
    """Write "programme 3" or "programmes 3 and 7"."""
    names = list(names)
    return f"{noun if len(names) == 1 else plural(noun)} {listed(names)}"
