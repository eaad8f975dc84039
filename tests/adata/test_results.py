"""What is stored, and what readers make of it after a `concat`."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scnbmf_tl as snb
from scnbmf_tl._adata import results, stream

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1"
READERS = {
    "expression": snb.get.expression,
    "residuals": lambda adata: snb.get.expression(adata, kind="pearson"),
    "top_genes": snb.get.top_genes,
    "regression": lambda adata: snb.get.top_genes(adata, "nsnmf", by="regression"),
    "biclusters": snb.get.biclusters,
    "consensus_matrix": lambda adata: snb.get.consensus_matrix(adata, 2, ordered=True),
}
PLOTS = ["biclusters", "consensus", "convergence", "deviance_explained", "dispersion"]
PLOTS += ["factor_association", "loadings", "usage", "zero_fraction"]


def fit_all(adata, seed):
    with warnings.catch_warnings(action="ignore"):
        snb.tl.nbmf(adata, 4, batch_key="batch", covariate_keys="age", random_state=seed)
        snb.tl.dispersion(adata)
        snb.tl.nmf(adata, 3, init="random", random_state=seed)
        snb.tl.nsnmf(adata, 3, init="random", random_state=seed)
        snb.tl.biclusters(adata)
        snb.tl.consensus_rank(adata, 2, n_runs=6, n_permutations=0, random_state=seed)
    return adata


def join(*parts, **options):
    return ad.concat(parts, merge="first", uns_merge="first", **options)


@pytest.fixture(scope="module")
def unfitted(_simulated):
    adata = _simulated.copy()
    adata.obs["batch"], adata.obs["age"] = pd.Categorical(["a", "b"] * 150), np.arange(300) % 7
    return adata


@pytest.fixture(scope="module")
def whole(unfitted):
    return fit_all(unfitted.copy(), seed=0)


@pytest.fixture(scope="module")
def two_fits(whole, unfitted):
    return join(whole[:150], fit_all(unfitted.copy(), seed=1)[150:])


@pytest.fixture(scope="module", params=["first", "last"])
def padded(request, whole, _simulated):
    """The fitted cells and 20 others, which were logged and have no batch."""
    others = ad.AnnData(_simulated.X[:20].log1p(), var=whole.var[[]])
    return join(*[others, whole][:: 1 if request.param == "first" else -1], join="outer")


def values_in(entry):
    for value in entry.values():
        yield from values_in(value) if isinstance(value, Mapping) else [value]


def test_none_is_never_stored(whole):
    adata = snb.pp.deviant_genes(whole, copy=True)
    results.write_results(
        adata, results.Result(results.name_slots("x", None), {"a": {"b": None}}), copy=False
    )
    assert not any(value is None for value in values_in(adata.uns))


def test_the_slots_checked_before_a_fit_cover_those_written(whole):
    for key in ("nbmf", "nmf", "nb_dispersion", "consensus_rank_k2"):
        entry = whole.uns[key]
        for axis, names in entry["slots"].items():
            templates = results.POSSIBLE_SLOTS[entry["method"]][axis]
            possible = templates.format(key=key, embedding=f"X_{key} {key}").split()
            assert set(names) <= set(possible)


@pytest.mark.parametrize(
    "call",
    [
        lambda adata: snb.tl.nbmf(adata, key_added="nb"),
        lambda adata: snb.tl.project(adata, adata, key_added="nb"),
        lambda adata: snb.tl.dispersion(adata, key_added="nbmf_dispersion"),
        lambda adata: snb.tl.nmf(adata, 3, key_added="X_nbmf"),
        lambda adata: snb.tl.nsnmf(adata, 3, key_added="consensus_rank_k2_runs"),
    ],
)
def test_a_clash_of_keys_is_refused_before_any_value_is_read(whole, call, monkeypatch):
    monkeypatch.delattr(stream.Source, "blocks")
    with pytest.raises(ValueError, match="belongs to the result"):
        call(whole)


def test_a_survey_whose_fits_would_clash_is_refused_before_its_runs(counts, monkeypatch):
    snb.tl.dispersion(counts, key_added="survey_k2_scale")
    monkeypatch.delattr("scnbmf_tl.tl._consensus_rank.survey_ranks")
    with pytest.raises(ValueError, match="belongs to the result"):
        snb.tl.consensus_rank(counts, key_added="survey")


@pytest.mark.parametrize("name", READERS)
def test_tables_refuse_separate_fits_but_not_one_fit_rejoined(whole, two_fits, name):
    with pytest.raises(ValueError, match=r"150 cells.*another fit"):
        READERS[name](two_fits)
    pd.testing.assert_frame_equal(
        READERS[name](join(whole[:100], whole[100:])), READERS[name](whole)
    )


@pytest.mark.parametrize("name", PLOTS)
def test_plots_refuse_separate_fits(two_fits, name):
    with pytest.raises(ValueError, match="another fit"):
        getattr(snb.pl, name)(two_fits, show=False)


@pytest.mark.parametrize("key", ["nbmf", "nmf"])
@pytest.mark.parametrize("is_old", [False, True])
def test_projections_into_one_model_can_be_joined(whole, key, is_old):
    reference = ad.read_h5ad(FORMAT_1 / "results.h5ad") if is_old else whole
    queries = [reference[part].copy() for part in (slice(0, 30), slice(30, 60))]
    for query in queries:
        snb.tl.project(query, reference, key=key)
    for joined in (join(*queries), join(reference[60:], *queries)):
        pd.testing.assert_frame_equal(
            snb.get.top_genes(joined, key), snb.get.top_genes(reference, key)
        )


@pytest.mark.parametrize("name", READERS)
def test_tables_leave_out_cells_that_a_concat_added(whole, padded, name):
    found, expected = READERS[name](padded), READERS[name](whole)
    if name in ("expression", "residuals"):
        assert not found.drop(whole.obs_names).to_numpy().any()
    pd.testing.assert_frame_equal(
        found.loc[expected.index, expected.columns], expected, check_dtype=False, atol=1e-5
    )


@pytest.mark.parametrize("name", PLOTS)
def test_plots_leave_out_cells_that_a_concat_added(whole, padded, name):
    options = {"columns": "age"} if name == "factor_association" else {}
    figures = [getattr(snb.pl, name)(x, return_fig=True, **options) for x in (whole, padded)]
    for figure in figures:
        figure.set_dpi(30)
        figure.canvas.draw()
    np.testing.assert_array_equal(*(figure.canvas.buffer_rgba() for figure in figures))


def test_genes_that_a_concat_added_are_unused(whole):
    others = ad.AnnData(whole.X[:20, :5], var=pd.DataFrame(index=list("vwxyz")))
    joined = join(whole, others, join="outer")
    found = snb.get.expression(joined).loc[whole.obs_names, whole.var_names]
    pd.testing.assert_frame_equal(found, snb.get.expression(whole))
    assert len(snb.get.biclusters(joined)) == len(snb.get.biclusters(whole))


@pytest.mark.parametrize(
    ("column", "options"), [("feature_name", {}), ("s", {"gene_symbols": "s"})]
)
def test_genes_are_shown_by_their_symbols(whole, column, options):
    adata, renamed = whole.copy(), whole.copy()
    adata.var[column] = pd.Categorical([None, *adata.var_names[1:].str.upper()])
    renamed.var_names = [whole.var_names[0], *adata.var_names[1:].str.upper()]
    for get in (snb.get.top_genes, snb.get.biclusters, snb.get.expression):
        assert get(adata, **options).astype(str).equals(get(renamed).astype(str))
        assert get(adata, gene_symbols=False).equals(get(whole))
    for plot in (snb.pl.loadings, snb.pl.usage, snb.pl.biclusters):
        extra = {"n_genes": 20} if plot is snb.pl.biclusters else {}
        panel = plot(adata, return_fig=True, **options, **extra).axes[0]
        assert any(
            "GENE_" in t.get_text() for t in panel.get_xticklabels() + panel.get_yticklabels()
        )
    table = snb.get.expression(adata, ["GENE_5", "gene_5"], **options)
    np.testing.assert_array_equal(table["GENE_5"], table["gene_5"])
