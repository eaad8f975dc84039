import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from scnbmf_tl import get, tl
from scnbmf_tl._core.nmf import survey


def groups(n_groups=3, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(36) % n_groups)
    adata = ad.AnnData(rng.poisson(rng.gamma(2, 5, (n_groups, 150))[truth]).astype(np.float32))
    adata.obs["truth"] = truth
    return adata


def summary_of(adata):
    return adata.uns["consensus_rank"]["summary"]


@pytest.mark.parametrize(
    "options", [{}, {"loss": "frobenius"}, {"method": "nsnmf", "theta": 0.3}], ids=str
)
@pytest.mark.parametrize("n_groups", [2, 4])
def test_planted_groups_and_their_number_are_found(options, n_groups):
    adata, key = groups(n_groups), f"consensus_rank_k{n_groups}"
    tl.consensus_rank(adata, n_runs=10, **options)
    assert adata.uns["consensus_rank"]["suggested_rank"] == n_groups
    assert adjusted_rand_score(adata.obs["truth"], adata.obs[key]) == 1
    assert adata.obs[key].equals(adata.obs[f"{key}_cluster"])
    assert adata.obs[f"{key}_confidence"].min() == pytest.approx(1)
    assert adata.uns[key]["method"] == options.get("method", "nmf")


@pytest.mark.parametrize("loss", ["kl", "frobenius"])
@pytest.mark.parametrize("kind", ["uniform", "counts", "uneven depth"])
def test_noise_gets_no_rank(loss, kind):
    rng = np.random.default_rng(0)
    depths = rng.lognormal(0, kind == "uneven depth", (36, 1))
    counts = rng.poisson(depths * rng.gamma(2, 5, 200))
    adata = ad.AnnData(rng.random((36, 200)) if kind == "uniform" else counts)
    with pytest.warns(UserWarning, match="No structure found"):
        tl.consensus_rank(adata, [2, 3, 4], n_runs=10, loss=loss)
    assert adata.uns["consensus_rank"].get("suggested_rank") is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_samples", [30, 60])
def test_logged_noise_of_uneven_depth_gets_no_rank(n_samples, seed):
    rng = np.random.default_rng(seed)
    means = rng.lognormal(0, 0.7, (n_samples, 1)) * rng.lognormal(1.5, 1, 300)
    adata = ad.AnnData(np.log2(1 + rng.poisson(means)))
    with pytest.warns(UserWarning, match="goes with their totals"):
        tl.consensus_rank(adata, [2, 3], n_runs=10)
    assert adata.uns["consensus_rank"].get("suggested_rank") is None


def test_logged_classes_that_differ_in_depth_are_found():
    adata = groups(2)
    depths = np.where(adata.obs[["truth"]], 0.1, 1)
    adata.X = np.log2(1 + np.random.default_rng(0).binomial(adata.X.astype(int), depths))
    tl.consensus_rank(adata, [2, 3], n_runs=10)
    assert adata.uns["consensus_rank"]["suggested_rank"] == 2


@pytest.mark.parametrize("shape", ["mixture", "fold changes", "waves"])
def test_a_gradient_is_not_taken_for_classes(shape):
    rng = np.random.default_rng(0)
    time, levels = rng.random((60, 1)), rng.gamma(2, 5, (2, 300))
    means = {
        "mixture": time * levels[0] + (1 - time) * levels[1],
        "fold changes": levels[0] * np.exp(time * rng.normal(0, 1.5, 300)),
        "waves": levels[0] * (0.1 + np.exp(-20 * (time - rng.random(300)) ** 2)),
    }
    adata = ad.AnnData(rng.poisson(means[shape]))
    with pytest.warns(UserWarning, match="a gradient, not classes"):
        tl.consensus_rank(adata, [2, 3], n_runs=10)
    assert adata.uns["consensus_rank"]["verdict"] == "gradient"
    assert adata.uns["consensus_rank"].get("suggested_rank") is None


def test_classes_along_one_line_are_no_gradient():
    rng = np.random.default_rng(0)
    steps, levels = np.arange(60)[:, None] % 3 / 2, rng.gamma(2, 5, (2, 300))
    adata = ad.AnnData(rng.poisson(steps * levels[0] + (1 - steps) * levels[1]))
    tl.consensus_rank(adata, [2, 3], n_runs=10)
    assert adata.uns["consensus_rank"]["verdict"] == "classes"


def test_too_few_runs_suggest_nothing():
    with pytest.warns(UserWarning, match="5 runs can agree by chance"):
        adata = tl.consensus_rank(groups(), [2, 3], n_runs=5, copy=True)
    assert adata.uns["consensus_rank"].get("suggested_rank") is None


def test_a_rank_with_a_factor_that_wins_no_sample_is_not_suggested():
    # Three factors, of which the last is present in half the samples but never the largest.
    usages = np.column_stack([np.eye(2).repeat(10, axis=0), np.tile([0, 0.3], 10)])
    adata = ad.AnnData(usages @ np.eye(3).repeat(10, axis=1))
    tl.consensus_rank(adata, [2, 3], n_runs=6, n_permutations=0)
    assert summary_of(adata)["beats_baseline"].all()
    assert summary_of(adata)["n_clusters"].tolist() == [2, 2]
    assert adata.uns["consensus_rank"]["suggested_rank"] == 2


