import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from scipy.stats import zscore

from scnbmf_tl import pp

COUNTS = np.random.default_rng(0).poisson(2, (12, 7)).astype(np.uint8)
SIGNED = np.array([[-128, 0, 3], [2, -1, 127]], dtype=np.int8)
CONTAINERS = [np.array, sparse.csc_matrix]

NORMALIZED = {
    "center": lambda x: x - x.mean(),
    "center_genes": lambda x: x - x.mean(0),
    "center_samples": lambda x: (x.T - x.mean(1)).T,
    "center_both": lambda x: x - x.mean(0) - x.mean(1)[:, None] + x.mean(),
    "standardize_genes": lambda x: zscore(x, 0, ddof=1),
    "standardize_samples": lambda x: zscore(x, 1, ddof=1),
    "standardize_both": lambda x: zscore(zscore(x, 0), 1, ddof=1),
    "getz": lambda x: zscore(x / x.mean(1)[:, None], 0) / np.sqrt(len(x)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("method", NORMALIZED)
def test_normalizations_follow_their_formulas(method, container):
    adata = ad.AnnData(container(COUNTS))
    pp.normalize(adata, method)
    assert isinstance(adata.X, np.ndarray)
    np.testing.assert_allclose(adata.X, NORMALIZED[method](COUNTS.astype(float)), atol=1e-6)


def test_a_constant_gene_becomes_zero_and_only_the_copys_layer_changes():
    values = np.column_stack([np.full(12, 0.1), np.arange(12)])
    adata = ad.AnnData(values.copy(), layers={"raw": values.copy()})
    found = pp.normalize(adata, "standardize_genes", layer="raw", copy=True)
    assert not found.layers["raw"][:, 0].any()
    np.testing.assert_array_equal(found.X, values)
    np.testing.assert_array_equal(adata.layers["raw"], values)


@pytest.mark.parametrize("container", CONTAINERS)
def test_shifting_and_exponentiating(container):
    shifted, raised = ad.AnnData(container(SIGNED)), ad.AnnData(container(SIGNED // 8))
    pp.make_nonnegative(shifted)
    pp.make_nonnegative(raised, "exponential", base=10)
    np.testing.assert_array_equal(shifted.X, SIGNED.astype(int) + 128)
    np.testing.assert_allclose(np.log10(raised.X), SIGNED // 8, atol=1e-5)


def test_values_already_non_negative_are_not_shifted():
    found = pp.make_nonnegative(ad.AnnData(COUNTS + 1), copy=True)
    np.testing.assert_array_equal(found.X, COUNTS + 1)


@pytest.mark.parametrize("container", CONTAINERS)
def test_folding_makes_a_named_pair_of_each(container):
    var = {"var_names": ["a", "b", "c"], "length": [1, 2, 3]}
    adata = ad.AnnData(container(SIGNED), var=var)
    genes = pp.make_nonnegative(adata, "fold_genes")
    assert genes.to_df().values.tolist() == [[0, 128, 0, 0, 3, 0], [2, 0, 0, 1, 127, 0]]
    assert genes.var.loc["b_down"].tolist() == [2, "b", "down"]
    assert sparse.issparse(genes.X) == sparse.issparse(adata.X)
    assert pp.make_nonnegative(adata.T, "fold_samples").to_df().equals(genes.to_df().T)
    np.testing.assert_array_equal(adata.to_df(), SIGNED)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda adata: pp.normalize(adata, "getz"), "the first being '0'"),
        (lambda adata: pp.normalize(adata, "rows"), "center_genes"),
        (lambda adata: pp.normalize(adata[:1], "center"), "is a view"),
        (lambda adata: pp.make_nonnegative(adata, "exponential", base=10), "overflows"),
        (lambda adata: pp.make_nonnegative(adata, "exponential", base=1), "above 1"),
        (lambda _: pp.normalize(ad.AnnData(sparse.eye(20_000).tocsr()), "center"), "the limit"),
    ],
)
def test_refusals_leave_the_values_alone(call, message):
    adata = ad.AnnData(SIGNED.copy())
    with pytest.raises(ValueError, match=message):
        call(adata)
    np.testing.assert_array_equal(adata.X, SIGNED)
