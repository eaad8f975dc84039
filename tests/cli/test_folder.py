import errno
from pathlib import Path

import pytest

import scnbmf_tl as snb

NMF = "nmf", "table.csv", "-o", "out", "-k", 2


def test_overwrite_is_asked_for_and_removes_only_results(succeeds, refuses, table):
    succeeds(*NMF, "--n-runs", 2, "--combine", "all")
    Path("out/run0/notes.txt").write_text("mine")
    assert "pass `--overwrite`" in refuses(*NMF)
    succeeds(*NMF, "--overwrite")
    assert [str(path) for path in Path("out").glob("*/*")] == ["out/run0/notes.txt"]
    assert not Path("out/run1").exists()


def test_the_input_is_never_replaced(succeeds, refuses, table):
    succeeds(*NMF)
    assert "would replace" in refuses("nmf", "out/results.h5ad", *NMF[2:], "--overwrite")


@pytest.mark.parametrize("earlier", [False, True])
def test_a_full_disk_changes_nothing(succeeds, refuses, table, monkeypatch, earlier):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "model.h5ad")

    if earlier:
        succeeds(*NMF)
    monkeypatch.setattr(snb.io, "write_model", fail)
    assert "No space left" in refuses(*NMF, "-k", 3, "--overwrite")


def test_a_failed_move_is_undone(succeeds, refuses, table):
    succeeds(*NMF)
    Path("out/run1").write_text("in the way")
    assert "run1" in refuses(*NMF, "--n-runs", 2, "--combine", "all", "--overwrite")


def test_interruption(scnbmf, table, monkeypatch, tmp_path):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(snb.pl, "report", interrupt)
    assert scnbmf(*NMF).status == 130
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]
