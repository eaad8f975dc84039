"""Bad values, containers, and what is stored."""

import anndata as ad
import jax
import numpy as np
import optax
import pytest
import scanpy as sc
from nb_reference import dense, log_means
from scipy import sparse

import scnbmf_tl as snb
from scnbmf_tl._core.nb.inference import solver


def slots(adata):
    return {name: set(getattr(adata, name)) for name in ("obs", "var", "obsm", "varm", "uns")}


def test_the_error_after_log1p_says_what_to_type(counts):
    raw = counts.X.copy()
    sc.pp.normalize_total(counts)
    sc.pp.log1p(counts)
    before = slots(counts)
    with pytest.raises(ValueError, match=r"adata\.layers\['counts'\] = adata\.X\.copy\(\)"):
        snb.tl.nbmf(counts, 4)
    counts.layers["umis"] = raw
    with pytest.raises(ValueError, match="pass `layer='umis'`"):
        snb.tl.nbmf(counts, 4)
    assert slots(counts) == before


def test_a_raw_layer_fits_after_log1p(counts, fitted):
    counts.layers["counts"] = counts.X.copy()
    sc.pp.log1p(counts)
    snb.tl.nbmf(counts, 4, layer="counts")
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)


def test_normalised_values_fit_only_when_the_check_is_off(counts):
    sc.pp.normalize_total(counts)
    with pytest.raises(ValueError, match="check_values=False"):
        snb.tl.nbmf(counts, 4)
    snb.tl.nbmf(counts, 4, check_values=False)
    assert counts.uns["nbmf"]["converged"]


def test_fractional_counts_are_not_rounded(counts, fitted):
    counts.X.data += np.random.default_rng(0).uniform(0.1, 0.45, counts.X.nnz).astype(np.float32)
    snb.tl.nbmf(counts, 4)
    ratio = np.exp(log_means(counts)).sum() / np.exp(log_means(fitted)).sum()
    assert ratio == pytest.approx(counts.X.sum() / fitted.X.sum(), rel=0.01)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_bad_values_are_counted_and_located(counts, value):
    counts.X = dense(counts.X)
    counts.X[[7, 9], [3, 1]] = value
    with pytest.raises(ValueError, match=r"adata\.X has 2 .* 'cell_7', gene 'gene_3'"):
        snb.tl.nbmf(counts, 4)


def test_absurd_magnitudes_are_refused(counts):
    counts.obs["size"] = np.geomspace(1e-20, 1, 300)
    with pytest.raises(ValueError, match="spans more than"):
        snb.tl.nbmf(counts, 4, size_factor_key="size")
    counts.X.data[0] = 1e30
    with pytest.raises(ValueError, match="limited to 1e"):
        snb.tl.nbmf(counts, 4, check_values=False)


