"""Keeping BLAS's threads out of the way of our own and of XLA's."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_holds: list[tuple[Any, int]] = []  # the first caller's limit and count, once for each caller


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Hold BLAS to one thread, since its others spin while they wait. Yield how many it had.

    Fits may overlap in a user's threads, so only the last to leave restores the count.
    """
    with _lock:
        _holds.append(_holds[0] if _holds else _hold())
        limit, n_threads = _holds[0]
    try:
        yield n_threads
    finally:
        with _lock:
            _holds.pop()
            if not _holds:
                limit.restore_original_limits()


@contextmanager
def open_threads(n_threads: int | None = None) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Take over BLAS's threads: yield a pool, by default of as many, and its size."""
    with single_threaded_blas() as n_held:
        n_threads = n_threads or n_held
        pool = ThreadPoolExecutor(n_threads)
        try:
            yield pool, n_threads
        finally:
            pool.shutdown(cancel_futures=True)


def _hold() -> tuple[Any, int]:
    # A library's own count already reflects OMP_NUM_THREADS, the CPU affinity and threadpoolctl.
    blas = _libraries().select(user_api="blas")
    counts = [pool["num_threads"] for pool in blas.info()]
    if not counts:  # threadpoolctl can't see Apple's Accelerate, but it sees scikit-learn's OpenMP
        counts = [pool["num_threads"] for pool in _libraries().info()]
        limits = (
            os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
        )
        counts += [int(limit) for limit in limits if limit.isdigit() and int(limit)][:1]
    return blas.limit(limits=1), min(counts, default=os.cpu_count() or 1)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
