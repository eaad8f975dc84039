"""A cache of compiled programs may save time, and must do nothing else."""

import jax
import numpy as np
import pytest

from scnbmf_tl._core import compiled, program_cache
from scnbmf_tl._core.sharding import replicate, resolve_mesh


@pytest.fixture
def session(tmp_path, monkeypatch):
    """Run a program as a new process would, and say whether it had to be compiled."""
    monkeypatch.setenv("SCNBMF_CACHE_DIR", str(tmp_path))
    traces = []

    def double(values):
        traces.append(values)
        return 2 * values

    monkeypatch.setattr(compiled, "_compile", compiled._compile.__wrapped__)

    def run(size=3):
        traces.clear()
        values = replicate(resolve_mesh("cpu"), np.arange(float(size)))
        np.testing.assert_array_equal(compiled.Program(double)(values), 2 * np.arange(size))
        return bool(traces)

    return run


def test_a_program_is_compiled_once_for_each_shape_and_no_setting_changes(session):
    settings = dict(jax.config.values)
    assert [session(), session(), session(4), session()] == [True, False, True, False]
    assert dict(jax.config.values) == settings


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]]
)
def test_a_damaged_file_is_replaced(session, tmp_path, damage):
    session()
    (path,) = (tmp_path / "programs").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [session(), session()] == [True, False]


def test_other_code_or_another_processor_has_files_of_its_own(session, monkeypatch):
    session()
    monkeypatch.setattr(program_cache, "_circumstances", lambda: "elsewhere")
    assert session()


@pytest.mark.parametrize("folder", ["", "a_file/cache"])
def test_the_cache_may_be_off_or_impossible_to_write(session, tmp_path, monkeypatch, folder):
    (tmp_path / "a_file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCNBMF_CACHE_DIR", folder)
    assert [session(), session()] == [True, True]
    assert [path.name for path in tmp_path.iterdir()] == ["a_file"]


def test_the_cache_stays_small(session, tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "_MOST_FILES", 2)
    for size in range(1, 5):
        session(size)
    assert len(list((tmp_path / "programs").iterdir())) == 2
