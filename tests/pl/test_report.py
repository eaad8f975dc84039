"""The report as a file. `test_report_in_browser.py` has what a reader does with it."""

import html
import re

import anndata as ad
import numpy as np
import pytest
from planted import plant

import scnbmf_tl as snb


@pytest.fixture
def words(tmp_path):
    """Write a report, and return the words that it has before any script runs."""

    def read(adata, **keywords):
        page = snb.pl.report(adata, tmp_path / "report.html", **keywords).read_text("utf-8")
        body = page[page.index("<body>") : page.index("<script")]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

    return read


@pytest.fixture
def bulk():
    planted = plant(40, 80, 3, depth=5000, dispersion=0)
    return ad.AnnData(planted.X.toarray() + 1, planted.obs)


def test_rows_and_factors_go_by_the_users_words(words, bulk):
    snb.tl.nmf(bulk, 3)
    assert "Each of 40 samples is described as a mix of 3 factors" in words(bulk)
    assert "Each of 40 cells is described as a mix of 3 programmes" in words(bulk, unit="cell")
    bulk.X[:, 20:] = 0
    assert "40 cells × 80 genes" in words(bulk)


def test_a_fit_says_whether_it_is_good_and_was_corrected(words, fitted):
    text = words(fitted)
    assert "The fit converged" in text
    assert f"The factors explain {fitted.uns['nbmf']['deviance_explained'].sum():.0%}" in text
    assert "No batches were corrected" in text
    assert "A short bar is no reason to drop a factor" in text
    assert "Number of factors 4 n_comps" in text
    assert "sample" not in text


def test_programmes_say_which_batches_they_allow_for(words, bulk):
    snb.tl.nmf(bulk, 3)
    assert "batches" not in words(bulk)
    bulk.uns["nmf"]["params"]["batch_key"] = ["donor", "study"]
    assert "allows for batches, going by donor and study" in words(bulk)


def test_the_opening_names_the_factor_of_a_type(words):
    types = np.repeat([0, 1, 2], 20)
    values = 1 + 30 * (types[:, None] == np.arange(30) // 10) * np.linspace(2, 1, 30)
    adata = ad.AnnData(values, {"donor": ["a", "b"] * 30, "cell_type": np.array([*"BTN"])[types]})
    snb.tl.nmf(adata, 3)
    text, markers = words(adata), snb.get.top_genes(adata, n_genes=3)
    for label, cell in zip("BTN", (0, 20, 40), strict=True):
        factor = adata.obsm["X_nmf"][cell].argmax()
        assert f"factor {factor} ({', '.join(markers[factor])}) marks {label}" in text


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [("no structure", "shuffled"), ("gradient", "gradient"), ("too few runs", "by chance")],
)
def test_a_survey_says_why_it_suggests_nothing(words, bulk, verdict, reason):
    snb.tl.consensus_rank(bulk, [2, 3], n_runs=6, n_permutations=0)
    del bulk.uns["consensus_rank"]["suggested_rank"]
    bulk.uns["consensus_rank"]["verdict"] = verdict
    assert re.search(rf"No number is suggested, because [^.]*{reason}", words(bulk))


def test_a_saved_fit_gives_the_same_page_and_is_left_alone(bulk, tmp_path):
    snb.tl.consensus_rank(bulk, [2, 3], n_runs=6, n_permutations=0)
    bulk.write_h5ad(tmp_path / "saved.h5ad")
    before = repr(bulk)
    saved = (ad.read_h5ad(tmp_path / "saved.h5ad", backed) for backed in (None, "r"))
    pages = {snb.pl.report(each, tmp_path / "page.html").read_bytes() for each in (bulk, *saved)}
    assert len(pages) == 1
    assert repr(bulk) == before


def test_errors_name_the_remedy(counts, fitted, tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(KeyError, match=r"Run `scnbmf_tl\.tl\.nbmf`"):
        snb.pl.report(counts, path)
    with pytest.raises(KeyError, match=r"pass one of \['nbmf'\]"):
        snb.pl.report(fitted, path, key="other")
    with pytest.raises(KeyError, match="no column 'age'"):
        snb.pl.report(fitted, path, annotate="age")
    with pytest.raises(KeyError, match="no column 'symbol'"):
        snb.pl.report(fitted, path, gene_symbols="symbol")
    with pytest.raises(ValueError, match="`unit`"):
        snb.pl.report(fitted, path, unit="spot")
    with pytest.raises(FileNotFoundError, match="folder that exists"):
        snb.pl.report(fitted, tmp_path / "absent" / "report.html")
    assert not [*tmp_path.iterdir()]
