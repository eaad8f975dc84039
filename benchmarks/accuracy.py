"""How well we recover cell types, integrate batches and map new cells, beside the usual tools.

python benchmarks/accuracy.py DATA [--only PART ...] [--sets NAME ...] [--rerun PEER ...]

A peer's scores come from DATA/labelled/peers.csv if it has them, and are marked as stored.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import anndata as ad
import cuts
import harness
import numpy as np
import pandas as pd
import pipelines
import quality
import scanpy as sc
from scipy import sparse, stats
from sklearn.neighbors import KNeighborsClassifier

from scnbmf_tl import metrics, pp, tl


class Method(NamedTuple):
    """A way to embed cells, and the package that it needs."""

    label: str
    embed: Callable[[ad.AnnData], np.ndarray]
    package: str = "scanpy"


TASKS = {
    "cells": "Cell types in one batch",
    "depth": "Cell types, after half of the cells lost four fifths of their counts",
    "batches": "Cell types and mixing across batches",
    "private": "Across batches, with two types confined to one side each",
    "uneven": "Made-up samples that differ in make-up, with nothing to correct",
    "mapping": "A new batch placed in a reference, and labelled by its neighbours",
}
MEASURES = {
    "score": "Score",
    "biology": "Biology",
    "mixing": "Mixing",
    "accuracy": "Accuracy",
    "kmeans_ari": "k-means ARI",
    "leiden_ari": "Leiden ARI",
    "type_f1": "F1 of types",
    "type_purity": "Purity of types",
}
PCAS = {
    "log_pca": Method("Log PCA", partial(pipelines.pca, values="log")),
    "scaled_pca": Method("Scaled PCA", partial(pipelines.pca, values="scaled")),
    "pearson_pca": Method("Pearson PCA", partial(pipelines.pca, values="pearson")),
}
HARMONIES = {
    f"{values}_harmony": Method(
        f"Harmony on {values} PCA", partial(pipelines.harmony, values=values), "harmonypy"
    )
    for values in ("log", "scaled")
}
SCIB_SETS = ("baron_2donors_2000genes", "cellbench_rnamix", "mixology_3cl_2protocols")
LEFT_OUT_SETS = ("kang_ifnb", "pancreas_celseq_indrop", "pancreas_human_mouse")
# States of one cell type. When one is left out, taking it for another is hardly a mistake.
TWINS = ("B", "B Activated", "CD4 Naive T", "CD4 Memory T", "T activated")
TWINS += ("activated_stellate", "quiescent_stellate")
FULL_LENGTH = ("darmanis_gse67835", "pollen", "chu_gse75748_subset")


def types_of(adata: ad.AnnData) -> np.ndarray:
    return adata.obs["cell_type"].to_numpy(str)


def sets_of(options: Namespace, task: str, names: tuple[str, ...] | None = None) -> Iterator:
    """Yield those of a task's data sets that both the part and `--sets` want."""
    wanted = [set(each) for each in (names, options.sets) if each]
    return cuts.of_task(options.data, task, set.intersection(*wanted) if wanted else None)


