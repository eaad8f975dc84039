import gzip
import re
import shlex
import shutil
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

import scnbmf_tl as snb
from scnbmf_tl.io import _stores, _write

NMF = "nmf", "-o", "out", "-k", 2


def result():
    return ad.read_h5ad("out/results.h5ad").to_df()


def test_transposed_normalised_and_folded(succeeds, table):
    table.T.to_csv("wide.tsv", sep="\t")
    options = "--transpose --delimiter tab --normalize center_genes --make-nonnegative fold_genes"
    run = succeeds(*NMF, "wide.tsv", *options.split())
    assert "30 samples x 120 genes, counted after folding." in run.out
    assert_allclose(result().iloc[:, ::2], (table.T - table.T.mean()).clip(lower=0), atol=1e-5)
    assert not Path("out/model.h5ad").exists()


def test_advice_can_be_pasted(succeeds, refuses, table):
    pd.concat([table, table.sum().to_frame("Grand total").T]).to_csv("sums.csv")
    advice = re.findall(r"`(--[^`]+)`", refuses(*NMF, "sums.csv"))
    assert advice == ["--drop 'Grand total'"]
    for words, n_genes in ((advice[0], 60), ("--keep-totals", 61)):
        succeeds(*NMF, "sums.csv", "--overwrite", *shlex.split(words))
        assert result().shape == (30, n_genes)


def test_row_names_has_three_states(succeeds, refuses, table):
    table.set_axis(range(1001, 1061)).rename_axis("x").to_csv("ids.csv")
    assert "`--row-names` for names or `--no-row-names` for values" in refuses(*NMF, "ids.csv")
    for flag, n_samples in (("--row-names", 30), ("--no-row-names", 31)):
        succeeds(*NMF, "ids.csv", "--overwrite", flag)
        assert len(result()) == n_samples


def test_repeated_names_are_numbered(succeeds, table):
    table.set_axis(["1-Mar", "1-Mar", *table.index[2:]]).to_csv("table.csv")
    (warning,) = succeeds(*NMF, "table.csv").err.splitlines()
    assert "'1-Mar'" in warning
    assert result().columns[:2].tolist() == ["1-Mar", "1-Mar-1"]


