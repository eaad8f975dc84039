"""The report as a file, and as its reader meets it: by clicking in Chromium."""

import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import scnbmf_tl as snb

QUIET = "background-networking", "component-update", "sync", "quic"
HOSTILE = "</script><img src=x onerror=alert(1)>"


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
    page, troubles = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or troubles.append(sent.url))

    def open_report(adata, **keywords):
        page.goto(snb.pl.report(adata, tmp_path / "report.html", **keywords).as_uri())
        page.wait_for_selector("#loading", state="detached")
        return page

    yield open_report
    page.close()
    assert not troubles


@pytest.fixture
def small(counts):
    adata = ad.AnnData(counts[:40, :80].X.toarray() + 1, counts.obs[:40].copy())
    adata.var_names = ["=SUM(A1)", HOSTILE, 'a,"b"', *counts.var_names[3:80]]
    return adata


def part(page, name):
    return page.locator(f'section:visible [data-part="{name}"]')


def pick(page, name, position):
    part(page, name).locator("button").nth(position).click()


def pixels(page, name):
    return part(page, name).evaluate("canvas => canvas.toDataURL()")


def listed(holder):
    lines = "".join(holder.locator("pre").all_text_contents()).splitlines()
    return [line.split("  ")[-1] for line in lines]


def download(page, name):
    with page.expect_download() as started:
        part(page, name).click()
    return pd.read_csv(started.value.path())


def test_a_rank_shows_its_map_curve_and_members(show, small):
    snb.tl.consensus_rank(small, [2, 3, 4], n_runs=6, n_permutations=0)
    page, maps = show(small), set()
    assert page.locator("nav button").all_text_contents() == ["consensus_rank", "Parameters"]
    for position, rank in enumerate([2, 3, 4]):
        pick(page, "ranks", position)
        maps.add(pixels(page, "map"))
        clusters = small.obs[f"consensus_rank_k{rank}"]
        lists = part(page, "groups").locator(".names").all()
        expected = [set(group.index) for _, group in clusters.groupby(clusters, observed=True)]
        assert [set(listed(each)) for each in lists] == expected
        assert part(page, "factors").locator("button").count() == rank
    assert len(maps) == 3
    part(page, "curve").locator('[data-rank="3"]').click()
    members = download(page, "download-groups").set_index("sample").loc[small.obs_names]
    assert members["cluster"].tolist() == small.obs["consensus_rank_k3"].astype(int).tolist()
    assert_allclose(members["confidence"], small.obs["consensus_rank_k3_confidence"], atol=0.006)


def test_thresholds_pick_what_the_python_call_picks(show, small):
    snb.tl.nmf(small, 3, scale_genes=True)
    snb.tl.biclusters(small, "nmf", gene_threshold=0.37)
    page, heatmaps = show(small), set()
    pick(page, "factors", 1)

    def check():
        heatmaps.add(pixels(page, "heatmap"))
        members = snb.get.biclusters(small, "nmf").query("factor == 1")
        for kind, group in members.groupby("kind"):
            assert set(listed(part(page, f"{kind}s-list"))) == set(group["name"])
        return set(members["name"])

    stored = check()
    for gene, sample in ((100, 100), (70, 20), (0, 55)):
        part(page, "genes-threshold").fill(str(gene))
        part(page, "samples-threshold").fill(str(sample))
        snb.tl.biclusters(small, "nmf", gene_threshold=gene / 100, sample_threshold=sample / 100)
        names = check()
        assert set(download(page, "download-bicluster")["name"].str.lstrip("'")) == names
    assert len(heatmaps) == 4
    values = download(page, "download-values").set_index("gene")
    assert_allclose(values, small[values.columns, values.index.str.lstrip("'")].X.T)
    part(page, "reset").click()
    assert {*listed(part(page, "genes-list")), *listed(part(page, "samples-list"))} == stored


def test_names_stay_text(show, small):
    small.obs[HOSTILE] = [HOSTILE, "b"] * 20
    snb.tl.nmf(small, 1, key_added="<b>")
    page = show(small, title=HOSTILE, notes={HOSTILE: HOSTILE}, cautions=[HOSTILE])
    part(page, "genes-threshold").fill("0")
    assert HOSTILE in listed(part(page, "genes-list"))
    assert HOSTILE in part(page, "heatmap-legend").inner_text()
    assert page.inner_text("h1") == HOSTILE
    assert page.locator("img, nav b").count() == 0
    assert {"'=SUM(A1)", HOSTILE, 'a,"b"'} <= set(download(page, "download-bicluster")["name"])


