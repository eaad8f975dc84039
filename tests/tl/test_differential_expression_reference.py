"""Against edgeR 3.40.2, on the experiments of tests/data/make_edger_differential.py.

That release doesn't adjust deviances for small counts, so p-values agree closely but not exactly.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scnbmf_tl as snb
from scnbmf_tl._core.nb.differential import Hypothesis, build_model_matrix, f_tests, glm
from scnbmf_tl._core.nb.model.family import Family


def read(name):
    with np.load(Path(__file__).parents[1] / "data/edger_differential.npz") as file:
        return {key.split("__")[1]: file[key] for key in file if key.startswith(name)}


@pytest.fixture(scope="module", params=["paired", "levels", "dose"])
def compared(request):
    edger = read(request.param)
    adata = AnnData(edger["counts"])
    for key in (key for key in edger if key.startswith("obs_")):
        adata.obs[key.removeprefix("obs_")] = edger[key]
    snb.tl.differential_expression(
        adata,
        "condition",
        reference=None if request.param == "dose" else "a",
        covariate_keys=adata.obs.columns.drop("condition"),
    )
    theirs = pd.DataFrame({key: edger[key] for key in ("logFC", "logCPM", "PValue", "FDR")})
    theirs["gene"] = edger["gene"].astype(str)
    theirs["condition"] = [level or "condition" for level in edger["level"]]
    both = snb.get.differential_expression(adata).merge(theirs, how="outer")
    return adata, edger, both


def test_the_same_genes_and_library_sizes(compared):
    adata, edger, both = compared
    assert both.notna().all(axis=None)
    assert both["gene"].nunique() < adata.n_vars
    samples = adata.uns["differential_expression"]["samples"].set_index("sample")
    np.testing.assert_allclose(samples["library_size"][adata.obs_names], edger["library_size"])


def test_fold_changes_and_abundances(compared):
    *_, both = compared
    np.testing.assert_allclose(both["log2_fold_change"], both["logFC"], atol=0.01)
    np.testing.assert_allclose(both["log2_cpm"], both["logCPM"], atol=0.01)


def test_p_values_and_discoveries(compared):
    *_, both = compared
    ours, theirs = (-np.log10(both[name].to_numpy(float)) for name in ("p_value", "PValue"))
    assert np.quantile(np.abs(ours - theirs) / (1 + theirs), 0.99) < 0.1
    found, found_by_edger = both["p_adjusted"] < 0.05, both["FDR"] < 0.05
    assert (found & found_by_edger).sum() > 0.9 * (found | found_by_edger).sum() > 20


def test_trend_and_deviance():
    edger = read("paired")
    counts, sizes = edger["counts"][:, edger["gene"]] * 1.0, edger["library_size"]
    model = build_model_matrix(12, [edger["obs_donor"], edger["obs_condition"]], [])
    null = build_model_matrix(12, [edger["obs_donor"]], [])
    tests = f_tests(counts, sizes, model, [Hypothesis(null, edger["obs_condition"] == "b")])
    np.testing.assert_allclose(tests.dispersions, edger["trend"], rtol=0.04)
    means = np.exp(glm.fit_log_means(counts, np.log(sizes)[:, None], model, edger["trend"]))
    deviance = Family(edger["trend"].astype(float)).deviance(counts, means).sum(axis=0)
    np.testing.assert_allclose(deviance, edger["deviance"], atol=0.005)
