"""Keeping BLAS's threads out of the way of our own and of XLA's."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Hold BLAS to one thread, since its others spin while they wait. Yield how many it had."""
    blas = _blas()
    # BLAS's own count already reflects OMP_NUM_THREADS, the CPU affinity and threadpoolctl.
    n_threads = min((pool["num_threads"] for pool in blas.info()), default=os.cpu_count() or 1)
    with blas.limit(limits=1):
        yield n_threads


@contextmanager
def open_threads() -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Take over BLAS's threads: yield a pool of as many, and their number."""
    with single_threaded_blas() as n_threads:
        pool = ThreadPoolExecutor(n_threads)
        try:
            yield pool, n_threads
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
