"""The text of an error or a warning, worded both for Python and for the command line.

    raise ValueError(Message("There are 30 cells. Pass ", Argument("n_comps", 30), " or fewer."))

A `Message` is the string that Python users read, so it goes into any built-in exception or
warning. It also keeps its parts, from which the command line says `--n-comps 30`.
"""

from typing import NamedTuple, Self


class Argument(NamedTuple):
    """An argument of a public call, with the value that is meant, if one is."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is ... else f"`{self.name}={self.value!r}`"


class Wording(NamedTuple):
    """A slot or a remedy that has other words on the command line."""

    python: str
    command_line: str

    def __str__(self) -> str:
        return self.python


class Message(str):
    """Text that remembers its parts. Join two with `Message(a, b)`: an f-string forgets them."""

    parts: tuple[str | Argument | Wording, ...]

    def __new__(cls, *parts: str | Argument | Wording) -> Self:
        """Join the parts in their Python wording."""
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def text_of(error: BaseException) -> str:
    """Return what an error or a warning says, as a `Message` if it was given one."""
    # `str` would put quotes around a KeyError's text.
    is_text = len(error.args) == 1 and isinstance(error.args[0], str)
    return error.args[0] if is_text else str(error)
