"""What every non-negative method does with containers, bad input and earlier results."""

from functools import partial

import anndata as ad
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scnbmf_tl import get, tl
from scnbmf_tl._core.nmf import host

CALLS = {
    "nmf": partial(tl.nmf, n_comps=2, key_added="fit_k2"),
    "nsnmf": partial(tl.nsnmf, n_comps=2, key_added="fit_k2"),
    "consensus_rank": partial(tl.consensus_rank, ranks=[2], n_runs=6, key_added="fit"),
}
COUNTS = np.random.default_rng(0).poisson(1 + 60 * np.kron(np.eye(2), np.ones((10, 15))))


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture
def adata():
    return ad.AnnData(COUNTS.astype(np.float32))


def slots(adata):
    return [set(getattr(adata, name).keys()) for name in ("obs", "var", "obsm", "varm", "uns")]


def untidy(values):
    """CSR with 64-bit, unsorted and duplicate indices, and explicit zeros."""
    n_rows, n_columns = values.shape
    halves = np.hstack([values // 2, values - values // 2])[:, ::-1].ravel()
    matrix = sparse.csr_array(values)
    matrix.data, matrix.indices = halves, np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    matrix.indptr = np.arange(n_rows + 1) * 2 * n_columns
    return matrix


CONTAINERS = {
    "fortran float64": lambda values: np.asfortranarray(values, dtype=np.float64),
    "uint8": lambda values: values.astype(np.uint8),
    "int64": np.asarray,
    "csr matrix": lambda values: sparse.csr_matrix(values.astype(np.uint8)),
    "csc array": sparse.csc_array,
    "untidy": untidy,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_same_result(call, adata, container):
    other = ad.AnnData(CONTAINERS[container](COUNTS))
    call(adata)
    with jax.enable_x64(True):
        call(other)
    np.testing.assert_array_equal(other.obsm["fit_k2"], adata.obsm["fit_k2"])
    np.testing.assert_array_equal(sparse.csr_array(other.X).toarray(), COUNTS)


@pytest.mark.parametrize("loss", ["frobenius", "kl"])
def test_the_sparse_kernel_gives_the_dense_result(call, adata, loss, monkeypatch):
    dense = call(adata, loss=loss, copy=True)
    monkeypatch.setattr(host, "_SMALL_ENTRIES", 0)
    monkeypatch.setattr(host, "_BRIEF_ENTRIES", 0)
    monkeypatch.setattr(host, "_DENSE_ABOVE", 1)
    call(adata, loss=loss)
    assert adata.uns["fit_k2"]["loss"][-1] == pytest.approx(dense.uns["fit_k2"]["loss"][-1], 1e-3)
    np.testing.assert_allclose(adata.varm["fit_k2"], dense.varm["fit_k2"], atol=1e-3)


def test_layer_and_highly_variable_select_the_matrix(call, adata):
    expected = call(adata[:, 5:].copy(), copy=True)
    adata.layers["counts"], adata.X = adata.X, -adata.X
    adata.var["highly_variable"] = np.arange(30) >= 5
    call(adata, layer="counts")
    np.testing.assert_array_equal(adata.varm["fit_k2"][5:], expected.varm["fit_k2"])
    assert not adata.varm["fit_k2"][:5].any()
    assert adata.var["fit_k2_used"].equals(adata.var["highly_variable"])


def test_empty_cells_and_genes_are_left_out_with_one_warning(call, adata):
    adata.X[3], adata.X[:, [0, 29]] = 0, 0
    with pytest.warns(UserWarning, match="2 of 30 genes.* 1 of 20 cells") as caught:
        call(adata)
    assert len(caught) == 1
    assert np.flatnonzero(~adata.obsm["fit_k2"].any(axis=1)).tolist() == [3]
    assert np.flatnonzero(~adata.obs["fit_k2_used"]).tolist() == [3]
    assert np.flatnonzero(adata.var["fit_k2_cluster"].isna()).tolist() == [0, 29]


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "pp.make_nonnegative"), (np.nan, "cell '4', gene '6'"), (1e35, "single precision")],
)
def test_bad_values_are_refused(call, adata, value, message):
    adata.X[4, 6] = value
    with pytest.raises(ValueError, match=message):
        call(adata)
    assert not any(slots(adata))