def untidy(matrix):
    """Unsorted indices, each count split in two, explicit zeros and 64-bit indices."""
    values = np.asarray(matrix)[:, ::-1]
    halves = np.hstack([values // 2, values - values // 2])
    indices = np.tile(np.arange(values.shape[1])[::-1], 2 * len(values))
    result = sparse.csr_array(
        (halves.ravel(), indices, np.arange(len(values) + 1) * halves.shape[1])
    )
    result.indptr, result.indices = result.indptr.astype(np.int64), result.indices.astype(np.int64)
    return result


def mixed_indices(matrix, indices=np.int32):
    """As anndata reads a file whose `indptr` alone is 64-bit."""
    result = sparse.csr_matrix(matrix, dtype=np.float32)
    result.indptr, result.indices = result.indptr.astype(np.int64), result.indices.astype(indices)
    return result


CONTAINERS = {
    "dense": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "csr_array": sparse.csr_array,
    "csc_matrix": sparse.csc_matrix,
    "csc_array": sparse.csc_array,
    "untidy": untidy,
    "mixed indices": mixed_indices,
    "16-bit indices": lambda x: mixed_indices(x, np.int16),
    "int16": lambda x: x.astype(np.int16),
    "sparse uint16": lambda x: sparse.csr_matrix(x.astype(np.uint16)),
    "int64": lambda x: x.astype(np.int64),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_result(counts, fitted, name):
    counts.X = CONTAINERS[name](dense(counts.X))
    before = counts.X.copy()
    snb.tl.nbmf(counts, 4)
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)
    if sparse.issparse(before):
        np.testing.assert_array_equal(counts.X.indices, before.indices)
    np.testing.assert_array_equal(dense(counts.X), dense(before))


def test_uint8_totals_do_not_overflow(counts):
    counts.X = sparse.csr_matrix(np.minimum(dense(counts.X), 255).astype(np.uint8))
    snb.tl.nbmf(counts, 4)
    np.testing.assert_allclose(np.exp(counts.obs["nbmf_offset"]), dense(counts.X).sum(axis=1))


def test_64_bit_mode_changes_nothing(counts, fitted):
    jax.config.update("jax_enable_x64", True)
    try:
        snb.tl.nbmf(counts, 4, optimizer=optax.adam(1.0, b1=0.7, b2=0.9, eps=1e-2))
    finally:
        jax.config.update("jax_enable_x64", False)
    np.testing.assert_allclose(counts.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)


def test_a_view_is_fitted_and_its_parent_left_alone(counts, fitted):
    view = counts[np.arange(300)]
    with pytest.warns(ad.ImplicitModificationWarning):
        snb.tl.nbmf(view, 4)
    np.testing.assert_allclose(view.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-4)
    assert slots(view) == slots(fitted)
    assert "nbmf" not in counts.uns


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_results_survive_saving(counts, tmp_path, form):
    snb.tl.nbmf(counts, np.int64(4), dispersion=np.full(200, 0.3), key_added="fit")
    getattr(counts, f"write_{form}")(tmp_path / f"saved.{form}")
    back = getattr(ad, f"read_{form}")(tmp_path / f"saved.{form}")
    np.testing.assert_array_equal(back.obsm["fit"], counts.obsm["fit"])
    np.testing.assert_array_equal(back.uns["fit"]["loss"], counts.uns["fit"]["loss"])
    assert dict(back.uns["fit"]["params"]) == counts.uns["fit"]["params"]
    assert snb.get.top_genes(back, "fit").equals(snb.get.top_genes(counts, "fit"))


def test_key_added_renames_every_slot(counts, fitted):
    before = slots(counts)
    snb.tl.nbmf(counts, 4, key_added="k")
    for name, usual in slots(fitted).items():
        renamed = {slot.removeprefix("X_").replace("nbmf", "k") for slot in usual - before[name]}
        assert slots(counts)[name] - before[name] == renamed


def test_a_second_fit_replaces_the_first(counts, fitted):
    snb.tl.nbmf(counts, 2, mask_var=np.arange(200) < 150, l1=1)
    snb.tl.nbmf(counts, 4)
    assert slots(counts) == slots(fitted)
    assert counts.var["nbmf_used"].all()
    assert counts.uns["nbmf"]["params"] == fitted.uns["nbmf"]["params"]


def test_an_interrupted_fit_and_a_copy_leave_adata_unchanged(counts, monkeypatch):
    before = slots(counts)
    assert "X_nbmf" in snb.tl.nbmf(counts, 4, copy=True).obsm

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(solver, "take_round", interrupt)
    with pytest.raises(KeyboardInterrupt):
        snb.tl.nbmf(counts, 4)
    assert slots(counts) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_comps": 0}, "at least 1"),
        ({"n_comps": 2.5}, "whole number"),
        ({"n_comps": 201}, "n_comps=200"),
        ({"l1": -1}, "`l1`"),
        ({"ridge": np.nan}, "`ridge`"),
        ({"learning_rate": 0}, "`learning_rate`"),
        ({"max_iter": 0}, "`max_iter`"),
        ({"dispersion": "edger"}, "'tagwise'"),
        ({"dispersion": -0.1}, "between 0 and"),
        ({"dispersion": np.ones(7)}, "each of the 200 genes"),
        ({"optimizer": "adam"}, "optax optimiser"),
        ({"optimizer": optax.lbfgs()}, "first-order"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"key_added": "a/b"}, "without '/'"),
        ({"layer": "counts"}, "no 'counts'"),
        ({"mask_var": "chosen"}, "no column 'chosen'"),
        ({"mask_var": ["gene_1"]}, "isin"),
        ({"size_factor_key": "true_offset"}, "not logarithms"),
    ],
)
def test_bad_arguments_are_named(counts, options, message):
    before = slots(counts)
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        snb.tl.nbmf(counts, **{"n_comps": 4} | options)
    assert slots(counts) == before


def test_a_key_cannot_take_another_results_slot(counts):
    snb.tl.dispersion(counts)
    before = slots(counts)
    with pytest.raises(ValueError, match="belongs to the result 'nb_dispersion'"):
        snb.tl.nbmf(counts, 4, key_added="nb")
    assert slots(counts) == before
