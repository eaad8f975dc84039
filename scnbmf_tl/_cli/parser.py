"""From the words typed to a request. Nothing heavy is imported, so `--help` answers at once."""

import shlex
from argparse import SUPPRESS, ArgumentParser
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from . import options
from .options import Option, option


class Request(NamedTuple):
    """A command, and the keywords that were given for each of its steps."""

    command: str
    typed: str
    flags: frozenset[str]  # all that this command takes
    own: dict[str, Any]
    reading: dict[str, Any]
    fit: dict[str, Any]
    biclusters: dict[str, Any]


class _Group(NamedTuple):
    title: str
    step: str  # the field of `Request` that it fills
    options: Sequence[Option]
    exclusive: bool = False
    required: bool = False


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"scnbmf: error: {message}. See `{self.prog} --help`.\n")


_COUNT_INPUT = (*options.TRANSFORM[:2], *options.REGISTRY)
_ANY_INPUT = (*options.TRANSFORM, *options.REGISTRY)
_GENES = _Group("genes", "own", options.GENES, exclusive=True)
_CLUSTERS = _Group("clusters of an nbmf result", "own", options.CLUSTERS)
_BICLUSTERS = _Group("biclusters", "biclusters", options.BICLUSTERS)


def _analysis(*groups: _Group, reading: Sequence[Option] = _ANY_INPUT) -> list[_Group]:
    return [
        _Group("output", "own", options.OUTPUT),
        *groups,
        _Group("input", "own", reading),
        _Group("files", "reading", options.FILE),
        _Group("tables (default: worked out from the file)", "reading", options.TABLE),
    ]


_COMMANDS: Mapping[str, tuple[str, Sequence[_Group]]] = {
    "nbmf": (
        "embed and cluster cells from raw counts, by negative binomial factorization",
        _analysis(
            _Group("rank (default: 20)", "own", options.RANK, exclusive=True),
            _Group("fit", "fit", options.NBMF),
            _GENES._replace(title="genes (default: highly_variable, or the 2000 most deviant)"),
            _CLUSTERS,
            _Group("model", "own", [options.SAVED_LABELS]),
            reading=_COUNT_INPUT,
        ),
    ),
    "nmf": (
        "find gene programmes by non-negative matrix factorization",
        _analysis(
            _Group("rank", "own", options.RANK, exclusive=True, required=True),
            _Group("fit", "fit", options.NMF),
            _GENES,
            _BICLUSTERS,
        ),
    ),
    "nsnmf": (
        "find biclusters by non-smooth NMF",
        _analysis(
            _Group("rank", "own", options.RANK[:1], exclusive=True, required=True),
            _Group("fit", "fit", options.NSNMF),
            _GENES,
            _BICLUSTERS,
        ),
    ),
    "consensus": (
        "find how many classes the samples fall into, and which",
        _analysis(_Group("fit", "fit", options.CONSENSUS), _GENES, _BICLUSTERS),
    ),
    "project": (
        "place new cells in a saved model, and label them",
        _analysis(
            _Group("model", "fit", options.PROJECT),
            _Group("labels", "own", [options.LABELS]),
            _CLUSTERS,
        ),
    ),
    "compare": (
        "find the genes that differ between conditions, from raw counts",
        _analysis(_Group("test", "fit", options.COMPARE), reading=_COUNT_INPUT),
    ),
    "fetch": (
        "download a published data set, or list them",
        [
            _Group(
                "data set",
                "own",
                [
                    option("output", "also save it as this .h5ad file", Path, "-o"),
                    options.OVERWRITE,
                    *options.REGISTRY,
                    options.TRACEBACK,
                ],
            )
        ],
    ),
    "demo": (
        "fit and cluster 700 real blood cells, with no network",
        [_Group("output", "own", [option("output", "(default: scnbmf_demo.png)", Path, "-o")])],
    ),
}


def parse(arguments: Sequence[str]) -> Request:
    """Read the arguments. For `--help` or a mistake, print and exit."""
    parser = _Parser(
        prog="scnbmf",
        description="Factorize gene expression, and write tables and an interactive report.",
        epilog="For example: scnbmf consensus expression.csv -o results --open",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, groups) in _COMMANDS.items():
        _add_command(commands, name, summary, groups)
    given = vars(parser.parse_args(arguments))
    command = given.pop("command")
    steps: dict[str, dict[str, Any]] = defaultdict(dict)
    for destination, value in given.items():
        step, name = destination.split(".")
        steps[step][name] = value
    flags = frozenset(
        flag for group in _COMMANDS[command][1] for each in group.options for flag in each.flags
    )
    keywords = (steps[step] for step in ("own", "reading", "fit", "biclusters"))
    return Request(command, shlex.join(["scnbmf", *arguments]), flags, *keywords)


def _add_command(commands: Any, name: str, summary: str, groups: Sequence[_Group]) -> None:
    command = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        argument_default=SUPPRESS,
        allow_abbrev=False,  # a script that abbreviates would break when an option is added
    )
    if name == "fetch":
        command.add_argument("own.input", nargs="?", metavar="NAME", help="such as GSE67835")
    elif name != "demo":
        command.usage = "%(prog)s INPUT [INPUT ...] -o DIR [options]"
        kinds = "a table, workbook, .h5ad, loom, 10x-style folder or data set; several are batches"
        command.add_argument("own.input", nargs="+", metavar="INPUT", help=kinds)
    for group in groups:
        holder = command.add_argument_group(group.title)
        if group.exclusive:
            holder = holder.add_mutually_exclusive_group(required=group.required)
        for each in group.options:
            holder.add_argument(*each.flags, dest=f"{group.step}.{each.name}", **each.settings)
