"""Time NMF beside scikit-learn, nmf-torch and R NMF: `python benchmarks/nmf.py DATA_FOLDER`.

Each contender runs in a fresh process. Its time is that of its first call, compilation included;
only imports and loading the data are left out. The losses of the Python contenders are computed
here, in float64, from the factors that they return.
"""

import contextlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import harness
import numpy as np
from scipy import sparse

OURS = "scnbmf_tl"
RANKS, N_RUNS = range(2, 6), 50

R_SCRIPT = """
suppressMessages(library(NMF))
given <- commandArgs(TRUE)
V <- as.matrix(read.table(given[1]))
seconds <- system.time(fits <- {call})[["elapsed"]]
status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status")
peak <- c(as.numeric(gsub("[^0-9]", "", grep("VmHWM", status, value = TRUE))), NaN)[1]
cat("", seconds, peak * 1024 / 1e9, sum(sapply(fits, deviance)), {notes}, sep = "\\n")
"""


class Measured(NamedTuple):
    """One line of the table."""

    seconds: float
    gigabytes: float
    loss: float
    note: str = ""


class Task(NamedTuple):
    """A workload, and the contenders to run on it. Ours come first."""

    workload: str
    contenders: dict[str, Callable[[Path, str], Measured]]


def loss_of(
    matrix: sparse.csr_matrix, usages: np.ndarray, loadings: np.ndarray, loss: str
) -> float:
    usages, loadings, total = usages.astype(float), loadings.astype(float), 0.0
    for start in range(0, matrix.shape[0], 256):
        block, fitted = (
            matrix[start : start + 256].tocoo(),
            usages[start : start + 256] @ loadings.T,
        )
        values = block.data.astype(float)
        if loss == "kl":
            at_counts = np.maximum(fitted[block.row, block.col], np.finfo(np.float32).tiny)
            total += (values * np.log(values / at_counts) - values).sum() + fitted.sum()
        else:
            fitted[block.row, block.col] -= values
            total += np.vdot(fitted, fitted) / 2
    return total


def read_matrix(path: Path) -> sparse.csr_matrix:
    adata = ad.read_h5ad(path)
    return adata.X[:, adata.var["highly_variable"].to_numpy()]


def our_fit(method: str, rank: int, loss: str, path: Path, device: str) -> Measured:
    from scnbmf_tl import tl

    adata = ad.read_h5ad(path)
    call = partial(getattr(tl, method), adata, rank, loss=loss, device=device, progress=False)
    first, peak = harness.timed(call)[0], harness.peak_gigabytes()
    fit, used = adata.uns[method], adata.var[f"{method}_used"].to_numpy()
    usages = adata.obsm[f"X_{method}"] @ fit.get("smoothing", np.eye(rank))
    value = loss_of(adata.X[:, used], usages, adata.varm[method][used], loss)
    note = f"second call {harness.timed(call)[0]:.2f} s, {fit['n_iter']} iterations"
    return Measured(first, peak, value, note)


def our_survey(loss: str, path: Path, device: str) -> Measured:
    from scnbmf_tl import tl

    adata = ad.read_h5ad(path)
    options = {"n_runs": N_RUNS, "loss": loss, "device": device, "progress": False}
    call = partial(tl.consensus_rank, adata, RANKS, **options)
    first, peak = harness.timed(call)[0], harness.peak_gigabytes()
    summary = adata.uns["consensus_rank"]["summary"]
    cophenetic = " ".join(f"{value:.3f}" for value in summary["cophenetic"])
    note = f"second call {harness.timed(call)[0]:.2f} s, cophenetic {cophenetic}"
    return Measured(first, peak, summary["loss"].sum(), note)


def scikit_learn(rank: int, loss: str, path: Path, _device: str) -> Measured:
    from sklearn.decomposition import NMF
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)  # the table shows its iterations
    options = {"solver": "mu", "beta_loss": "kullback-leibler"} if loss == "kl" else {}
    matrix, model = read_matrix(path), NMF(rank, random_state=0, **options)
    seconds, usages = harness.timed(lambda: model.fit_transform(matrix))
    peak, note = harness.peak_gigabytes(), f"{model.n_iter_} iterations"
    return Measured(seconds, peak, loss_of(matrix, usages, model.components_.T, loss), note)


