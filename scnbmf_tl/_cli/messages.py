"""Errors and warnings as single lines, with the Python calls' advice spelled as options."""

import ast
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from .._messages import Argument, Message, Wording, text_of


def say(message: str) -> None:
    """Write one line to the standard error."""
    print("scnbmf:", " ".join(message.splitlines()), file=sys.stderr)


def describe_error(error: BaseException, flags: Collection[str]) -> str:
    """Word an error for someone who has typed a command."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return respell(text_of(error) or type(error).__name__, flags)


def respell(part: str | Argument, flags: Collection[str]) -> str:
    """Say `--skip-rows 2` for `skip_rows=2`, and so on, for the options that the command has."""
    if isinstance(part, Wording):
        return part.command_line
    if isinstance(part, Message):
        return "".join(respell(each, flags) for each in part.parts)
    if isinstance(part, Argument):
        return _as_option(part, flags)
    before, _, rest = part.partition("`")
    code, closed, after = rest.partition("`")
    if not closed:
        return part
    name, _, value = code.partition("=")
    try:
        spelled = _as_option(Argument(name, ast.literal_eval(value or "...")), flags)
    except (ValueError, SyntaxError):
        spelled = f"`{code}`"
    return before + spelled + respell(after, flags)


def _as_option(argument: Argument, flags: Collection[str]) -> str:
    name, value = argument.name.replace("_", "-"), argument.value
    flag = next((flag for flag in (f"--{name}", f"--no-{name}") if flag in flags), None)
    if flag is None:
        return str(argument)
    if value is ... or isinstance(value, bool):
        return f"`{flag}`" if value else f"`--no-{name}`"
    words = [shlex.quote(str(each)) for each in (value if isinstance(value, list) else [value])]
    if any(word.lstrip("'").startswith("-") for word in words):
        return f"`{' '.join(f'{flag}={word}' for word in words)}`"
    return f"`{flag} {' '.join(words)}`"


@contextmanager
def spoken_warnings(flags: Collection[str]) -> Iterator[list[str]]:
    """Print each warning once, as a line, and collect them for the report."""
    spoken: list[str] = []

    def speak(message: Warning | str, *_: object, **__: object) -> None:
        text = message if isinstance(message, str) else text_of(message)
        if (line := respell(text, flags)) not in spoken:
            spoken.append(line)
            say(f"warning: {line}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        # These speak to programmers, as does anndata's advice on names, which `read_input` follows.
        for category in (FutureWarning, DeprecationWarning, PendingDeprecationWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", ".* names are not unique")
        warnings.showwarning = speak
        yield spoken
