import errno
import signal
from contextlib import suppress
from pathlib import Path

import pytest

import scnbmf_tl as snb

NMF = "nmf", "table.csv", "-o", "out", "-k", 2


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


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


def test_runs_into_subfolders_are_left_alone(succeeds, refuses, table):
    for name in ("k2", "run1"):
        succeeds(*NMF, "-o", f"out/{name}")
    before = contents("out")
    succeeds(*NMF)
    succeeds(*NMF, "--overwrite")
    assert before.items() < contents("out").items()
    assert "out/k2/results.h5ad is in the way" in refuses("consensus", *NMF[1:], "--overwrite")


@pytest.mark.parametrize("earlier", [False, True])
def test_a_users_file_with_a_results_name_is_kept(succeeds, refuses, table, earlier):
    succeeds(*NMF) if earlier else Path("out").mkdir()
    Path("out/ranks.csv").write_text("mine")
    assert "out/ranks.csv is in the way" in refuses(*NMF, "--overwrite")


def test_a_folder_without_its_hidden_list_can_be_overwritten(succeeds, table):
    succeeds(*NMF, "--n-runs", 2, "--combine", "all")
    succeeds(*NMF, "-o", "out/k2")
    for hidden in Path("out").rglob(".*"):
        hidden.unlink()
    succeeds(*NMF, "--overwrite")
    assert {path.parent.name for path in contents("out")} == {"out", "k2"}


def test_a_failed_move_is_undone(succeeds, refuses, table, monkeypatch):
    def fail_once(source, target, rename=Path.rename):
        if source.parts[-2:] == ("new", "report.html"):
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    succeeds(*NMF)
    monkeypatch.setattr(Path, "rename", fail_once)
    assert "Input/output" in refuses(*NMF, "--n-runs", 2, "--combine", "all", "--overwrite")


@pytest.mark.parametrize("swallowed", [(), (KeyboardInterrupt,)])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 1)])
def test_a_signal_while_writing_changes_nothing(
    scnbmf, succeeds, table, monkeypatch, number, status, swallowed
):
    def interrupt(*_, **__):
        with suppress(*swallowed):
            signal.raise_signal(number)

    succeeds(*NMF)
    before, handler = contents("."), signal.signal(number, signal.default_int_handler)
    monkeypatch.setattr(snb.io, "write_model", interrupt)
    run = scnbmf(*NMF, "-k", 3, "--overwrite")
    assert signal.signal(number, handler) is signal.default_int_handler
    assert (run.status, len(run.err.splitlines())) == (status, 1)
    assert contents(".") == before
