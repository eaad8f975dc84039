"""`tl.nbmf` beside fastglmpca, another count model, with each fit's quality next to its time.

python benchmarks/nbmf.py DATA [--only speed held-out] [--no-peer] [--device gpu]
"""

import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import anndata as ad
import harness
import numpy as np
import pandas as pd
import pipelines
import quality
from scipy import sparse

from scnbmf_tl import tl

HEADLINE = ("brain", "zheng", "kang")
UMI_SETS = ("zheng_pbmc_sorted", "kang_ifnb", "baron_2donors_2000genes", "mixology_3cl_2protocols")
Result = tuple[float, float, np.ndarray]  # seconds, deviance explained, embedding


def ours(path: Path, n_comps: int, device: str, held_out: sparse.csr_matrix | None) -> Result:
    warnings.simplefilter("ignore")
    adata = ad.read_h5ad(path)
    seconds, _ = harness.timed(lambda: tl.nbmf(adata, n_comps, device=device, progress=False))
    return seconds, quality.explained_by_nbmf(adata, held_out), adata.obsm["X_nbmf"]


def fastglmpca(path: Path, n_comps: int, device: str, held_out: sparse.csr_matrix | None) -> Result:
    from fastglmpca import poisson

    warnings.simplefilter("ignore")
    adata = ad.read_h5ad(path)
    chosen = adata.var["highly_variable"].to_numpy()
    counts = adata.X[:, chosen]
    options = {"device": {"gpu": "cuda"}.get(device, "cpu"), "progress_bar": False}
    seconds, fit = harness.timed(lambda: poisson(counts, n_comps, return_model=True, **options))
    of_cells, of_genes = (np.asarray(offset.cpu()) for offset in (fit.row_offset, fit.col_offset))
    factors = fit.U * fit.d
    share = quality.explained(
        lambda rows: np.exp(factors[rows] @ fit.V.T + of_cells[rows, None] + of_genes),
        counts,
        None if held_out is None else held_out[:, chosen],
    )
    return seconds, share, factors


def speed(options: Namespace, methods: dict[str, Callable[..., Result]]) -> None:
    rows = []
    for name in HEADLINE:
        adata, n_comps = harness.load(options.data, name), harness.WORKLOADS[name].n_comps
        with harness.saved(adata) as path:
            arguments = path, n_comps, options.device, None
            runs = {label: harness.in_fresh_process(m, *arguments) for label, m in methods.items()}
        for label, (seconds, share, embedding) in runs.items():
            ari = quality.kmeans_ari(embedding, adata.obs["cell_type"].to_numpy(str))
            times = {"Seconds": f"{seconds:.2f}", "Times ours": f"{seconds / runs['nbmf'][0]:.1f}"}
            scores = {"Deviance explained, fitted counts": share, "k-means ARI": ari}
            rows.append({"Workload": name, "Method": label} | times | scores)
    harness.print_table("The first call in a fresh process", pd.DataFrame(rows))


def held_out(options: Namespace, methods: dict[str, Callable[..., Result]]) -> None:
    rows = []
    for name in UMI_SETS:
        adata = harness.prepare(options.data, name, n_genes=2000)
        adata.X, scored = quality.thin(adata.X)
        with harness.saved(adata) as path:
            arguments = path, pipelines.N_COMPS, options.device, scored
            rows.append({"Data": name} | {label: m(*arguments)[1] for label, m in methods.items()})
    title = "The share of Poisson deviance explained in a held-out fifth of the counts"
    harness.print_table(title, pd.DataFrame(rows))


PARTS = {"speed": speed, "held-out": held_out}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    print(f"{harness.describe_machine(options.device)}.\n")
    with_peer = not options.no_peer and harness.installed("fastglmpca")
    for part in options.only:
        PARTS[part](options, {"nbmf": ours} | ({"fastglmpca": fastglmpca} if with_peer else {}))
