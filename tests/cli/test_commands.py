import shlex
import webbrowser
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import scnbmf_tl as snb
from scnbmf_tl._cli import commands


def read(name):
    return pd.read_csv(f"out/{name}.csv", index_col=0)


def test_a_spreadsheet_export_becomes_an_opened_report(succeeds, table, monkeypatch):
    text = table.div(4).to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("export.csv").write_bytes(f"My experiment\r\n\r\n{text}".encode("utf-8-sig"))
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    succeeds("consensus", "export.csv", "-o", "out", "--ranks", "2-3,4", "--n-runs", 6, "--open")
    assert opened == [Path("out/report.html").resolve().as_uri()]
    adata = ad.read_h5ad("out/results.h5ad")
    assert_allclose(adata.X, table.T / 4)
    assert read("ranks").index.tolist() == [2, 3, 4]
    expected = adata.obs["consensus_rank_k3"].astype(int).tolist()
    assert read("clusters")["k3"].tolist() == read("k3/clusters")["cluster"].tolist() == expected
    assert_allclose(read("k3/consensus"), snb.get.consensus_matrix(adata, 3, ordered=True), 1e-6)


@pytest.mark.parametrize("method", ["nmf", "nsnmf"])
def test_tables_are_those_of_the_python_call(succeeds, table, method):
    succeeds(method, "table.csv", "-o", "out", "-k", 3, "--loss", "kl", "--gene-threshold", 0.6)
    adata = snb.io.read_table("table.csv")
    getattr(snb.tl, method)(adata, 3, loss="kl")
    snb.tl.biclusters(adata, method, gene_threshold=0.6)
    assert_allclose(read("factors"), adata.obsm[f"X_{method}"], rtol=1e-5, atol=1e-30)
    assert_allclose(read("loadings"), adata.varm[method], rtol=1e-5, atol=1e-30)
    assert read("clusters")["cluster"].equals(adata.obs[f"{method}_cluster"].astype(int))
    assert read("biclusters")["name"].tolist() == snb.get.biclusters(adata, method)["name"].tolist()


def test_each_run_is_a_whole_factorization(succeeds, table):
    succeeds("nmf", "table.csv", "-o", "out", "-k", 4, "--n-runs", 3, "--combine", "all")
    losses = ad.read_h5ad("out/results.h5ad").uns["nmf"]["run_losses"]
    assert read("factors").shape == (30, 12)
    for run in range(3):
        usages, loadings = read(f"run{run}/factors"), read(f"run{run}/loadings")
        assert_allclose(((loadings @ usages.T - table) ** 2).sum().sum() / 2, losses[run], 1e-3)
        assert_allclose(read(f"run{run}/clusters")["cluster"], usages.to_numpy().argmax(axis=1))


def test_programmes_at_a_chosen_rank(succeeds, counts):
    counts.write_h5ad("in.h5ad")
    options = shlex.split("--select-rank 2-5 --n-runs 8 --combine consensus --scale-genes")
    succeeds("nmf", "in.h5ad", "-o", "out", *options)
    suggested = ad.read_h5ad("out/results.h5ad").uns["select_rank"]["suggested_rank"]
    assert read("ranks").index.tolist() == [2, 3, 4, 5]
    assert len(read("programmes")["stability"]) == read("factors").shape[1] == suggested
    succeeds("project", "in.h5ad", "-r", "out/model.h5ad", "-o", "out/new")
    assert_allclose(read("new/factors"), read("factors"), atol=0.03 * read("factors").max().max())


def test_nbmf_clusters_cells_and_saves_a_model(succeeds, counts, fitted):
    counts.write_h5ad("in.h5ad")
    succeeds("nbmf", "in.h5ad", "-o", "out", "-k", 4, "--resolution", 0.3)
    assert_allclose(read("factors"), fitted.obsm["X_nbmf"], atol=1e-4)
    assert adjusted_rand_score(counts.obs["cell_type"], read("clusters")["cluster"]) > 0.9
    assert np.isfinite(ad.read_h5ad("out/results.h5ad").obsm["X_nbmf_umap"]).all()

    counts[:, ::-1].to_df().T.to_csv("new.csv")
    succeeds("project", "new.csv", "-r", "out/model.h5ad", "-o", "out/new", "--no-umap")
    snb.tl.project(counts, fitted)
    assert_allclose(read("new/factors"), counts.obsm["X_nbmf"], atol=1e-2)
    assert_allclose(read("new/clusters")["misfit"], counts.obs["nbmf_misfit"], atol=1e-2)

    refitted = snb.tl.nbmf(ad.read_h5ad("out/results.h5ad"), 4, copy=True)
    assert {*refitted.obs, *refitted.obsm} == {*fitted.obs, *fitted.obsm}


def test_nbmf_says_that_it_chose_genes_and_saves_progress(succeeds, refuses, counts, monkeypatch):
    monkeypatch.setattr(commands, "_N_TOP_GENES", 200)
    counts.to_df().assign(absent=0).T.to_csv("in.csv")
    words = shlex.split("nbmf in.csv -o out -k 4 --no-umap --checkpoint")
    assert "takes a folder" in refuses(*words, "in.csv")
    assert "200 most deviant genes; `--all-genes` fits all" in succeeds(*words, "out/progress").out
    assert read("loadings").index.tolist() == counts.var_names.tolist()
    assert list(Path("out/progress").iterdir())


