"""The `scnbmf` command. It uses only the public API, and imports it only once it has work."""

import signal
import sys
from collections.abc import Sequence

from .messages import describe_error, say, spoken_warnings
from .parser import parse
from .stopping import stoppable

_BAD_INPUT = (ValueError, KeyError, TypeError, OSError, MemoryError, FloatingPointError)
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    request = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        from .commands import COMMANDS

        with stoppable(), spoken_warnings(request.flags) as cautions:
            COMMANDS[request.command](request, cautions)
    except _BAD_INPUT as error:
        if request.own.get("traceback"):
            raise
        say(f"error: {describe_error(error, request.flags)}")
        return 1
    except KeyboardInterrupt as stop:
        if stop.args == (signal.SIGTERM,):
            say("error: stopped by SIGTERM, before any result was in place.")
            return 1
        say("interrupted")
        return _INTERRUPTED
    return 0