def nmf_torch(rank: int, path: Path, device: str) -> Measured:
    # Its package is called `nmf`, as this file is.
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    from nmf import run_nmf

    matrix = read_matrix(path)
    call = partial(run_nmf, matrix.toarray(), rank, random_state=0, use_gpu=device == "gpu")
    with contextlib.redirect_stdout(None):
        seconds, (usages, loadings, _) = harness.timed(call)
    peak = harness.peak_gigabytes()
    return Measured(seconds, peak, loss_of(matrix, usages, loadings.T, "frobenius"))


def r_nmf(call: str, notes: str, path: Path, _device: str) -> Measured:
    table, script = path.with_suffix(".txt"), path.with_suffix(".R")
    np.savetxt(table, read_matrix(path).toarray().T)
    script.write_text(R_SCRIPT.format(call=call, notes=notes))
    printed = subprocess.check_output(["Rscript", script, table], text=True, cwd=path.parent)
    *numbers, note = printed.splitlines()[-4:]
    return Measured(*map(float, numbers), note)


TASKS = {
    "frobenius": Task(
        "kang-all",
        {
            OURS: partial(our_fit, "nmf", 20, "frobenius"),
            "scikit-learn": partial(scikit_learn, 20, "frobenius"),
            "nmf-torch": partial(nmf_torch, 20),
        },
    ),
    "kl": Task(
        "kang",
        {OURS: partial(our_fit, "nmf", 20, "kl"), "scikit-learn": partial(scikit_learn, 20, "kl")},
    ),
    "nsnmf": Task(
        "golub",
        {
            OURS: partial(our_fit, "nsnmf", 3, "kl"),
            "r-nmf": partial(
                r_nmf, 'list(nmf(V, 3, "nsNMF", seed = 1))', 'paste(niter(fits[[1]]), "iterations")'
            ),
        },
    ),
    "consensus": Task(
        "golub",
        {
            f"{OURS} (Frobenius)": partial(our_survey, "frobenius"),
            OURS: partial(our_survey, "kl"),
            "r-nmf": partial(
                r_nmf,
                f'lapply({RANKS[0]}:{RANKS[-1]}, function(k) nmf(V, k, "brunet", nrun = {N_RUNS}, '
                f'seed = 1, .options = "p{os.cpu_count()}"))',
                'paste(c("cophenetic", sprintf("%.3f", sapply(fits, cophcor))), collapse = " ")',
            ),
        },
    ),
}
CONTENDERS = [OURS, "scikit-learn", "nmf-torch", "r-nmf"]


def is_installed(name: str) -> bool:
    if name == "r-nmf":
        check = ["Rscript", "-e", "library(NMF)"]
        found = shutil.which("Rscript") is not None
        return found and subprocess.run(check, capture_output=True, check=False).returncode == 0
    return name == OURS or any(importlib.metadata.distributions(name=name))


def run_task(name: str, folder: Path, chosen: list[str], device: str) -> None:
    task = TASKS[name]
    print(f"\n{name} on {task.workload}\n{'':22}{'seconds':>8}{'peak GB':>9}{'loss':>13}")
    ours: dict[str, Measured] = {}
    with harness.saved(harness.load(folder, task.workload)) as path:
        for label, contender in task.contenders.items():
            package = label.split()[0]
            if package not in chosen:
                continue
            if not is_installed(package):
                print(f"{label:22}skipped: not installed")
                continue
            result = harness.in_fresh_process(contender, path, device)
            numbers = f"{result.seconds:8.2f}{result.gigabytes:9.2f}{result.loss:13.5e}"
            print(f"{label:22}{numbers}  {result.note}", flush=True)
            if package == OURS:
                ours[label] = result
                continue
            for our_label, our in ours.items():
                same_loss = f", its loss {our.loss / result.loss - 1:+.2%}" * (our_label == OURS)
                print(f"  {our_label} is {result.seconds / our.seconds:.1f}x as fast{same_loss}")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    arguments = parser.parse_args()
    print(harness.describe_machine(arguments.device))
    for name in arguments.tasks:
        run_task(name, arguments.data, arguments.contenders, arguments.device)


if __name__ == "__main__":
    main()
