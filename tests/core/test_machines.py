"""Control groups, forked workers and damaged checkpoints."""

import multiprocessing

import numpy as np
import pytest

import scnbmf_tl as snb
from scnbmf_tl._core import memory
from scnbmf_tl._core.checkpoint import Checkpoint


@pytest.mark.skipif(memory.host_memory() == np.inf, reason="the system doesn't report its memory")
@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": 1000, "slurm/job_7/step_0/memory.max": "max"},
        ),
        (
            "5:cpu:/other\n4:memory:/slurm/job_7\n0::/",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": 1000,
                "memory/memory.limit_in_bytes": 2**63,
                "other/memory.max": 5,
            },
        ),
        ("0::/hidden/from/the/container", {"memory.max": 1000}),
    ],
)
def test_the_tightest_control_group_limits_the_memory(groups, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.host_memory() == 1000


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_forked_after_a_fit_is_told_to_spawn(fitted):
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(RuntimeError, match="spawn"),
    ):
        pool.apply_async(snb.tl.nbmf, (fitted, 4)).get(timeout=30)


def test_a_checkpoint_cut_off_anywhere_counts_as_none(tmp_path):
    checkpoint, arrays = Checkpoint.of(tmp_path, "job"), (np.arange(50.0), np.ones(3))
    assert checkpoint.load(arrays) is None
    checkpoint.save(arrays)
    np.testing.assert_array_equal(checkpoint.load(arrays)[0], arrays[0])
    whole = checkpoint.path.read_bytes()
    damaged = [whole[:length] for length in (0, 2, 40, 300, len(whole) - 1)]
    for content in [*damaged, bytes(len(whole)), whole[:250] + bytes(50) + whole[300:]]:
        checkpoint.path.write_bytes(content)
        assert checkpoint.load(arrays) is None
