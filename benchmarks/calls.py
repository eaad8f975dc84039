"""Time every public call on simulated counts: `python benchmarks/calls.py [PATTERN ...]`.

Each call gets a process of its own in which everything is imported and nothing is compiled. Beside
its first and second time stands that of a yardstick: a peer, or the least work that it must do.
"""

import argparse
import io
import multiprocessing
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import harness
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF

from scnbmf_tl import datasets, get, metrics, pl, pp, tl
from scnbmf_tl.io import read_model, read_table, write_model

SIZES = {"small": 700, "usual": 10_000, "large": 100_000}
N_GENES, RANK = 2000, 10
TRUTH = {"n_comps": RANK, "n_types": RANK, "mean_count": 0.1}
SURVEY = {"ranks": [2, 3], "n_runs": 10}
EVERY_RUN = {"n_runs": 10, "combine": "consensus", "scale_genes": True}
Work = Callable[[ad.AnnData], object]


class Call(NamedTuple):
    """Some work on the prepared data, what to compare it with, and the most cells to try it on."""

    work: Work
    yardstick: str = ""
    most_cells: int = SIZES["large"]


def drawn(plot: Callable[..., plt.Figure], **options: object) -> Work:
    return lambda adata: plot(adata, return_fig=True, **options).savefig(io.BytesIO())


def python(*arguments: str) -> Work:
    return lambda _: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command(line: str) -> Work:
    return python("-c", f"from scnbmf_tl._cli import main; exit(main({line.split()}))")


def logged(adata: ad.AnnData) -> ad.AnnData:
    return sc.pp.log1p(sc.pp.normalize_total(ad.AnnData(adata.X), copy=True), copy=True)


def scatter(adata: ad.AnnData, **_: object) -> plt.Figure:
    return plt.subplots(layout="constrained")[1].scatter(*adata.varm["nbmf"].T[:2]).figure


YARDSTICKS: dict[str, Work] = {
    "log PCA": lambda adata: sc.pp.pca(logged(adata), RANK),
    "scanpy's variable genes": lambda adata: sc.pp.highly_variable_genes(logged(adata)),
    "scanpy's scale": sc.pp.scale,
    "scikit-learn's NMF": lambda adata: NMF(RANK).fit(adata.X),
    "scikit-learn's KL NMF": lambda adata: NMF(RANK, solver="mu", beta_loss=1).fit(adata.X),
    "100 k-means runs": lambda adata: KMeans(RANK, n_init=100).fit(adata.obsm["X_nbmf"]),
    "exp of a product": lambda adata: np.exp(adata.obsm["X_nbmf"] @ adata.varm["nbmf"].T),
    "Poisson draws": lambda adata: np.random.default_rng(0).poisson(0.1, adata.shape),
    "a scatter plot": drawn(scatter),
    "pandas": lambda _: pd.read_csv("table.csv", index_col=0),
    "import scanpy": python("-c", "import scanpy"),
}
PLOTS = ("convergence", "deviance_explained", "loadings", "dispersion", "zero_fraction", "usage")
PLOTS += ("biclusters", "select_rank")
ONCE = {"most_cells": SIZES["small"]}
CALLS = {
    "tl.nbmf": Call(partial(tl.nbmf, n_comps=RANK), "log PCA"),
    "tl.project": Call(partial(tl.project, reference="model.h5ad"), "log PCA"),
    "tl.select_rank": Call(partial(tl.select_rank, ranks=[5, 10, 15])),
    "tl.select_rank nmf": Call(partial(tl.select_rank, ranks=[5, 10, 15], method="nmf")),
    "tl.dispersion": Call(tl.dispersion, "scanpy's variable genes"),
    "tl.nmf": Call(partial(tl.nmf, n_comps=RANK), "scikit-learn's NMF"),
    "tl.nmf kl": Call(partial(tl.nmf, n_comps=RANK, loss="kl"), "scikit-learn's KL NMF"),
    "tl.nmf consensus": Call(partial(tl.nmf, n_comps=RANK, **EVERY_RUN)),
    "tl.nmf 6 ranks": Call(lambda adata: [tl.nmf(adata, rank) for rank in range(5, 31, 5)]),
    "tl.nsnmf": Call(partial(tl.nsnmf, n_comps=RANK)),
    "tl.consensus_rank": Call(partial(tl.consensus_rank, **SURVEY), "", SIZES["usual"]),
    "tl.biclusters": Call(tl.biclusters),
    "pp.deviant_genes": Call(pp.deviant_genes, "scanpy's variable genes"),
    "pp.normalize": Call(partial(pp.normalize, method="standardize_genes"), "scanpy's scale"),
    "pp.make_nonnegative": Call(partial(pp.make_nonnegative, method="fold_genes")),
    "get.top_genes": Call(partial(get.top_genes, key="nmf")),
    "get.top_genes regression": Call(partial(get.top_genes, key="nmf", by="regression")),
    "get.expression": Call(get.expression, "exp of a product"),
    "get.expression pearson": Call(partial(get.expression, kind="pearson"), "exp of a product"),
    "get.biclusters": Call(get.biclusters),
    "get.consensus_matrix": Call(partial(get.consensus_matrix, rank=3), "", SIZES["usual"]),
    **{f"pl.{name}": Call(drawn(getattr(pl, name)), "a scatter plot") for name in PLOTS},
    "pl.factor_association": Call(drawn(pl.factor_association, key="nbmf"), "a scatter plot"),
    "pl.consensus": Call(drawn(pl.consensus), "a scatter plot", SIZES["usual"]),
    "pl.report": Call(partial(pl.report, path="report.html")),
    "io.read_table": Call(lambda _: read_table("table.csv"), "pandas", SIZES["usual"]),
    "io.write_model": Call(partial(write_model, path="written.h5ad", key="nbmf")),
    "io.read_model": Call(lambda _: read_model("model.h5ad"), **ONCE),
    "datasets.simulate": Call(lambda a: datasets.simulate(*a.shape, **TRUTH), "Poisson draws"),
    "datasets.pbmc": Call(lambda _: datasets.pbmc(), **ONCE),
    "datasets.available": Call(lambda _: datasets.available(), **ONCE),
    "metrics.cluster_scores": Call(partial(metrics.cluster_scores, n_fits=10), "100 k-means runs"),
    "import scnbmf_tl": Call(python("-c", "import scnbmf_tl"), "import scanpy", **ONCE),
    "import scnbmf_tl.tl": Call(python("-c", "import scnbmf_tl.tl"), "import scanpy", **ONCE),
    "scnbmf --help": Call(command("--help"), **ONCE),
    "scnbmf demo": Call(command("demo"), **ONCE),
    "scnbmf nbmf": Call(command("nbmf counts.h5ad -o out --overwrite")),
    "scnbmf project": Call(command("project counts.h5ad -r model.h5ad -o out --overwrite")),
    "scnbmf nmf": Call(command(f"nmf counts.h5ad -k {RANK} -o out --overwrite")),
}


