import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

from scnbmf_tl._adata.counts import read_counts
from scnbmf_tl._adata.stream import open_source
from scnbmf_tl.datasets import simulate


def read(adata, layer=None, **options):
    defaults = {"mask_var": None, "size_factor_key": None, "check_values": True}
    return read_counts(
        adata, open_source(adata, layer), wanted=np.ones(adata.n_obs, bool), **defaults | options
    )


@pytest.fixture
def adata():
    return simulate(80, 60, mean_count=4)


def normalise(adata):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csc_matrix])
def test_library_sizes_come_from_all_genes_in_any_container(adata, container, dtype):
    dense = np.minimum(adata.X.toarray(), 255)
    adata.X = container(dense.astype(dtype))
    mask = np.arange(60) % 2 == 0
    counts = read(adata, mask_var=mask)
    assert isinstance(counts.matrix, sparse.csr_array)
    assert counts.matrix.dtype == np.float32
    np.testing.assert_array_equal(counts.matrix.toarray(), dense[:, mask])
    np.testing.assert_array_equal(counts.library_sizes, dense.sum(axis=1))


def test_clean_counts_are_not_copied(adata):
    assert np.shares_memory(read(adata).matrix.data, adata.X.data)


def test_empty_genes_and_cells_are_left_out_with_one_warning(adata):
    dense = adata.X.toarray()
    dense[:, [3, 7]] = dense[0, :50] = dense[79] = 0
    adata.X = sparse.csr_matrix(dense)
    adata.obs["depth"] = dense.sum(axis=1)
    with pytest.warns(UserWarning, match="2 genes with no counts and 2 cells") as caught:
        counts = read(adata, mask_var=np.arange(60) < 50, size_factor_key="depth")
    assert len(caught) == 1
    assert list(np.flatnonzero(~counts.cells)) == [0, 79]
    assert list(np.flatnonzero(~counts.genes)) == [3, 7, *range(50, 60)]
    np.testing.assert_array_equal(counts.matrix.toarray(), dense[counts.cells][:, counts.genes])
    np.testing.assert_array_equal(counts.library_sizes[counts.cells], adata.obs["depth"][1:79])
    np.testing.assert_array_equal(adata.X.toarray(), dense)


def test_no_counts_at_all(adata):
    adata.X = np.zeros(adata.shape)
    with pytest.raises(ValueError, match="no counts in the 60 chosen genes"):
        read(adata)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_bad_size_factors(adata, bad):
    adata.obs["size"] = np.where(np.arange(80) == 4, bad, 1)
    with pytest.raises(ValueError, match=r"obs\['size'\].*1 cell, the first being 'cell_4'"):
        read(adata, size_factor_key="size")


def test_size_factors_must_be_numbers(adata):
    with pytest.raises(TypeError, match="holds category values"):
        read(adata, size_factor_key="cell_type")


@pytest.mark.parametrize("scaled", [False, True])
def test_error_names_the_layer_with_counts(adata, scaled):
    adata.X = adata.X.toarray()
    adata.layers["detected"] = adata.X > 0
    adata.layers["umi"] = adata.X.copy()
    normalise(adata)
    adata.layers["counts"] = adata.X.copy()
    if scaled:
        sc.pp.scale(adata)
    for layer in (None, "counts"):
        with pytest.raises(ValueError, match=r"holds counts: pass `layer='umi'`\."):
            read(adata, layer=layer)
    assert read(adata, layer="umi").matrix.sum() == adata.layers["umi"].sum()


def test_error_points_back_to_x(adata):
    adata.layers["log"] = adata.X.log1p()
    with pytest.raises(ValueError, match=r"adata\.X holds counts: pass `layer=None`"):
        read(adata, layer="log")


def test_error_names_raw_only_if_it_holds_counts(adata):
    adata.raw = adata.copy()
    normalise(adata)
    with pytest.raises(ValueError, match="pass `use_raw=True`"):
        read(adata)
    assert read(adata.raw.to_adata()).genes.all()
    adata.raw = adata.copy()
    with pytest.raises(ValueError, match=r"\['counts'\] = adata\.X\.copy\(\).*check_values=False"):
        read(adata)


def test_override_keeps_fractions(adata):
    normalise(adata)
    np.testing.assert_array_equal(read(adata, check_values=False).matrix.data, adata.X.data)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_impossible_values_are_refused_even_unchecked(adata, bad):
    adata.X = adata.X.toarray()
    adata.X[2, 5] = bad
    with pytest.raises(ValueError, match=r"has 1 .*'cell_2', gene 'gene_5'"):
        read(adata, check_values=False)