def mapped(adata: ad.AnnData, place: Callable[..., tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    query = adata.obs["query"].to_numpy()
    reference_rows, query_rows = place(*cuts.reference_and_query(adata))
    embedding = np.empty((adata.n_obs, reference_rows.shape[1]))
    embedding[~query], embedding[query] = reference_rows, query_rows
    return embedding


def by_nbmf(reference: ad.AnnData, query: ad.AnnData, device: str) -> tuple[np.ndarray, np.ndarray]:
    reference = pipelines.nbmf_reference(reference, device)
    tl.project(query, reference, device=device, progress=False)
    return reference.obsm["X_nbmf"], query.obsm["X_nbmf"]


def by_symphony(reference: ad.AnnData, query: ad.AnnData) -> tuple[np.ndarray, np.ndarray]:
    reference = pipelines.symphony_reference(reference)
    return reference.obsm["X_pca_harmony"], pipelines.symphony_query(query, reference)


def methods_of(options: Namespace, task: str) -> dict[str, Method]:
    """Return the task's methods under their names in peers.csv. Ours start with "nbmf"."""
    if task == "mapping":
        ours = partial(mapped, place=partial(by_nbmf, device=options.device))
        symphony = Method("Symphony", partial(mapped, place=by_symphony), "symphonypy")
        return {"nbmf": Method("nbmf", ours), "symphony": symphony}
    batch_key = None if task in ("cells", "depth") else "batch"
    plain = partial(pipelines.nbmf, device=options.device)
    methods = {"nbmf": Method("nbmf", partial(plain, batch_key=batch_key))}
    if task == "uneven":
        methods["nbmf_plain"] = Method("nbmf without `batch_key`", plain)
    scvi = partial(pipelines.kept, options.scratch, pipelines.scvi)
    methods |= HARMONIES if batch_key else PCAS
    return methods | {"scvi": Method("scVI", lambda adata: scvi(adata, batch_key), "scvi-tools")}


def runnable(methods: dict[str, Method]) -> list[Method]:
    packages = {method.package for method in methods.values()}
    present = set(filter(harness.installed, sorted(packages)))
    return [method for method in methods.values() if method.package in present]


def judge(task: str, embedding: np.ndarray, adata: ad.AnnData) -> dict[str, float]:
    embedding, types = np.ascontiguousarray(embedding, np.float32), types_of(adata)
    if task == "mapping":
        query, codes = adata.obs["query"].to_numpy(), pd.factorize(types)[0]
        vote = KNeighborsClassifier(quality.N_NEIGHBOURS).fit(embedding[~query], codes[~query])
        found = quality.labelling(vote.predict(embedding[query]), codes, query)
        mixing = quality.mixing(embedding, types, query)
        return found | {"score": np.mean(list(found.values())), "mixing": mixing}
    found = quality.biology(embedding, types)
    found["score"] = np.mean(list(found.values()))
    if task in ("depth", "batches", "private"):
        found["mixing"] = quality.mixing(embedding, types, adata.obs["batch"].to_numpy(str))
    if task in ("batches", "private"):  # scIB's weights
        found |= {"biology": found["score"], "score": 0.6 * found["score"] + 0.4 * found["mixing"]}
    return found


def frame(rows: dict, *index: str) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows))).rename_axis(list(index))


def print_scores(title: str, rows: dict[tuple[str, str], dict], peers: list[str]) -> None:
    """Print each method's means, and then its score on each data set."""
    table = frame(rows, "Method", "Data")
    means = table.groupby("Method", sort=False).mean()
    columns = [measure for measure in MEASURES if measure in means]
    sizes = table.groupby("Method", sort=False).size()
    harness.print_table(title, means[columns].rename(columns=MEASURES).assign(Sets=sizes))
    each = table["score"].unstack("Method")[means.index]
    if peers:
        each["nbmf less the best peer"] = each["nbmf"] - each[peers].max(axis=1)
    harness.print_table("", each)


def board(task: str, options: Namespace) -> None:
    path, methods, stored = options.data / "labelled/peers.csv", methods_of(options, task), {}
    if path.exists():
        table = pd.read_csv(path).query("task == @task and method not in @options.rerun")
        for name, scores in table.set_index("data").groupby("method"):
            scores = scores.drop(columns=["task", "method"]).dropna(axis=1)
            stored[f"{methods.pop(name).label} (stored)"] = scores
    if "scvi" not in options.rerun and methods.pop("scvi", None):
        print("Skipped: scVI takes minutes for each data set. `--rerun scvi` runs it.\n")
    live, rows = runnable(methods), {}
    for name, adata in sets_of(options, task):
        for method in live:
            rows[method.label, name] = judge(task, method.embed(adata), adata)
        for label, scores in stored.items():
            rows[label, name] = scores.loc[name].to_dict()
    if rows:
        peers = [label for label, _ in rows if not label.startswith("nbmf")]
        print_scores(TASKS[task], rows, peers)


