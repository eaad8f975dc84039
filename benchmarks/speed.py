"""Our time beside the usual tools', and what large data cost in accuracy.

python benchmarks/speed.py [DATA] [--only PART ...] [--device gpu]

Without DATA the cells are simulated. The parts `options`, `held-out` and `rare` run only if named.
scVI takes about a quarter of an hour: `--only scvi` times it, and later runs show that time.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import anndata as ad
import differential_expression as de
import grown
import harness
import numpy as np
import pandas as pd
import pipelines
import quality
import scanpy as sc
from nmf import loss_of
from sklearn.decomposition import NMF

from scnbmf_tl import tl

# Given a file and a device, it loads what it needs and returns the call to be timed.
Contender = Callable[[Path, str], Callable[[], Any]]
NMF_RANK = 10
NOTE = """\
Times are in seconds, without imports and loading, except that a command's time includes both. Our
first call is in a fresh process with an empty compile cache, and "Warm cache" is the first call of
the next process. A peer's time is that of its second call, but scVI, edgeR and PyDESeq2 run once,
and the last two are handed the summed counts. "Times as fast" is the peer's time over that of our
first call. The PCA pipeline is `normalize_total`, `log1p`, `scale` and `pca`."""


class Run(NamedTuple):
    """One timed call, and its process's peak memory by then."""

    seconds: float
    cpu_seconds: float = np.nan
    gigabytes: float = np.nan
    result: Any = None


class Peer(NamedTuple):
    """A peer's time on a file. That of a slow one is kept between runs."""

    label: str
    package: str
    run: Callable[[Path], Run]
    slow: bool = False


class Job(NamedTuple):
    """Our call on an input, and the peers that do the same work."""

    label: str
    write_input: Callable[[Namespace], Path]
    ours: Contender
    peers: tuple[Peer, ...] = ()
    n_calls: int = 2
    clock: str = "seconds"
    needs_data: bool = False


def measure(contender: Contender, path: Path, device: str, n_calls: int) -> list[Run]:
    warnings.simplefilter("ignore")
    runs = []
    for _ in range(n_calls):
        call, cpu_start = contender(path, device), time.process_time()
        seconds, result = harness.timed(call)
        runs.append(Run(seconds, time.process_time() - cpu_start, harness.peak_gigabytes(), result))
    return runs


def last_call(contender: Contender, n_calls: int = 2) -> Callable[[Path], Run]:
    return lambda path: harness.in_fresh_process(measure, contender, path, "cpu", n_calls)[-1]


def fit(name: str, path: Path, device: str, *, backed: str | None = None, **options: Any) -> Any:
    adata = ad.read_h5ad(path, backed=backed)
    return partial(getattr(tl, name), adata, device=device, progress=False, **options)


def pca_pipeline(path: Path, _device: str, *, scale: bool = True, harmony: bool = False) -> Any:
    if harmony:
        import harmonypy  # noqa: F401
    adata = ad.read_h5ad(path)

    def call() -> None:
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        if scale:
            sc.pp.scale(adata, max_value=10)
        sc.pp.pca(adata, pipelines.N_COMPS)
        if harmony:
            pipelines.harmonised(adata.obsm["X_pca"], adata.obs)

    return call


def query_and_reference(options: Namespace) -> Path:
    """Fit the reference here, so that the timed process has compiled nothing."""
    path = grown.cells(options, 100_000, "STIM")
    if options.data:
        reference = ad.read_h5ad(grown.cells(options, 6000, "CTRL"))
    else:
        reference = ad.read_h5ad(path)[:6000].copy()
    reference.var["highly_variable"] = True
    reference = pipelines.nbmf_reference(reference, options.device)
    reference.write_h5ad(path.with_name("reference.h5ad"))
    return path


def project(path: Path, device: str) -> Any:
    query, reference = ad.read_h5ad(path), ad.read_h5ad(path.with_name("reference.h5ad"))
    return partial(tl.project, query, reference, device=device, progress=False)


