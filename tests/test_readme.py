import re
from pathlib import Path

import pytest
from sklearn.metrics import homogeneity_score

import scnbmf_tl as snb

README = Path(__file__).parents[1] / "README.md"
APPROXIMATE_FROM = 8192  # cells, from which scanpy finds neighbours with pynndescent


@pytest.mark.filterwarnings("ignore:Tensorflow not installed:ImportWarning")
def test_the_example_runs_as_printed_on_many_cells(tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    counts = snb.datasets.simulate(8400, 400, n_comps=4, n_types=4, mean_count=3.0)
    counts.write_h5ad("counts.h5ad")

    exec(example, variables := {})

    adata = variables["adata"]
    assert adata.n_obs > APPROXIMATE_FROM
    assert adata.uns["neighbors"]["params"]["use_rep"] == "X_nbmf"
    assert homogeneity_score(adata.obs["cell_type"], adata.obs["leiden"]) > 0.9
