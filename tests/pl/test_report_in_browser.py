"""The report as its reader meets it. What a page shows is checked against the full data."""

import base64
import io
import re
import shutil
from xml.etree import ElementTree

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from planted import plant
from report_reader import Reader
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import scnbmf_tl as snb
from scnbmf_tl._adata.results import read_fit

QUIET = "background-networking", "component-update", "sync", "quic"
HOSTILE = "</script><img src=x onerror=alert(1)>"
COLORS = ["#aa0000", "#00aa00", "#0000aa"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs `chromium` on PATH")
    switches = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=switches)


@pytest.fixture
def show(browser, tmp_path):
    """Open a report, and fail afterwards if it raised an error or asked for any other file."""
    page, troubles = browser.new_page(offline=True, has_touch=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or troubles.append(sent.url))
    yield lambda adata, **keywords: Reader(page).open(
        snb.pl.report(adata, tmp_path / "report.html", **keywords)
    )
    page.close()
    assert not troubles


@pytest.fixture(scope="module")
def _blood():
    """Too many values to be held whole. Deep cells use a little of the monocytes' programme."""
    rng = np.random.default_rng(0)
    types = np.repeat([0, 1, 2], [500, 1100, 400])
    usages = np.array([[20, 0, 2.5], [0, 2, 0], [0, 0, 2]])[types] * rng.gamma(8, 1 / 8, (2000, 3))
    loadings = 0.01 + rng.gamma(2, 1, 300) * (np.arange(300) // 100 == np.arange(3)[:, None])
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(usages @ loadings), dtype=np.float32))
    adata.obs_names, adata.var_names = "c" + adata.obs_names, "g" + adata.var_names
    adata.obs["donor"] = pd.Categorical(rng.choice(["x", "y"], 2000))
    adata.obs["cell_type"] = pd.Categorical.from_codes(types, ["CD34", "T", "Mono"])
    adata.uns["cell_type_colors"] = COLORS
    adata.obsm["X_umap"] = rng.normal(size=(2000, 2)) + 8 * np.eye(3)[types, :2]
    snb.tl.nmf(adata, 3, loss="kl")
    snb.tl.biclusters(adata, "nmf")
    return adata


@pytest.fixture
def blood(_blood):
    return _blood.copy()


@pytest.fixture
def small():
    planted = plant(40, 80, 3, depth=5000, dispersion=0)
    adata = ad.AnnData(planted.X.toarray() + 1, planted.obs)
    adata.obs_names = "s" + adata.obs_names
    adata.var_names = ["=SUM(A1)", HOSTILE, 'a,"b"', *"g" + adata.var_names[3:]]
    return adata


@pytest.fixture
def surveyed(small):
    snb.tl.consensus_rank(small, [2, 3, 4], n_runs=6, n_permutations=0)
    return small


def shares_of(adata):
    usages = adata.obsm["X_nmf"]
    return pd.DataFrame(usages / usages.sum(axis=1, keepdims=True), adata.obs_names)


def monocyte_programme(blood):
    return int(blood.obsm["X_nmf"][-1].argmax())


def members_of(adata, factor, kind):
    table = snb.get.biclusters(adata, "nmf")
    return set(table["name"][(table["factor"] == factor) & (table["kind"] == kind)])


def picture_in(image):
    return imread(io.BytesIO(base64.b64decode(image.get_attribute("xlink:href").split(",")[1])))


def colors_in(pixels):
    return pd.Series([to_hex(color) for color in pixels.reshape(-1, 4)])


def test_a_programmes_share_in_each_type_counts_every_cell(show, blood):
    reader, factor = show(blood), monocyte_programme(blood)
    expected = shares_of(blood).groupby(blood.obs["cell_type"], observed=True).mean().T
    assert_allclose(reader.grid("overview").fillna(0), 100 * expected, atol=0.51)
    assert_allclose(reader.download("download-overview"), expected, atol=1e-4)
    assert reader.table("programmes")["Highest mean share in"].iloc[factor].startswith("Mono")
    reader.choose("grouping", "donor")
    expected = shares_of(blood).groupby(blood.obs["donor"], observed=True).mean().T
    assert_allclose(reader.grid("overview"), 100 * expected, atol=0.51)