@pytest.mark.parametrize(
    "bad",
    [
        {"loss": "l1"},
        {"solver": "cd"},
        {"max_iter": 0},
        {"tol": -1},
        {"n_runs": 0},
        {"device": "x"},
    ],
    ids=str,
)
def test_bad_arguments_are_named(call, adata, bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}`"):
        call(adata, **bad)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_comps": 0}, "at least 1"),
        ({"n_comps": 21}, "20 cells x 30 genes"),
        ({"combine": "mean"}, "`combine`"),
        ({"init": "svd"}, "pair of arrays"),
        ({"init": (np.ones((20, 2)), np.ones((2, 30)))}, r"shape \(30, 2\)"),
        ({"init": (np.ones((20, 2)), -np.ones((30, 2)))}, "negative"),
    ],
)
def test_bad_ranks_and_starts_are_refused(adata, options, message):
    with pytest.raises(ValueError, match=message):
        CALLS["nmf"](adata, **options)


def test_a_start_may_cover_all_genes_or_the_chosen_ones(adata):
    rng, mask = np.random.default_rng(0), np.arange(30) % 3 > 0
    usages, loadings = rng.random((20, 2)), rng.random((30, 2))
    for key, given in (("all", loadings), ("chosen", loadings[mask])):
        tl.nmf(adata, 2, init=(usages, given), mask_var=mask, key_added=key)
    np.testing.assert_array_equal(adata.varm["all"], adata.varm["chosen"])


def test_a_view_becomes_its_own_object_and_a_backed_file_is_read(call, adata, tmp_path):
    view = adata[2:]
    with pytest.warns(ad.ImplicitModificationWarning):
        call(view)
    assert view.obsm["fit_k2"].shape == (18, 2)
    assert not any(slots(adata))
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    with pytest.raises(ValueError, match="to_memory"):
        call(backed, copy=True)
    call(backed)
    np.testing.assert_array_equal(backed.obsm["fit_k2"], call(adata, copy=True).obsm["fit_k2"])
    backed.file.close()


@pytest.mark.filterwarnings("ignore:.*zarr")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_results_survive_a_file(call, adata, kind, tmp_path):
    adata.var_names = [f"CD4/CD8 {gene}" for gene in range(30)]
    call(adata)
    tl.biclusters(adata, "fit_k2")
    getattr(adata, f"write_{kind}")(tmp_path / f"a.{kind}")
    loaded = getattr(ad, f"read_{kind}")(tmp_path / f"a.{kind}")
    assert slots(loaded) == slots(adata)
    pd.testing.assert_frame_equal(get.top_genes(loaded), get.top_genes(adata))
    tl.biclusters(loaded, "fit_k2")
    assert (
        get.biclusters(loaded, "fit_k2").values.tolist()
        == get.biclusters(adata, "fit_k2").values.tolist()
    )


def test_a_second_fit_leaves_nothing_of_the_first(adata):
    expected = slots(tl.nmf(adata, 2, copy=True))
    tl.nmf(adata, 2, scale_genes=True)
    tl.biclusters(adata, "nmf")
    tl.nmf(adata, 2)
    assert slots(adata) == expected
    assert "biclusters" not in adata.uns["nmf"]


def test_an_interrupted_fit_changes_nothing(call, adata, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(host, "run_round", interrupt)
    with pytest.raises(KeyboardInterrupt):
        call(adata, n_runs=4)
    assert not any(slots(adata))


def test_the_seed_decides_and_the_global_generator_is_untouched(call, adata):
    before = np.random.get_bit_generator().state
    first, again, other = (
        call(adata, n_runs=6, random_state=seed, copy=True).uns["fit_k2"]["run_losses"].tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other
    np.testing.assert_equal(np.random.get_bit_generator().state, before)
