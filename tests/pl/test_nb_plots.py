import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from nb_reference import dense, log_means
from scipy import stats

import scnbmf_tl as snb

SINGLE_PANELS = ["convergence", "deviance_explained", "dispersion", "zero_fraction"]


@pytest.mark.parametrize("name", [*SINGLE_PANELS, "loadings"])
def test_a_missing_fit_names_the_call(counts, name):
    with pytest.raises(KeyError, match=r"tl\.nbmf"):
        getattr(snb.pl, name)(counts)


@pytest.mark.parametrize("name", SINGLE_PANELS)
def test_a_plot_draws_on_given_axes_and_writes_nothing(fitted, name):
    before, (figure, panel) = repr(fitted), plt.subplots()
    assert getattr(snb.pl, name)(fitted, ax=panel) is panel
    assert getattr(snb.pl, name)(fitted, ax=panel, return_fig=True) is figure
    figure.canvas.draw()
    assert repr(fitted) == before


def test_convergence_and_shares_show_the_stored_values(fitted):
    entry = fitted.uns["nbmf"]
    line = snb.pl.convergence(fitted, show=False).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), entry["loss"])
    bars = snb.pl.deviance_explained(fitted, show=False).patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], entry["deviance_explained"])


def test_dispersion_shows_the_used_genes_of_either_call(counts):
    snb.tl.dispersion(counts, mask_var=np.arange(200) < 50)
    points = snb.pl.dispersion(counts, show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(counts.var["nb_dispersion"][:50]))


def test_zero_fractions_match_scipy_even_after_log1p(fitted):
    means, sizes = np.exp(log_means(fitted)), 1 / fitted.var["nbmf_dispersion"].to_numpy()
    expected = [
        stats.poisson.pmf(0, means),
        dense(fitted.X) == 0,
        stats.nbinom.pmf(0, sizes, sizes / (sizes + means)),
    ]
    sc.pp.log1p(fitted)
    drawn = snb.pl.zero_fraction(fitted, show=False).collections
    for points, zeros in zip(drawn, expected, strict=True):
        np.testing.assert_allclose(points.get_offsets()[:, 1], zeros.mean(axis=0), atol=1e-5)


def test_loadings_names_the_largest_genes_as_plain_text(fitted):
    fitted.var_names = [f"${name}^^$" for name in fitted.var_names]
    (panel,) = snb.pl.loadings(fitted, factors=2, n_genes=5, show=False)
    panel.figure.canvas.draw()
    shown = {label.get_text().replace("\\", "") for label in panel.get_yticklabels()}
    assert shown == set(snb.get.top_genes(fitted, n_genes=5, direction="both")[2])
    with pytest.raises(ValueError, match="from 0 to 3"):
        snb.pl.loadings(fitted, factors=[4])
