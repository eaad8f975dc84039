"""Downloads go to a server on loopback. Only the last test, which is opt-in, uses real URLs."""

import gzip
import io
import os
import re
import tarfile

import anndata
import numpy as np
import pandas as pd
import pooch
import pytest
import scanpy as sc
import yaml
from pytest_httpserver import HTTPServer
from scipy import sparse
from werkzeug import Response

from scnbmf_tl.datasets import _download, _registry, available, load
from scnbmf_tl.datasets._entries import default_registry, read_registry

ENTRIES = read_registry(default_registry())
TABLE = gzip.compress(b",T_1,T_2,B_1\nA,1,0,2.5\nNA,0,4,3\n")
TINY = {
    "description": "Three cells",
    "citation": "None",
    "parser": "table",
    "files": ["https://data.invalid/tiny.csv.gz"],
    "obs_from_names": {"cell_type": "^(.+)_"},
    "shape": [3, 2],
    "cell_types": {"T": 2, "B": 1},
    "left_out": ["B"],
}


@pytest.fixture(scope="module")
def loopback():
    with HTTPServer(host="127.0.0.1") as server:
        yield server


@pytest.fixture(autouse=True)
def server(loopback, monkeypatch):
    """Send every download to loopback, whatever host its URL names."""
    fetch = pooch.HTTPDownloader.__call__

    def fetch_from_loopback(self, url, *arguments):
        return fetch(self, loopback.url_for(url.rpartition("/")[2]), *arguments)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", fetch_from_loopback)
    monkeypatch.setattr(_download, "_PAUSE_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    loopback.clear()
    return loopback


@pytest.fixture(autouse=True)
def cache(tmp_path):
    before, sc.settings.datasetdir = sc.settings.datasetdir, tmp_path / "cache"
    yield tmp_path / "cache"
    sc.settings.datasetdir = before


@pytest.fixture
def registry(tmp_path):
    """Write a registry of one entry: the package's or TINY, with some fields changed."""

    def write(name="tiny", **changes):
        fields = yaml.safe_load(default_registry().read_bytes()).get(name, TINY)
        path = tmp_path / "registry.yaml"
        path.write_text(yaml.safe_dump({name: fields | changes}))
        return path

    return write


def serve(server, files):
    for name, content in files.items():
        server.expect_request(f"/{name}").respond_with_data(content)


def put(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def series_matrix(key, field, labels):
    rows = {
        "geo_accession": [f"GSM{index}" for index in range(len(labels))],
        key: list(labels),
        "characteristics_ch1": [f"{field}: {label}" for label in labels.values()],
    }
    lines = ["\t".join([f"!Sample_{k}", *(f'"{v}"' for v in row)]) for k, row in rows.items()]
    return gzip.compress("\n".join(['!Series_title\t"Häl"', "", *lines]).encode())


def assert_same_data(adata, expected):
    assert (sparse.csr_array(adata.X) != sparse.csr_array(expected.X)).nnz == 0
    assert list(adata.obs_names) == list(expected.obs_names)
    assert list(adata.var_names) == list(expected.var_names)
    assert list(adata.obs["cell_type"]) == list(expected.obs["cell_type"])


def test_available_and_the_papers_cell_numbers():
    kept = {
        name: entry.shape[0] - sum(entry.cell_types[label] for label in entry.left_out)
        for name, entry in ENTRIES.items()
    }
    assert kept == {"GSE67835": 420, "GSE73727": 60, "GSE75748": 1018, "golub": 38}
    assert available().keys() == kept.keys()
    with pytest.raises(ValueError, match=r"one of .*GSE67835.* not 'GSE1'"):
        load("GSE1")


def test_a_new_series_takes_only_an_entry(server, cache, registry, capsys):
    serve(server, {"tiny.csv.gz": TABLE})
    adata = load("tiny", registry=registry())
    assert "100%" in capsys.readouterr().err
    assert adata.to_df().to_dict("list") == {"A": [1, 0], "NA": [0, 4]}
    assert list(adata.obs["cell_type"].cat.categories) == ["T"]
    assert adata.uns["dataset"]["description"] == "Three cells"
    assert (cache / "tiny/tiny.csv.gz").read_bytes() == TABLE
    assert load("tiny", all_cells=True, registry=registry()).n_obs == 3
    assert len(server.log) == 1


def test_labels_from_a_series_matrix_by_title(cache, registry):
    labels = series_matrix("title", "cell type", {"B_1": "B", "T_2": "T", "T_1": "T"})
    put(cache / "tiny", {"tiny.csv.gz": TABLE, "tiny_series_matrix.txt.gz": labels})
    path = registry(
        files=[*TINY["files"], "https://data.invalid/tiny_series_matrix.txt.gz"],
        obs_from_names=None,
        obs_from_series_matrix={"cell_type": "cell type"},
    )
    assert list(load("tiny", all_cells=True, registry=path).obs["cell_type"]) == ["T", "T", "B"]


def test_the_parsed_matrix_is_reused_until_its_sources_change(server, cache, registry, monkeypatch):
    put(cache / "tiny", {"tiny.csv.gz": TABLE})
    first = load("tiny", registry=registry())
    with monkeypatch.context() as patch:
        patch.delattr(_registry, "build")
        assert_same_data(load("tiny", registry=registry()), first)
    (stored,) = cache.glob("tiny/.parsed/*")
    stored.write_bytes(b"damaged")
    assert_same_data(load("tiny", registry=registry()), first)
    put(cache / "tiny", {"tiny.csv.gz": gzip.compress(b",T_1,T_2,B_1\nA,77,0,2\nB,0,4,3\n")})
    assert load("tiny", registry=registry()).X[0, 0] == 77
    assert len(list(cache.glob("tiny/.parsed/*"))) == 1
    assert not server.log


def test_loading_works_where_nothing_can_be_stored(cache, registry):
    put(cache / "tiny", {"tiny.csv.gz": TABLE, ".parsed": b"in the way"})
    assert load("tiny", registry=registry()).shape == (2, 2)


BAD_RESPONSES = {
    "404": lambda: Response("Not found", status=404),
    "503": lambda: Response("Busy", status=503),
    "web page": lambda: Response("\n<!DOCTYPE html><html>Try later</html>"),
    "empty": lambda: Response(b""),
    "Connection broken": lambda: Response(
        iter([TABLE[:30]]), headers={"Content-Length": len(TABLE)}
    ),
    "ended before": lambda: Response(TABLE[:-10]),
    "CRC": lambda: Response(TABLE[:-8] + bytes(4) + TABLE[-4:]),
    "1 genes, not 3 x 2": lambda: Response(gzip.compress(b",T_1,T_2,B_1\nA,1,0,2\n")),
    "cell types": lambda: Response(gzip.compress(b",T_1,B_2,B_1\nA,1,0,2\nB,0,4,3\n")),
    "negative": lambda: Response(gzip.compress(b",T_1,T_2,B_1\nA,-1,0,2\nB,0,4,3\n")),
}
PASSING = ("503", "web page", "empty", "Connection broken", "ended before", "CRC")


@pytest.mark.parametrize("cause", BAD_RESPONSES)
def test_a_bad_download_is_not_kept(server, cache, registry, cause):
    server.expect_request("/tiny.csv.gz").respond_with_handler(lambda _: BAD_RESPONSES[cause]())
    with pytest.raises(OSError, match=cause) as raised:
        load("tiny", registry=registry(), progress=False)
    assert TINY["files"][0] in str(raised.value)
    assert str(cache / "tiny") in str(raised.value)
    assert not contents(cache / "tiny")
    assert len(server.log) == (3 if cause in PASSING else 1)
    server.clear()
    serve(server, {"tiny.csv.gz": TABLE})
    assert load("tiny", registry=registry(), progress=False).shape == (2, 2)


@pytest.mark.parametrize("cause", PASSING)
def test_a_passing_failure_is_retried_after_a_pause(server, registry, monkeypatch, cause):
    monkeypatch.setattr(_download, "sleep", (pauses := []).append)
    server.expect_oneshot_request("/tiny.csv.gz").respond_with_response(BAD_RESPONSES[cause]())
    serve(server, {"tiny.csv.gz": TABLE})
    assert load("tiny", registry=registry(), progress=False).shape == (2, 2)
    assert len(pauses) == 1


@pytest.mark.parametrize("content", [TABLE[:-10], b"<html>", gzip.compress(b",T_1\nA,1\n")])
def test_a_users_bad_file_is_reported_and_left_alone(server, cache, registry, content):
    put(cache / "tiny", {"tiny.csv.gz": content})
    with pytest.raises(ValueError, match=r"Delete .* replace .*data\.invalid/tiny\.csv\.gz"):
        load("tiny", registry=registry())
    assert contents(cache / "tiny") == {"tiny.csv.gz": content}
    assert not server.log


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shap": 1}, r"unknown fields \['shap'\]"),
        ({"shape": [4, 2]}, "as many cells"),
        ({"left_out": ["NK"]}, "`left_out` must"),
        ({"parser": "excel"}, "`parser` must be one of"),
        ({"options": {"sep": ","}}, r"`options` has \['sep'\]"),
        ({"obs_from_names": {"cell_type": "T"}}, "one group"),
        ({"obs_from_names": None}, "source for `cell_type`"),
    ],
)
def test_a_bad_entry_is_refused_before_any_download(server, registry, changes, message):
    with pytest.raises(ValueError, match=message):
        load("tiny", registry=registry(**changes))
    assert not server.log


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"matrix_sha256": "0" * 64}, "SHA-256"),
        ({"cell_totals": {"B_1": 5.4}}, "B_1 add up to 5.50"),
        ({"files": [{"url": TINY["files"][0], "sha256": "0" * 64}]}, "SHA-256"),
    ],
)
def test_altered_values_are_noticed(server, cache, registry, changes, message):
    serve(server, {"tiny.csv.gz": TABLE})
    with pytest.raises(OSError, match=message):
        load("tiny", registry=registry(**changes))
    assert not contents(cache / "tiny")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (b"A \t 7\nB \t 0\n__ambiguous \t 9\n", None),
        (b"B\t1\nA\t1\n__ambiguous\t9\n", "same genes"),
        (b"A\t.5\nB\t1\n__ambiguous\t9\n", "whole number"),
    ],
)
def test_htseq_files(cache, registry, second, message):
    files = {"GSM2_b.gz": second, "GSM1_a.gz": b"A\t1\nB\t2\n__ambiguous\t9\n"}
    put(cache / "tiny", {"raw.tar": tar({k: gzip.compress(v) for k, v in files.items()})})
    path = registry(
        parser="htseq",
        files=["https://data.invalid/raw.tar"],
        obs_from_names={"cell_type": "(GSM)"},
        shape=[2, 2],
        cell_types={"GSM": 2},
        left_out=[],
    )
    if message:
        with pytest.raises(ValueError, match=message):
            load("tiny", registry=path)
    else:
        assert load("tiny", registry=path).to_df().to_dict("list") == {"A": [1, 7], "B": [2, 0]}


