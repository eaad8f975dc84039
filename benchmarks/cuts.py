"""The labelled data sets, cut for each task. Every method gets the same cells and genes."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import anndata as ad
import harness
import numpy as np
import pandas as pd
import scanpy as sc

N_GENES, MOST_CELLS = 2000, 6000
ACROSS_BATCHES = ("batches", "private", "mapping")


def singlets(
    data: Path, name: str, rng: np.random.Generator, *, largest_batch: bool = False
) -> ad.AnnData:
    """Read a random sample of the cells that have one type."""
    adata = harness.read(data, name)
    if "demuxlet_cls" in adata.obs:
        adata = adata[adata.obs["demuxlet_cls"] == "SNG"]
    if largest_batch:
        adata = adata[adata.obs["batch"] == by_size(adata.obs["batch"])[0]]
    return adata[np.sort(rng.permutation(adata.n_obs)[:MOST_CELLS])].copy()


def by_size(column: pd.Series) -> pd.Index:
    return column.value_counts().index


def with_genes(adata: ad.AnnData, *, by_batch: bool = False) -> ad.AnnData:
    """Mark scanpy's default genes. A query has no say in them."""
    seen = ~adata.obs["query"].to_numpy() if "query" in adata.obs else slice(None)
    adata = adata[:, adata.X[seen].getnnz(axis=0) >= 5].copy()
    adata.var["highly_variable"] = True
    if adata.n_vars > N_GENES:
        logged = harness.logged(adata[seen].copy())
        batch_key = "batch" if by_batch else None
        sc.pp.highly_variable_genes(logged, n_top_genes=N_GENES, batch_key=batch_key)
        adata.var["highly_variable"] = logged.var["highly_variable"]
    return adata[adata.X[:, adata.var["highly_variable"].to_numpy()].getnnz(axis=1) > 0].copy()


def with_batches(adata: ad.AnnData, batches: np.ndarray) -> ad.AnnData:
    adata.obs["batch"] = pd.Categorical(batches.astype(str))
    return adata


def half_shallow(adata: ad.AnnData, rng: np.random.Generator) -> ad.AnnData:
    """Take four fifths of the counts from a random half of the cells."""
    shallow, counts = rng.random(adata.n_obs) < 0.5, adata.X
    chance = np.where(shallow, 0.2, 1).repeat(counts.getnnz(axis=1))
    counts.data[:] = rng.binomial(np.rint(counts.data).astype(int), chance)
    counts.eliminate_zeros()
    return with_batches(adata, shallow)


def skewed_samples(adata: ad.AnnData, rng: np.random.Generator, n_samples: int = 6) -> ad.AnnData:
    """Put most of each type into one or two of the made-up samples."""
    codes, types = pd.factorize(adata.obs["cell_type"])
    shares = rng.dirichlet(np.full(n_samples, 0.2), size=len(types))
    return with_batches(adata, np.array([rng.choice(n_samples, p=each) for each in shares[codes]]))


def sorted_samples(adata: ad.AnnData, rng: np.random.Generator) -> ad.AnnData:
    """Give 70% of each of the three commonest types a made-up sample of their own."""
    types = adata.obs["cell_type"].astype(str)
    taken = types.isin(by_size(types)[:3]) & (rng.random(adata.n_obs) < 0.7)
    return with_batches(adata, np.where(taken, types, "unsorted"))


def private_types(adata: ad.AnnData, _rng: np.random.Generator) -> ad.AnnData:
    """Drop the commonest type from the largest batch, and the next from all other batches."""
    types, batches = adata.obs["cell_type"], adata.obs["batch"]
    first, second = by_size(types)[:2]
    return adata[types != np.where(batches == by_size(batches)[0], first, second)].copy()


def second_batch_as_query(adata: ad.AnnData, _rng: np.random.Generator) -> ad.AnnData:
    adata.obs["query"] = adata.obs["batch"] == by_size(adata.obs["batch"])[1]
    return adata


# The data sets of a task take its designs by turns.
DESIGNS: dict[str, list[Callable[[ad.AnnData, np.random.Generator], ad.AnnData]]] = {
    "depth": [half_shallow],
    "uneven": [sorted_samples, skewed_samples],
    "private": [private_types],
    "mapping": [second_batch_as_query],
}


def of_task(
    data: Path, task: str, only: Collection[str] | None = None
) -> Iterator[tuple[str, ad.AnnData]]:
    """Yield the data sets that labelled/tasks.csv gives to a task, ready to fit."""
    across = task in ACROSS_BATCHES
    uses = pd.read_csv(data / "labelled/tasks.csv", index_col=0)["batches" if across else "cells"]
    for turn, (name, use) in enumerate(uses[uses != "no"].items()):
        if only is None or name in only:
            rng = np.random.default_rng(0)
            adata = singlets(data, name, rng, largest_batch=use == "largest batch")
            if designs := DESIGNS.get(task):
                adata = designs[turn % len(designs)](adata, rng)
            yield name, with_genes(adata, by_batch=across)


def reference_and_query(adata: ad.AnnData) -> tuple[ad.AnnData, ad.AnnData]:
    return adata[~adata.obs["query"]].copy(), adata[adata.obs["query"]].copy()


def hard_designs(data: Path) -> Iterator[tuple[str, ad.AnnData]]:
    """Yield studies whose samples differ in make-up, where a correction can merge cell types."""
    rng = np.random.default_rng(0)
    donor = singlets(data, "baron_2donors_2000genes", rng, largest_batch=True)
    yield "One Baron donor as 8 samples of skewed make-up", skewed_samples(donor, rng, n_samples=8)

    zheng = singlets(data, "zheng_pbmc_sorted", rng)
    zheng.obs["cell_type"] = zheng.obs["subpop"]  # the T cells are one type
    taken = (zheng.obs["cell_type"] == "B cell") & (rng.random(zheng.n_obs) < 0.9)
    samples = np.where(taken, 3, rng.integers(3, size=zheng.n_obs))
    yield "Zheng, one sorted B sample and three mixed ones", with_batches(zheng, samples)

    donors = singlets(data, "baron_2donors_2000genes", rng)
    lacking = np.where(donors.obs["batch"] == "human2", "beta", "alpha")
    donors = donors[donors.obs["cell_type"] != lacking].copy()
    yield "Two Baron donors, alpha cells in one and beta in the other", donors
    yield "Darmanis by its real donors", singlets(data, "darmanis_gse67835", rng)
