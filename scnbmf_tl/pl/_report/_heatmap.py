"""The part of the data matrix that a page has room for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from ..._adata.inputs import locate_matrix
from ..._adata.stream import read_rows
from ..._core.blocks import evenly_spaced
from ._nonnegative import Parts, Side

_MOST_VALUES = 500_000
_MOST_SAMPLES = 400


def heatmap_values(adata: AnnData, fits: Sequence[Parts], layer: str | None) -> dict[str, Any]:
    """Cut out each factor's top genes, for its top samples and evenly spaced others.

    A small table is kept whole. If the matrix is gone, the reason takes its place.
    """
    used = np.any([fit.genes.used for fit in fits], axis=0)
    n_samples = max(_MOST_SAMPLES, _MOST_VALUES // used.sum())
    leading = _by_best_place([fit.samples for fit in fits])
    top = leading[: n_samples // 2]
    others = evenly_spaced(np.setdiff1d(leading, top), n_samples - len(top))
    samples = np.union1d(top, others)
    genes = np.sort(_by_best_place([fit.genes for fit in fits])[: _MOST_VALUES // len(samples)])
    try:
        stored, slot = locate_matrix(adata, layer)
        values = read_rows(stored, samples, slot)[:, genes]
    except (KeyError, ValueError) as error:
        return {"missing": f"There is no heatmap: {error.args[0]}"}
    values = values if isinstance(values, np.ndarray) else values.toarray()
    return {
        "samples": samples.astype(np.int32),
        "genes": genes.astype(np.int32),
        "values": values.T.astype(np.float32),
    }


def _by_best_place(sides: Sequence[Side]) -> np.ndarray:
    """Order the used items by their best place in any factor, or among any bicluster's members."""
    n_items = len(sides[0].used)
    best = np.full(n_items, n_items)
    for side in sides:
        for factor, weights in enumerate(side.weights.T):
            order = np.argsort(-weights, kind="stable")
            members = order[:0] if side.members is None else order[side.members[order, factor]]
            for ranking in (order, members):
                best[ranking] = np.minimum(best[ranking], np.arange(len(ranking)))
    order = np.argsort(best, kind="stable")
    return order[np.any([side.used for side in sides], axis=0)[order]]