def designs(options: Namespace) -> None:
    """Ask what a correction costs when samples differ in make-up, or don't differ at all."""
    methods = methods_of(options, "uneven")
    del methods["scvi"]
    live, rows = runnable(methods), {}
    for name, adata in cuts.hard_designs(options.data):
        adata = cuts.with_genes(adata)
        rows[name] = {m.label: quality.kmeans_ari(m.embed(adata), types_of(adata)) for m in live}
    harness.print_table("Samples that differ in make-up: k-means ARI", frame(rows, "Design"))

    def kept(before: np.ndarray, after: np.ndarray) -> float:
        near, near_after = quality.neighbours(before), quality.neighbours(after)
        return (near[:, :, None] == near_after[:, None]).any(axis=2).mean()

    fit, rows = methods["nbmf_plain"].embed, {}
    names = ("baron_2donors_2000genes", "kang_ifnb", "zheng_pbmc_sorted")
    for name, adata in sets_of(options, "cells", names):
        cuts.with_batches(adata, np.random.default_rng(0).integers(4, size=adata.n_obs))
        plain = fit(adata)
        rows[name] = {
            "nbmf, another seed": kept(plain, fit(adata, random_state=1)),
            "nbmf, random batches": kept(plain, fit(adata, batch_key="batch")),
        }
        if HARMONIES["scaled_harmony"] in live:
            scaled = pipelines.pca(adata, "scaled")
            corrected = pipelines.harmonised(scaled, adata.obs)
            rows[name]["Harmony, random batches"] = kept(scaled, corrected)
    title = "Four random batches: the share of its 10 neighbours that a cell keeps"
    harness.print_table(title, frame(rows, "Data"))


def scib(options: Namespace) -> None:
    """Check our own measures of integration against an independent implementation."""
    if not harness.installed("scib-metrics"):
        return
    from scib_metrics.benchmark import Benchmarker

    live, tables = runnable(methods_of(options, "batches")), {}
    for name, adata in sets_of(options, "batches", SCIB_SETS):
        embeddings = {method.label: method.embed(adata) for method in live}
        embeddings["No correction"] = pipelines.pca(adata, "log")
        cells = ad.AnnData(obs=adata.obs, obsm=embeddings)
        keys = {"embedding_obsm_keys": list(embeddings), "batch_key": "batch"}
        keys |= {"label_key": "cell_type", "pre_integrated_embedding_obsm_key": "No correction"}
        benchmarker = Benchmarker(cells, progress_bar=False, **keys)
        benchmarker.benchmark()
        found = benchmarker.get_results(min_max_scale=False).loc[list(embeddings)]
        tables[name] = found[["Total", "Bio conservation", "Batch correction"]].astype(float)
    if tables:
        table = pd.concat(tables, names=["Data", "Method"])
        note = "These sets are small, and scVI does better with more cells."
        harness.print_table("scib-metrics", table.groupby("Method", sort=False).mean(), note=note)
        harness.print_table("", table)


def transferred(adata: ad.AnnData, device: str) -> pd.DataFrame:
    reference, query = cuts.reference_and_query(adata)
    tl.transfer_labels(query, pipelines.nbmf_reference(reference, device), "cell_type")
    columns = ["cell_type", "cell_type_predicted", "cell_type_confidence"]
    table = query.obs[columns].set_axis(["type", "predicted", "confidence"], axis=1)
    return table.astype({"type": str, "predicted": str})


