import shlex
import webbrowser
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from experiments import OPTIONS, RESPONDERS, experiment
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import scnbmf_tl as snb
from scnbmf_tl._cli import commands, figures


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
    assert_allclose(read("factors"), fitted.obsm["nbmf_factors"], atol=1e-4)
    assert_allclose(read("embedding"), fitted.obsm["X_nbmf"], atol=1e-4)
    assert adjusted_rand_score(counts.obs["cell_type"], read("clusters")["cluster"]) > 0.9
    assert np.isfinite(ad.read_h5ad("out/results.h5ad").obsm["X_nbmf_umap"]).all()

    counts = counts[:, ::-1].copy()
    counts.to_df().T.to_csv("new.csv")
    succeeds("project", "new.csv", "-r", "out/model.h5ad", "-o", "out/new", "--no-umap")
    snb.tl.project(counts, fitted)
    assert_allclose(read("new/factors"), counts.obsm["nbmf_factors"], atol=1e-2)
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
    adata = snb.datasets.simulate(300, 200, n_batches=2)
    adata.obs["day"] = np.tile(["a", "b"], 150)
    adata.write_h5ad("in.h5ad")
    words = shlex.split("in.h5ad --batch-key batch day --n-top-genes 150")
    succeeds("nmf", *words, "--select-rank", 4, "-o", "nmf")
    assert len(ad.read_h5ad("nmf/results.h5ad").uns["nmf"]["batch_active"]) == 4
    options = shlex.split("-k 4 --batch-correction shared --zero-inflated --no-umap")
    succeeds("nbmf", *words, "-o", "out", *options)
    adata = ad.read_h5ad("out/results.h5ad")
    assert list(adata.uns["deviant_genes"]["params"]["batch_key"]) == ["batch", "day"]
    assert adata.uns["nbmf"]["params"]["batch_correction"] == "shared"
    assert adata.uns["nbmf"]["params"]["zero_inflated"]
    assert set(adata.uns["nbmf"]["terms"]["column"]) == {"batch", "day"}
    assert len(read("loadings")) == 150


def test_new_samples_get_the_labels_and_the_map_of_a_model(succeeds, refuses):
    adata = snb.datasets.simulate(600, 200, n_batches=3)
    adata.obs["blank"] = np.nan
    parts = {name: adata[adata.obs["batch"].cat.codes == n].copy() for n, name in enumerate("rab")}
    for name, part in parts.items():
        part.write_h5ad(f"{name}.h5ad")
    fit = shlex.split("nbmf r.h5ad -o fit -k 5 --labels cell_type")
    assert "names 'kind'" in refuses(*fit, "kind")
    assert "'blank' has 0" in refuses(*fit, "blank")
    succeeds(*fit)
    project = shlex.split("project a.h5ad b.h5ad -r fit/model.h5ad -o out")
    assert "the reference has ['cell_type']" in refuses(*project, "--labels", "kind")
    succeeds(*project, "--figures")
    cells, placed = read("clusters"), ad.read_h5ad("out/results.h5ad")
    assert (cells["cell_type_predicted"].astype(str) == cells["cell_type"].astype(str)).mean() > 0.9
    query = snb.io.read(["a.h5ad", "b.h5ad"])
    snb.tl.transfer_labels(query, "fit/model.h5ad", "cell_type", batch_key="batch")
    assert_allclose(cells["cell_type_confidence"], query.obs["cell_type_confidence"], atol=1e-4)
    assert_allclose(placed.obsm["X_nbmf_umap"], query.obsm["X_nbmf_umap"], atol=1e-4)
    assert "given a label from the reference" in Path("out/report.html").read_text(encoding="utf-8")

    project[4] = "fit/results.h5ad"
    succeeds(*project, "--overwrite", "--no-adapt", "--labels", "cell_type")
    snb.tl.project(query, "fit/model.h5ad", adapt=False)
    assert_allclose(read("factors"), query.obsm["nbmf_factors"], atol=1e-4)
    assert "cell_type_predicted" in read("clusters")


def test_conditions_are_compared_in_each_cell_type(succeeds, refuses, monkeypatch):
    monkeypatch.setattr(figures, "_VOLCANOES_PER_FIGURE", 1)
    adata = experiment()
    adata.write_h5ad("in.h5ad")
    words = shlex.split("compare in.h5ad -o out --condition-key condition --groupby type")
    assert "`--reference` must name the level of the column 'condition'" in refuses(
        *words, "--sample-key", "donor"
    )
    succeeds(*words, "--sample-key", "donor", "--reference", "control", "--figures")
    snb.tl.differential_expression(adata, "condition", **OPTIONS)
    expected, genes = snb.get.differential_expression(adata), read("differential_expression")
    assert list(genes.index) == list(expected["gene"])
    assert_allclose(genes["p_adjusted"], expected["p_adjusted"], rtol=1e-5)
    assert set(genes.query("group == 'A'").index[:20]) == set(RESPONDERS)
    assert list(read("comparisons").index) == ["A", "B"]
    assert read("pseudobulks")["n_cells"].sum() == adata.n_obs
    assert {path.stem for path in Path("out/figures").iterdir()} == {"volcano", "volcano2"}


def test_bulk_samples_are_compared_by_a_sheet_in_the_output_folder(succeeds):
    adata = experiment()
    cells = adata[adata.obs["type"] == "A"]
    names = cells.obs["donor"] + "_" + cells.obs["condition"]
    sums = cells.to_df().groupby(names).sum()
    sums.T.to_csv("counts.csv")
    Path("out").mkdir()
    rows = [f"{name};{name[0]};{5 * name.endswith('treated')}" for name in sums.index[::-1]]
    Path("out/samples.csv").write_text("\n".join(["name;donor;dose", *rows]))
    options = "--samples out/samples.csv --condition-key dose --reference 0 --covariate-keys donor"
    succeeds("compare", "counts.csv", "-o", "out", *options.split())
    top = read("differential_expression").head(20)
    assert set(top.index) == set(RESPONDERS)
    assert 1.6 < top["log2_fold_change"].median() < 2.2


def test_projection_onto_nmf(succeeds, refuses, table):
    succeeds("nmf", "table.csv", "-o", "out", "-k", 3)
    succeeds("project", "table.csv", "-r", "out/model.h5ad", "-o", "out/new")
    assert_allclose(read("new/factors"), read("factors"), atol=0.03 * read("factors").max().max())
    over_itself = shlex.split("project table.csv -r out/model.h5ad -o out --overwrite")
    assert "would replace out/model.h5ad" in refuses(*over_itself)


def test_projection_never_transforms_one_matrix_and_reads_another(succeeds, counts):
    counts.layers["own"] = counts.X.copy()
    counts.write_h5ad("data.h5ad")
    succeeds("nmf", "data.h5ad", "--layer", "own", "-o", "out", "-k", 3)
    project = shlex.split(
        "project data.h5ad -r out/model.h5ad -o new --make-nonnegative subtract_min"
    )
    counts.layers["own"], counts.X = counts.X.toarray() - 5, counts.X[::-1]
    counts.write_h5ad("data.h5ad")
    succeeds(*project)
    placed = pd.read_csv("new/factors.csv", index_col=0)
    assert_allclose(placed, read("factors"), atol=0.03 * read("factors").max().max())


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
