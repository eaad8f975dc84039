"""Time `tl.nbmf` beside fastglmpca, with the quality of each fit next to its time.

pip install torch==2.13.0 fastglmpca     # the peer; without it only our side runs
python benchmarks/nbmf.py DATA [--device gpu] [--only speed held-out memory brain]
"""

import importlib.util
import warnings
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import harness
import numpy as np
from quality import explained, log_mean_sides, thin, with_intercepts
from scipy import stats

from scnbmf_tl import metrics, tl

HEADLINE = ("brain", "zheng", "kang")
UMI_SETS = ("zheng_pbmc_sorted", "kang_ifnb", "baron_2donors_2000genes", "mixology_3cl_2protocols")


class Run(NamedTuple):
    """A timed fit, whose log means are `cells @ genes.T`."""

    seconds: float
    again: float
    gigabytes: float
    embedding: np.ndarray
    cells: np.ndarray
    genes: np.ndarray


def ours(path: Path, n_comps: int, device: str) -> Run:
    warnings.filterwarnings("ignore", "Left out of the fit")
    adata = ad.read_h5ad(path)
    first, _ = harness.timed(lambda: tl.nbmf(adata, n_comps, device=device, progress=False))
    gigabytes = harness.peak_gigabytes()
    again, _ = harness.timed(lambda: tl.nbmf(adata, n_comps, device=device, progress=False))
    cells, genes = log_mean_sides(adata)
    genes = genes[adata.var["highly_variable"]]
    return Run(first, again, gigabytes, adata.obsm["X_nbmf"], cells, genes)


def fastglmpca(path: Path, n_comps: int, device: str) -> Run:
    from fastglmpca import poisson

    warnings.simplefilter("ignore")
    adata = ad.read_h5ad(path)
    counts = adata.X[:, adata.var["highly_variable"].to_numpy()]
    options = {"device": {"gpu": "cuda"}.get(device, "cpu"), "progress_bar": False}
    seconds, fit = harness.timed(lambda: poisson(counts, n_comps, return_model=True, **options))
    terms = (np.asarray(offset.cpu()) for offset in (fit.row_offset, fit.col_offset))
    factors = fit.U * fit.d
    gigabytes = harness.peak_gigabytes()
    return Run(seconds, np.nan, gigabytes, factors, *with_intercepts(factors, fit.V, *terms))


def contest(
    adata: ad.AnnData, n_comps: int, device: str, peer: bool, repeats: int = 1
) -> dict[str, Run]:
    """Ours is the median of `repeats` fresh processes: a run of seconds catches a busy moment."""
    with harness.saved(adata) as path:
        own = [harness.in_fresh_process(ours, path, n_comps, device) for _ in range(repeats)]
        runs = {"ours": sorted(own, key=lambda run: run.seconds)[repeats // 2]}
        if peer:
            runs["fastglmpca"] = harness.in_fresh_process(fastglmpca, path, n_comps, device)
        return runs


def speed(data: Path, device: str, peer: bool) -> None:
    print("workload  method        first s  second s  deviance explained  k-means ARI")
    ratios = []
    for name in HEADLINE:
        adata = harness.load(data, name)
        counts = adata.X[:, adata.var["highly_variable"].to_numpy()]
        runs = contest(adata, harness.WORKLOADS[name].n_comps, device, peer, repeats=5)
        for method, run in runs.items():
            adata.obsm["embedding"] = run.embedding
            ari = metrics.cluster_scores(adata, use_rep="embedding", n_fits=5)["ari"]
            share = explained(run.cells, run.genes, counts)
            times = f"{run.seconds:8.2f} {run.again:9.2f}"
            print(f"{name:9} {method:12} {times} {share:19.3f} {ari:12.3f}")
        if peer:
            ratios.append(runs["fastglmpca"].seconds / runs["ours"].seconds)
    if peer:
        print(f"times faster: {np.round(ratios, 1)}, geometric mean {stats.gmean(ratios):.1f}")


def held_out(data: Path, device: str, peer: bool) -> None:
    for name in UMI_SETS:
        adata = harness.prepare(data, name, n_genes=2000)
        (adata.X, scored), chosen = thin(adata.X), adata.var["highly_variable"].to_numpy()
        for method, run in contest(adata, 20, device, peer).items():
            share = explained(run.cells, run.genes, adata.X[:, chosen], scored[:, chosen])
            print(f"{name}, {method}: {share:.3f} of the deviance of a held-out 20% explained")


def memory(data: Path, device: str, peer: bool) -> None:
    run = contest(harness.load(data, "kang-all"), 20, device, peer=False)["ours"]
    print(f"kang-all: {run.seconds:.1f} s, peak memory {run.gigabytes:.2f} GB")


def brain(data: Path, device: str, peer: bool) -> None:
    adata = harness.prepare(data, harness.WORKLOADS["brain"].file, n_genes=2000)
    tl.nbmf(adata, device=device)
    scores = metrics.cluster_scores(adata)
    print(f"brain, the paper's protocol: NMI {scores['nmi']:.3f}, ARI {scores['ari']:.3f}")


PARTS = {"speed": speed, "held-out": held_out, "memory": memory, "brain": brain}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with_peer = not options.no_peer and importlib.util.find_spec("fastglmpca") is not None
    print(harness.describe_machine(options.device), "" if with_peer else "(without fastglmpca)")
    for part in options.only:
        PARTS[part](options.data, options.device, with_peer)