def test_batch_options_reach_the_fit(succeeds):
    snb.datasets.simulate(300, 200, n_batches=2).write_h5ad("in.h5ad")
    options = shlex.split("-k 4 --batch-key batch --n-top-genes 150 --zero-inflated --no-umap")
    succeeds("nbmf", "in.h5ad", "-o", "out", *options)
    adata = ad.read_h5ad("out/results.h5ad")
    assert adata.uns["deviant_genes"]["params"]["batch_key"] == "batch"
    assert adata.uns["nbmf"]["params"]["zero_inflated"]
    assert set(adata.uns["nbmf"]["terms"]["column"]) == {"batch"}
    assert len(read("loadings")) == 150


def test_projection_onto_nmf(succeeds, refuses, table):
    succeeds("nmf", "table.csv", "-o", "out", "-k", 3)
    succeeds("project", "table.csv", "-r", "out/model.h5ad", "-o", "out/new")
    assert_allclose(read("new/factors"), read("factors"), atol=0.03 * read("factors").max().max())
    over_itself = shlex.split("project table.csv -r out/model.h5ad -o out --overwrite")
    assert "would replace out/model.h5ad" in refuses(*over_itself)


def test_projection_never_transforms_one_matrix_and_reads_another(succeeds, refuses, counts):
    counts.layers["own"] = counts.X.copy()
    counts.write_h5ad("data.h5ad")
    succeeds("nmf", "data.h5ad", "--layer", "own", "-o", "out", "-k", 3)
    project = shlex.split(
        "project data.h5ad -r out/model.h5ad -o new --make-nonnegative subtract_min"
    )
    assert "--layer own" in refuses(*project)
    succeeds(*project, "--layer", "own")


def test_names_are_never_formulas(succeeds, table):
    table.index = ["=SUM(A1)", "@x", "<script>", "Ünï", *table.index[4:]]
    table.columns = ["+1+1", "-2+3", *table.columns[2:]]
    table.to_csv("table.csv")
    succeeds("consensus", "table.csv", "-o", "out", "-k", 2, "--n-runs", 4, "--gene-threshold", 0)
    for path in Path("out").rglob("*.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert not cells[pd.to_numeric(cells, errors="coerce").isna()].str.match("[=+@-]").any()
    assert read("k2/loadings").index[:4].tolist() == ["'=SUM(A1)", "'@x", "<script>", "Ünï"]
    assert ad.read_h5ad("out/results.h5ad").var_names[0] == "=SUM(A1)"


@pytest.mark.parametrize("options", [[], ["--gene-symbols", "symbol"]])
def test_tables_have_symbols_and_annotations(succeeds, counts, options):
    symbols = ["A", "A", None, *(f"S{number}" for number in range(3, counts.n_vars))]
    counts.var["symbol" if options else "feature_name"] = pd.Categorical(symbols)
    counts.var["description"] = pd.Categorical(["=1+1", *[None] * (counts.n_vars - 1)])
    counts.obs["cluster"] = "mine"
    counts.write_h5ad("in.h5ad")
    succeeds("nmf", "in.h5ad", "-o", "out", "-k", 2, *options)
    shown = ["A", "A", "gene_2", *symbols[3:]]
    assert list(read("loadings").index) == list(read("gene_clusters").index) == shown
    assert {*read("top_genes").iloc[0], *read("biclusters").query("kind == 'gene'")["name"]} <= {
        *shown
    }
    assert list(read("gene_annotations")["id"]) == list(counts.var_names)
    assert read("gene_clusters")["description"].iloc[0] == "'=1+1"
    assert list(read("clusters")["cell_type"].astype(str)) == list(counts.obs["cell_type"])
    assert set(read("clusters")["cluster_in_input"]) == {"mine"}


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("nbmf", ["loadings", "map"]),
        ("nmf", ["loadings", "usage"]),
        ("consensus --n-runs 3", ["consensus"]),
    ],
)
def test_figures(succeeds, counts, words, names):
    counts.write_h5ad("in.h5ad")
    words = [*words.split(), "in.h5ad", "-o", "out", "-k", 4]
    succeeds(*words, "--figures")
    starts = {path.name: path.read_bytes()[1:4] for path in Path("out/figures").iterdir()}
    assert starts == {
        f"{name}.{kind}": kind.upper().encode() for name in names for kind in ("pdf", "png")
    }
    succeeds(*words, "--overwrite")
    assert not Path("out/figures").exists()


def test_warnings_are_lines_and_reach_the_report(succeeds, table):
    run = succeeds("nmf", "table.csv", "-o", "out", "-k", 3, "--max-iter", 1)
    assert run.err.startswith("scnbmf: warning: nmf reached `--max-iter 1`")
    assert "nmf reached `--max-iter 1`" in Path("out/report.html").read_text(encoding="utf-8")


def test_demo(succeeds):
    assert "k-means ARI" in succeeds("demo").out
    assert Path("scnbmf_demo.png").read_bytes().startswith(b"\x89PNG")
