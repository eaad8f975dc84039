"""Cells that a non-negative fit never saw: queries, and those beyond `max_cells`."""

import os
import subprocess
import sys

import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scanpy as sc
from planted import plant
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from scnbmf_tl import get, io, tl
from scnbmf_tl._adata import stream
from scnbmf_tl._core.nmf import projection

FITS = {
    "frobenius": (tl.nmf, {}),
    "kl": (tl.nmf, {"loss": "kl"}),
    "scaled": (tl.nmf, {"scale_genes": True}),
    "all": (tl.nmf, {"n_runs": 3, "combine": "all", "loss": "kl"}),
    "consensus": (tl.nmf, {"n_runs": 3, "combine": "consensus", "scale_genes": True}),
    "nsnmf": (tl.nsnmf, {}),
    "nsnmf frobenius": (tl.nsnmf, {"loss": "frobenius"}),
}


@pytest.fixture
def adata():
    return plant(300, 200, 4)


@pytest.fixture(params=FITS)
def fit(request):
    call, options = FITS[request.param]
    return lambda adata, rank=4, **more: call(adata, rank, key_added="fit", **options, **more)


def distance(found, expected):
    return np.abs(found - expected).sum(axis=1) / expected.sum(axis=1)


def squared_error(adata):
    usages = adata.obsm["fit"] @ adata.uns["fit"].get(
        "smoothing", np.eye(adata.obsm["fit"].shape[1])
    )
    return ((adata.X - usages @ adata.varm["fit"].T) ** 2).sum()


def test_training_cells_get_their_own_usages_alone_or_together(adata, fit, tmp_path):
    reference = fit(adata, tol=1e-6, copy=True)
    io.write_model(reference, tmp_path / "model.h5ad")
    together = tl.project(adata, tmp_path / "model.h5ad", key="fit", copy=True)
    distances = distance(together.obsm["fit"], reference.obsm["fit"])
    assert np.median(distances) < 0.002
    assert distances.max() < 0.06  # the fit stops on the sum of all losses, with a few cells short
    assert (together.obs["fit_cluster"] == reference.obs["fit_cluster"]).mean() > 0.99
    alone = tl.project(adata[7, ::-1].copy(), reference, key="fit", copy=True)
    assert distance(alone.obsm["fit"], together.obsm["fit"][7:8]).max() < 2e-3
    assert alone.obs["fit_misfit"].item() == pytest.approx(together.obs["fit_misfit"].iloc[7], 1e-3)


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_missing_genes_leave_the_loss_and_usages_are_optimal(adata, loss):
    query = adata[:40, :150].copy()
    tl.nmf(adata, 8, loss=loss)
    with pytest.warns(UserWarning, match="lacks 50"):
        tl.project(query, adata, key="nmf")
    values, loadings = query.X.toarray(), adata.varm["nmf"][:150].astype(float)
    best = np.array([nnls(loadings, row)[0] for row in values])
    if loss == "frobenius":
        assert distance(query.obsm["X_nmf"], best).max() < 0.01
        return
    best += 1
    for _ in range(5000):
        best *= (values / (best @ loadings.T)) @ loadings / loadings.sum(axis=0)
    ours, lowest = (kl_div(values, u @ loadings.T).sum(1) for u in (query.obsm["X_nmf"], best))
    np.testing.assert_allclose(ours, lowest, rtol=2e-3)


def test_a_projection_reports_its_own_figures(adata, fit):
    adata.X = adata.X.toarray()
    query = tl.project(adata[:50].copy(), fit(adata, copy=True), key="fit", copy=True)
    usages = query.obsm["fit"] @ query.uns["fit"].get(
        "smoothing", np.eye(query.obsm["fit"].shape[1])
    )
    scales = np.asarray(query.var.get("fit_scale", 1))
    residual = (((query.X - usages @ query.varm["fit"].T) / scales) ** 2).sum()
    found = query.uns["fit"]
    assert found["converged"]
    assert found["residual"] == pytest.approx(residual, rel=1e-3)
    assert found["explained_variance"] == pytest.approx(
        1 - residual / ((query.X / scales) ** 2).sum(), abs=1e-4
    )


def test_a_projection_that_reaches_its_step_limit_says_so(adata, monkeypatch):
    tl.nmf(adata, 4, loss="kl")
    monkeypatch.setattr(projection, "MOST_ROUNDS", 1)
    with pytest.warns(ConvergenceWarning, match="300 cells"):
        tl.project(adata, adata, key="nmf", key_added="placed")
    assert not adata.uns["placed"]["converged"]


