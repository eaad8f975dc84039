"""Data on disk, samples of many cells, and checkpoints."""

import anndata as ad
import dask.array
import numpy as np
import pytest
from nb_reference import dense, log_means, share_recovered
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import scnbmf_tl as snb
from scnbmf_tl._adata import stream
from scnbmf_tl._core import compiled, memory
from scnbmf_tl._core.nb.inference import projection, solver


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 200 * 47)


@pytest.fixture(params=["backed", "backed dense", "lazy zarr", "lazy h5ad", "dask"])
def on_disk(request, tmp_path):
    def store(adata):
        adata = adata.copy()
        if request.param in ("backed dense", "dask"):
            adata.X = dense(adata.X)
        if request.param == "dask":
            adata.X = dask.array.from_array(adata.X, chunks=(64, 120))
            return adata
        path = tmp_path / ("data.zarr" if request.param == "lazy zarr" else "data.h5ad")
        (adata.write_zarr if request.param == "lazy zarr" else adata.write_h5ad)(path)
        if request.param.startswith("lazy"):
            return ad.experimental.read_lazy(path)
        opened = ad.read_h5ad(path, backed="r")
        request.addfinalizer(opened.file.close)
        return opened

    return store


def test_every_call_gives_what_it_gives_in_memory(on_disk):
    adata = snb.datasets.simulate(300, 200, n_comps=4, n_types=4, mean_count=3.0, n_batches=3)
    stored = on_disk(adata)
    for data in (adata, stored):
        snb.pp.deviant_genes(data, 150, batch_key="batch")
        snb.tl.dispersion(data, groupby="batch")
        snb.tl.nbmf(data, 4, batch_key="batch")
        snb.tl.select_rank(data, [2, 4, 6], batch_key="batch")
        snb.tl.project(data, adata, key_added="placed")
    for column in ("deviance", "nb_dispersion"):
        np.testing.assert_allclose(stored.var[column], adata.var[column], rtol=1e-6)
    np.testing.assert_allclose(stored.obsm["X_nbmf"], adata.obsm["X_nbmf"], atol=1e-4)
    summaries = (data.uns["select_rank"]["summary"] for data in (stored, adata))
    np.testing.assert_allclose(*summaries, rtol=1e-3)
    np.testing.assert_allclose(stored.obsm["placed"], adata.obsm["placed"], atol=2e-3)
    residuals = (snb.get.expression(data, kind="pearson") for data in (stored, adata))
    np.testing.assert_allclose(*residuals, atol=1e-2)


def test_bad_values_are_counted_across_blocks(counts, on_disk):
    counts.X = sparse.csr_matrix(
        np.where(np.isin(np.arange(300), [70, 290])[:, None], np.nan, dense(counts.X))
    )
    with pytest.raises(ValueError, match="400 NaN or infinite values, the first at cell 'cell_70'"):
        snb.tl.nbmf(on_disk(counts), 4)


def test_logged_values_on_disk_are_refused(counts, on_disk):
    counts.layers["raw"], counts.X = counts.X, counts.X.log1p()
    with pytest.raises(ValueError, match="pass `layer='raw'`"):
        snb.tl.nbmf(on_disk(counts), 4)


def test_what_cannot_be_streamed_or_written_is_refused_first(counts, tmp_path):
    counts.write_h5ad(tmp_path / "csr.h5ad")
    counts.X = counts.X.tocsc()
    counts.write_h5ad(tmp_path / "csc.h5ad")
    by_cell, by_gene = (
        ad.read_h5ad(tmp_path / f"{name}.h5ad", backed="r") for name in ("csr", "csc")
    )
    for adata, options in ((by_cell[:100], {}), (by_cell, {"copy": True}), (by_gene, {})):
        with pytest.raises(ValueError, match="to_memory"):
            snb.tl.nbmf(adata, 4, **options)


def test_a_sample_of_sorted_cells_serves_all_and_finds_a_rare_type(monkeypatch):
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 2**20)
    adata = snb.datasets.simulate(30_000, 200, n_comps=4, n_types=4, mean_count=1.0)
    adata = adata[np.argsort(adata.obs["cell_type"], kind="stable")].copy()
    values = dense(adata.X)
    values[-30:, :15] += np.random.default_rng(0).poisson(15, (30, 15))
    values[:, 199] = np.arange(30_000) == 12_345
    adata.X = sparse.csr_matrix(values)
    snb.tl.nbmf(adata, 8, max_cells=10_000)
    assert adata.uns["nbmf"]["n_fitted_cells"] <= 10_001
    assert adata.var["nbmf_used"].all()
    assert share_recovered(adata.obsm["true_factors"], adata.obsm["X_nbmf"]) > 0.88
    near = (
        NearestNeighbors(n_neighbors=10)
        .fit(adata.obsm["X_nbmf"])
        .kneighbors(adata.obsm["X_nbmf"][-30:])[1]
    )
    assert (near >= 29_970).mean() > 0.9


def test_a_type_that_the_sample_misses_still_informs_the_genes(monkeypatch):
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 2**20)
    adata = snb.datasets.simulate(30_000, 200, n_comps=4, n_types=4, mean_count=1.0)
    rare = np.flatnonzero(~stream.choose_sample(30_000, 2000, seed=0))[:30]
    values, markers = dense(adata.X), np.argsort(dense(adata.X).sum(axis=0))[:12]
    values[np.ix_(rare, markers)] += np.random.default_rng(0).poisson(4, (30, 12))
    adata.X = sparse.csr_matrix(values)
    snb.tl.nbmf(adata, 8, max_cells=2000)
    search = NearestNeighbors(n_neighbors=10).fit(adata.obsm["X_nbmf"])
    assert np.isin(search.kneighbors(adata.obsm["X_nbmf"][rare])[1], rare).mean() > 0.9


