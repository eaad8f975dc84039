"""What the benchmarks share: the workloads, and running each contender in a fresh process."""

import argparse
import multiprocessing
import os
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import anndata as ad
import scanpy as sc


class Workload(NamedTuple):
    """A data set, cut as the benchmarks use it."""

    file: str
    n_genes: int | None  # highly variable ones; None keeps all
    n_comps: int


WORKLOADS = {
    "brain": Workload("darmanis_gse67835", None, 10),
    "zheng": Workload("zheng_pbmc_sorted", 2000, 20),
    "kang": Workload("kang_ifnb", 2000, 20),
    "kang-all": Workload("kang_ifnb", None, 20),
    "golub": Workload("golub_all_aml", None, 3),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments that every benchmark takes."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds labelled/*.h5ad")
    arguments.add_argument("--device", default="cpu", choices=["cpu", "gpu", "tpu"])
    # Contenders share the card with this process, so none may reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return arguments


def load(folder: Path, name: str) -> ad.AnnData:
    """Read a workload."""
    return prepare(folder, WORKLOADS[name].file, WORKLOADS[name].n_genes)


def prepare(folder: Path, file: str, n_genes: int | None) -> ad.AnnData:
    """Read a data set, ready to fit."""
    return choose_genes(read(folder, file), n_genes)


def read(folder: Path, file: str) -> ad.AnnData:
    """Read the cells that have one type."""
    adata = ad.read_h5ad(folder / "labelled" / f"{file}.h5ad")
    return adata[adata.obs["cell_type"] != "hybrid"].copy()


def choose_genes(adata: ad.AnnData, n_genes: int | None) -> ad.AnnData:
    """Keep the genes seen in 5 cells, with `highly_variable` marking those to fit."""
    sc.pp.filter_genes(adata, min_cells=5)
    adata.var["highly_variable"] = True
    if n_genes:
        variable = sc.pp.highly_variable_genes(logged(adata), n_top_genes=n_genes, inplace=False)
        adata.var["highly_variable"] = variable["highly_variable"].to_numpy()
    return adata


def logged(adata: ad.AnnData) -> ad.AnnData:
    """Return a copy with log1p of counts per 10,000."""
    return sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)


@contextmanager
def saved(adata: ad.AnnData) -> Iterator[Path]:
    """Yield a temporary file of `adata`, so that contenders needn't prepare it themselves."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "workload.h5ad"
        adata.write_h5ad(path)
        yield path


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in a new interpreter, where nothing is compiled yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def peak_gigabytes() -> float:
    """Return this process's peak resident memory so far."""
    # On Linux getrusage also counts the parent's memory at the moment of the fork.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def describe_machine(device: str) -> str:
    return f"{platform.machine()}, {os.cpu_count()} cores, device {device}"