def test_golub_agrees_with_r_and_with_the_diagnoses(data_folder):
    adata = ad.read_h5ad(data_folder / "labelled/golub_all_aml.h5ad")
    tl.consensus_rank(adata, [2, 3, 5], n_permutations=0)
    summary, reference = (
        summary_of(adata),
        np.load(data_folder / "reference/nmf_golub_consensus.npz"),
    )
    assert summary["cophenetic"][[2, 3]].tolist() == pytest.approx([1, 0.997], abs=0.01)
    assert summary["cophenetic"][5] < summary["cophenetic"][3] - 0.01
    np.testing.assert_allclose(summary["loss"], reference["best_objective"][[0, 1, 3]], rtol=1e-4)
    for rank, classes in ((2, adata.obs["cell_type"] == "AML"), (3, adata.obs["cell_type"])):
        assert pd.crosstab(adata.obs[f"consensus_rank_k{rank}"], classes).max(axis=1).sum() >= 36


def test_each_ranks_fit_is_the_best_of_the_same_restarts_as_nmfs():
    adata, options = groups(), {"n_runs": 6, "loss": "frobenius"}
    tl.consensus_rank(adata, [3, 4], **options)
    tl.nmf(adata, 4, init="random", **options)
    np.testing.assert_array_equal(adata.varm["consensus_rank_k4"], adata.varm["nmf"])
    assert summary_of(adata)["residual"][4] == adata.uns["nmf"]["residual"]


def test_the_matrix_follows_its_samples():
    adata = groups()
    adata.X[5] = 0
    with pytest.warns(UserWarning, match="1 of 36 cells"):
        tl.consensus_rank(adata, 3, n_runs=6, n_permutations=2)
    truth = np.where(np.arange(36) == 5, -1, adata.obs["truth"])
    matrix = get.consensus_matrix(adata, 3)
    np.testing.assert_array_equal(matrix, truth[:, None] == truth)
    assert get.consensus_matrix(adata[::-2], 3).equals(matrix.iloc[::-2, ::-2])
    ordered = get.consensus_matrix(adata, 3, ordered=True)
    assert np.count_nonzero(np.diff(truth[ordered.index.astype(int)])) == 3
    with pytest.raises(ValueError, match=r"Pass one of \[3\]"):
        get.consensus_matrix(adata, 4)


def test_a_failed_rank_is_marked_and_the_rest_are_kept(monkeypatch):
    solve = survey.solve_runs

    def overflow_at_two(prepared, settings, rank, n_runs):
        for run in solve(prepared, settings, rank, n_runs):
            yield run._replace(trace=np.array([np.inf])) if rank == 2 else run

    monkeypatch.setattr(survey, "solve_runs", overflow_at_two)
    with pytest.warns(UserWarning, match="{2: 'failed'}"):
        adata = tl.consensus_rank(groups(), [2, 3], n_runs=6, copy=True)
    assert summary_of(adata)["status"].tolist() == ["failed", "ok"]
    assert adata.uns["consensus_rank"]["suggested_rank"] == 3
    assert "consensus_rank_k2" not in adata.uns


def test_one_shared_label_is_marked_and_can_be_saved(tmp_path):
    adata = ad.AnnData(np.tile(np.arange(1.0, 21), (8, 1)))
    with pytest.warns(UserWarning, match="one cluster|No structure"):
        tl.consensus_rank(adata, [2], n_runs=6, method="nsnmf", theta=0, loss="frobenius")
    adata.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    assert summary_of(loaded)["status"].tolist() == ["one cluster"]
    assert loaded.uns["consensus_rank"].get("suggested_rank") is None


@pytest.mark.parametrize("copy", [False, True])
def test_a_second_survey_clears_the_ranks_of_the_first(copy):
    adata = groups()
    tl.consensus_rank(adata, [2, 3], n_runs=6)
    found = tl.consensus_rank(adata, [3], n_runs=6, copy=copy) or adata
    names = [*found.uns, *found.obs, *found.var, *found.obsm, *found.varm]
    assert not [name for name in names if "k2" in name]
    assert ("consensus_rank_k2" in adata.uns) == copy


def test_runs_cut_short_are_reported():
    with pytest.warns(ConvergenceWarning, match="6 runs reached `max_iter=20`"):
        adata = tl.consensus_rank(groups(), [3], n_runs=6, max_iter=20, copy=True)
    assert summary_of(adata)["n_converged"][3] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_runs": 1}, "always agrees with itself"),
        ({"ranks": [1, 2]}, "at least 2"),
        ({"ranks": [2, 36]}, "from 2 to 35"),
        ({"ranks": []}, "from 2 to 35"),
        ({"theta": 0.5}, "method='nsnmf'"),
        ({"method": "nsnmf", "theta": 1.5}, "at most 1"),
    ],
)
def test_meaningless_surveys_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tl.consensus_rank(groups(), **options)


def test_too_many_samples_are_refused():
    with pytest.raises(ValueError, match=r"limited to 10,000.*subsample"):
        tl.consensus_rank(ad.AnnData(sparse.eye_array(50_000, format="csr")))


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu():
    cpu, gpu = (
        tl.consensus_rank(groups(), n_runs=20, device=device, copy=True)
        for device in ("cpu", "gpu")
    )
    np.testing.assert_allclose(summary_of(gpu)["loss"], summary_of(cpu)["loss"], rtol=2e-3)
    assert gpu.uns["consensus_rank"]["suggested_rank"] == 3
    assert gpu.obs["consensus_rank_k3"].equals(cpu.obs["consensus_rank_k3"])
