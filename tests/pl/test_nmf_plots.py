import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba_array
from scipy import sparse

from scnbmf_tl import get, pl, tl

COLORS = ["#ff0000", "#00ff00", "#0000ff"]


def surveyed(n_samples, ranks):
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, n_samples, p=[0.5, 0.3, 0.2])
    counts = rng.poisson(0.5 + 20 * np.eye(3).repeat(8, axis=1)[kinds])
    adata = ad.AnnData(sparse.csr_matrix(counts), uns={"kind_colors": COLORS})
    adata.obs["kind"] = pd.Categorical.from_codes(kinds, ["CD4/CD8", "B", "NK"])
    adata.obs["age"] = np.where(kinds == 0, np.nan, kinds)
    tl.consensus_rank(adata, ranks, n_runs=6, loss="frobenius")
    tl.biclusters(adata, "consensus_rank_k3")
    return adata


@pytest.fixture(scope="module")
def adata():
    return surveyed(30, [2, 3, 4])


def images(figure):
    return [np.asarray(image.get_array()) for ax in figure.axes for image in ax.images]


def test_the_grid_shows_each_rank_in_its_stored_order_and_both_curves(adata):
    *heatmaps, curve = tl.plot_consensus(adata, annotate="kind", show=False)
    for rank, ax in zip([2, 3, 4], heatmaps, strict=True):
        expected = get.consensus_matrix(adata, rank, ordered=True)
        np.testing.assert_array_equal(ax.images[0].get_array(), expected)
    summary = adata.uns["consensus_rank"]["summary"]
    for line, column in zip(curve.lines, ["cophenetic", "baseline_cophenetic"], strict=False):
        np.testing.assert_array_equal(line.get_xydata(), summary[column].reset_index())
    assert curve.get_title() == "suggested rank: 3"


@pytest.mark.parametrize("subset", [slice(None), slice(25, 3, -2)])
def test_tracks_follow_their_samples(adata, subset):
    figure = pl.consensus(adata[subset], rank=3, annotate=["kind", "age"], return_fig=True)
    names = [label.get_text() for label in figure.axes[2].get_yticklabels()]
    (kinds, ages, clusters), matrix = images(figure)
    obs = adata.obs.loc[names]
    assert sorted(names) == sorted(adata.obs_names[subset])
    np.testing.assert_array_equal(matrix, get.consensus_matrix(adata, 3).loc[names, names])
    np.testing.assert_array_equal(kinds, to_rgba_array(COLORS)[obs["kind"].cat.codes])
    np.testing.assert_array_equal(ages[:, 0] == 0.85, obs["age"].isna())
    expected = to_rgba_array(["#1f77b4", "#ff7f0e", "#279e68"])[obs["consensus_rank_k3"].cat.codes]
    np.testing.assert_array_equal(clusters, expected)


def test_loadings_takes_a_non_negative_fit(adata):
    bars = pl.loadings(adata, "consensus_rank_k3", n_genes=4, by="loading", show=False)[1].patches
    expected = np.sort(adata.varm["consensus_rank_k3"][:, 1])[-4:]
    np.testing.assert_array_equal([bar.get_width() for bar in bars], expected)


def test_a_view_is_not_written_to(adata):
    view = adata[adata.obs["kind"] == "B"]
    pl.consensus(view, annotate=["kind", "age"], return_fig=True).canvas.draw()
    pl.biclusters(view, "consensus_rank_k3", return_fig=True).canvas.draw()
    assert view.is_view


def test_names_are_not_read_as_mathematics(adata):
    named = adata.copy()
    named.obs_names, named.var_names = r"$\no$" + adata.obs_names, r"$\no$" + adata.var_names
    named.obs[r"$\no$"] = named.obs_names
    pl.consensus(named, rank=3, annotate=r"$\no$", return_fig=True).canvas.draw()
    figure = pl.biclusters(named, "consensus_rank_k3", return_fig=True)
    figure.canvas.draw()
    assert figure.axes[0].get_yticklabels()[0].get_text().startswith(r"\$\no\$")


def test_a_perfect_consensus_of_three_thousand_samples_is_thinned_evenly():
    large = surveyed(3000, [3])
    large.obs["name"] = large.obs_names
    figure = pl.consensus(large, annotate="name", return_fig=True)
    figure.canvas.draw()
    assert np.unique(images(figure)[1]).tolist() == [0, 1]
    assert len(figure.axes[0].collections[0].get_paths()) == 1999
    sizes = np.unique(images(figure)[1].sum(axis=0)) * 3000 / 2000
    np.testing.assert_allclose(sizes, np.sort(large.obs["kind"].value_counts()), atol=2)
    assert images(pl.biclusters(large, "consensus_rank_k3", return_fig=True))[0].shape == (24, 400)


def test_the_bicluster_fills_the_outlined_corner(adata):
    given = plt.subplot()
    assert pl.biclusters(adata, "consensus_rank_k3", factor=1, ax=given) is given
    members = (
        get.biclusters(adata, "consensus_rank_k3").query("factor == 1").groupby("kind")["name"]
    )
    genes, samples = members.get_group("gene"), members.get_group("sample")
    assert given.patches[0].get_bbox().bounds == (0, 0, len(samples), 8)
    assert [label.get_text() for label in given.get_yticklabels()[:8]] == genes.tolist()
    scores = given.images[0].get_array()
    assert scores[:8, : len(samples)].min() > scores[:8, len(samples) :].max()


def test_a_backed_file_is_drawn_block_by_block(adata, tmp_path, monkeypatch):
    adata.copy().write_h5ad(tmp_path / "fit.h5ad")
    monkeypatch.setattr("scnbmf_tl._adata.stream._ENTRIES_PER_BLOCK", 200)
    in_memory, backed = (
        images(pl.biclusters(data, "consensus_rank_k3", return_fig=True))[0]
        for data in (adata, ad.read_h5ad(tmp_path / "fit.h5ad", backed="r"))
    )
    np.testing.assert_allclose(backed, in_memory, atol=1e-6)


@pytest.mark.parametrize(
    ("plot", "error", "message"),
    [
        (lambda adata: pl.consensus(ad.AnnData(adata.X)), KeyError, r"tl\.consensus_rank"),
        (lambda adata: pl.consensus(adata, rank=9), ValueError, r"\[2, 3, 4\]"),
        (lambda adata: pl.consensus(adata, annotate=["sex"]), KeyError, "no column 'sex'"),
        (lambda adata: pl.consensus(adata[:1]), ValueError, "needs 2"),
        (lambda adata: pl.biclusters(adata, "consensus_rank_k2"), KeyError, r"tl\.biclusters"),
        (lambda adata: pl.biclusters(adata, "consensus_rank_k3", factor=3), ValueError, "0 to 2"),
        (lambda adata: pl.biclusters(adata[:0], "consensus_rank_k3"), ValueError, r"tl\.project"),
    ],
)
def test_refusals_come_before_any_figure(adata, plot, error, message):
    with pytest.raises(error, match=message):
        plot(adata)
    assert not plt.get_fignums()
