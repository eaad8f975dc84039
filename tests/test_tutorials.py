import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@each_notebook
def test_is_stored_with_small_figures_and_nothing_of_the_machine(notebook):
    cells = code_cells(notebook)
    outputs = [output for cell in cells for output in cell["outputs"]]
    figures = [output.get("data", {}).pop("image/png", None) for output in outputs]

    assert any(figures)
    assert notebook.stat().st_size < 300_000
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell["metadata"] for cell in cells)  # timestamps
    assert not any(output.get("name") == "stderr" or "traceback" in output for output in outputs)
    assert not re.search(r"""[\s"'](/\w+){2}| at 0x""", json.dumps(outputs))


@pytest.mark.tutorial
@each_notebook
def test_runs(notebook, tmp_path, request):
    pytest.importorskip("nbmake")
    datasets = tmp_path / "datasets"
    if any("datasets.load(" in line for cell in code_cells(notebook) for line in cell["source"]):
        originals = request.getfixturevalue("data_folder") / "originals"
        if not originals.is_dir():
            pytest.skip(f"would download, since there is no {originals}")
        for name in ("GSE67835", "golub"):
            (datasets / name).mkdir(parents=True)
            for file in (originals / name).iterdir():
                shutil.copyfile(file, datasets / name / file.name)
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "datasets.py").write_text(
        f"import pathlib, scanpy; scanpy.settings.datasetdir = pathlib.Path({str(datasets)!r})"
    )
    shutil.copy(notebook, tmp_path)  # it writes files beside itself
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--nbmake", notebook.name],
        cwd=tmp_path,
        env=os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
