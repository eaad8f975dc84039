import anndata as ad
import numpy as np
import pytest

from scnbmf_tl import get, tl
from scnbmf_tl._adata.results import Result, name_slots, write_results


@pytest.fixture
def adata():
    """Two cell types with five markers each, under five ribosomal genes that are far higher."""
    profiles = np.array([[300] * 5 + [20] * 5 + [1] * 5, [330] * 5 + [1] * 5 + [20] * 5])
    counts = np.random.default_rng(0).poisson(profiles[[0] * 40 + [1] * 20])
    names = [f"{kind}{number}" for kind in ("RPL", "A", "B") for number in range(5)]
    return ad.AnnData(counts, var={"var_names": names})


def store_signed_fit(adata):
    slots, loadings = name_slots("nbmf", None), np.zeros((15, 1))
    loadings[[0, 1, 2, 3, 14], 0] = 1, 3, -4, -2, 9
    used = {"nbmf_used": np.arange(15) < 14}
    result = Result(slots, {}, {"X_nbmf": np.ones((60, 1))}, {"nbmf": loadings}, var=used)
    write_results(adata, result, copy=False)


def kinds(table):
    return [set(names.str[:-1]) for _, names in table.items()]


@pytest.mark.parametrize("n_runs", [1, 3])
def test_markers_outrank_ribosomal_genes(adata, n_runs):
    tl.nmf(adata, 2, loss="kl", n_runs=n_runs, combine="all")
    table = get.top_genes(adata, n_genes=5)
    assert table.columns.tolist() == list(range(2 * n_runs))
    assert kinds(table) == [{"A"}, {"B"}] * n_runs
    assert kinds(get.top_genes(adata, n_genes=5, by="loading")) == [{"RPL"}] * 2 * n_runs


def test_one_factor_is_ranked_by_loading_and_unused_genes_never_appear(adata):
    tl.nmf(adata, 1, mask_var=np.arange(15) > 2)
    table = get.top_genes(adata, n_genes=99)
    assert table[0].str[0].tolist() == list("RRAAAAABBBBB")


@pytest.mark.parametrize(
    ("direction", "expected"), [("up", [1, 0]), ("down", [2, 3]), ("both", [2, 1])]
)
def test_signed_loadings_are_ranked_in_either_direction(adata, direction, expected):
    store_signed_fit(adata)
    table = get.top_genes(adata, n_genes=2, direction=direction)
    assert table[0].tolist() == adata.var_names[expected].tolist()


def test_the_key_is_the_only_fit_or_nbmf(adata):
    with pytest.raises(KeyError, match="Run"):
        get.top_genes(adata)
    tl.nmf(adata, 2, key_added="two")
    assert get.top_genes(adata).shape == (10, 2)
    with pytest.raises(ValueError, match="never negative"):
        get.top_genes(adata, direction="down")
    tl.nmf(adata, 1)
    with pytest.raises(ValueError, match=r"\['two', 'nmf'\]"):
        get.top_genes(adata)
    store_signed_fit(adata)
    assert get.top_genes(adata).equals(get.top_genes(adata, "nbmf"))


def test_a_gene_with_no_loading_marks_nothing(adata):
    store_signed_fit(adata)
    assert get.top_genes(adata, n_genes=4)[0].tolist() == ["RPL1", "RPL0", "", ""]


def test_a_regression_needs_the_counts_that_were_fitted(fitted):
    expected = get.top_genes(fitted, by="regression")
    fitted.layers["counts"], fitted.X = fitted.X, fitted.X.log1p()
    with pytest.raises(ValueError, match=r"doesn't hold raw counts.*that were fitted"):
        get.top_genes(fitted, by="regression")
    assert get.top_genes(fitted, by="regression", layer="counts").equals(expected)
