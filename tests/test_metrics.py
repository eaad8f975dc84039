import numpy as np
import pytest
from anndata import AnnData
from scipy.stats import entropy

from scnbmf_tl.metrics import cluster_scores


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