def test_gse67835_on_its_real_files(server, data_folder):
    serve(server, contents(data_folder / "originals/GSE67835"))
    expected = anndata.read_h5ad(data_folder / "labelled/darmanis_gse67835.h5ad")
    assert_same_data(load("GSE67835"), expected[expected.obs["cell_type"] != "hybrid"])
    adata = load("GSE67835", all_cells=True)
    assert_same_data(adata, expected)
    assert list(adata.obs["donor"]) == list(expected.obs["batch"])
    assert len(server.log) == 3


def test_gse67835_cut_off(server, cache, data_folder):
    files = contents(data_folder / "originals/GSE67835")
    serve(server, files | {"GSE67835_RAW.tar": files["GSE67835_RAW.tar"][:1_000_000]})
    with pytest.raises(OSError, match=r"GSE67835_RAW\.tar: unexpected end"):
        load("GSE67835")
    assert not contents(cache / "GSE67835")


def test_golub_on_its_real_files(server, cache, data_folder):
    serve(server, contents(data_folder / "originals/golub"))
    expected = anndata.read_h5ad(data_folder / "labelled/golub_all_aml.h5ad")
    for _ in ("downloaded", "stored"):
        adata = load("golub")
        assert_same_data(adata, expected)
        assert list(adata.var["description"]) == [
            text.strip('"').replace('""', '"') for text in expected.var["description"]
        ]
    assert len(server.log) == 3


