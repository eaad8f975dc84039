import numpy as np
import pandas as pd
import pytest
from scipy import stats

from scnbmf_tl import pl, tl


def table(panel):
    names = [label.get_text() for label in panel.get_yticklabels()]
    return pd.DataFrame(panel.images[0].get_array().filled(np.nan), names)


def test_usage_shows_each_groups_mean_shares(counts):
    with pytest.raises(KeyError, match=r"tl\.nmf"):
        pl.usage(counts)
    tl.nmf(counts, 3)
    groups = counts.obs["group"] = counts.obs["cell_type"].where(lambda types: types != "type_1")
    shares = counts.obsm["X_nmf"] / counts.obsm["X_nmf"].sum(axis=1, keepdims=True)
    shown = table(pl.usage(counts, groupby="group", show=False))
    assert shown.index.tolist() == ["type_0", "type_2", "type_3"]
    np.testing.assert_allclose(shown.loc["type_2"], shares[groups == "type_2"].mean(axis=0), 1e-4)
    assert table(pl.usage(counts, show=False)).to_numpy().argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="300 groups"):
        pl.usage(counts, groupby="true_offset")


def test_association_agrees_with_anova_and_spearman(fitted):
    factors, obs = fitted.obsm["nbmf_factors"].astype(float), fitted.obs
    obs["score"] = np.where(np.arange(300) < 50, np.nan, np.exp(factors[:, 1] + factors[:, 2]))
    obs["barcode"], obs["constant"], obs["pair"] = obs.index, 1, (np.arange(300) // 2).astype(str)
    shown = table(pl.factor_association(fitted, show=False))
    assert shown.index.tolist() == ["depth", "cell_type", "true_offset", "score", "pair"]
    f = stats.f_oneway(*(factors[obs["cell_type"] == name] for name in set(obs["cell_type"])))[0]
    np.testing.assert_allclose(shown.loc["cell_type"], np.maximum(1 - 299 / (3 * f + 296), 0), 1e-4)
    rho = stats.spearmanr(obs["score"][50:], factors[50:, 1])[0]
    assert shown.loc["score", 1] == pytest.approx(1 - (1 - rho**2) * 249 / 248)
    assert shown.loc["pair"].max() < 0.2  # unadjusted, 150 groups would explain a half
    named = table(pl.factor_association(fitted, columns="constant", show=False))
    assert named.loc["constant"].isna().all()
    with pytest.raises(KeyError, match="no column 'donor'"):
        pl.factor_association(fitted, columns=["donor"])


def test_usages_follow_depth_only_if_their_shares_do(counts):
    tl.nmf(counts, 4, loss="kl")
    assert table(pl.factor_association(counts, show=False)).loc["true_offset"].max() < 0.1
    counts.X = counts.X.toarray() * np.where(counts.obs["cell_type"] == "type_0", 30, 1)[:, None]
    tl.nmf(counts, 4, loss="kl", n_runs=2, combine="all")
    assert table(pl.factor_association(counts, show=False)).loc["depth"].max() > 0.2


@pytest.mark.parametrize("groupby", [None, "cell_type"])
def test_association_finds_a_condition_that_acts_within_one_type(fitted, groupby):
    types, is_treated = np.arange(300) % 3, np.arange(300) % 2
    factors = np.random.default_rng(0).normal(size=(300, 4)) + 20 * np.eye(4)[types]
    factors[:, 0] += 4 * is_treated * (types == 0)
    fitted.obsm["nbmf_factors"] = factors
    fitted.obs["cell_type"], fitted.obs["condition"] = types.astype(str), is_treated.astype(str)
    shown = table(pl.factor_association(fitted, groupby=groupby, show=False))
    within = shown.loc[f"condition, within a {groupby or 'cluster'}"].to_numpy()
    assert shown.loc["condition"].max() < 0.02
    assert within[0] > 0.7 > 0.15 > within[1:].max()
