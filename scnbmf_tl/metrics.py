"""How well an embedding recovers known labels, and mixes batches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from ._adata.arguments import check_integer
from ._adata.design import read_groups
from ._adata.mixing import assess_integration, read_embedding
from ._core.mixing import type_purity

__all__ = ["cluster_scores", "integration_scores"]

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
    embedding = read_embedding(adata, use_rep)

    scores = []
    with threadpool_limits(1 if adata.n_obs <= _MOST_CELLS_ON_ONE_THREAD else None):
        for seed in seeds.generate_state(n_fits):
            clusters = KMeans(n_clusters, n_init=n_init, random_state=seed).fit_predict(embedding)
            nmi = normalized_mutual_info_score(truth, clusters, average_method="geometric")
            scores.append((nmi, adjusted_rand_score(truth, clusters)))
    return pd.Series(np.median(scores, axis=0), index=["nmi", "ari"], name=use_rep)


def integration_scores(
    adata: AnnData,
    batch_key: str | Sequence[str],
    label_key: str | None = None,
    use_rep: str = "X_nbmf",
) -> pd.Series:
    """Score how well an embedding mixes batches within each type, and keeps the types apart.

    Each type is held to its own make-up, so batches may differ in their shares of the types, and
    a type that only one batch has costs nothing. The scores come from the 15 nearest neighbours
    of a fixed sample of cells. Nothing is written to `adata`.

    Parameters
    ----------
    adata
        Cells with an embedding. Those that its fit left out, or that have no label, are skipped.
    batch_key
        The column of `obs` with the batches, or several.
    label_key
        The column of `obs` with the types. Without it, k-means clusters of the embedding stand in.
        A type that is split by batch then looks like two types, so read `shared` beside `mixing`.
    use_rep
        The embedding in `obsm`.

    Returns
    -------
    Scores from 0 to 1, where higher is better:

    `mixing`
        How often a cell's neighbours within its type come from another batch, over how often they
        would by chance. It is 0 if the batches lie apart, or share no type.
    `shared`
        The share of cells in types that several batches have. Only those count towards `mixing`.
    `type_purity`
        With labels: the share of a cell's neighbours that are of its type, averaged over types.
    `mixing_<column>`
        With several columns: the mixing of each. `mixing` and `shared` are then the lowest.
    """
    found = assess_integration(adata, batch_key, label_key, use_rep)
    scores = {
        "mixing": min(each.overall for each in found.mixing.values()),
        "shared": min(each.shared for each in found.mixing.values()),
    }
    if label_key is not None:
        if len(found.groups.categories) > len(found.groups) / 2:
            raise ValueError(
                f"Most cells have a value of their own in adata.obs[{label_key!r}]. Pass a column "
                "of cell types as `label_key`."
            )
        scores["type_purity"] = type_purity(found.points, found.groups.codes)
    if len(found.mixing) > 1:
        scores |= {f"mixing_{name}": each.overall for name, each in found.mixing.items()}
    return pd.Series(scores, name=use_rep)