def transfer(options: Namespace) -> None:
    with_peer, rows = harness.installed("celltypist"), {}
    for name, adata in sets_of(options, "mapping"):
        types, query = types_of(adata), adata.obs["query"].to_numpy()
        ours = transferred(adata, options.device)
        sure = ours[ours["confidence"] > 0.9]
        rows["nbmf", name] = quality.labelling(ours["predicted"].to_numpy(str), types, query) | {
            "Unknown": (ours["predicted"] == "unknown").mean(),
            "Confidence above 0.9": len(sure) / len(ours),
            "Right among those": (sure["predicted"] == sure["type"]).mean(),
        }
        if with_peer:
            single, voted = pipelines.kept(options.scratch, pipelines.celltypist, adata)
            rows["CellTypist", name] = quality.labelling(single, types, query)
            rows["CellTypist, majority vote", name] = quality.labelling(voted, types, query)
    if rows:
        table = frame(rows, "Method", "Data").rename(columns=MEASURES)
        means = table.groupby("Method", sort=False).mean()
        harness.print_table("Label transfer", means, note='"unknown" counts as a wrong label.')
        harness.print_table("", table.swaplevel())
    left_out(options)


def left_out(options: Namespace) -> None:
    """Take each common type out of the reference in turn, before its genes are chosen."""
    rows = {}
    for name, adata in sets_of(options, "mapping", LEFT_OUT_SETS):
        types, query = types_of(adata), adata.obs["query"].to_numpy()
        for lacking in np.intersect1d(*(quality.common(types[s], 50) for s in (query, ~query))):
            stays = query | (types != lacking)
            ours = transferred(cuts.with_genes(adata[stays], by_batch=True), options.device)
            unknown, new = ours["predicted"] == "unknown", ours["type"] == lacking
            rows[name, lacking] = {
                "Near twin": "yes" if lacking in TWINS else "no",
                "Its cells unknown": unknown[new].mean(),
                "Known types' cells unknown": unknown[
                    ours["type"].isin(types[stays & ~query])
                ].mean(),
                "Most often called": ours["predicted"][new].mode()[0],
            }
    if rows:
        table = frame(rows, "Data", "Left out")
        means = table.groupby("Near twin").mean(numeric_only=True)
        harness.print_table("A type that the reference lacks", means)
        harness.print_table("", table)


def trajectories(name: str, adata: ad.AnnData) -> list[np.ndarray]:
    """Return each known order of the cells: 0 at its start, and NaN off its path."""
    if name == "endocrinogenesis":
        stages = {"Ductal": 0, "Ngn3 low EP": 1, "Ngn3 high EP": 2, "Pre-endocrine": 3}
        return [np.array([stages.get(each, 4) for each in types_of(adata)])]
    if name == "paul15":  # the authors' clusters 7 to 1 lead from progenitors to red cells
        clusters = adata.obs["cluster"].to_numpy(int)
        return [np.where(clusters <= 7, 7 - clusters, np.nan)]
    return list(1 - np.asarray(adata.obsm["proportions"]).T)  # away from each pure line


def order_along(cells: ad.AnnData, stages: np.ndarray) -> list[float]:
    """Correlate the stages with pseudotime and with distance, from a typical cell of the first."""
    first = np.flatnonzero(stages == np.nanmin(stages))
    root = first[np.linalg.norm(cells.X[first] - cells.X[first].mean(axis=0), axis=1).argmin()]
    cells.uns["iroot"], on_path = root, ~np.isnan(stages)
    sc.tl.dpt(cells)
    orders = cells.obs["dpt_pseudotime"].to_numpy(), np.linalg.norm(cells.X - cells.X[root], axis=1)
    return [stats.spearmanr(stages[on_path], order[on_path]).statistic for order in orders]


def measured_apart(name: str, adata: ad.AnnData) -> np.ndarray:
    """Return values for each cell that don't come from its RNA."""
    if name == "cite_pbmc":  # centred log ratios
        proteins = np.log1p(np.asarray(adata.obsm["protein"]))
        return proteins - proteins.mean(axis=1, keepdims=True)
    if name == "paul15":
        return adata.obs[["facs_CD34", "facs_FcgR3"]].rank().to_numpy()
    return np.asarray(adata.obsm["proportions"])