def test_gse75748_on_a_file_built_from_225_real_cells(server, registry, data_folder):
    expected = anndata.read_h5ad(data_folder / "labelled/chu_gse75748_subset.h5ad")
    table = pd.DataFrame(expected.X.toarray().T, expected.var_names, expected.obs_names)
    content = gzip.compress(table.to_csv().encode(), compresslevel=1)
    serve(server, {"GSE75748_sc_cell_type_ec.csv.gz": content})
    with pytest.raises(OSError, match="225 cells x 19097 genes, not 1018 x 19097"):
        load("GSE75748")
    counts = expected.obs["cell_type"].value_counts().to_dict()
    adata = load("GSE75748", registry=registry("GSE75748", shape=[225, 19097], cell_types=counts))
    assert_same_data(adata, expected)
    assert list(adata.obs["experiment"]) == list(expected.obs["experiment"])


def test_gse75748_labels_on_all_real_cell_names(cache, registry, data_folder):
    titles = pd.read_csv(data_folder / "originals/GSE75748/geo_sample_list.csv")["Title"]
    names = titles.str.extract(r"\[(\w+_(?:Exp|Batch)\d\.\d+)\]", expand=False).dropna()
    table = pd.DataFrame(1.5, index=["MKL2"], columns=list(names)).to_csv().encode()
    put(cache / "GSE75748", {"GSE75748_sc_cell_type_ec.csv.gz": gzip.compress(table)})
    adata = load("GSE75748", registry=registry("GSE75748", shape=[1018, 1], cell_totals=None))
    assert adata.obs["experiment"].nunique() == 15


