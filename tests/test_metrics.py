import numpy as np
import pytest
from anndata import AnnData
from scipy.stats import entropy

from scnbmf_tl.metrics import cluster_scores, integration_scores


@pytest.fixture
def adata():
    """Two clear clusters of four cells, with labels that split them 3 : 5."""
    return AnnData(
        obs={"cell_type": list("aaabbbbb"), "same": ["a"] * 8},
        obsm={"X_nbmf": np.array([[0, 1, 2, 3, 50, 51, 52, 53.0]]).T},
    )


def test_scores_match_the_formulas(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].astype("category").cat.add_categories("unused")
    labels, clusters = entropy([3, 5]), entropy([4, 4])
    nmi = (labels + clusters - entropy([3, 1, 4])) / np.sqrt(labels * clusters)
    by_chance = 13 * 12 / 28  # pairs within labels x pairs within clusters / all pairs
    ari = (9 - by_chance) / (12.5 - by_chance)
    assert cluster_scores(adata, n_fits=3).to_dict() == pytest.approx({"nmi": nmi, "ari": ari})


def test_seed_fixes_the_result():
    rng = np.random.default_rng(0)
    noise = AnnData(obs={"y": rng.integers(6, size=90)}, obsm={"z": rng.normal(size=(90, 5))})
    first, again, other = (
        cluster_scores(noise, "y", use_rep="z", n_fits=3, n_init=1, random_state=seed)
        for seed in (0, 0, 1)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_bad_input(adata):
    with pytest.raises(KeyError, match=r"tl\.nbmf"):
        cluster_scores(adata, use_rep="X_pca")
    with pytest.raises(ValueError, match="1 distinct values"):
        cluster_scores(adata, "same")
    adata.obsm["X_nbmf"][0] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite"):
        cluster_scores(adata)


def planted(batches, types, shifts=0.0):
    """Types that lie far apart, with each cell moved by `shifts` along an axis of its own."""
    points = np.random.default_rng(0).normal(size=(len(types), 6)) + 20 * np.eye(6)[types]
    points[:, 5] += shifts
    obs = {"batch": batches, "type": types}
    return AnnData(obs=obs, obsm={"X_nbmf": points})


@pytest.mark.parametrize("label_key", ["type", None])
def test_make_up_and_a_private_type_cost_nothing_but_a_shift_does(label_key):
    sizes = [900, 100, 100, 900, 500]
    batches, types = np.repeat([0, 1, 0, 1, 1], sizes), np.repeat([0, 0, 1, 1, 2], sizes)
    mixed, shifted, apart = (
        integration_scores(planted(batches, types, shift * batches), "batch", label_key)
        for shift in (0, 2, 30)
    )
    assert mixed["mixing"] > 0.93 > 0.85 > shifted["mixing"] > 0.2
    assert mixed["shared"] == pytest.approx(0.8)
    assert apart["mixing"] < 0.02


def test_merged_types_lose_their_purity():
    types = np.arange(900) % 3
    adata = planted(np.arange(900) % 2, types)
    assert integration_scores(adata, "batch", "type")["type_purity"] == 1
    adata.obsm["merged"] = planted(types, types.clip(max=1)).obsm["X_nbmf"]
    scores = integration_scores(adata, "batch", "type", "merged")
    assert scores["type_purity"] == pytest.approx((1 + 0.5 + 0.5) / 3, abs=0.03)


def test_thousands_of_small_batches_dont_look_mixed_when_they_are_apart():
    batches, types = np.arange(12_000) // 6, np.arange(12_000) % 2
    assert integration_scores(planted(batches, types), "batch", "type")["mixing"] > 0.98
    apart = planted(batches, types)
    apart.obsm["X_nbmf"] += np.random.default_rng(1).normal(0, 100, (2000, 6))[batches]
    assert integration_scores(apart, "batch", "type")["mixing"] < 0.02


def test_mixed_samples_dont_hide_studies_that_lie_apart():
    samples = np.arange(2000) // 100
    adata = planted(samples, np.arange(2000) % 2, 30 * (samples // 10))
    adata.obs["study"] = samples // 10
    scores = integration_scores(adata, ["batch", "study"], "type")
    assert scores["mixing"] == scores["mixing_study"] == 0
    assert scores["mixing_batch"] > 0.9


def test_one_batch_is_refused(adata):
    with pytest.raises(ValueError, match="only one batch"):
        integration_scores(adata, "same")
