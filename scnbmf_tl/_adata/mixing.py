"""Reading an embedding, with the batches and groups by which it is judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.mixing import Mixing, find_clusters, measure_mixing
from .design import as_names, read_groups
from .factors import FIT_METHODS
from .inputs import read_column
from .results import read_entry, read_slot, stored_keys


class Integration(NamedTuple):
    """The cells that have a place and a group, and how each column's batches mix among them."""

    points: np.ndarray
    groups: pd.Categorical
    mixing: dict[str, Mixing]


def read_embedding(adata: AnnData, use_rep: str) -> np.ndarray:
    """Return an embedding in which every cell has a place."""
    if use_rep not in adata.obsm:
        raise KeyError(
            f"adata.obsm has no {use_rep!r}. Run `scnbmf_tl.tl.nbmf` first, or pass one of "
            f"{list(adata.obsm)} as `use_rep`."
        )
    embedding = np.asarray(adata.obsm[use_rep])
    if not np.isfinite(embedding).all():
        raise ValueError(f"adata.obsm[{use_rep!r}] has NaN or infinite values. Drop those cells.")
    return embedding


def batch_columns(adata: AnnData, key: str) -> list[str]:
    """Name the columns of `obs` by which a fit or a projection corrected these cells."""
    entry = read_entry(adata, key, FIT_METHODS)
    names = as_names("batch_key", entry["params"].get("batch_key"))
    if entry.get("projected"):  # its `batch_key` is the reference's
        names = [f"{key}_batch"] if "batches" in entry else []
    return [name for name in names if name in adata.obs.columns]


def assess_integration(
    adata: AnnData, batch_key: str | Sequence[str], group_key: str | None, use_rep: str
) -> Integration:
    """Measure the mixing within the groups of `group_key`, or else within clusters."""
    points, cells = read_embedding(adata, use_rep), np.ones(adata.n_obs, bool)
    for key in stored_keys(adata, FIT_METHODS):
        if use_rep in adata.uns[key]["slots"]["obsm"]:  # cells that it left out all lie at zero
            cells &= read_slot(adata, "obs", f"{key}_used", False)
    labels = None if group_key is None else read_column(adata, "obs", group_key)
    if labels is not None:
        cells &= labels.notna().to_numpy()
    batches = {name: read_groups(adata, name)[cells] for name in as_names("batch_key", batch_key)}
    batches = {name: codes for name, codes in batches.items() if (codes != codes[:1]).any()}
    if not batches:
        raise ValueError(
            f"The cells have only one batch in {batch_key!r}, so there is nothing to mix. Pass a "
            "column of adata.obs with several as `batch_key`."
        )
    points = points[cells]
    groups = pd.Categorical(find_clusters(points) if labels is None else labels[cells])
    groups = groups.remove_unused_categories()
    mixing = {name: measure_mixing(points, own, groups.codes) for name, own in batches.items()}
    return Integration(points, groups, mixing)