def test_logged_values_and_counts_are_not_projected_into_each_other(adata, tmp_path):
    shares = sc.pp.normalize_total(adata, target_sum=1e4, copy=True)
    logs = sc.pp.log1p(shares, copy=True)
    estimates = ad.AnnData(adata.X * 0.97)
    for data in (adata, shares, logs):
        tl.nmf(data, 4)
    io.write_model(logs, tmp_path / "model.h5ad")
    for query, reference in [
        (adata, tmp_path / "model.h5ad"),
        (shares, logs),
        (logs, adata),
        (logs, shares),
        (logs[:1].copy(), adata),
    ]:
        with pytest.raises(ValueError, match="scales differ"):
            tl.project(query, reference, key="nmf")
    for query, reference in [(adata, shares), (shares, adata), (estimates, adata), (logs, logs)]:
        tl.project(query[:1].copy(), reference, key="nmf")


def test_a_missing_type_stands_out(adata, fit):
    is_new = (adata.obs["cell_type"] == "type 0").to_numpy()
    reference = fit(adata[~is_new & (np.arange(300) % 2 > 0)].copy(), rank=3, copy=True)
    tl.project(adata, reference, key="fit")
    assert roc_auc_score(is_new, adata.obs["fit_misfit"]) > 0.9


def test_a_sample_of_a_sorted_matrix_gives_all_cells_their_usages(adata, fit):
    adata = adata[adata.obs["cell_type"].argsort().to_numpy()].copy()
    adata.X = adata.X.toarray() * (np.arange(300) != 5)[:, None]
    with pytest.warns(UserWarning, match="1 of 300 cells"):
        fit(adata, max_cells=150)
    assert adata.uns["fit"]["n_fitted_cells"] <= 150
    assert np.flatnonzero(~adata.obs["fit_used"]).tolist() == [5]
    whole = fit(adata[adata.obs["fit_used"]].copy(), copy=True)
    assert squared_error(adata) < 1.5 * squared_error(whole)
    with pytest.warns(UserWarning, match="1 cell"):
        projected = tl.project(adata, adata, key="fit", copy=True)
    np.testing.assert_allclose(projected.obsm["fit"], adata.obsm["fit"], rtol=0.01, atol=2)


@pytest.mark.filterwarnings("ignore:.*zarr")
@pytest.mark.parametrize("kind", ["backed", "zarr", "dask"])
def test_data_on_disk_gives_the_result_of_data_in_memory(adata, kind, tmp_path, monkeypatch):
    def run(data):
        tl.nmf(data, 4, scale_genes=True, max_cells=200)
        tl.nsnmf(data, 4)
        tl.select_rank(data, [2, 4, 6], method="nmf", max_cells=200)
        tl.project(data, data, key="nmf", key_added="again")

    if kind == "backed":
        adata.write_h5ad(tmp_path / "a.h5ad")
        lazy = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    elif kind == "zarr":
        pytest.importorskip("xarray")
        adata.write_zarr(tmp_path / "a.zarr")
        lazy = ad.experimental.read_lazy(tmp_path / "a.zarr")
    else:
        lazy = ad.AnnData(da.from_array(adata.X.toarray(), chunks=(64, 200)))
    run(adata)
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 70 * 200)
    run(lazy)
    for name in ("X_nmf", "X_nsnmf", "again"):
        assert distance(lazy.obsm[name], adata.obsm[name]).max() < 2e-3
    assert lazy.uns["select_rank"]["suggested_rank"] == adata.uns["select_rank"]["suggested_rank"]
    assert get.top_genes(lazy, "nmf", by="regression", n_genes=3).equals(
        get.top_genes(adata, "nmf", by="regression", n_genes=3)
    )
    lazy.file.close()


ON_FOUR_DEVICES = """
import jax, numpy as np
from planted import plant
from scnbmf_tl import tl
from scnbmf_tl._core.nmf import accelerator

advance, used = accelerator._run_round, set()
def watched(rules, block, *arguments):
    used.update(block.values.devices())
    return advance(rules, block, *arguments)
accelerator._run_round = watched

adata, mesh = plant(61, 50, 3), jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
one, *others = (
    tl.nmf(adata, 3, n_runs=7, combine="all", device=device, tol=1e-5, copy=True)
    for device in ("cpu", jax.devices(), mesh)
)
assert len(used) == 4
for four in others:
    np.testing.assert_allclose(four.uns["nmf"]["run_losses"], one.uns["nmf"]["run_losses"], 1e-3)
    np.testing.assert_allclose(four.varm["nmf"], one.varm["nmf"], atol=2e-3)
"""


def test_restarts_spread_over_four_devices_match_one():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", ON_FOUR_DEVICES], env=environment, check=True)