def islet_files(header="ensG\tensT\tcount", row="ENSG0{gene}\tENST0{index}\t{count}", added=1):
    """Simulate GSE73727. Sample n has the counts 0, n and 2n, before the pseudo-count."""
    entry = ENTRIES["GSE73727"]
    labels = [label for label, count in entry.cell_types.items() for _ in range(count)]
    files, by_sample = {}, {}
    for file, label in zip(entry.files[1:], labels, strict=True):
        sample = int(file.name.split("_")[2])
        rows = [row.format(gene=i // 2, index=i, count=i * sample + added) for i in range(3)]
        files[file.name] = gzip.compress("\n".join([header, *rows]).encode())
        by_sample[file.name.partition("_")[0]] = label
    return files | {
        entry.files[0].name: series_matrix("geo_accession", "assigned cell type", by_sample)
    }


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"added": 0},
        {"header": "x\ty\tz", "row": "{count}.0\tENST0{index}\tENSG0{gene}"},
        {"header": "ensG\tn", "row": "ENST0{index}\tENSG0{gene}\t{count}"},
    ],
)
def test_gse73727_on_simulated_files(cache, registry, layout):
    put(cache / "GSE73727", islet_files(**layout))
    adata = load("GSE73727", all_cells=True, registry=registry("GSE73727", shape=[72, 3]))
    np.testing.assert_array_equal(adata.X.toarray(), np.outer(range(1, 73), range(3)))
    assert adata.var["gene_id"].to_dict() == {
        "ENST00": "ENSG00",
        "ENST01": "ENSG00",
        "ENST02": "ENSG01",
    }
    assert adata.uns["pseudocount_removed"] == layout.get("added", 1)
    genes = sc.get.aggregate(adata, "gene_id", "sum", axis="var").layers["sum"]
    np.testing.assert_array_equal(genes, np.outer(range(1, 73), [1, 2]))
    assert (adata.obs["cell_type"] == "NA").sum() == 6


