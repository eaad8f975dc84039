"""Differential expression beside edgeR and PyDESeq2, and its error rate on made-up conditions.

`python benchmarks/differential_expression.py DATA --pydeseq2 ENVIRONMENT/bin/python`. It needs
`Rscript` with edgeR. Our time includes summing the cells; the peers are handed the sums.
"""

import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from harness import describe_machine, in_fresh_process, parser, read

import scnbmf_tl as snb

FDR, MIN_CELLS = 0.05, 10
PARTS = ("kang", "null", "scale")


def read_kang(folder: Path) -> ad.AnnData:
    adata = read(folder, "kang_ifnb")
    donors = pd.read_csv(folder / "labelled/kang_donors.csv", index_col=0, dtype=str)["donor"]
    adata.obs["donor"], adata.obs["condition"] = "donor " + donors, adata.obs["batch"]
    return adata[adata.obs["donor"].notna()].copy()


def clocked(adata: ad.AnnData, **options: object) -> np.ndarray:
    """Run the test, and return its wall and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    snb.tl.differential_expression(adata, "condition", progress=False, **options)
    return np.array([time.perf_counter(), time.process_time()]) - start


def ours_on_kang(folder: Path) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    adata = read_kang(folder)
    options = {"sample_key": "donor", "reference": "CTRL", "groupby": "cell_type"}
    first, second = clocked(adata, **options), clocked(adata, **options)
    return first, second, snb.get.differential_expression(adata)


def write_pseudobulks(adata: ad.AnnData, folder: Path) -> None:
    """Sum one group's cells for the peers, with none of our code."""
    samples = adata.obs.groupby(["donor", "condition"], observed=True).indices
    samples = {name: rows for name, rows in samples.items() if len(rows) >= MIN_CELLS}
    sums = np.vstack([adata.X[rows].astype(np.int64).sum(axis=0) for rows in samples.values()])
    folder.mkdir()
    pd.DataFrame(sums.T, adata.var_names).add_prefix("s").to_csv(folder / "counts.csv")
    pd.DataFrame(list(samples), columns=["donor", "condition"]).to_csv(folder / "samples.csv")


def run_peer(program: str, script: str, *arguments: object) -> np.ndarray:
    command = [program, Path(__file__).with_name(script), *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array(output.split()[-2:], float)


def agreement(ours: pd.DataFrame, folders: dict[str, Path], peer: str) -> pd.DataFrame:
    """Compare in each group. A gene that only one side tested counts as not found by the other."""
    change, adjusted = ("logFC", "FDR") if peer == "edger" else ("log2FoldChange", "padj")
    tables = {group: pd.read_csv(folder / f"{peer}.csv") for group, folder in folders.items()}
    theirs = pd.concat(tables, names=["group"]).reset_index("group")
    both = ours.merge(theirs, how="outer", on=["group", "gene"])

    def compare(table: pd.DataFrame) -> dict[str, float]:
        found, found_by_peer = table["p_adjusted"] < FDR, table[adjusted] < FDR
        return {
            "genes": len(table),
            "found": found.sum(),
            f"found by {peer}": found_by_peer.sum(),
            "correlation": table["log2_fold_change"].corr(table[change]),
            "Jaccard": (found & found_by_peer).sum() / (found | found_by_peer).sum(),
        }

    rows = {group: compare(table) for group, table in both.groupby("group")}
    return pd.DataFrame.from_dict(rows | {"all": compare(both)}, orient="index")


def kang(data: Path, pydeseq2: str | None, n_cpus: int) -> None:
    first, second, ours = in_fresh_process(ours_on_kang, data)
    seconds, adata = {"first call": first, "second call": second}, read_kang(data)
    with tempfile.TemporaryDirectory() as root:
        groups = adata.obs["cell_type"].cat.categories
        folders = {group: Path(root, str(index)) for index, group in enumerate(groups)}
        for group, folder in folders.items():
            write_pseudobulks(adata[adata.obs["cell_type"] == group], folder)
        seconds["edger"] = run_peer(
            "Rscript", "peer_edger.R", "~donor+condition", *folders.values()
        )
        if pydeseq2:
            seconds["pydeseq2"] = run_peer(pydeseq2, "peer_pydeseq2.py", n_cpus, *folders.values())
        for peer in list(seconds)[2:]:
            print(agreement(ours, folders, peer).round(5).to_string(), end="\n\n")
    table = pd.DataFrame.from_dict(seconds, orient="index", columns=["wall", "CPU"])
    print(table.join(table / first, rsuffix=" / our first").round(2).to_string(), end="\n\n")


def null(data: Path, n_draws: int) -> None:
    """Split onek1k's donors at random, so that every discovery is false."""
    adata, rng, rows = read(data, "onek1k_40donors"), np.random.default_rng(0), {}
    donors = adata.obs["donor"].unique()
    two = {"reference": "a"}
    for name, (levels, options) in {
        "20 against 20": (["a", "b"] * 20, two),
        "the same, with sex and age": (["a", "b"] * 20, two | {"covariate_keys": ["sex", "age"]}),
        "5 against 35": (["a"] * 35 + ["b"] * 5, two),
        "4 against 4": (["a", "b"] * 4, two),
        "4 levels of 10": (list("abcd") * 10, two),
        "a number": (np.linspace(0, 1, 40), {}),
    }.items():
        tables = []
        for draw in range(n_draws):
            conditions = dict(zip(rng.permutation(donors), levels, strict=False))
            adata.obs["condition"] = adata.obs["donor"].astype(str).map(conditions)
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                clocked(adata, sample_key="donor", groupby="cell_type", **options)
            tables.append(snb.get.differential_expression(adata).assign(draw=draw))
        table = pd.concat(tables)
        best = table.groupby(["draw", "group", "condition"])["p_adjusted"].min()
        rows[name] = {
            "tests": len(table),
            **{f"% p < {p}": 100 * (table["p_value"] < p).mean() for p in (0.05, 0.01, 0.001)},
            "% comparisons with a discovery": 100 * (best < FDR).mean(),
        }
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string(), end="\n\n")


def scale() -> None:
    """Time paired designs of growing size, on 10,000 simulated genes."""
    rng = np.random.default_rng(0)
    for n_donors in (5, 50, 500):
        means = rng.lognormal(4, 1, 10_000) * rng.lognormal(0, 0.3, (n_donors, 10_000))
        counts = rng.negative_binomial(10, 10 / (10 + means.repeat(2, axis=0)))
        adata = ad.AnnData(counts.astype(np.float32))
        adata.obs["donor"] = np.arange(n_donors).repeat(2).astype(str)
        adata.obs["condition"] = ["a", "b"] * n_donors
        wall, cpu = clocked(adata, reference="a", covariate_keys="donor")
        share = (snb.get.differential_expression(adata)["p_value"] < 0.05).mean()
        print(f"{n_donors} pairs: {wall:.2f} s, {cpu:.2f} s of CPU, {share:.1%} of p below 0.05")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--pydeseq2", help="a Python that has PyDESeq2")
    options.add_argument("--pydeseq2-cpus", type=int, default=os.cpu_count())
    options.add_argument("--draws", type=int, default=50, help="of each made-up condition")
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = options.parse_args()
    print(describe_machine("cpu"))
    if "kang" in arguments.only:
        kang(arguments.data, arguments.pydeseq2, arguments.pydeseq2_cpus)
    if "null" in arguments.only:
        null(arguments.data, arguments.draws)
    if "scale" in arguments.only:
        scale()


if __name__ == "__main__":
    main()
