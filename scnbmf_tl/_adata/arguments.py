"""Checks on the scalar arguments of public calls, and the defaults that calls share."""

import math
from collections.abc import Collection
from numbers import Integral, Real

NMF_MAX_ITER, NMF_TOL = 2000, 2e-4


def check_integer(name: str, value: object, *, least: int) -> int:
    """Return a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_number(
    name: str, value: object, *, positive: bool = False, most: float = math.inf
) -> float:
    """Return a finite number from 0 to `most`; 0 itself is refused if `positive`."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and 0 <= number <= most) or (positive and number == 0):
        bounds = ("above 0" if positive else "of at least 0") + (
            f" and at most {most:g}" if math.isfinite(most) else ""
        )
        raise ValueError(f"`{name}` must be a finite number {bounds}, not {value!r}.")
    return number


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")


def check_n_comps(n_comps: object, n_cells: int, n_genes: int) -> int:
    """Return a number of components that a matrix of this shape can hold."""
    count = check_integer("n_comps", n_comps, least=1)
    if count > min(n_cells, n_genes):
        raise ValueError(
            f"`n_comps={count}` is more than the {n_cells} cells x {n_genes} genes in use can "
            f"hold. Pass `n_comps={min(n_cells, n_genes)}` or fewer."
        )
    return count