@pytest.mark.parametrize("kept", [None, 300])
def test_a_heatmaps_subsample_has_the_make_up_of_all_members(show, blood, kept):
    reader, factor = show(blood), monocyte_programme(blood)
    reader.choose("factor", factor)
    if kept:
        reader.part("cells-slider").fill(str(kept))
    members = reader.names("cells-list")
    assert kept or set(members) == members_of(blood, factor, "sample")
    make_up = blood.obs["cell_type"][members].value_counts(normalize=True)
    assert f"{make_up['Mono']:.0%} Mono" in reader.text("about")

    note = reader.sentence("heatmap")
    n_inside, n_outside = map(int, re.findall(r"even subsample of (\d+)", note))
    strip = colors_in(picture_in(reader.part("heatmap").locator(".tracks image").first)[0])
    inside = strip[: len(strip) * n_inside // (n_inside + n_outside)]
    assert n_inside >= 30
    assert (inside == COLORS[2]).mean() == pytest.approx(make_up["Mono"], abs=0.08)


def test_unstable_and_one_cell_programmes_are_marked(show, blood):
    blood.uns["nmf"]["factor_stability"] = np.array([0.99, 0.43, 0.95])
    blood.obsm["X_nmf"][:, 0] += 100
    blood.obsm["X_nmf"][:, 2] = [1e6, *np.ones(1999)]
    reader = show(blood)
    marks = ["0.99", "0.43unstable", "0.95very few cells"]
    assert reader.table("programmes")["Stability"].tolist() == marks
    assert "disagree on programme 1," in reader.text("trust")
    assert "Very few cells use programme 2" in reader.text("trust")
    assert reader.written("overview", "rows")[1].startswith("1 (unstable)")


def test_the_slider_starts_at_the_selection_and_cuts_within_it(show, blood):
    reader, factor = show(blood), monocyte_programme(blood)
    reader.choose("factor", factor)
    stored = members_of(blood, factor, "gene")
    markers = snb.get.top_genes(blood, n_genes=300)[factor].tolist()
    ranked = [gene for gene in markers if gene in stored]
    assert reader.names("genes-list") == ranked
    assert reader.part("genes-slider").input_value() == str(len(stored))
    reader.part("genes-slider").press("ArrowLeft")
    assert reader.names("genes-list") == ranked[:-1]

    reader.part("genes-number").fill("50")
    reader.part("genes-number").press("Enter")
    assert reader.chosen("genes-rule") == "The stored rule: Kim and Park"
    assert reader.names("genes-list") == reader.written("heatmap", "rows") == ranked[:50]
    assert len(ranked) > 50

    # The named markers, the selection and both downloads follow one ranking.
    assert ", ".join(markers[:9]) in reader.text("about")
    ranks = reader.download("download-genes")["marker_rank"]
    assert ranks.to_dict() == {gene: markers.index(gene) + 1 for gene in ranked[:50]}
    assert reader.download("download-markers").loc[factor, "gene"].tolist()[:99] == markers[:99]
    reader.part("reset").click()
    assert reader.names("genes-list") == ranked


def test_thresholds_pick_what_the_python_call_picks(show, small):
    snb.tl.nmf(small, 3, scale_genes=True)
    snb.tl.biclusters(small, "nmf", gene_threshold=0.37)
    reader = show(small)
    reader.choose("factor", 1)
    assert reader.chosen("genes-rule") == "The stored rule: threshold of 37%"
    assert set(reader.names("genes-list")) == members_of(small, 1, "gene")
    for side in ("genes", "cells"):
        reader.choose(f"{side}-rule", "Weight above a threshold")
    for gene, sample in ((100, 100), (70, 20), (0, 55)):
        reader.part("genes-slider").fill(str(gene))
        reader.part("cells-slider").fill(str(sample))
        snb.tl.biclusters(small, "nmf", gene_threshold=gene / 100, sample_threshold=sample / 100)
        assert set(reader.names("genes-list")) == members_of(small, 1, "gene")
        assert set(reader.names("cells-list")) == members_of(small, 1, "sample")
    values = reader.download("download-values")
    assert_allclose(values, small[values.columns, values.index.str.lstrip("'")].X.T)
    samples = reader.download("download-members")
    assert_allclose(samples["share"], shares_of(small)[1][samples.index], atol=2e-3)
    assert samples["cell_type"].tolist() == small.obs["cell_type"][samples.index].tolist()


def test_an_empty_bicluster_gives_way_to_the_markers_and_says_so(show, blood):
    blood.varm["nmf_biclusters"][:, 0] = False
    reader = show(blood)
    assert reader.names("genes-list") == snb.get.top_genes(blood, n_genes=50)[0].tolist()
    assert "Kim and Park (picks none)" in reader.text("genes-rule")


def test_exports_record_the_choices_and_a_reload_keeps_them(show, blood):
    reader = show(blood)
    reader.choose("factor", 2)
    reader.choose("grouping", "donor")
    reader.choose("genes-rule", "Weight above a threshold")
    for threshold in (30, 60):
        reader.part("genes-slider").fill(str(threshold))
        name, path = reader.save("download-genes")
        assert name == f"nmf_programme2_genes_threshold{threshold}.csv"
        assert f"at least {threshold}%" in pd.read_csv(path)["chosen_by"][0]
        assert f"at least {threshold}%" in reader.sentence("heatmap")
    genes = reader.names("genes-list")
    reader.open_tab("Settings")
    reader.reload()
    assert reader.page.locator("#settings").is_visible()
    reader.open_tab("Programmes")
    assert (reader.names("genes-list"), reader.chosen("grouping")) == (genes, "donor")


def test_every_figure_saves_with_its_title_and_key_and_prints_so(show, blood):
    reader = show(blood)
    figures = reader.page.locator("section:visible figure:visible").all()
    assert len(figures) == 5
    for figure in figures:
        texts = figure.locator(".title text, .key text").all_text_contents()
        saved = ElementTree.parse(reader.save(figure.get_by_text("SVG"))[1])
        assert len(texts) > 3
        assert set(texts) <= set(saved.getroot().itertext())

    def key_colors(png):
        """The map's key lies in its last lines, below every point."""
        pixels = np.atleast_3d(imread(png))[..., :3]
        lines = (255 * pixels[-len(pixels) // 10 :]).round().astype(int).reshape(-1, 3)
        return {"#{:02x}{:02x}{:02x}".format(*color) for color in np.unique(lines, axis=0)}

    name, path = reader.save(reader.part("points").get_by_text("PNG"))
    assert name == "nmf_cell_type_UMAP.png"
    assert_array_equal(imread(path, "png")[0, 0], 1)
    assert set(COLORS) <= key_colors(io.BytesIO(path.read_bytes()))
    reader.page.emulate_media(media="print")
    printed = reader.part("points").locator(".sheet").screenshot()
    assert set(COLORS) <= key_colors(io.BytesIO(printed))
    assert not reader.part("download-genes").is_visible()


def test_classes_are_explained_and_compared_with_the_diagnosis(show, surveyed):
    reader, entry = show(surveyed), surveyed.uns["consensus_rank"]
    assert reader.tabs == ["Classes", "Settings"]
    assert f"The suggestion is {entry['suggested_rank']} classes" in reader.text("findings")
    summary = reader.table("summary")
    assert summary["Verdict"][str(entry["suggested_rank"])] == "Suggested"
    assert_allclose(summary["Agreement"].astype(float), entry["summary"]["cophenetic"], atol=6e-4)
    for rank in (2, 3, 4):
        reader.part("summary").get_by_role("button", name=str(rank)).click()
        classes = surveyed.obs[f"consensus_rank_k{rank}"]
        expected = pd.crosstab(classes, surveyed.obs["cell_type"])
        assert_array_equal(reader.grid("cross").fillna(0), expected)
        lists = [set(reader.names(each)) for each in reader.part("members").locator(".names").all()]
        assert lists == [set(group.index) for _, group in classes.groupby(classes, observed=True)]
        assert reader.part("factor").locator("option").count() == rank
    assert_array_equal(reader.download("download-cross"), expected)
    samples = reader.download("download-cells")
    assert samples["class"].tolist() == classes.astype(int).tolist()
    assert samples["cell_type"].tolist() == surveyed.obs["cell_type"].tolist()
    assert_allclose(samples["confidence"], surveyed.obs["consensus_rank_k4_confidence"], atol=1e-5)

    order = reader.written("consensus", "rows")
    together = snb.get.consensus_matrix(surveyed, 4)
    at = surveyed.obs_names.get_indexer(order)
    together = np.asarray(together)[np.ix_(at, at)]
    pixels = picture_in(reader.part("consensus").locator(".plot > image"))
    centres = ((np.arange(40) + 0.5) * len(pixels) / 40).astype(int)
    assert (
        np.corrcoef(pixels[np.ix_(centres, centres)][..., 1].ravel(), together.ravel())[0, 1]
        < -0.98
    )


def test_a_gene_or_a_type_leads_to_its_factor(show, fitted):
    fitted.obsm["X_nbmf_umap"] = fitted.obsm["true_factors"][:, :2]
    fitted.var["feature_name"] = "Sym" + fitted.var_names
    reader, types = show(fitted, annotate=["cell_type", "true_offset"]), fitted.obs["cell_type"]
    tops = [snb.get.top_genes(fitted, n_genes=15, direction=way) for way in ("up", "down")]
    labels = [f"{factor}: {', '.join(tops[0][factor][:3])}" for factor in range(4)]
    assert reader.part("factor").locator("option").all_text_contents() == labels
    assert set(reader.written("points", "labels")) == set(types)
    assert reader.chosen("map") == "UMAP of the factors"
    assert "X_nbmf" not in reader.page.inner_text("body")

    for query in (tops[0][2][0].lower(), tops[0][2][0].removeprefix("Sym")):
        reader.choose("factor", 0)
        reader.part("search").fill(query)
        reader.part("found").locator("li").first.get_by_text("Factor 2 (marker no. 1)").click()
        assert reader.written("genes", "names") == [*tops[0][2], *tops[1][2]]
    factors = pd.DataFrame(read_fit(fitted, "nbmf", ["nbmf"]).factors, fitted.obs_names)
    means = ((factors - factors.mean()) / factors.std(ddof=0)).groupby(types, observed=True).mean()
    assert_allclose(reader.download("download-overview"), means.T, atol=1e-3)
    reader.part("search").fill(types.iloc[0])
    best = reader.part("found").get_by_role("button").first.text_content()
    assert best.startswith(f"Factor {means.loc[types.iloc[0]].idxmax()} ")
    reader.part("search").fill("no such gene")
    assert reader.text("found") == "No gene or group has that name."
    name, path = reader.save(reader.page.locator(".picture button").first)
    assert name == "nbmf_Did-the-fit-settle.png"
    assert imread(io.BytesIO(path.read_bytes())).shape[1] > 600


@pytest.mark.parametrize("is_touch", [False, True])
def test_a_tooltip_at_the_edge_is_whole_and_has_the_value(show, small, is_touch):
    snb.tl.nmf(small, 3)
    reader = show(small)
    page = reader.page
    reader.resize(380, 600)
    image = reader.part("heatmap").locator(".plot > image")
    image.evaluate("image => image.scrollIntoView({block: 'end'})")
    box = image.bounding_box()
    corner = box["x"] + box["width"] - 3, box["y"] + box["height"] - 4
    (page.touchscreen.tap if is_touch else page.mouse.move)(*corner)
    tip = page.locator("#tooltip").bounding_box()
    assert corner[1] > 590
    assert 0 <= tip["x"] <= 380 - tip["width"]
    assert 0 <= tip["y"] <= 600 - tip["height"]
    value, sample, *_ = page.text_content("#tooltip").splitlines()
    gene = reader.names("genes-list")[-1]
    assert value == f"{gene} = {small[sample, gene].X.item():g}"


def test_many_clusters_and_long_names_fit_any_window(show, blood):
    long = "effector memory CD8-positive, alpha-beta T cell of the lamina propria, subset "
    blood.obs["leiden"] = pd.Categorical([f"{long}{cell % 40}" for cell in range(2000)])
    blood.obs[long.replace(" ", "_")] = blood.obs["donor"]
    blood.obs_names, blood.var_names = "x" * 120 + blood.obs_names, "y" * 90 + blood.var_names
    reader = show(blood, title="z" * 200)
    for menu in ("grouping", "coloring", "rows"):
        reader.choose(menu, "leiden")
    keys = (
        reader.part("points")
        .locator(".key rect")
        .evaluate_all("x => x.map(y => y.getAttribute('fill'))")
    )
    assert len(set(keys)) == 40
    assert len(set(reader.written("overview", "columns"))) == 40
    assert_array_equal(
        reader.grid("cross"), pd.crosstab(blood.obs["leiden"], blood.obs["cell_type"])
    )
    for width in (1280, 1000, 700, 340):
        reader.resize(width, 700)
        assert (reader.overflow(), reader.clipped()) == (0, [])


def test_a_fit_that_stopped_early_and_cautions_are_banners(show, small):
    with pytest.warns(ConvergenceWarning):
        snb.tl.nmf(small, 3, max_iter=1)
    reader = show(small, cautions=["Two samples have one name."])
    first, second = reader.page.locator(".caution:visible").all_inner_texts()
    assert first == "Two samples have one name."
    assert second.startswith("The fit did not converge")
    assert "converged" not in reader.text("trust")


def test_names_stay_text(show, small):
    small.obs[HOSTILE] = [HOSTILE, "b"] * 20
    snb.tl.nmf(small, 1, key_added='<b a=">')
    reader = show(small, title=HOSTILE, notes={HOSTILE: HOSTILE}, cautions=[HOSTILE])
    reader.part("genes-slider").fill("80")
    assert HOSTILE in reader.names("genes-list")
    assert HOSTILE in reader.written("heatmap", "key")
    assert reader.page.inner_text("h1") == HOSTILE
    assert reader.page.locator("img, nav b").count() == 0
    assert {"'=SUM(A1)", HOSTILE, 'a,"b"'} <= set(reader.download("download-genes").index)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_genes_of_one_name_stay_apart(show, small):
    snb.tl.nmf(small, 2)
    ranking = small.var_names.get_indexer(snb.get.top_genes(small, n_genes=50)[0])
    small.var_names = ["same"] * 80
    values = show(small).download("download-values")
    assert_allclose(values, small[values.columns].X[:, ranking].T)


def test_results_are_shown_without_the_matrix(show, fitted):
    snb.tl.nmf(fitted, 2, n_runs=2, combine="all")
    del fitted.X
    reader = show(fitted)
    assert reader.page.locator(".picture img").count() == 3
    reader.open_tab("Programmes")
    assert "There is no heatmap" in reader.text("no-heatmap")
    assert len(reader.table("programmes")) == 2
    assert reader.part("download-values").is_disabled()


def test_cells_that_a_concat_added_are_left_out(show, fitted, counts):
    snb.tl.consensus_rank(fitted, [2], n_runs=6, n_permutations=0)
    snb.tl.nmf(fitted, 3)
    snb.tl.biclusters(fitted, "nmf")
    added = counts[:25].copy()
    added.obs_names = "new" + added.obs_names
    joined = ad.concat([added, fitted], join="outer", merge="first", uns_merge="first")

    def read(adata):
        reader, seen = show(adata), []
        for tab in ("Factors", "Classes", "Programmes"):
            reader.open_tab(tab)
            seen.append(reader.grid("overview").fillna(0).to_numpy().tolist())
        return reader, [*seen, reader.names("cells-list"), reader.sentence("heatmap")]

    expected = read(fitted)[1]
    reader, seen = read(joined)
    assert seen == expected
    assert "leaves out 25 cells" in reader.text("trust")
    assert reader.download("download-cells")["largest programme"][:25].isna().all()


def test_differential_expression_matches_its_table(show, counts):
    counts.obs["donor"] = pd.Categorical(np.arange(300) % 6).rename_categories(str)
    counts.obs["treated"] = np.where(np.arange(300) % 6 < 3, "drug", "none")
    counts.obs["kind"] = np.repeat(["common", "second", "rare"], [180, 108, 12])
    counts.X = counts.X.toarray()
    counts.X[np.ix_(counts.obs["treated"] == "drug", np.arange(20))] *= 5
    counts.X[np.ix_(counts.obs["treated"] == "none", np.arange(20, 30))] *= 5
    counts.var["symbol"] = "Sym" + counts.var_names
    with pytest.warns(UserWarning, match="rare"):
        snb.tl.differential_expression(
            counts, "treated", sample_key="donor", reference="none", groupby="kind"
        )
    reader = show(counts, gene_symbols="symbol")
    genes = snb.get.differential_expression(counts, gene_symbols="symbol")
    assert "1 comparison couldn't be made" in reader.text("trust")
    for rate in (0.01, 0.05):
        reader.choose("rate", f"{rate:.0%}")
        found, table = genes[genes["p_adjusted"] < rate], reader.table("comparisons")
        expected = pd.crosstab(found["group"], found["log2_fold_change"] > 0)
        assert_array_equal(table.loc[expected.index, ["Down", "Up"]].astype(int), expected)
    assert f"found in {found['gene'].nunique()} genes" in reader.text("findings")
    assert table.loc["common", "Replicates"] == "3 and 3"
    assert table.loc["rare", "Genes tested"].startswith("None: no replicates")

    reader.choose("comparison", "second: drug against none")
    up = found.query("group == 'second' and log2_fold_change > 0")["gene"].tolist()
    assert reader.table("up").index.tolist() == up[:15]
    assert reader.written("volcano", "labels")[0] == up[0]
    saved, measures = reader.download("download-all"), ["log2_fold_change", "p_value", "p_adjusted"]
    assert saved["gene_id"].tolist() == genes["var_name"].tolist()
    assert_allclose(saved[measures], genes[measures], rtol=1e-3)
    reader.part("search").fill(up[3].lower())
    changes = reader.table("across")["log2 fold change"].astype(float)
    assert_allclose(changes, genes[genes["gene"] == up[3]]["log2_fold_change"], atol=0.051)


def test_batches_show_their_correction_and_where_they_lie(show, fitted):
    fitted.obs["run"], fitted.obs["study"] = np.arange(300) % 3, np.repeat(["a", "b"], 150)
    fitted.uns["nbmf"]["params"]["batch_key"] = ["run", "study"]
    fitted.uns["nbmf"]["batches"] = pd.DataFrame(
        {
            "column": "run",
            "level": ["0", "1", "2"],
            "n_cells": 100,
            "n_matched": [90, 60, 0],
            "linked": [True, True, False],
            "correction": [0.12, 0.34, 0],
        }
    )
    reader = show(fitted)
    assert "Batches were corrected, going by run and study" in reader.text("trust")
    reader.open_tab("Batches")
    assert "from the 50% of cells" in reader.text("findings")
    assert "by batch 2." in reader.page.locator(".caution:visible").inner_text()
    assert reader.table("batches")["Correction"].tolist() == ["0.12", "0.34", "0.00"]
    assert reader.written("points", "key") == ["run", "0", "1", "2"]
    assert set(reader.written("points", "labels")) == set(fitted.obs["cell_type"])
    assert_array_equal(
        reader.grid("cross"), pd.crosstab(fitted.obs["cell_type"], fitted.obs["run"])
    )


def test_transferred_labels_show_their_confidence_and_the_unknown(show, fitted):
    types = fitted.obs["cell_type"].astype(str)
    labels = types.mask(types == types.iloc[0], "unknown")
    confidence = pd.Series(np.random.default_rng(0).uniform(0.8, 1, 300), fitted.obs_names)
    confidence[labels == (doubtful := labels[labels != "unknown"].iloc[0])] -= 0.4
    columns = {"kind_predicted": pd.Categorical(labels), "kind_confidence": confidence}
    fitted.obs = fitted.obs.assign(**columns)
    fitted.obsm["X_nbmf_umap"] = fitted.obsm["true_factors"][:, :2]
    fitted.uns["nbmf"]["projected"] = True
    fitted.uns["nbmf"]["slots"]["obsm"].append("X_nbmf_umap")
    fitted.uns["kind_transfer"] = {
        "method": "transfer_labels",
        "format_version": 1,
        "slots": {"obs": list(columns)},
    }
    reader = show(fitted)
    assert reader.tabs == ["Labels", "Factors", "Settings"]
    assert f"fits {(labels == 'unknown').sum()} cells" in reader.text("findings")
    assert f"below 0.7 for {doubtful}," in reader.text("trust")
    table = reader.table("labels").sort_index()
    assert table["Cells"].astype(int).to_dict() == labels.value_counts().to_dict()
    medians = confidence.groupby(labels).median()
    assert_allclose(table["Median confidence"].astype(float), medians, atol=0.0051)
    assert reader.chosen("map") == "The reference's UMAP"
    assert_array_equal(reader.grid("cross").fillna(0), pd.crosstab(labels, types))
    assert_allclose(reader.download("download-cells")["kind_confidence"], confidence, atol=1e-6)


def test_fifty_thousand_cells_stay_small_and_complete(show, fitted, tmp_path):
    # Noise in every slot is the case that compresses worst.
    rng, n_cells = np.random.default_rng(0), 50_000
    seed = snb.tl.nmf(ad.AnnData(rng.random((40, 400), np.float32)), 30, tol=0.1, copy=True)
    barcodes = ["".join(letters) + "-1" for letters in rng.choice([*"ACGT"], (n_cells, 20))]
    obs = seed.obs.iloc[rng.integers(40, size=n_cells)].set_axis(barcodes)
    for column in range(8):
        obs[f"group{column}"] = pd.Categorical(rng.integers(30, size=n_cells))
    obsm = {"X_nmf": rng.random((n_cells, 30), np.float32), "X_umap": rng.random((n_cells, 2))}
    values = rng.random((n_cells, 400), np.float32)
    adata = ad.AnnData(values, obs, seed.var, seed.uns, obsm=obsm, varm=dict(seed.varm))
    reader = show(adata)
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert "with all 50,000 cells" in reader.sentence("points")
    assert sorted(reader.names("members")) == sorted(barcodes)
    reader.choose("cells-rule", "Weight above a threshold")
    usage = adata.obsm["X_nmf"][:, 0]
    assert set(reader.names("cells-list")) == set(adata.obs_names[usage >= 0.5 * usage.max()])
