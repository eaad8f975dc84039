import tracemalloc

import anndata as ad
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import kl_div
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from scnbmf_tl import tl

LOSSES = ["frobenius", "kl"]


def simulate(n_cells=60, n_genes=90, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    usages, loadings = rng.gamma(0.5, 4, (n_cells, rank)), rng.gamma(0.5, 2, (n_genes, rank))
    return ad.AnnData(rng.poisson(usages @ loadings.T + 0.5).astype(np.float32))


def fitted(adata, key="nmf"):
    usages = adata.obsm[f"X_{key}"].astype(float)
    return usages @ adata.uns[key].get("smoothing", np.eye(usages.shape[1])) @ adata.varm[key].T


def loss_of(values, fit, loss):
    return kl_div(values, fit).sum() if loss == "kl" else ((values - fit) ** 2).sum() / 2


def run_exactly(call, adata, rank, n_iter, **options):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={n_iter}"):
        call(adata, rank, max_iter=n_iter, tol=0, **options)


@pytest.fixture(scope="module")
def golub(data_folder):
    inputs = np.load(data_folder / "reference/nmf_golub_input.npz")
    return ad.AnnData(inputs["V"].T), (inputs["H0"].T, inputs["W0"])


@pytest.mark.parametrize("n_iter", [1, 10, 200])
@pytest.mark.parametrize(("method", "name"), [("nmf", "brunet"), ("nsnmf", "nsnmf")])
def test_mu_reproduces_r(data_folder, golub, method, name, n_iter):
    (adata, start), reference = golub, np.load(data_folder / f"reference/nmf_golub_{name}.npz")
    run_exactly(getattr(tl, method), adata, 3, n_iter, loss="kl", solver="mu", init=start)
    sums = reference[f"W_{n_iter}"].sum(axis=0)
    usages, loadings = reference[f"H_{n_iter}"].T * sums, reference[f"W_{n_iter}"] / sums
    order, found = np.argsort(-usages.sum(axis=0)), adata.uns[method]
    for ours, theirs in ((adata.obsm[f"X_{method}"], usages), (adata.varm[method], loadings)):
        assert np.linalg.norm(ours - theirs[:, order]) < 2e-5 * np.linalg.norm(theirs)
    assert found["loss"][-1] == pytest.approx(reference[f"objective_{n_iter}"], rel=1e-5)
    assert found["residual"] == pytest.approx(reference[f"rss_{n_iter}"], rel=1e-4)
    assert found["explained_variance"] == pytest.approx(reference[f"evar_{n_iter}"], abs=1e-4)
    assert (found["n_iter"], found["converged"]) == (n_iter, False)


def test_mu_reaches_the_loss_of_rs_lee(data_folder, golub):
    (adata, start), reference = golub, np.load(data_folder / "reference/nmf_golub_lee.npz")
    run_exactly(tl.nmf, adata, 3, 200, solver="mu", init=start)
    assert adata.uns["nmf"]["loss"][-1] == pytest.approx(reference["objective_200"], rel=1e-3)


@pytest.mark.parametrize(("loss", "beta"), [("frobenius", 2), ("kl", 1)])
def test_mu_reproduces_scikit_learn(loss, beta):
    adata, rng = simulate(), np.random.default_rng(1)
    start = rng.random((60, 3)), rng.random((90, 3))
    run_exactly(tl.nmf, adata, 3, 55, loss=loss, solver="mu", init=start)
    model = NMF(3, init="custom", solver="mu", beta_loss=beta, max_iter=55, tol=0)
    usages = model.fit_transform(adata.X.astype(float), W=start[0].copy(), H=start[1].T.copy())
    np.testing.assert_allclose(fitted(adata), usages @ model.components_, rtol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("method", ["nmf", "nsnmf"])
def test_the_default_solver_soon_gets_as_low_as_a_long_run_of_mu(method, loss):
    adata, call = simulate(), getattr(tl, method)
    run_exactly(call, adata, 3, 1500, loss=loss, solver="mu", key_added="mu")
    call(adata, 3, loss=loss)
    assert adata.uns[method]["loss"][-1] <= 1.001 * adata.uns["mu"]["loss"][-1]
    assert adata.uns[method]["n_iter"] <= 150


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Left out")
@pytest.mark.parametrize("method", ["nmf", "nsnmf"])
@given(
    loss=st.sampled_from(LOSSES),
    solver=st.sampled_from(["auto", "mu"]),
    init=st.sampled_from(["nndsvd", "random"]),
    rank=st.integers(1, 6),
    seed=st.integers(0, 99),
)
def test_any_fit_is_non_negative_descends_and_reports_itself(
    method, loss, solver, init, rank, seed
):
    adata = simulate(12, 20, seed=seed)
    getattr(tl, method)(adata, rank, loss=loss, solver=solver, init=init, max_iter=60)
    usages, loadings, found = adata.obsm[f"X_{method}"], adata.varm[method], adata.uns[method]
    assert min(usages.min(), loadings.min()) >= 0
    np.testing.assert_allclose(loadings.sum(axis=0), 1, rtol=1e-4)
    assert (np.diff(found["loss"]) <= 1e-5 * found["loss"][0]).all()
    assert (np.diff(found["factor_share"]) <= 1e-7).all()
    fit = fitted(adata, method)
    assert found["loss"][-1] == pytest.approx(loss_of(adata.X, fit, loss), rel=1e-4)
    explained = 1 - ((adata.X - fit) ** 2).sum() / (adata.X**2).sum()
    assert found["explained_variance"] == pytest.approx(explained, abs=1e-5)
    for table, weights in ((adata.obs, usages), (adata.var, loadings)):
        codes, has_any = table[f"{method}_cluster"].cat.codes, weights.any(axis=1)
        np.testing.assert_array_equal(codes[has_any], weights.argmax(axis=1)[has_any])


@pytest.mark.parametrize("loss", LOSSES)
def test_an_exact_product_is_recovered(loss):
    rng = np.random.default_rng(0)
    usages, loadings = (rng.random((n, 4)) * (rng.random((n, 4)) < 0.5) for n in (80, 100))
    usages[:, 0], loadings[:, 1] = usages[:, 0] + ~usages.any(1), loadings[:, 1] + ~loadings.any(1)
    adata = ad.AnnData(usages @ loadings.T)
    tl.nmf(adata, 4, loss=loss)
    assert adata.uns["nmf"]["explained_variance"] > 0.99999
    assert np.corrcoef(loadings.T, adata.varm["nmf"].T)[:4, 4:].max(axis=1).min() > 0.999


@pytest.mark.parametrize("loss", LOSSES)
def test_sparseness_rises_with_theta(loss):
    adata, found = simulate(), []
    adata.X += 5
    for theta in (0, 0.3, 0.6, 0.9):
        tl.nsnmf(adata, 3, theta=theta, loss=loss)
        found.append(list(adata.uns["nsnmf"]["sparseness"].values()))
    assert (np.diff(found, axis=0) > 0).all()


def test_best_and_all_combine_the_same_runs():
    best, every = (
        tl.nmf(simulate(), 5, n_runs=4, combine=how, copy=True) for how in ("best", "all")
    )
    losses, runs = best.uns["nmf"]["run_losses"], every.uns["nmf"]["factor_run"]
    assert best.uns["nmf"]["loss"][-1] == losses.min() < losses.max()
    assert runs.tolist() == sorted([0, 1, 2, 3] * 5)
    np.testing.assert_allclose(
        4 * every.obsm["X_nmf"][:, runs == losses.argmin()], best.obsm["X_nmf"]
    )
    assert every.obs["nmf_cluster"].equals(best.obs["nmf_cluster"])
    residual = 2 * loss_of(every.X, fitted(every), "frobenius")
    assert every.uns["nmf"]["residual"] == pytest.approx(residual, rel=1e-4)
    assert residual <= 2 * losses.mean()


def test_labels_ignore_how_the_start_splits_the_scale():
    rng, scales = np.random.default_rng(0), np.array([1e-3, 1, 1e3])
    usages, loadings = rng.random((60, 3)), rng.random((90, 3))
    plain = tl.nmf(simulate(), 3, init=(usages, loadings), copy=True)
    skewed = tl.nmf(simulate(), 3, init=(usages * scales, loadings / scales), copy=True)
    assert skewed.obs["nmf_cluster"].equals(plain.obs["nmf_cluster"])
    assert skewed.var["nmf_cluster"].equals(plain.var["nmf_cluster"])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_zeros_in_a_start_do_not_stay(loss, solver):
    adata, rng = simulate(), np.random.default_rng(0)
    start = [rng.random((n, 3)) * (rng.random((n, 3)) < 0.5) * [1, 1, 0] for n in adata.shape]
    tl.nmf(adata, 3, loss=loss, key_added="free")
    tl.nmf(adata, 3, loss=loss, solver=solver, init=start)
    assert adata.uns["nmf"]["loss"][-1] < 1.02 * adata.uns["free"]["loss"][-1]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_scaled_genes_come_back_in_their_own_units(container):
    values = simulate().X * np.logspace(-2, 2, 90, dtype=np.float32)
    values[:, 7] = 0.1
    adata = ad.AnnData(container(values))
    with pytest.warns(UserWarning, match="1 of 90 genes, which are constant"):
        tl.nmf(adata, 3, scale_genes=True)
    used, scales = np.arange(90) != 7, values.std(axis=0, ddof=1, dtype=float)
    np.testing.assert_allclose(adata.var["nmf_scale"], scales, atol=1e-9)
    by_hand = tl.nmf(ad.AnnData(values[:, used] / scales[used]), 3, copy=True)
    np.testing.assert_allclose(fitted(adata)[:, used] / scales[used], fitted(by_hand), atol=0.01)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("unit", [1e-25, 1e-4, 1e5, 1e25])
def test_the_units_do_not_matter(loss, unit):
    adata = tl.nmf(simulate(), 3, loss=loss, copy=True)
    rescaled = tl.nmf(ad.AnnData(adata.X.astype(float) * unit), 3, loss=loss, copy=True)
    np.testing.assert_allclose(fitted(rescaled) / unit, fitted(adata), rtol=1e-2, atol=1e-2)
    expected = loss_of(rescaled.X, fitted(rescaled), loss)
    assert rescaled.uns["nmf"]["loss"][-1] == pytest.approx(expected, rel=1e-4, abs=0)


HARD = {
    "constant": np.full((9, 12), 3.0),
    "identity": np.eye(4),
    "outlier": np.where(np.eye(60, 90, 89), 1e9, simulate().X),
    "islands": np.kron(np.eye(6), np.ones((5, 7))),
    "fewer rows than the sketch": simulate(4, 300).X + 1,
    "fewer columns than the sketch": simulate(300, 4).X + 1,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("loss", LOSSES)
def test_hard_matrices_converge_and_beat_one_factor(name, loss):
    one, four = (tl.nmf(ad.AnnData(HARD[name]), rank, loss=loss, copy=True) for rank in (1, 4))
    assert np.isfinite(fitted(four)).all()
    assert four.uns["nmf"]["explained_variance"] >= one.uns["nmf"]["explained_variance"] - 1e-5


@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_sparse_matrix_stays_sparse(loss):
    values = sparse.eye_array(20_000) + sparse.random_array((20_000, 20_000), density=1e-4, rng=0)
    adata = ad.AnnData(values.tocsr())
    run_exactly(tl.nmf, adata, 2, 1, loss=loss)  # compiles, which tracing would slow down
    tracemalloc.start()
    run_exactly(tl.nmf, adata, 2, 10, loss=loss)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the dense matrix is 1.6 GB


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["nmf", "nsnmf"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_gpu_agrees_with_the_cpu(method, loss):
    adata = ad.AnnData(sparse.csr_array(simulate(500, 300).X))
    cpu, gpu = (
        getattr(tl, method)(adata, 3, loss=loss, n_runs=3, device=device, copy=True)
        for device in ("cpu", "gpu")
    )
    np.testing.assert_allclose(gpu.uns[method]["run_losses"], cpu.uns[method]["run_losses"], 1e-3)
    expected = fitted(cpu, method)
    assert np.linalg.norm(fitted(gpu, method) - expected) < 0.01 * np.linalg.norm(expected)
