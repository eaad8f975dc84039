"""Gene programmes beside cNMF: `python benchmarks/programmes.py DATA_FOLDER [--cnmf PROGRAM]`.

Both take the same genes, rank and number of runs, and end with usages and scores for all genes.
cNMF runs through its command, with one worker a core. The time that each of its four steps spends
importing is measured and taken off.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import harness
import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planted import plant, recovery


class Found(NamedTuple):
    """Programmes, with loadings in the units of the counts."""

    seconds: float
    usages: np.ndarray
    loadings: np.ndarray


def ours(path: Path, rank: int, n_runs: int, device: str) -> Found:
    from scnbmf_tl import get, tl

    adata = ad.read_h5ad(path)

    def call() -> None:
        options = {"combine": "consensus", "scale_genes": True, "progress": False}
        tl.nmf(adata, rank, n_runs=n_runs, device=device, **options)
        get.top_genes(adata, by="regression")

    seconds = harness.timed(call)[0]
    return Found(seconds, adata.obsm["X_nmf"], adata.varm["nmf"][adata.var["highly_variable"]])


def cnmf(path: Path, rank: int, n_runs: int, program: str) -> Found:
    adata, n_workers = ad.read_h5ad(path), os.cpu_count() or 1
    genes = adata.var_names[adata.var["highly_variable"]]
    (path.parent / "genes.txt").write_text("\n".join(genes))

    def step(*commands: str) -> float:
        threads = {"OMP_NUM_THREADS": str(n_workers // len(commands))}
        options = {"cwd": path.parent, "env": os.environ | threads, "stdout": subprocess.DEVNULL}
        started = (subprocess.Popen([program, *line.split()], **options) for line in commands)
        seconds, codes = harness.timed(lambda: [process.wait() for process in list(started)])
        if any(codes):
            raise RuntimeError(f"cnmf {commands[0]} failed")
        return seconds

    importing = min(step("--help") for _ in range(2))
    workers = (
        f"factorize --worker-index {i} --total-workers {n_workers}" for i in range(n_workers)
    )
    seconds = (
        step(f"prepare -c {path.name} -k {rank} -n {n_runs} --seed 1 --genes-file genes.txt")
        + step(*workers)
        + step("combine")
        + step(f"consensus -k {rank}")
    )

    def table(pattern: str) -> pd.DataFrame:
        return pd.read_table(next(path.parent.glob(f"*/*.{pattern}.k_*.txt")), index_col=0)

    usages = table("usages").set_axis(adata.obs_names).to_numpy()
    return Found(seconds - 4 * importing, usages, table("gene_spectra_tpm")[genes].to_numpy().T)


def describe_recovery(adata: ad.AnnData, found: Found) -> str:
    shares = found.usages / found.usages.sum(axis=1, keepdims=True)
    truth = adata.obsm["true_usages"] / adata.obsm["true_usages"].sum(axis=1, keepdims=True)
    genes, cells = recovery(adata.varm["true_loadings"], found.loadings), recovery(truth, shares)
    return f"loadings r {genes.mean():.4f} (least {genes.min():.4f}), usages r {cells.mean():.4f}"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cnmf", default=shutil.which("cnmf"), help="the path of cNMF's command")
    parser.add_argument("--tasks", nargs="+", choices=["planted", "zheng"])
    arguments = parser.parse_args()
    print(harness.describe_machine(arguments.device))
    for task in arguments.tasks or ["planted", "zheng"]:
        if task == "zheng":
            adata, rank, n_runs = harness.load(arguments.data, task), 20, 50
            adata = adata[adata.X[:, adata.var["highly_variable"].to_numpy()].getnnz(1) > 0].copy()
        else:
            adata, rank, n_runs = plant(2000, 1000, 10, n_active=2, dispersion=0.3), 10, 20
            adata.var["highly_variable"] = True
        with harness.saved(adata) as path:
            found = {
                "scnbmf_tl": harness.in_fresh_process(ours, path, rank, n_runs, arguments.device)
            }
            if arguments.cnmf:
                found["cnmf"] = cnmf(path, rank, n_runs, arguments.cnmf)
        for name, result in found.items():
            quality = describe_recovery(adata, result) if task == "planted" else ""
            print(f"{task:9}{name:11}{result.seconds:7.2f} s  {quality}", flush=True)


if __name__ == "__main__":
    main()