@pytest.mark.parametrize(
    ("prefix", "typed"),
    [("outs/filtered_feature_bc_matrix/", "outs"), ("GSM1_", "GSM1_matrix.mtx.gz")],
)
def test_tenx_folder(succeeds, table, prefix, typed):
    Path(f"{prefix}x").parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(f"{prefix}matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_matrix(table.to_numpy()))
    features = pd.DataFrame({"name": table.index, "kind": "Gene Expression"})
    features.to_csv(f"{prefix}features.tsv.gz", sep="\t", header=False)
    table.columns.to_series().to_csv(f"{prefix}barcodes.tsv.gz", header=False, index=False)
    succeeds(*NMF, typed)
    assert result().to_dict() == table.T.to_dict()


def test_tenx_h5(succeeds, table):
    matrix, names = sparse.csc_matrix(table.to_numpy(np.int32)), table.index.to_numpy("S")
    with h5py.File("filtered.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = table.columns.to_numpy("S")
        file["matrix/features/id"] = file["matrix/features/name"] = names
        file["matrix/features/feature_type"] = np.full(60, b"Gene Expression")
        file["matrix/features/genome"] = np.full(60, b"GRCh38")
    succeeds(*NMF, "filtered.h5")
    assert result().to_dict() == table.T.to_dict()


@pytest.mark.filterwarnings("ignore::UserWarning")  # zarr's, on writing the input
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("dense", [False, True])
def test_a_large_store_stays_on_disk(succeeds, counts, fitted, monkeypatch, suffix, dense):
    counts.layers["counts"] = counts.X.toarray() if dense else counts.X
    counts.X = counts.layers["counts"] / 7
    getattr(counts, f"write_{suffix}")(f"in.{suffix}")
    with monkeypatch.context() as patch:
        patch.setattr(_stores, "MOST_LOADED_VALUES", 0)
        patch.setattr(_write, "_VALUES_PER_BLOCK", 70 * 200)
        patch.delattr(ad, f"read_{suffix}")
        succeeds("nbmf", f"in.{suffix}", "-o", "out", "-k", 4, "--layer", "counts", "--no-umap")
        succeeds("nmf", f"in.{suffix}", "-o", "nmf", "-k", 2, "--max-cells", 100)
        succeeds(
            "consensus", f"in.{suffix}", "-o", "few", "--n-runs", 2, "--subsample", 20, "-k", 2
        )
    written = ad.read_h5ad("out/results.h5ad")
    assert_allclose(written.obsm["X_nbmf"], fitted.obsm["X_nbmf"], atol=1e-3)
    for layer in (None, "counts"):
        assert_array_equal(written.to_df(layer), counts.to_df(layer))
    assert ad.read_h5ad("few/results.h5ad").n_obs == 20


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_raw_counts_stay_on_disk_too(succeeds, refuses, counts, monkeypatch, suffix):
    counts.raw = counts.copy()
    atlas = counts[:, :150].copy()
    atlas.X = atlas.X.log1p()
    atlas.layers["by_gene"] = atlas.X.tocsc()
    getattr(atlas, f"write_{suffix}")(path := f"in.{suffix}")
    with monkeypatch.context() as patch:
        patch.setattr(_stores, "MOST_LOADED_VALUES", 0)
        patch.setattr(_write, "_VALUES_PER_BLOCK", 70 * 200)
        patch.delattr(ad, f"read_{suffix}")
        assert "`--use-raw`" in refuses("nbmf", path, "-o", "out")
        succeeds(*NMF, path, "--use-raw")
        succeeds("project", path, "--use-raw", "-r", "out/model.h5ad", "-o", "new")
        succeeds("nmf", path, "-k", 2, "-o", "logs")
        succeeds("nmf", path, "-k", 2, "-o", "few", "--subsample", 20)
    assert_array_equal(result(), counts.to_df())
    placed, fitted = (pd.read_csv(f"{name}/factors.csv", index_col=0) for name in ("new", "out"))
    assert_allclose(placed, fitted, atol=0.03 * fitted.max().max())
    written = ad.read_h5ad("logs/results.h5ad")
    assert_array_equal(written.to_df("by_gene"), atlas.to_df())
    assert written.raw.to_adata().to_df().equals(counts.to_df())
    assert ad.read_h5ad("few/results.h5ad").raw.shape == (20, 200)


def test_a_large_store_by_gene_is_loaded(succeeds, counts, monkeypatch):
    counts.X = counts.X.tocsc()
    counts.write_h5ad("in.h5ad")
    monkeypatch.setattr(_stores, "MOST_LOADED_VALUES", 0)
    succeeds(*NMF, "in.h5ad")
    assert_array_equal(result(), counts.to_df())


def test_nullable_strings_are_written_back(succeeds, counts):
    counts.obs["donor"] = pd.array([None, *counts.obs_names[1:]], dtype="string")
    with ad.settings.override(allow_write_nullable_strings=True):
        counts.write_h5ad("in.h5ad", convert_strings_to_categoricals=False)
    succeeds(*NMF, "in.h5ad")
    assert list(ad.read_h5ad("out/results.h5ad").obs["donor"].dropna()) == list(
        counts.obs_names[1:]
    )


def test_what_cannot_be_written_is_found_before_the_fit(refuses, counts, table, monkeypatch):
    counts.uns["odd"] = object()
    monkeypatch.setattr(snb.io, "read", lambda *_, **__: counts)
    monkeypatch.delattr(snb.tl, "nmf")
    assert re.search("can't be saved.*'odd'", refuses(*NMF, "table.csv"))


def test_several_inputs_are_batches(succeeds, counts):
    for name, rows in (("a", slice(150)), ("b", slice(150, None))):
        counts[rows].to_df().T.to_csv(f"{name}.csv")
    Path("sheet.csv").write_text("name;treatment\nb;drug\na;none")
    succeeds("nbmf", "a.csv", "b.csv", "--samples", "sheet.csv", "-o", "out", "-k", 4)
    adata = ad.read_h5ad("out/results.h5ad")
    assert "batch" in adata.uns["nbmf"]["params"]["batch_key"]
    assert list(adata.obs["treatment"]) == ["none"] * 150 + ["drug"] * 150


def test_normalised_values_point_to_the_counts(refuses, counts):
    raw = counts.copy()
    sc.pp.normalize_total(counts)
    for advice in ("Use raw counts, or `scnbmf nmf`.", "`--use-raw`", "`--layer counts`"):
        counts.write_h5ad("in.h5ad")
        line = refuses("nbmf", "in.h5ad", "-o", "out")
        assert advice in line
        assert "`--no-check-values`" in line
        assert "adata" not in line
        if counts.raw is not None:
            counts.layers["counts"] = raw.X
        counts.raw = raw


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("absent.csv", "There is no file 'absent.csv', and the data sets are GSE67835"),
        (".", "has no matrix.mtx"),
        ("cut.h5ad", "cut.h5ad: the file is cut off"),
        ("cut.h5ad --skip-rows 1", "`--skip-rows` is for tables"),
        ("table.csv -k 99", "Pass `--n-comps 30` or fewer"),
        ("table.csv -k many", "invalid int value"),
        ("table.csv --normalize center", "`--make-nonnegative subtract_min`"),
        ("table.csv --annotate age", "`--annotate` names ['age']"),
        ("table.csv --gene-threshold 7", "`--gene-threshold` must lie between 0 and 1"),
        ("table.csv --layer counts", "the input has no layer 'counts'"),
        ("table.csv --mask-var chosen", "the gene annotation has no column 'chosen'"),
        ("table.csv -o table.csv/out", "table.csv is a file"),
    ],
)
def test_bad_input_gets_one_line(refuses, table, words, expected):
    Path("cut.h5ad").write_bytes(b"\x89HDF")
    assert expected in refuses(*NMF, *words.split())


def test_fetch_lists_and_refuses(succeeds, refuses):
    assert "GSE67835" in succeeds("fetch").out
    assert "'golub'" in refuses("fetch", "gollub")


@pytest.fixture
def _same_datasetdir():
    before = sc.settings.datasetdir
    yield
    sc.settings.datasetdir = before


@pytest.mark.usefixtures("_same_datasetdir")
def test_a_data_set_by_name(succeeds, refuses, data_folder):
    Path("kept/golub").mkdir(parents=True)
    for file in (data_folder / "originals" / "golub").iterdir():
        shutil.copyfile(file, f"kept/golub/{file.name}")
    fetch = shlex.split("fetch golub --datasetdir kept -o golub.h5ad")
    assert "38 samples x 5,000 genes" in succeeds(*fetch).out
    assert "`--overwrite`" in refuses(*fetch)
    Path("golub").mkdir()  # such as an earlier run's output
    succeeds(*NMF, "golub", "--datasetdir", "kept")
    assert result().equals(ad.read_h5ad("golub.h5ad").to_df())
