"""What the benchmarks share: their arguments, workloads, fresh processes and printed tables."""

import argparse
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import anndata as ad
import pandas as pd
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


def parser(description: str | None, *, needs_data: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the arguments that every benchmark takes."""
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument(
        "data", type=Path, nargs=None if needs_data else "?", help="holds labelled/*.h5ad"
    )
    arguments.add_argument("--device", default="cpu", choices=["cpu", "gpu", "tpu"])
    # Contenders share the card with this process, so none may reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return arguments


def add_parts(arguments: argparse.ArgumentParser, parts: Collection[str]) -> None:
    """Add the arguments of a benchmark that has parts, and files that are slow to make."""
    arguments.add_argument("--only", nargs="+", choices=parts, metavar="PART", help=" ".join(parts))
    arguments.add_argument(
        "--scratch",
        type=Path,
        default=Path(__file__).with_name("scratch"),
        help="keeps large inputs and slow peers' results between runs",
    )


def installed(package: str) -> bool:
    """Return whether a peer can run, and say so if it can't."""
    found = any(importlib.metadata.distributions(name=package))
    if not found:
        print(f"Skipped: {package} is not installed.\n")
    return found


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


def in_fresh_process(
    function: Callable[..., Any], *arguments: Any, cache: str | None = None
) -> Any:
    """Call a module-level function in a new interpreter, by default with an empty compile cache."""
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, SCNBMF_CACHE_DIR=cache or empty),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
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


def describe_versions(*packages: str) -> str:
    found = [each for name in packages for each in importlib.metadata.distributions(name=name)]
    versions = {each.name: each.version for each in found}
    pairs = ({"Python": platform.python_version()} | versions).items()
    return ", ".join(f"{name} {version}" for name, version in pairs)


def print_table(title: str, table: pd.DataFrame, *, digits: int = 3, note: str = "") -> None:
    """Print a section of Markdown. The index is shown if it has names."""

    def text(value: object) -> str:
        if pd.isna(value):
            return ""
        if type(value) is int:
            return f"{value:,}"
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    table = table.reset_index(drop=not any(table.index.names))
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    lines = "\n".join(f"| {' | '.join(map(text, row))} |" for row in rows)
    print(*filter(None, [title and f"## {title}", lines, note]), sep="\n\n", end="\n\n", flush=True)
