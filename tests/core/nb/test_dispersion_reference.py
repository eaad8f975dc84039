"""Against edgeR 3.40.2 and 4.4.1 (`v4`), and a separate dense implementation (`recipe`).

The committed file holds 1,500 simulated genes in 200 cells. The two real inputs are optional.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl._core.groups import group_rows
from scnbmf_tl._core.nb.dispersion import MIN_DISPERSION, estimate_dispersion, squeeze_variances
from scnbmf_tl._core.nb.dispersion.likelihood import maximise, profile_likelihoods
from scnbmf_tl._core.nb.dispersion.nodes import place_nodes, tabulate
from scnbmf_tl._core.nb.dispersion.quasi import fit_quasi
from scnbmf_tl._core.nb.dispersion.shrinkage import moment_prior_df

designs = pytest.mark.parametrize("design", ["intercept", "group"])


@pytest.fixture(params=["simulated", "darmanis", "pbmc3k"])
def reference(request):
    path = Path(__file__).parents[2] / "data" / "edger_simulated.npz"
    if request.param != "simulated":
        path = request.getfixturevalue("data_folder") / f"reference/dispersion_{request.param}.npz"
    with np.load(path) as file:
        return {
            **file,
            "matrix": sparse.csr_array(file["counts"].T.astype(np.float32)),
            "kept": file["counts"].sum(axis=1) >= 5,
            "intercept": np.zeros_like(file["group"]),
        }


def tables(reference, design):
    return [
        tabulate(reference["matrix"], place_nodes(reference["lib_size"], rows))
        for rows in group_rows(reference[design])
    ]


def gap(ours, theirs, quantile):
    return np.quantile(np.abs(np.log(ours / theirs)), quantile)


@designs
def test_profile_likelihood_and_its_peak(reference, design):
    curves = profile_likelihoods(reference["matrix"], tables(reference, design))
    differences = curves[reference["apl_gene_index"]] - reference[f"{design}__apl"]
    assert np.ptp(differences, axis=1).max() < 0.01
    kept = reference["kept"]
    assert gap(maximise(curves)[kept], reference[f"{design}__unshrunk"][kept], 0.99) < 0.012


@designs
def test_deviance(reference, design):
    trend = reference[f"{design}__trended"]
    fit = fit_quasi(reference["matrix"], tables(reference, design), trend, adjusted=False)
    np.testing.assert_allclose(fit.df, reference[f"{design}__ql_df"])
    np.testing.assert_allclose(
        fit.variances * fit.df, reference[f"{design}__ql_deviance"], atol=3e-4
    )


def test_adjusted_variance(reference):
    trend, kept = reference["intercept__trended"], reference["kept"]
    fit = fit_quasi(reference["matrix"], tables(reference, "intercept"), trend, adjusted=True)
    assert gap(fit.variances[kept], reference["recipe__s2"][kept], 1) < 0.01
    assert gap(fit.df[kept], reference["recipe__df"][kept], 1) < 0.01


@designs
def test_adjusted_variance_given_edgers_global_scale(reference, design):
    def of(name):
        return reference[f"{design}__{name}"]

    # Dividing the counts by the scale divides the means and the deviance by it too.
    counts, scale = reference["matrix"] / of("v4_ave_ql"), of("v4_ave_ql")
    scaled = tables({**reference, "matrix": counts}, design)
    trend, kept = np.full(counts.shape[1], of("v4_dispersion")), reference["kept"]
    fit = fit_quasi(counts, scaled, trend, adjusted=True)
    assert gap(scale * fit.variances[kept], of("v4_s2")[kept], 0.99) < 0.015
    assert gap(fit.df[kept], of("v4_df_adj")[kept], 0.99) < 0.015


@designs
def test_shrinkage(reference, design):
    def of(name):
        return reference[f"{design}__{name}"]

    squeezed = squeeze_variances(of("v4_s2"), of("v4_df_adj"), reference["ave_log_cpm_default"])
    assert gap(squeezed.posterior, of("v4_s2_post"), 0.5) < 0.012
    assert gap(squeezed.posterior, of("v4_s2_post"), 0.99) < 0.06
    assert squeezed.prior_df == pytest.approx(of("v4_df_prior"), rel=0.1)
    variances = of("ql_deviance") / np.maximum(of("ql_df"), 1)
    by_moments = moment_prior_df(variances, of("ql_df"), of("ave_log_cpm"))
    assert by_moments == pytest.approx(of("ql_df_prior"), rel=1e-5)


@designs
def test_common_trended_and_tagwise(reference, design):
    found = estimate_dispersion(
        reference["matrix"], reference["lib_size"], method="tagwise", groups=reference[design]
    )
    assert found.common == pytest.approx(reference[f"{design}__common"], rel=1e-3)
    assert np.ptp(found.abundance - reference[f"{design}__ave_log_cpm"]) < 1e-4
    assert found.prior_df == pytest.approx(reference[f"{design}__prior_df"], rel=0.05)
    assert gap(found.trend, reference[f"{design}__trended"], 0.5) < 0.012
    assert gap(found.trend, reference[f"{design}__trended"], 0.99) < 0.09
    tagwise = np.maximum(reference[f"{design}__tagwise"], MIN_DISPERSION)
    assert gap(found.values, tagwise, 0.5) < 0.005
    assert gap(found.values, tagwise, 0.95) < 0.12


def test_quasi_likelihood(reference):
    found = estimate_dispersion(reference["matrix"], reference["lib_size"])
    assert gap(found.values, reference["recipe__dispersion"], 0.5) < 0.012
    assert gap(found.values, reference["recipe__dispersion"], 0.99) < 0.11
    assert found.prior_df == pytest.approx(reference["recipe__df_prior"], rel=0.01)
