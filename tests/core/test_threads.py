import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from scnbmf_tl._core import threads
from scnbmf_tl._core.threads import single_threaded_blas


def blas_threads():
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


@pytest.fixture
def accelerate(monkeypatch):
    """As on Apple silicon, where threadpoolctl sees no BLAS."""
    monkeypatch.setattr(
        threads, "_libraries", lambda: ThreadpoolController().select(user_api="openmp")
    )
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.usefixtures("accelerate")
def test_the_users_limit_holds_without_a_visible_blas(monkeypatch):
    with threadpool_limits(7):
        with single_threaded_blas() as n_threads:
            assert n_threads == 7
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "5")
        with single_threaded_blas() as n_threads:
            assert n_threads == 5


@pytest.mark.skipif(
    not ThreadpoolController().select(user_api="blas").info(), reason="needs a visible BLAS"
)
def test_overlapping_fits_give_blas_its_threads_back():
    with threadpool_limits(2):
        first, second = single_threaded_blas(), single_threaded_blas()
        assert (first.__enter__(), second.__enter__()) == (2, 2)
        first.__exit__(None, None, None)
        assert blas_threads() == 1
        second.__exit__(None, None, None)
        assert blas_threads() == 2
