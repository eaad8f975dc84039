"""Inputs of any size: kang's cells, resampled and thinned, or without data simulated ones."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import anndata as ad
import harness
import numpy as np
import pandas as pd
import pipelines
import quality

from scnbmf_tl import datasets

N_BATCHES, N_RARE = 8, 60
RARE_TYPES = ("CD16 Mono", "DC", "NK")


def stored(options: Namespace, name: str, make: Callable[[], ad.AnnData]) -> Path:
    path = options.scratch / f"{'real' if options.data else 'simulated'}_{name}.h5ad"
    if not path.exists():
        options.scratch.mkdir(parents=True, exist_ok=True)
        make().write_h5ad(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def scaled(options: Namespace, n_cells: int) -> int:
    return max(round(n_cells * options.scale), 500)


def simulated(n_cells: int, n_genes: int = 2000) -> ad.AnnData:
    """Return counts about as sparse as kang's."""
    truth = {"n_comps": 15, "n_types": 20, "mean_count": 0.05, "signal": 1.0}
    adata = datasets.simulate(n_cells, n_genes, n_batches=N_BATCHES, batch_effect=0.2, **truth)
    return ad.AnnData(adata.X, adata.obs[["cell_type", "batch"]], adata.var[[]])


def kang(data: Path) -> ad.AnnData:
    """Return the 2,000 variable genes, with each of the two conditions dealt into four batches."""
    adata = pipelines.chosen_genes(harness.load(data, "kang"))
    conditions = adata.obs["condition"] = adata.obs["batch"]
    quarters = np.arange(adata.n_obs) % (N_BATCHES // 2)
    adata.obs["batch"] = pd.Categorical(conditions.astype(str) + quarters.astype(str))
    return adata


def thinned(source: ad.AnnData, rows: np.ndarray) -> ad.AnnData:
    """Return these rows, thinned so that the copies of a cell differ."""
    obs = source.obs.iloc[rows].set_axis(np.arange(len(rows)).astype(str))
    return ad.AnnData(quality.thin(source.X[rows])[0], obs, source.var)


def cells(options: Namespace, n_cells: int, condition: str | None = None) -> Path:
    n_cells = scaled(options, n_cells)

    def make() -> ad.AnnData:
        if not options.data:
            return simulated(n_cells)
        source = kang(options.data)
        source = source[source.obs["condition"] == condition].copy() if condition else source
        return thinned(source, np.random.default_rng(0).integers(source.n_obs, size=n_cells))

    return stored(options, f"{condition or 'cells'}_{n_cells}", make)


def all_genes(options: Namespace) -> Path:
    n_cells = scaled(options, 13_576)

    def make() -> ad.AnnData:
        if not options.data:
            return simulated(n_cells, 13_362)
        return harness.load(options.data, "kang-all")[:n_cells].copy()

    return stored(options, f"all_genes_{n_cells}", make)


def with_rare_types(options: Namespace, n_cells: int) -> Path:
    """Hide 60 distinct cells of each rare type among copies of the other control cells."""
    n_cells = scaled(options, n_cells)

    def make() -> ad.AnnData:
        source, rng = kang(options.data), np.random.default_rng(0)
        types = source.obs["cell_type"].where(source.obs["condition"] == "CTRL")
        rare = np.concatenate([np.flatnonzero(types == each)[:N_RARE] for each in RARE_TYPES])
        others = np.flatnonzero(types.notna() & ~types.isin(RARE_TYPES))
        rows = np.concatenate([rare, rng.choice(others, n_cells - len(rare))])
        return thinned(source, rng.permutation(rows))

    return stored(options, f"rare_{n_cells}", make)
