import errno
import signal
import weakref

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from scnbmf_tl import io


def test_everything_comes_back(fitted, tmp_path):
    fitted.raw = fitted.copy()
    fitted.layers["dense"], fitted.varp["similar"] = fitted.X.toarray(), np.eye(fitted.n_vars)
    io.write(fitted, path := tmp_path / "x.h5ad")
    back = ad.read_h5ad(path)
    for layer in (None, "dense"):
        assert back.to_df(layer).to_dict() == fitted.to_df().to_dict()
    assert back.raw.to_adata().to_df().to_dict() == fitted.to_df().to_dict()
    assert back.obs.to_dict() == fitted.obs.to_dict()
    np.testing.assert_array_equal(back.obsm["X_nbmf"], fitted.obsm["X_nbmf"])
    assert (set(back.uns), set(back.varp)) == (set(fitted.uns), {"similar"})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        io.write(fitted, path)


def test_columns_that_anndata_refuses(tmp_path):
    adata = ad.AnnData(np.ones((2, 2)))
    adata.obs["donor"] = pd.array(["a", None], dtype="string")
    adata.obs["CD4/CD8"], adata.obs["_index"] = [1, 2], ["x", "y"]
    adata.var["symbol"] = ["A", "A"]
    adata.var.index = pd.Index(["A", "A-1"], name="symbol")
    io.write(adata, tmp_path / "x.h5ad")
    back = ad.read_h5ad(tmp_path / "x.h5ad")
    assert list(back.obs) == ["donor", "CD4_CD8", "_index_"]
    assert back.obs["donor"].dropna().to_dict() == {"0": "a"}
    assert back.var["symbol"].to_dict() == {"A": "A", "A-1": "A"}
    assert adata.obs["donor"].dtype == "string"


@pytest.mark.parametrize("most_bytes", [0, 100, 5000, 20_000, 300_000])
def test_a_limit_on_file_size_is_an_ordinary_error(fitted, tmp_path, most_bytes):
    fitted.obs["note"] = fitted.obs_names.str.repeat(20)  # HDF5 reads text back as it writes
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            io.write(fitted, tmp_path / "x.h5ad")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())


def test_ctrl_c_is_not_lost_in_a_callback(counts, tmp_path, monkeypatch):
    def interrupted(*arguments, write=ad.io.write_elem):
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)  # as when h5py frees an object
        write(*arguments)

    (path := tmp_path / "x.h5ad").write_text("earlier")
    monkeypatch.setattr(ad.io, "write_elem", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        io.write(counts, path, overwrite=True)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert {each: each.read_text() for each in tmp_path.iterdir()} == {path: "earlier"}
