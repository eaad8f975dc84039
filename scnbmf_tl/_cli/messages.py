"""Errors and warnings as single lines, with the Python calls' advice spelled as options."""

import ast
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from .._messages import Argument, Message, Wording, text_of

# For messages that are plain strings. A `Message` needs none of these.
_REWORDINGS = {
    r"`scnbmf_tl\.pp\.make_nonnegative`": "`--make-nonnegative subtract_min`",
    r"`scnbmf_tl\.pp\.deviant_genes`": "`--n-top-genes`",
    r"`scnbmf_tl\.pl\.convergence`": "the report",
    r", as `sc\.pp\.sample\(.*?\)` does": " with `--subsample 3000`",
    r"make this call on `counts = adata\.raw\.to_adata\(\)`": "pass `--use-raw`",
    r"No other slot holds counts\..*?`layer='counts'`\.": "Use raw counts, or `scnbmf nmf`.",
    r"Raw counts are needed, not the output of `sc\.pp\.scale`\. ": "",
    r"Load it with `adata = adata\.to_memory\(\)`": "Pass `--subsample`",
    r"`(?:scnbmf_tl\.)?tl\.(nbmf|nmf|nsnmf)`": r"`scnbmf \1`",
    r"with `(?:scnbmf_tl\.)?io\.write_model`": "with `scnbmf nbmf`, `nmf` or `nsnmf`",
    r"`mask_var=None`": "`--all-genes`",
    r"adata\.(?:obs|var)\[('[^']*')\]": r"the column \1",
    r"adata\.layers\[('[^']*')\]": r"the layer \1",
    r"adata\.obs\b": "the sample annotation",
    r"adata\.var\b": "the gene annotation",
    r"adata\.X\b": "the matrix",
    r"(?<![`=.] |[ (]`)\badata(?:\.layers)?(?= )": "the input",
    r"\badata\.raw\b": "Its raw slot",
}


def say(message: str) -> None:
    """Write one line to the standard error."""
    print("scnbmf:", " ".join(message.splitlines()), file=sys.stderr)


def describe_error(error: BaseException, flags: Collection[str]) -> str:
    """Word an error for someone who has typed a command."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return respell(text_of(error) or type(error).__name__, flags)


def respell(part: str | Argument | Wording, flags: Collection[str]) -> str:
    """Say `--skip-rows 2` for `skip_rows=2`, and so on, for the options that the command has."""
    if isinstance(part, Message):
        return "".join(respell(each, flags) for each in part.parts)
    if isinstance(part, Wording):
        return part.command_line
    if isinstance(part, Argument):
        return _as_option(part, flags)
    for pattern, wording in _REWORDINGS.items():
        part = re.sub(pattern, wording, part)
    return re.sub(r"`(\w+)(?:=([^`]+))?`", lambda found: _as_option(_parse(found), flags), part)


def _parse(found: re.Match[str]) -> Argument:
    try:
        return Argument(found[1], ast.literal_eval(found[2] or "..."))
    except (ValueError, SyntaxError):
        return Argument(found[1])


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
