"""Files written by earlier releases, from simulated counts. They must never be written again."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest

import scnbmf_tl as snb

each_format = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "data").glob("format_*")), ids=lambda path: path.name
)


@each_format
@pytest.mark.parametrize("key", ["nbmf", "nmf", "nsnmf"])
def test_a_saved_model_places_its_own_cells(folder, key):
    adata = ad.read_h5ad(folder / "results.h5ad")
    snb.tl.project(adata, folder / "model.h5ad", key=key, adapt=False, key_added="placed")
    stored = adata.obsm[f"X_{key}"]
    assert np.linalg.norm(adata.obsm["placed"] - stored) < 0.04 * np.linalg.norm(stored)


def test_format_1_adapts_from_its_cells_and_says_that_a_model_cannot():
    folder = Path(__file__).parent / "data" / "format_1"
    adata = ad.read_h5ad(folder / "results.h5ad")
    stored = adata.obsm["X_nbmf"]
    snb.tl.project(adata, folder / "results.h5ad", key_added="adapted")
    with pytest.warns(UserWarning, match="Save the model again"):
        snb.tl.project(adata, folder / "model.h5ad", key_added="placed")
    for name in ("adapted", "placed"):
        assert np.linalg.norm(adata.obsm[name] - stored) < 0.04 * np.linalg.norm(stored)


@each_format
def test_saved_results_open_whole(folder, tmp_path):
    adata = ad.read_h5ad(folder / "results.h5ad")
    np.testing.assert_allclose(snb.get.expression(adata), adata.layers["expected_means"], rtol=1e-4)
    assert snb.get.top_genes(adata, "nmf").shape == (10, 3)
    assert len(snb.get.biclusters(adata))
    np.testing.assert_array_equal(np.diag(snb.get.consensus_matrix(adata, 3)), 1)
    for plot in (snb.pl.convergence, snb.pl.zero_fraction, snb.pl.consensus, snb.pl.select_rank):
        assert plot(adata, return_fig=True).axes
    assert snb.pl.dispersion(adata, "nb_dispersion", show=False).collections
    snb.pl.report(adata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(key in page for key in ("nbmf", "nsnmf", "consensus_rank"))


@pytest.mark.filterwarnings("ignore:Writing zarr", "ignore:.*zarr", "ignore:Consolidated metadata")
def test_results_read_lazily_can_be_drawn_and_a_model_cannot(tmp_path):
    folder = Path(__file__).parent / "data" / "format_1"
    ad.read_h5ad(folder / "results.h5ad").write_zarr(tmp_path / "results.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "results.zarr")
    assert snb.pl.consensus(lazy, return_fig=True).axes
    snb.pl.report(lazy, tmp_path / "report.html")
    assert "consensus_rank" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match=r"no cells.*tl\.project"):
        snb.pl.report(snb.io.read_model(folder / "model.h5ad"), tmp_path / "model.html")