def test_a_small_batch_is_in_the_sample_and_blocks_share_one_program(counts, on_disk, monkeypatch):
    counts.obs["batch"] = np.where(np.arange(300) < 297, "large", "small")
    whole, stored = snb.tl.nbmf(counts, 4, batch_key="batch", copy=True), on_disk(counts)
    programs, compile_program = set(), compiled._compile

    def record(function, *signature):
        if function.__name__ == "_place_block":
            programs.add(signature)
        return compile_program(function, *signature)

    monkeypatch.setattr(compiled, "_compile", record)
    snb.tl.nbmf(stored, 4, batch_key="batch", max_cells=200)
    assert len(programs) <= 2  # for the fit's cells, and for all seven blocks
    assert 200 <= stored.uns["nbmf"]["n_fitted_cells"] <= 203
    assert (
        np.abs(np.log(snb.get.expression(stored) / snb.get.expression(whole))).mean(axis=None)
        < 0.12
    )


def test_a_job_that_cannot_fit_says_so(counts, monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 1e5)
    with pytest.raises(MemoryError, match=r"300 cells x 200 genes .* GB.*Lower `max_cells`"):
        snb.tl.nbmf(counts, 4)


@pytest.mark.parametrize(
    ("module", "name", "calls"), [(solver, "take_round", 2), (projection, "lay_out", 3)]
)
def test_a_killed_fit_resumes_to_the_same_result(
    counts, tmp_path, monkeypatch, module, name, calls
):
    monkeypatch.setattr(stream, "MAX_CELLS", 100)
    options = {"max_cells": 200, "zero_inflated": True, "checkpoint": tmp_path / "progress"}
    original, made = getattr(module, name), []

    def counted(*arguments, **keywords):
        made.append(name)
        if len(made) == fatal:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    monkeypatch.setattr(module, name, counted)
    fatal = 0
    expected = snb.tl.nbmf(counts, 4, copy=True, **options | {"checkpoint": None})
    needed, fatal = len(made), len(made) + calls + 1
    with pytest.raises(KeyboardInterrupt):
        snb.tl.nbmf(counts, 4, **options)
    snb.tl.nbmf(counts, 4, **options)
    assert len(made) - fatal < needed
    np.testing.assert_allclose(log_means(counts), log_means(expected), atol=1e-4)
    np.testing.assert_allclose(counts.uns["nbmf"]["loss"], expected.uns["nbmf"]["loss"], rtol=1e-6)


def test_another_job_does_not_resume_from_a_checkpoint(counts, fitted, tmp_path):
    snb.tl.nbmf(counts, 4, checkpoint=tmp_path, dispersion=2.0)
    snb.tl.nbmf(counts, 4, checkpoint=tmp_path)
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)


def test_a_fit_that_was_saved_is_read_and_replaced_on_disk(counts, on_disk, tmp_path):
    counts.obs["batch"] = np.arange(300) % 2
    fitted = snb.tl.nbmf(counts, 4, batch_key="batch", copy=True)
    stored = on_disk(fitted)
    np.testing.assert_allclose(snb.get.expression(stored), snb.get.expression(fitted), rtol=1e-6)
    assert snb.get.top_genes(stored).equals(snb.get.top_genes(fitted))
    for plot in (snb.pl.convergence, snb.pl.dispersion, snb.pl.zero_fraction, snb.pl.loadings):
        plot(stored, return_fig=True).canvas.draw()
    for part, expected in ((stored, fitted), (stored[10:200], fitted[10:200])):
        tables = [snb.get.top_genes(data, by="regression") for data in (part, expected)]
        assert tables[0].equals(tables[1])
    rows = snb.pl.factor_association(stored, show=False).get_yticklabels()
    assert {row.get_text() for row in rows} == {"depth", "cell_type", "true_offset", "batch"}
    snb.io.write_model(stored, tmp_path / "model.h5ad")
    snb.tl.project(counts, tmp_path / "model.h5ad")
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=0.1)
    snb.tl.nbmf(stored, 4)
    assert "nbmf_coefficients" not in stored.varm


def test_an_outlying_covariate_is_in_the_sample(counts):
    counts.obs["mt"] = np.random.default_rng(0).uniform(0, 0.1, 300)
    counts.obs.loc[~stream.choose_sample(300, 200, 0), "mt"] = [99] + [0.05] * 99
    snb.tl.nbmf(counts, 4, covariate_keys="mt", max_cells=200)
    assert share_recovered(counts.obsm["true_factors"], counts.obsm["X_nbmf"]) > 0.93


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_sample_has_every_gene_and_is_the_same_whatever_the_blocks(container):
    values = np.random.default_rng(0).poisson(0.02, (300, 200)).astype(np.float32)
    adata, wanted = ad.AnnData(container(values)), stream.choose_sample(300, 60, seed=0)
    expected = wanted & values.any(axis=1)
    lacking = values.any(axis=0) & ~values[expected].any(axis=0)
    expected[(values[:, lacking] > 0).argmax(axis=0)] = True
    assert lacking.sum() > 10
    for bounds in ([0, 300], [0, 7, 150, 300], list(range(0, 301, 20))):
        source = stream.open_source(adata, None)._replace(bounds=bounds)
        found = stream.scan(adata, source, np.ones(200, bool), wanted, if_negative="")
        np.testing.assert_array_equal(found.sampled, np.flatnonzero(expected))
        np.testing.assert_array_equal(dense(found.sample), values[expected])
