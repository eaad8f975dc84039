from threadpoolctl import threadpool_info, threadpool_limits

from scnbmf_tl._core.threads import single_threaded_blas


def blas_threads():
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_overlapping_fits_give_blas_its_threads_back():
    with threadpool_limits(2):
        first, second = single_threaded_blas(), single_threaded_blas()
        assert (first.__enter__(), second.__enter__()) == (2, 2)
        first.__exit__(None, None, None)
        assert blas_threads() == 1
        second.__exit__(None, None, None)
        assert blas_threads() == 2
