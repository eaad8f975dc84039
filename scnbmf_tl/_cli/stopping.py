"""Ctrl-C and SIGTERM stop a command until it puts its results in place, and not after."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_received: list[int] = []


@contextmanager
def stoppable() -> Iterator[None]:
    """Make both signals raise `KeyboardInterrupt(number)`, so that hidden files are removed."""
    _received.clear()
    with ExitStack() as restore:
        for number in _handled():
            restore.callback(signal.signal, number, signal.signal(number, _stop))
        yield


def commit() -> None:
    """Stop now if a signal came, since libraries can swallow one, and ignore any that follows."""
    for number in _handled():
        signal.signal(number, signal.SIG_IGN)
    if _received:
        raise KeyboardInterrupt(_received[0])


def _stop(number: int, _: object) -> None:
    _received.append(number)
    raise KeyboardInterrupt(number)


def _handled() -> list[signal.Signals]:
    # A shell has its background jobs ignore Ctrl-C, and only the main thread gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    return [each for each in _SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
