import os
from pathlib import Path

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest
import sklearn.cluster  # noqa: F401  (loads OpenMP, so that it can be limited)
from hypothesis import settings
from threadpoolctl import threadpool_limits

import scnbmf_tl as snb

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _one_thread_for_each_worker():
    """Idle BLAS and OpenMP threads spin, and so slow the other workers down."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield


@pytest.fixture(scope="session", autouse=True)
def _a_cache_for_this_run(tmp_path_factory):
    """Workers and subprocesses share their compiled programs, and leave the user's cache alone."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCNBMF_CACHE_DIR", str(folder / "cache"))
        yield


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test names. Archives hold the time, and workers must agree on the names."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data: `labelled`, `originals` and `reference`."""
    folder = os.environ.get("SCNBMF_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set SCNBMF_TEST_DATA to its folder")
    return Path(folder)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def _simulated():
    return snb.datasets.simulate(300, 200, n_comps=4, n_types=4, mean_count=3.0, random_state=0)


@pytest.fixture
def counts(_simulated):
    """Simulated counts of rank 4. Tests share this shape, and with it the compiled programs."""
    return _simulated.copy()


@pytest.fixture(scope="session")
def _fitted(_simulated):
    return snb.tl.nbmf(_simulated, 4, copy=True)


@pytest.fixture
def fitted(_fitted):
    """`counts` after `tl.nbmf` with four components."""
    return _fitted.copy()