def symphony(path: Path, _device: str) -> Any:
    query = ad.read_h5ad(path)
    reference = pipelines.symphony_reference(ad.read_h5ad(path.with_name("reference.h5ad")))
    return partial(pipelines.symphony_query, query, reference)


def command(path: Path, device: str) -> Any:
    output = path.with_name("results")
    shutil.rmtree(output, ignore_errors=True)
    script = "import sys; from scnbmf_tl._cli import main; sys.exit(main())"
    words = [sys.executable, "-c", script, "nbmf", path, "-o", output, "--device", device]
    return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL).returncode


def baron(options: Namespace) -> Path:
    adata = harness.prepare(options.data, "baron_2donors_2000genes", n_genes=None)
    rows = np.random.default_rng(0).permutation(adata.n_obs)[: grown.scaled(options, adata.n_obs)]
    return grown.stored(options, f"baron_{len(rows)}", adata[rows].copy)


def scvi(path: Path, _device: str) -> Any:
    import scvi  # noqa: F401

    return partial(pipelines.scvi, ad.read_h5ad(path), "batch")


def kang_by_donor(options: Namespace) -> Path:
    return grown.stored(options, "kang_by_donor", partial(de.read_kang, options.data))


def differential(path: Path, _device: str) -> Any:
    options = {
        "sample_key": "donor",
        "reference": "CTRL",
        "groupby": "cell_type",
        "progress": False,
    }
    return partial(tl.differential_expression, ad.read_h5ad(path), "condition", **options)


def on_pseudobulks(path: Path, *, pydeseq2: bool) -> Run:
    """PyDESeq2 tests the genes that edgeR kept, so edgeR always runs."""
    adata = ad.read_h5ad(path)
    groups = adata.obs.groupby("cell_type", observed=True).indices.values()
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(index)) for index in range(len(groups))]
        for rows, folder in zip(groups, folders, strict=True):
            de.write_pseudobulks(adata[rows], folder)
        seconds = de.run_peer("Rscript", "peer_edger.R", "~donor+condition", *folders)
        if pydeseq2:
            seconds = de.run_peer(sys.executable, "peer_pydeseq2.py", os.cpu_count(), *folders)
    return Run(seconds[0])


def frobenius(path: Path, device: str) -> Any:
    adata = ad.read_h5ad(path)

    def call() -> tuple[np.ndarray, np.ndarray]:
        tl.nmf(adata, NMF_RANK, loss="frobenius", device=device, progress=False)
        return adata.obsm["X_nmf"], adata.varm["nmf"]

    return call


def scikit_learn(path: Path, _device: str) -> Any:
    counts, model = ad.read_h5ad(path).X, NMF(NMF_RANK, random_state=0)
    return lambda: (model.fit_transform(counts), model.components_.T)


def cells(n_cells: int) -> Callable[[Namespace], Path]:
    return partial(grown.cells, n_cells=n_cells)


