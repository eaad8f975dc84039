"""How well an embedding recovers known labels."""

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from ._adata.arguments import check_integer
from ._adata.design import read_groups

__all__ = ["cluster_scores"]

# Threads meet after every step of k-means. With short steps they gain nothing, and if another
# program holds a core they wait ten times as long as they work.
_MOST_CELLS_ON_ONE_THREAD = 20_000


def cluster_scores(
    adata: AnnData,
    labels: str = "cell_type",
    *,
    use_rep: str = "X_nbmf",
    n_fits: int = 100,
    n_init: int = 10,
    random_state: int = 0,
) -> pd.Series:
    """Score k-means clusters of an embedding against known labels, as Sun et al. (2019) did.

    k is the number of labels that occur. Nothing is written to `adata`.

    Parameters
    ----------
    adata
        Cells with an embedding and labels.
    labels
        The column of `obs` with the labels.
    use_rep
        The embedding in `obsm`. It is clustered as it is, with no scaling.
    n_fits
        How many k-means fits to take the median of.
    n_init
        How many starts each fit takes the best of.
    random_state
        Seeds the starts.

    Returns
    -------
    The medians of `nmi` (mutual information over the geometric mean of the two entropies) and
    `ari` (the adjusted Rand index). Both are 1 for perfect agreement.
    """
    n_fits = check_integer("n_fits", n_fits, least=1)
    n_init = check_integer("n_init", n_init, least=1)
    seeds = np.random.SeedSequence(check_integer("random_state", random_state, least=0))
    truth = read_groups(adata, labels)
    n_clusters = truth.max(initial=-1) + 1
    if not 1 < n_clusters < adata.n_obs:
        raise ValueError(
            f"adata.obs[{labels!r}] has {n_clusters} distinct values for {adata.n_obs} cells, so "
            "any clustering would score the same. Pass a column of cell types as `labels`."
        )
    if use_rep not in adata.obsm:
        raise KeyError(
            f"adata.obsm has no {use_rep!r}. Run `scnbmf_tl.tl.nbmf` first, or pass one of "
            f"{list(adata.obsm)} as `use_rep`."
        )
    embedding = np.asarray(adata.obsm[use_rep])
    if not np.isfinite(embedding).all():
        raise ValueError(f"adata.obsm[{use_rep!r}] has NaN or infinite values. Drop those cells.")

    scores = []
    with threadpool_limits(1 if adata.n_obs <= _MOST_CELLS_ON_ONE_THREAD else None):
        for seed in seeds.generate_state(n_fits):
            clusters = KMeans(n_clusters, n_init=n_init, random_state=seed).fit_predict(embedding)
            nmi = normalized_mutual_info_score(truth, clusters, average_method="geometric")
            scores.append((nmi, adjusted_rand_score(truth, clusters)))
    return pd.Series(np.median(scores, axis=0), index=["nmi", "ari"], name=use_rep)
