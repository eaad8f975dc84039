import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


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
