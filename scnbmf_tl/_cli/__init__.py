"""The `scnbmf` command. It uses only the public API, and imports it only once it has work."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="scnbmf", description="Factorize count matrices.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit and cluster 700 real blood cells, with no network")
    demo.add_argument(
        "-o", "--output", type=Path, default=Path("scnbmf_demo.png"), help="the picture"
    )
    options = parser.parse_args(arguments)

    from .demo import run_demo

    run_demo(options.output)
    return 0