def test_gse73727_downloads_only_the_cells_asked_for(server, cache):
    serve(server, islet_files())
    with pytest.warns(UserWarning, match="3 features.*180,253"):
        assert load("GSE73727", progress=False).shape == (60, 3)
    assert len(server.log) == 61


def test_gse73727_from_the_series_archive(server, cache, registry):
    files = islet_files()
    labels = {name: files.pop(name) for name in ["GSE73727_series_matrix.txt.gz"]}
    files["GSM1901456_sample_2_RPKM.tsv.gz"] = b"never read"
    put(cache / "GSE73727", {"GSE73727_RAW.tar": tar(files), **labels})
    path = registry("GSE73727", shape=[72, 3])
    assert load("GSE73727", registry=path).n_obs == 60
    assert load("GSE73727", all_cells=True, registry=path).n_obs == 72
    assert not server.log


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"header": "ensG\tensT\tRPKM"}, "raw counts"),
        ({"header": "ENSG09\tENST09\t1"}, "a header"),
        ({"row": "ACTB\tENST0{index}\t{count}"}, "one column of ENSG ids"),
        ({"header": "g\tt\ta\tb", "row": "ENSG01\tENST0{index}\t{count}\t9"}, "numbers, not 2"),
        ({"row": "ENSG01\tENST01\t{count}"}, "one finite count for each"),
        ({"row": "ENSG01\tENST1{index}\t{count}"}, "same transcripts"),
        ({"added": 0}, "smallest count"),
        ({"added": 2}, "smallest count"),
    ],
)
def test_gse73727_refuses_any_other_layout(cache, layout, message):
    odd = ENTRIES["GSE73727"].files[5].name
    put(cache / "GSE73727", islet_files() | {odd: islet_files(**layout)[odd]})
    with pytest.raises(ValueError, match=message) as raised:
        load("GSE73727")
    assert odd in str(raised.value)


def test_gse73727_entry_agrees_with_geos_sample_lists(data_folder):
    folder, entry = data_folder / "originals/GSE73727", ENTRIES["GSE73727"]
    runs = pd.read_csv(folder / "SraRunTable.txt", sep="\t", keep_default_na=False)
    labels = runs.set_index("Sample_Name_s")["assigned_cell_type_s"]
    assert labels.value_counts().to_dict() == entry.cell_types
    extra = {file.name.partition("_")[0] for file in entry.files if file.all_cells_only}
    assert extra == set(labels.index[labels.isin(entry.left_out)])
    urls = re.findall(
        r"ftp(://\S+_counts\.tsv\.gz)", (folder / "supplementary_urls.txt").read_text()
    )
    assert {file.url for file in entry.files[1:]} == {f"https{url}" for url in urls}


@pytest.mark.skipif(
    os.environ.get("SCNBMF_TEST_NETWORK") != "1",
    reason="downloads from GEO and GitHub: set SCNBMF_TEST_NETWORK=1 to allow it",
)
class TestRealSources:
    @pytest.fixture(autouse=True)
    def server(self):
        """Leave the URLs as they are."""

    @pytest.mark.parametrize(
        ("name", "n_cells"),
        [("GSE67835", 420), ("GSE73727", 60), ("GSE75748", 1018), ("golub", 38)],
    )
    def test_download(self, name, n_cells):
        assert load(name).n_obs == n_cells
        assert list(load(name, all_cells=True).shape) == ENTRIES[name].shape
