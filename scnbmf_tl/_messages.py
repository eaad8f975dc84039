"""The text of an error or a warning, worded both for Python and for the command line.

    raise ValueError(INPUT + " has 30 cells. Pass `n_comps=30` or fewer.")

A `Message` is the string that Python users read, so it goes into any built-in exception or
warning. It also keeps its parts, from which the command line says "the input". A keyword in
backticks becomes an option, `--n-comps 30`. One whose value is users' text goes in an `Argument`.
"""

from typing import NamedTuple, Self


class Argument(NamedTuple):
    """An argument of a public call, with the value that is meant, if one is."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is ... else f"`{self.name}={self.value!r}`"


class Message(str):
    """Text that remembers its parts. Join it with `+`: an f-string forgets them."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> Self:
        """Join the parts in their Python wording."""
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)


class Wording(Message):
    """A slot or a remedy that has other words on the command line."""

    command_line: str

    def __new__(cls, python: str, command_line: str = "") -> Self:
        """Pair the two wordings. With only one, the command line says nothing."""
        wording = super().__new__(cls, python)
        wording.command_line = command_line
        return wording


INPUT = Wording("adata", "the input")
MATRIX = Wording("adata.X", "the matrix")
RAW = Wording("adata.raw", "the raw slot")
ALL_GENES = Wording("`mask_var=None`", "`--all-genes`")
ANNOTATION = {
    "obs": Wording("adata.obs", "the sample annotation"),
    "var": Wording("adata.var", "the gene annotation"),
}


def column_of(axis: str, name: object) -> Wording:
    """Name a column of `obs` or `var`."""
    return Wording(f"adata.{axis}[{name!r}]", f"the column {name!r}")


def text_of(error: BaseException) -> str:
    """Return what an error or a warning says, as a `Message` if it was given one."""
    # `str` would put quotes around a KeyError's text.
    is_text = len(error.args) == 1 and isinstance(error.args[0], str)
    return error.args[0] if is_text else str(error)