NBMF, WITH_BATCHES = partial(fit, "nbmf"), partial(fit, "nbmf", batch_key="batch")
PCA = Peer("The PCA pipeline", "scanpy", last_call(pca_pipeline))
UNSCALED = Peer("The same without `scale`", "scanpy", last_call(partial(pca_pipeline, scale=False)))
HARMONY = Peer(
    "The PCA pipeline and Harmony", "harmonypy", last_call(partial(pca_pipeline, harmony=True))
)
SYMPHONY = Peer("symphonypy", "symphonypy", last_call(symphony))
SCVI = Peer("scVI", "scvi-tools", last_call(scvi, n_calls=1), slow=True)
EDGER = Peer("edgeR", "edgeR", partial(on_pseudobulks, pydeseq2=False))
PYDESEQ2 = Peer("PyDESeq2", "edgeR pydeseq2", partial(on_pseudobulks, pydeseq2=True), slow=True)
SCIKIT_LEARN = Peer("scikit-learn", "scikit-learn", last_call(scikit_learn))
SURVEY = partial(fit, "consensus_rank", ranks=[2, 3], n_runs=10)
JOBS = {
    "small": [Job("`tl.nbmf`", cells(15_000), NBMF, (PCA, UNSCALED))],
    "large": [Job("`tl.nbmf`", cells(100_000), NBMF, (PCA, UNSCALED))],
    "batches": [Job("`tl.nbmf`, 8 batches", cells(100_000), WITH_BATCHES, (HARMONY,))],
    "million": [Job("`tl.nbmf` from disk", cells(1_000_000), partial(NBMF, backed="r"), n_calls=1)],
    "all-genes": [Job("`tl.nbmf`, all genes", grown.all_genes, NBMF)],
    "project": [Job("`tl.project`", query_and_reference, project, (SYMPHONY,))],
    "command": [
        Job("`scnbmf nbmf`, to the report", cells(n_cells), command, n_calls=1)
        for n_cells in (10_000, 100_000)
    ],
    "scvi": [
        Job(
            "`tl.nbmf`, 2 batches, CPU time",
            baron,
            WITH_BATCHES,
            (SCVI,),
            clock="cpu_seconds",
            needs_data=True,
        )
    ],
    "differential": [
        Job(
            "`tl.differential_expression`",
            kang_by_donor,
            differential,
            (EDGER, PYDESEQ2),
            needs_data=True,
        )
    ],
    "consensus": [Job("`tl.consensus_rank`, 2 ranks x 10 runs", cells(10_000), SURVEY, n_calls=1)],
    "nmf": [Job(f"`tl.nmf`, rank {NMF_RANK}", cells(10_000), frobenius, (SCIKIT_LEARN,))],
    "options": [
        Job(f"`tl.nbmf`, `{name}={value}`", cells(15_000), partial(NBMF, **{name: value}))
        for name, value in {"zero_inflated": True, "l1": 10}.items()
    ],
}


def can_run(package: str) -> bool:
    if package != "edgeR":
        return harness.installed(package)
    check = ["Rscript", "-e", "library(edgeR)"]
    found = shutil.which("Rscript") and subprocess.run(check, capture_output=True).returncode == 0
    if not found:
        print("Skipped: R with edgeR is not installed.\n")
    return bool(found)


def peer_columns(peer: Peer, job: Job, path: Path, first: Run, *, named: bool) -> dict[str, object]:
    label, record = peer.label, path.with_suffix(f".{peer.label}.txt")
    if peer.slow and record.exists():
        label, seconds = f"{label}, from an earlier run", float(record.read_text())
    elif peer is SCVI and not named:
        return {"Peer": "scVI: skipped until `--only scvi` has timed it"}
    else:
        run = peer.run(path)
        seconds = getattr(run, job.clock)
        if peer.slow:
            record.write_text(str(seconds))
    if peer is SCIKIT_LEARN:
        counts = ad.read_h5ad(path).X
        ours, theirs = (loss_of(counts, *each.result, "frobenius") for each in (first, run))
        label += f" (our loss is {ours / theirs - 1:+.2%})"
    ratio = seconds / getattr(first, job.clock)
    return {"Peer": label, "Its time": seconds, "Times as fast": ratio}


def rows_of(job: Job, options: Namespace) -> list[dict[str, object]]:
    """Return a row for each peer. Only the first has our figures."""
    path = job.write_input(options)
    with tempfile.TemporaryDirectory() as cache:
        process = partial(harness.in_fresh_process, measure, job.ours, path, options.device)
        cold, warm = process(job.n_calls, cache=cache), process(1, cache=cache)
    ours = {
        "Job": job.label,
        "Cells x genes": "{:,} x {:,}".format(*ad.read_h5ad(path, backed="r").shape),
        "First call": getattr(cold[0], job.clock),
        "Second call": getattr(cold[1], job.clock) if cold[1:] else np.nan,
        "Warm cache": getattr(warm[0], job.clock),
        "Peak GB": np.nan if job.ours is command else cold[0].gigabytes,
    }
    peers = [p for p in job.peers if options.peers and all(map(can_run, p.package.split()))]
    columns = [peer_columns(peer, job, path, cold[0], named=bool(options.only)) for peer in peers]
    first, *others = columns or [{}]
    return [ours | first, *others]


