"""Where a call finds its values: in `raw`, beside antibodies, or among cells that were logged."""

import inspect

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scnbmf_tl as snb
from scnbmf_tl._adata import stream

FITS = {
    "deviant_genes": lambda adata, **options: snb.pp.deviant_genes(adata, 50, **options),
    "nb_dispersion": snb.tl.dispersion,
    "nbmf": lambda adata, **options: snb.tl.nbmf(adata, 4, **options),
    "nmf": lambda adata, **options: snb.tl.nmf(adata, 3, **options),
}


def logged(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def with_raw(counts, genes=slice(None)):
    adata = logged(counts)
    adata.raw = counts
    return adata[:, genes].copy()


def with_antibodies(counts):
    values = np.random.default_rng(0).lognormal(6, 1, (counts.n_obs, 5)).round()
    proteins = ad.AnnData(sparse.csr_matrix(values, dtype=np.float32), counts.obs[[]])
    both = ad.concat(
        {"Gene Expression": counts, "Antibody Capture": proteins}, axis=1, label="feature_types"
    )
    both.obs = counts.obs.copy()
    return both


def assert_same_results(found, expected, key):
    for name in expected.uns[key]["slots"]["var"]:
        pd.testing.assert_series_equal(found.var[name][expected.var_names], expected.var[name])
    for name in expected.uns[key]["slots"].get("obsm", []):
        np.testing.assert_allclose(found.obsm[name], expected.obsm[name], atol=1e-4)


def test_every_call_with_a_layer_takes_raw():
    for module in (snb.pp, snb.tl, snb.get, snb.pl):
        for name in module.__all__:
            arguments = inspect.signature(getattr(module, name)).parameters
            assert ("layer" in arguments) == ("use_raw" in arguments), name


@pytest.mark.parametrize("key", FITS)
def test_raw_of_a_backed_file_gives_the_fit_of_its_counts(counts, key, tmp_path):
    with_raw(counts).write_h5ad(tmp_path / "data.h5ad")
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    FITS[key](backed, use_raw=True)
    assert backed.uns[key]["params"]["use_raw"]
    assert_same_results(backed, FITS[key](counts, copy=True), key)


@pytest.mark.parametrize("dense", [False, True])
def test_genes_that_only_raw_has_count_towards_library_sizes(counts, dense):
    counts.X = counts.X.toarray() if dense else counts.X
    genes = counts.var_names[::-2]
    adata = with_raw(counts, genes)
    for key in ("deviant_genes", "nbmf"):
        FITS[key](adata, use_raw=True, **{"mask_var": None} if key == "nbmf" else {})
    snb.pp.deviant_genes(counts)
    np.testing.assert_allclose(adata.var["deviance"], counts.var["deviance"][genes], rtol=1e-6)
    totals = np.ravel(counts.X.sum(axis=1))
    np.testing.assert_allclose(adata.obs["nbmf_offset"], np.log(totals), rtol=1e-6)

    means, residuals = (snb.get.expression(adata, kind=kind) for kind in ("mean", "pearson"))
    observed = counts.to_df()[genes]
    spreads = np.sqrt(means + adata.var["nbmf_dispersion"] * means**2)
    np.testing.assert_allclose(residuals, (observed - means) / spreads, atol=1e-3)
    assert snb.get.top_genes(adata, by="regression").isin(list(genes)).all(axis=None)
    drawn = snb.pl.zero_fraction(adata, show=False).collections[1].get_offsets()[:, 1]
    np.testing.assert_allclose(drawn, (observed == 0).mean())
    snb.tl.project(adata, adata, key_added="placed")
    assert np.corrcoef(adata.obs["placed_offset"], np.log(totals))[0, 1] > 0.9
    assert abs((adata.obs["placed_offset"] - np.log(totals)).mean()) < 0.05


def test_raw_is_matched_by_the_names_that_seurat_or_duplicates_leave(counts):
    counts.var_names = ["twice", "twice", *counts.var_names[2:]]
    with pytest.warns(UserWarning, match="not unique"):
        adata = with_raw(counts)
    adata.var_names_make_unique()
    adata = adata[:, 1:].copy()
    expected = counts.X.toarray().mean(axis=0)[1:]
    found = snb.tl.dispersion(adata, use_raw=True, copy=True)
    np.testing.assert_allclose(found.var["nb_dispersion_mean"], expected, rtol=1e-5)
    adata.raw = ad.AnnData(counts.X, var={"_index": list(counts.var_names)})
    snb.tl.dispersion(adata, use_raw=True)
    np.testing.assert_allclose(adata.var["nb_dispersion_mean"], expected, rtol=1e-5)


def test_raw_is_never_read_unasked_or_by_guesswork(counts):
    with pytest.raises(ValueError, match="has no `raw`"):
        snb.tl.nbmf(counts, use_raw=True)
    adata = with_raw(counts)
    with pytest.raises(ValueError, match="pass `use_raw=True`"):
        snb.tl.nbmf(adata)
    with pytest.raises(ValueError, match="not both"):
        snb.tl.nbmf(adata, layer="counts", use_raw=True)
    adata.var_names = adata.var_names.str.upper()
    with pytest.raises(ValueError, match="can't be matched by name"):
        snb.tl.nbmf(adata, use_raw=True)


def test_transforms_read_raw_and_write_x(counts):
    adata = with_raw(counts, slice(10, 20))
    snb.pp.normalize(adata, "center_genes", use_raw=True)
    values = counts.X.toarray()[:, 10:20]
    np.testing.assert_allclose(adata.X, values - values.mean(axis=0), atol=1e-4)
    assert (adata.raw.X != counts.X).nnz == 0


@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_logged_cells_are_named_alike_in_memory_and_on_disk(counts, share, tmp_path, monkeypatch):
    n_logged = int(share * counts.n_obs)
    parts = {"theirs": logged(counts[:n_logged]), "ours": counts[n_logged:]}
    both = ad.concat(parts, label="study")[np.random.default_rng(0).permutation(300)].copy()
    both.write_h5ad(tmp_path / "both.h5ad")
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 2000)
    messages = set()
    for adata in (both, ad.read_h5ad(tmp_path / "both.h5ad", backed="r")):
        expected = rf"for {n_logged} of its 300 cells.*\['theirs'\] in adata.obs\['study'\]"
        with pytest.raises(ValueError, match=expected) as caught:
            snb.tl.nbmf(adata)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_a_block_of_shallow_estimates_passes_from_disk(counts, tmp_path, monkeypatch):
    values = counts.X.toarray()
    values[:30] = np.minimum(values[:30], 9)
    counts.X = sparse.csr_matrix(np.maximum(values - 0.02 * values.mean(axis=0), 0))
    counts.write_h5ad(tmp_path / "data.h5ad")
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 2000)
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    snb.pp.deviant_genes(backed, 50)
    assert_same_results(backed, snb.pp.deviant_genes(counts, 50, copy=True), "deviant_genes")


@pytest.mark.parametrize("key", FITS)
def test_antibodies_are_left_out_by_default(counts, key):
    both = with_antibodies(counts)
    with pytest.warns(UserWarning, match=r"5 features of the types \['Antibody Capture'\]"):
        FITS[key](both)
    assert_same_results(both, FITS[key](counts, copy=True), key)


@pytest.mark.filterwarnings("ignore:Left out of the genes")
def test_antibodies_never_count_towards_the_depth_of_rna_or_the_reverse(counts):
    both = with_antibodies(counts)
    snb.tl.nbmf(both, 4)
    query = with_antibodies(counts)
    del query.var["feature_types"]
    snb.tl.project(query, both)
    np.testing.assert_allclose(query.obs["nbmf_offset"], both.obs["nbmf_offset"], rtol=1e-6)

    proteins = (both.var["feature_types"] == "Antibody Capture").to_numpy()
    found = snb.tl.dispersion(both, mask_var=proteins, copy=True)
    with pytest.warns(UserWarning, match="200 features"):
        snb.tl.dispersion(both, mask_var=proteins)
    alone = snb.tl.dispersion(with_antibodies(counts)[:, proteins].copy(), copy=True)
    assert_same_results(found, alone, "nb_dispersion")