def prepare(n_cells: int) -> None:
    """Write the inputs. The stored fits are cut short, since only their shapes matter."""
    adata = datasets.simulate(n_cells, N_GENES, **TRUTH)
    adata.write_h5ad("counts.h5ad")
    brief = {"max_iter": 5, "progress": False}
    if n_cells <= SIZES["usual"]:
        adata.to_df().T.astype(int).to_csv("table.csv")
        tl.consensus_rank(adata, **SURVEY, **brief)
    for fit in (tl.nbmf, tl.nmf, tl.nsnmf):
        fit(adata, RANK, **brief)
    tl.biclusters(adata)
    tl.select_rank(adata, [2, 3], method="nmf", **brief)
    write_model(adata, "model.h5ad", key="nbmf")
    adata.write_h5ad("fitted.h5ad")


def measure(name: str, container: str, repeats: int) -> list[float]:
    """Time a call or a yardstick, on a newly read AnnData each time."""
    work, seconds = CALLS[name].work if name in CALLS else YARDSTICKS[name], []
    for _ in range(repeats):
        adata = ad.read_h5ad("fitted.h5ad")
        adata.X = adata.X.toarray() if container == "dense" else adata.X
        seconds.append(harness.timed(partial(work, adata))[0])
    return seconds


def in_forked_process(folder: Path, function: Callable[..., object], *arguments: object) -> object:
    """Call a function in a copy of this process, which spares each call seconds of imports."""
    with chdir(folder), ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def run(names: list[str], folder: Path, container: str, *, brief: bool) -> None:
    yardsticks: dict[str, float] = {}
    for name in names:
        times = in_forked_process(folder, measure, name, container, 1 if brief else 2)
        line, other = f"{name:26}" + "".join(f"{t:8.2f}" for t in times), CALLS[name].yardstick
        if other and not brief:
            if other not in yardsticks:
                yardsticks[other] = in_forked_process(folder, measure, other, container, 1)[0]
            line += f"{yardsticks[other]:11.2f}{times[0] / yardsticks[other]:7.2f}  {other}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'pl.*' or tl.nmf")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "usual"])
    parser.add_argument("--containers", nargs="+", choices=["sparse", "dense"], default=["sparse"])
    parser.add_argument("--brief", action="store_true", help="no second call and no yardstick")
    parser.add_argument("--inputs", type=Path, help="a folder in which to keep inputs between runs")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    print(harness.describe_machine("cpu"))
    chosen = [name for name in CALLS if any(fnmatch(name, each) for each in arguments.patterns)]
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.sizes:
            folder = Path(arguments.inputs or scratch, size)
            if not (folder / "fitted.h5ad").exists():
                folder.mkdir(parents=True, exist_ok=True)
                in_forked_process(folder, prepare, SIZES[size])
            names = [name for name in chosen if SIZES[size] <= CALLS[name].most_cells]
            for container in arguments.containers:
                print(f"\n{f'{size}, {container}':26}   first  second  yardstick  ratio")
                run(names, folder, container, brief=arguments.brief)


if __name__ == "__main__":
    main()
