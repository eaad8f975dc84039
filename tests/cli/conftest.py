from typing import NamedTuple

import pytest

from scnbmf_tl._cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def scnbmf(capsys, tmp_path, monkeypatch):
    """Run the command in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def succeeds(scnbmf):
    def run(*arguments):
        result = scnbmf(*arguments)
        assert result.status == 0, result.err
        return result

    return run


@pytest.fixture
def refuses(scnbmf, tmp_path):
    """Return the one line of an error, having checked that no file changed."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*arguments):
        before, result = files(), scnbmf(*arguments)
        assert result.status != 0
        assert files() == before
        (line,) = result.err.splitlines()
        assert line.startswith("scnbmf: error: ")
        return line

    return run


@pytest.fixture
def table(counts, tmp_path):
    """The first 30 cells of `counts`, written to table.csv with genes in rows."""
    frame = counts[:30, :60].to_df().T + 1
    frame.to_csv(tmp_path / "table.csv")
    return frame
