"""The plots and the report of a fit with batches, and of a projection."""

import re

import numpy as np
import pytest
from scipy import sparse

import scnbmf_tl as snb


@pytest.fixture(scope="module")
def _mapped(_fitted, _simulated):
    """A reference with a map, and its own cells again, in two runs, with a batch effect."""
    reference, query, rng = _fitted.copy(), _simulated.copy(), np.random.default_rng(0)
    reference.obsm["X_umap"] = reference.obsm["X_nbmf"][:, :2].copy()
    query.X = sparse.csr_matrix(rng.poisson(query.X.toarray() * rng.lognormal(0, 0.5, 200)))
    query.obs["run"] = np.tile(["a", "b"], 150)
    snb.tl.transfer_labels(query, reference, "cell_type", batch_key="run")
    return query, reference


@pytest.fixture
def mapped(_mapped):
    return tuple(each.copy() for each in _mapped)


def report_text(adata, folder):
    page = snb.pl.report(adata, folder / "report.html").read_text("utf-8")
    return " ".join(re.sub(r"<[^>]*>", " ", page[: page.index("<script")]).split())


def test_bars_show_the_type_in_which_batches_lie_apart(fitted):
    types = fitted.obs["cell_type"]
    is_second = (np.arange(300) % 2 == 1) & (types != "type_1")
    fitted.obs["run"] = np.where(is_second, "b", "a")
    fitted.obsm["X_nbmf"][is_second & (types == "type_0")] += 100
    with pytest.raises(ValueError, match="no batches"):
        snb.pl.batch_mixing(fitted)
    panel = snb.pl.batch_mixing(fitted, "run", "cell_type", show=False)
    names = [label.get_text().split()[0] for label in panel.get_yticklabels()]
    bars = dict(zip(names, panel.containers[-1].datavalues, strict=True))
    assert bars["type_0"] == 0
    assert np.isnan(bars["type_1"])
    assert min(bars["type_2"], bars["type_3"]) > 0.9


def test_a_projection_shows_both_sets_and_marks_the_unknown(mapped, tmp_path):
    query, reference = mapped
    query.obs.loc[query.obs_names[:7], "cell_type_predicted"] = "unknown"
    is_unknown = (query.obs["cell_type_predicted"] == "unknown").to_numpy()
    snb.io.write_model(reference, tmp_path / "model.h5ad", labels=["cell_type"])
    for given, color in [(reference, None), (tmp_path / "model.h5ad", "cell_type_confidence")]:
        drawn = snb.pl.projection(query, given, color, show=False).collections
        places = query.obsm["X_nbmf_umap"]
        expected = reference.obsm["X_umap"], places[~is_unknown], places[is_unknown]
        for dots, own in zip([drawn[0], drawn[1], drawn[-1]], expected, strict=True):
            np.testing.assert_allclose(np.sort(dots.get_offsets(), axis=0), np.sort(own, axis=0))
    del reference.obsm["X_umap"]
    with pytest.raises(KeyError, match=r"sc\.tl\.umap"):
        snb.pl.projection(query, reference)
    reference.uns["nbmf"]["fit_id"] = "another"
    with pytest.raises(ValueError, match="wasn't projected onto this reference"):
        snb.pl.projection(query, reference)


def test_a_projection_is_reported_with_its_own_batches_and_labels(mapped, tmp_path):
    query, _ = mapped
    text = report_text(query, tmp_path)
    assert "corrected between the reference and the 2 batches of these data" in text
    assert "counterparts in another batch" not in text
    score = snb.metrics.integration_scores(query, "run", "cell_type")["mixing"]
    assert f"mixing is {score:.2f}" in text
    assert f"{(query.obs['cell_type_predicted'] != 'unknown').sum()} were given a label" in text
    assert "not drawn" not in text
    for plot in (snb.pl.convergence, snb.pl.deviance_explained):
        assert "reference" in plot(query, show=False).get_title()


def test_the_report_says_when_there_was_nothing_to_correct(counts, tmp_path):
    counts.obs["run"] = np.tile(["a", "b"], 150)
    snb.tl.nbmf(counts, 4, batch_key="run")
    text = report_text(counts, tmp_path)
    assert "no sign of a batch effect between the 2 groups of run" in text
    assert not re.search("(Batches|Differences) were corrected", text)
    assert snb.pl.batch_mixing(counts, show=False).get_legend().texts[0].get_text()[:4] == "run:"
