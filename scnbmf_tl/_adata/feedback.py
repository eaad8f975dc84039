"""What a call tells the user while it runs: progress and warnings."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

_PACKAGE = str(Path(__file__).parents[1])
_QUIET_SECONDS = 3


@contextmanager
def progress_bar(
    label: str, progress: bool | None, *, unit: str, total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a callback that advances a bar. With `progress=None`, only long calls show one."""
    delay = _QUIET_SECONDS if progress is None else 0
    with tqdm(desc=label, total=total, unit=unit, delay=delay, disable=progress is False) as bar:
        yield bar.update


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the user's line however deep in the package the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