def speed_table(jobs: list[Job], options: Namespace) -> None:
    rows = []
    try:
        for job in jobs:
            if options.data or not job.needs_data:
                print(f"Timing {job.label}", file=sys.stderr)
                rows += rows_of(job, options)
            else:
                print(f"Skipped: {job.label} needs DATA.\n")
    finally:  # an error or Ctrl-C keeps the rows that are done
        if rows:
            harness.print_table("Speed", pd.DataFrame(rows), digits=2, note=NOTE)


def held_out(options: Namespace) -> None:
    """Compare the defaults with a fit of all cells that runs far longer."""
    rows = []
    for n_cells in (100_000, 300_000):
        adata, shares = ad.read_h5ad(grown.cells(options, n_cells)), {}
        adata.X, scored = quality.thin(adata.X)
        tl.nbmf(adata, device=options.device, progress=False)
        shares["Defaults"] = quality.explained_by_nbmf(adata, scored)
        longer = {"max_cells": None, "tol": signature(tl.nbmf).parameters["tol"].default / 8}
        tl.nbmf(adata, device=options.device, progress=False, **longer)
        shares["The long fit"] = quality.explained_by_nbmf(adata, scored)
        gap = f"{shares['Defaults'] / shares['The long fit'] - 1:+.2%}"
        rows.append({"Cells": adata.n_obs} | shares | {"Difference": gap})
    note = "The long fit takes all cells, to an eighth of the tolerance."
    if options.data:
        note += " These cells are copies of 13,576, which favours a sample. Simulated ones are not."
    title = "The share of deviance explained in a held-out fifth of the counts"
    harness.print_table(title, pd.DataFrame(rows), digits=4, note=note)


def rare(options: Namespace) -> None:
    if not options.data:
        print("Skipped: the rare types need DATA.\n")
        return
    rows, n_judged = [], grown.scaled(options, 20_000)
    for n_cells in (20_000, 600_000):
        adata = ad.read_h5ad(grown.with_rare_types(options, n_cells))
        tl.nbmf(adata, device=options.device, progress=False)
        types = adata.obs["cell_type"].to_numpy(str)
        judged = np.argsort(~np.isin(types, grown.RARE_TYPES), kind="stable")[:n_judged]
        purity = quality.purity(adata.obsm["X_nbmf"][judged], types[judged])
        rows.append({"Cells": adata.n_obs} | purity[list(grown.RARE_TYPES)].to_dict())
    title = f"Types of {grown.N_RARE} cells: the share of 10 neighbours that are of the same type"
    note = f"Each fit is judged among {n_judged:,} cells, since crowding alone changes neighbours."
    harness.print_table(title, pd.DataFrame(rows), note=note)


def gigaflops() -> float:
    """Return the best rate of float32 products, by which times on two machines can be compared."""
    square = np.ones((2000, 2000), np.float32)
    return 2 * 2000**3 / min(harness.timed(lambda: square @ square)[0] for _ in range(5)) / 1e9


CHECKS = {"held-out": held_out, "rare": rare}


def main() -> None:
    parser = harness.parser(__doc__, needs_data=False)
    harness.add_parts(parser, [*JOBS, *CHECKS])
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of cells")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = options.only or [part for part in JOBS if part != "options"]
    packages = (
        "jax",
        "scanpy",
        "scikit-learn",
        "harmonypy",
        "symphonypy",
        "scvi-tools",
        "pydeseq2",
    )
    print(f"{harness.describe_machine(options.device)}; {gigaflops():.0f} GFLOP/s on the CPU.")
    print(f"{harness.describe_versions(*packages)}.")
    grown_from = (
        "grown from kang's cells by resampling and thinning" if options.data else "simulated"
    )
    print(f"Large inputs are {grown_from}.\n")
    speed_table([job for part in parts for job in JOBS.get(part, ())], options)
    for part in parts:
        if part in CHECKS:
            CHECKS[part](options)


if __name__ == "__main__":
    main()