def test_nbmf_by_cluster_and_by_factor(show, fitted):
    fitted.obsm["X_umap"] = fitted.obsm["true_factors"][:, :2]
    page = show(fitted, annotate=["cell_type", "true_offset"])
    assert page.locator(".pictures img").count() == 4
    assert len(listed(part(page, "groups"))) == 300
    views = {pixels(page, "points")}
    part(page, "coloring").select_option("true_offset")
    views.add(pixels(page, "points"))
    pick(page, "factors", 2)
    views.add(pixels(page, "points"))
    part(page, "embedding").select_option("Factors 0 and 1")
    assert len(views | {pixels(page, "points")}) == 4
    tops = [snb.get.top_genes(fitted, n_genes=15, direction=way)[2] for way in ("up", "down")]
    shown = part(page, "top-genes").locator(".loading :first-child").all_text_contents()
    assert shown == pd.concat(tops).tolist()
    page.click("text=Parameters")
    assert page.locator("#parameters tr", has_text="n_comps").inner_text().split()[-1] == "4"


def test_results_are_shown_without_the_matrix(show, fitted):
    snb.tl.nmf(fitted, 2, n_runs=2, combine="all")
    del fitted.X
    page = show(fitted)
    assert page.locator(".pictures img").count() == 3
    page.locator("nav button").nth(1).click()
    assert "There is no heatmap" in part(page, "heatmap-caption").inner_text()
    assert part(page, "factors").locator("button").count() == 2
    assert part(page, "download-values").is_disabled()


def test_fifty_thousand_cells_stay_small_and_complete(show, tmp_path):
    # Noise in every slot is the case that compresses worst.
    rng = np.random.default_rng(0)
    seed = snb.tl.nmf(ad.AnnData(rng.random((40, 1500), np.float32)), 30, tol=0.1, copy=True)
    rows = rng.integers(40, size=50_000)
    barcodes = ["".join(letters) + "-1" for letters in rng.choice([*"ACGT"], (50_000, 20))]
    adata = ad.AnnData(
        rng.random((50_000, 1500), np.float32),
        seed.obs.iloc[rows].set_axis(barcodes),
        seed.var,
        seed.uns,
        obsm={"X_nmf": rng.random((50_000, 30), np.float32)},
        varm=dict(seed.varm),
    )
    page = show(adata)
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert "a subsample of 400 samples out of 50,000" in part(page, "heatmap-caption").inner_text()
    assert sorted(listed(part(page, "groups"))) == sorted(barcodes)
    usage = adata.obsm["X_nmf"][:, 0]
    expected = set(adata.obs_names[usage >= 0.5 * usage.max()])
    assert set(listed(part(page, "samples-list"))) == expected


def test_a_saved_fit_gives_the_same_page_and_is_left_alone(small, tmp_path):
    snb.tl.consensus_rank(small, [2, 3], n_runs=6, n_permutations=0)
    small.write_h5ad(tmp_path / "saved.h5ad")
    before = repr(small)
    adatas = small, ad.read_h5ad(tmp_path / "saved.h5ad")
    pages = [snb.pl.report(each, tmp_path / "page.html").read_bytes() for each in adatas]
    assert sorted(pages[0].splitlines()) == sorted(pages[1].splitlines())
    assert repr(small) == before


def test_errors_name_the_remedy(counts, fitted, tmp_path):
    with pytest.raises(KeyError, match=r"Run `scnbmf_tl\.tl\.nbmf`"):
        snb.pl.report(counts, tmp_path / "report.html")
    with pytest.raises(KeyError, match="no column 'age'"):
        snb.pl.report(fitted, tmp_path / "report.html", annotate="age")
    with pytest.raises(FileNotFoundError, match="folder that exists"):
        snb.pl.report(fitted, tmp_path / "absent" / "report.html")
    assert not [*tmp_path.iterdir()]
