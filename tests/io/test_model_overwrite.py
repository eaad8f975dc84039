import numpy as np
import pytest
from anndata import AnnData

from scnbmf_tl import io, tl


@pytest.fixture(scope="module")
def fitted():
    adata = AnnData(np.random.default_rng(0).poisson(3, (20, 10)).astype("float32"))
    tl.nmf(adata, 2)
    return adata


@pytest.mark.parametrize("content", ["fitted data", "unfitted data", "text"])
def test_only_a_model_is_replaced_unasked(fitted, tmp_path, content):
    path = tmp_path / "data.h5ad"
    if content == "text":
        path.write_text("notes")
    else:
        (fitted if content == "fitted data" else AnnData(fitted.X)).write_h5ad(path)
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        io.write_model(fitted, path)
    assert path.read_bytes() == before

    io.write_model(fitted, path, overwrite=True)
    io.write_model(fitted, path)
    assert io.read_model(path).shape == (0, 10)
