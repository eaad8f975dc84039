"""One ranking of genes in every table and plot, and factors on a map."""

import numpy as np
import pytest
from matplotlib.colors import to_rgba_array
from planted import plant

from scnbmf_tl import get, pl, tl


@pytest.fixture(scope="module")
def programmes():
    """Gene 0 is high in every cell, as MALAT1 is."""
    adata = plant(300, 200, 3)
    adata.X = adata.X.toarray()
    adata.X[:, 0] = np.random.default_rng(0).poisson(0.3 * adata.X.sum(axis=1))
    adata.obsm["spatial"] = np.random.default_rng(0).random((300, 2))
    tl.nmf(adata, 3, scale_genes=True)
    tl.biclusters(adata, "nmf")
    return adata


@pytest.mark.parametrize("by", [None, "loading", "regression"])
def test_the_scores_are_those_behind_the_top_genes(programmes, fitted, by):
    for adata in (programmes, fitted):
        scores, top = get.gene_scores(adata, by=by), get.top_genes(adata, by=by)
        for factor in top:
            assert scores[factor].nlargest(10).index.tolist() == top[factor].tolist()
    np.testing.assert_array_equal(get.gene_scores(programmes, by="loading"), programmes.varm["nmf"])


def test_every_plot_names_a_programme_by_the_same_gene(programmes):
    first = get.top_genes(programmes).iloc[0].tolist()
    assert "0" not in first
    assert get.top_genes(programmes, by="loading").iloc[0].tolist() == ["0"] * 3
    assert [
        ax.get_yticklabels()[-1].get_text() for ax in pl.loadings(programmes, show=False)
    ] == first
    assert [
        t.get_text().split()[0] for t in pl.usage(programmes, show=False).get_xticklabels()
    ] == first
    titles = [ax.get_title() for ax in pl.factors(programmes, show=False)]
    assert [title.split(",")[0] for title in titles] == [
        f"Factor {i}\n{g}" for i, g in enumerate(first)
    ]


def test_a_map_shows_each_cells_share_at_its_place(programmes):
    dots = pl.factors(programmes, factors=2, show=False)[0].collections[0]
    usages, places = programmes.obsm["X_nmf"], programmes.obsm["spatial"]
    np.testing.assert_allclose(
        dots.get_array()[dots.get_offsets()[:, 0].argsort()],
        (usages[:, 2] / usages.sum(axis=1))[places[:, 0].argsort()],
        atol=1e-6,
    )


def test_a_map_of_the_factors_numbers_its_axes_from_zero(fitted):
    with pytest.raises(KeyError, match=r"sc\.tl\.umap.*X_nbmf"):
        pl.factors(fitted)
    panel = pl.factors(fitted, basis="nbmf_factors", factors=[1], show=False)[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("Factor 0", "Factor 1")


@pytest.mark.parametrize(("clustered", "shown"), [("own", "own"), ("nbmf", "nmf")])
def test_the_map_of_cluster_cells_is_found(counts, clustered, shown):
    tl.nbmf(counts, 4, key_added=clustered)
    tl.nmf(counts, 3)
    tl.cluster_cells(counts, clustered)
    dots = pl.factors(counts, shown, factors=0, show=False)[0].collections[0]
    places = counts.obsm[f"X_{clustered}_umap"]
    np.testing.assert_allclose(np.sort(dots.get_offsets()[:, 0]), np.sort(places[:, 0]))


def test_a_bicluster_has_gene_names_and_a_class_track(programmes):
    programmes.uns["cell_type_colors"] = ["red", "green", "blue"]
    panel = pl.biclusters(programmes, "nmf", n_genes=150, annotate="cell_type", show=False)
    assert len(panel.get_yticklabels()) == 75
    strip = next(ax for ax in panel.child_axes if ax.images).images[0].get_array()[0]
    leader = programmes.obs["cell_type"].iloc[programmes.obsm["X_nmf"][:, 0].argmax()]
    color = to_rgba_array(programmes.uns["cell_type_colors"])[int(leader[-1])]
    assert (strip[:50] == color).all()
    assert not (strip[-50:] == color).all(axis=1).any()
