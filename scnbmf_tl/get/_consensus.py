"""The consensus matrix of one rank."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.nmf_results import read_run_labels
from .._adata.results import read_slot
from .._core.nmf import consensus


def consensus_matrix(
    adata: AnnData, rank: int, *, key: str = "consensus_rank", ordered: bool = False
) -> pd.DataFrame:
    """Build the share of runs in which each pair of samples had the same label.

    Parameters
    ----------
    adata
        Holds a survey of `tl.consensus_rank`. It may be a subset of the surveyed samples.
    rank
        One of the surveyed ranks.
    key
        The survey's key.
    ordered
        Put the samples in the survey's average-linkage order, rather than in adata's.

    Returns
    -------
    Samples x samples. A sample that was left out of the fit is joined with itself only.
    """
    slots, labels = read_run_labels(adata, key, rank)
    rows = (
        np.argsort(read_slot(adata, "obs", slots.column("order"), -1)) if ordered else slice(None)
    )
    names = adata.obs_names[rows]
    return pd.DataFrame(consensus.consensus_matrix(labels[rows]), names, names, copy=False)