def continua(options: Namespace) -> None:
    methods = [methods_of(options, "cells")["nbmf"], *PCAS.values()]
    measured = {"cellbench_rnamix": "shares of the lines", "cite_pbmc": "14 proteins"}
    measured["paul15"] = "CD34 and FcgR3 by FACS"
    orders, predictions = {}, {}
    for name, adata in sets_of(options, "cells", ("endocrinogenesis", *measured)):
        for method in methods:
            embedding = method.embed(adata)
            if name != "cite_pbmc":
                cells = quality.neighbour_graph(embedding)
                sc.tl.diffmap(cells)
                found = np.mean([order_along(cells, s) for s in trajectories(name, adata)], axis=0)
                orders[name, method.label] = {
                    "By pseudotime": found[0],
                    "By distance from the start": found[1],
                    "Parts of the graph": sparse.csgraph.connected_components(
                        cells.obsp["connectivities"]
                    )[0],
                }
            if name in measured:
                values = measured_apart(name, adata)
                known = ~np.isnan(values).any(axis=1)
                share = quality.predicted_by_neighbours(embedding[known], values[known])
                predictions.setdefault(f"{name}: {measured[name]}", {})[method.label] = share
    if orders:
        note = "Pseudotime is infinite outside the start's part of the graph. Those cells tie last."
        title = "Order along a trajectory: Spearman's correlation"
        harness.print_table(title, frame(orders, "Data", "Method"), note=note)
    if predictions:
        title = "What wasn't measured by RNA, predicted from 10 neighbours: R²"
        harness.print_table(title, frame(predictions, "Data"))


def genes(options: Namespace) -> None:
    fit, rows = partial(pipelines.nbmf, device=options.device), {}
    for name, adata in sets_of(options, "cells"):
        if adata.n_vars > cuts.N_GENES:
            embeddings = {
                "scanpy's default genes": fit(adata),
                "`pp.deviant_genes`": fit(pp.deviant_genes(adata, cuts.N_GENES, copy=True)),
                "No selection": fit(ad.AnnData(adata.X, var=adata.var[[]])),
            }
            rows |= {(label, name): judge("cells", x, adata) for label, x in embeddings.items()}
    if rows:
        print_scores("The choice of genes, on the sets with more than 2,000", rows, peers=[])


def paper(options: Namespace) -> None:
    """Follow the protocol of Sun et al. (2019), who report 0.901 and 0.933 for Darmanis."""
    rows = {}
    for name in (name for name in FULL_LENGTH if name in (options.sets or FULL_LENGTH)):
        adata = harness.prepare(options.data, name, cuts.N_GENES)
        for inflated in (False, True):
            tl.nbmf(adata, zero_inflated=inflated, device=options.device, progress=False)
            rows[name, inflated] = metrics.cluster_scores(adata).rename(str.upper).to_dict()
    if rows:
        title = "Full-length data: the median of 100 k-means fits"
        harness.print_table(title, frame(rows, "Data", "`zero_inflated`"))


PARTS = {task: partial(board, task) for task in TASKS}
PARTS |= {part.__name__: part for part in (designs, scib, transfer, continua, genes, paper)}


def main() -> None:
    parser = harness.parser(__doc__)
    harness.add_parts(parser, PARTS)
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="only these data sets")
    peers = [*PCAS, *HARMONIES, "scvi", "symphony"]
    parser.add_argument("--rerun", nargs="+", choices=peers, default=[], help="even if stored")
    options = parser.parse_args()
    for name in options.sets or ():
        if not (options.data / f"labelled/{name}.h5ad").exists():
            parser.error(f"{options.data / 'labelled'} has no {name}.h5ad")
    warnings.simplefilter("ignore")
    packages = ("harmonypy", "symphonypy", "scvi-tools", "celltypist", "scib-metrics")
    print(f"{harness.describe_versions('jax', 'scanpy', 'scikit-learn', *packages)}.\n")
    print("Our defaults were chosen on these data sets, so expect less of a margin on others.\n")
    for part in options.only or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
