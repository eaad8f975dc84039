"""The parts of the data matrix that a page has room for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._adata.stream import open_fitted
from ..._core.blocks import totals
from ._packing import spread_out
from ._parts import Parts
from ._study import Study

_MOST_VALUES = 500_000
_N_OTHERS, _N_MEMBERS, _N_STRONGEST = 100, 100, 32
_FEWEST_GENES = 60


def heatmap_values(study: Study, fits: Sequence[Parts]) -> dict[str, Any]:
    """Cut out a small table whole, and otherwise one block for each factor of each fit.

    If the matrix is gone, the reason takes its place.
    """
    cells, genes = np.flatnonzero(fits[0].cells.used), np.flatnonzero(fits[0].genes.used)
    try:
        source = open_fitted(study.adata, fits[0].stored.uns["params"], fits[0].genes.used)
        if len(cells) * len(genes) <= _MOST_VALUES:
            return {"whole": _read_block(source.read, cells, genes)}
        room = _MOST_VALUES // sum(len(fit.markers) for fit in fits)
        return {
            "blocks": {
                fit.stored.slots.key: [
                    _factor_block(source.read, fit, factor, room)
                    for factor in range(len(fit.markers))
                ]
                for fit in fits
            }
        }
    except (KeyError, ValueError) as error:
        return {"missing": f"There is no heatmap: {error.args[0]}"}


def _factor_block(read: Callable[..., Any], fit: Parts, factor: int, room: int) -> dict[str, Any]:
    cells = _choose_cells(fit, factor)
    ranking, members = fit.markers[factor], fit.genes.members
    n_genes = max(room // len(cells), _FEWEST_GENES)
    # The stored members come first, since the page opens with them, but the top markers have a
    # place too, for a reader who changes the rule.
    stored = ranking[:0] if members is None else ranking[members[ranking, factor]]
    wanted = dict.fromkeys([*ranking[: n_genes // 4], *stored, *ranking])
    return _read_block(read, cells, np.sort(np.array([*wanted], int)[:n_genes]))


def _choose_cells(fit: Parts, factor: int) -> np.ndarray:
    """Hold a fair subsample of all cells, of the members, and of ever fewer of the strongest."""
    is_member = fit.led_by(factor) if fit.cells.members is None else fit.cells.members[:, factor]
    members = np.flatnonzero(is_member)
    members = members[np.argsort(-fit.shares[members, factor], kind="stable")]
    chosen = [spread_out(np.flatnonzero(fit.cells.used & ~is_member))[:_N_OTHERS]]
    chosen += [spread_out(members)[:_N_MEMBERS], members[:_N_STRONGEST]]
    while len(members := members[: len(members) // 4]) > _N_STRONGEST:
        chosen.append(spread_out(members)[:_N_STRONGEST])
    chosen.append(np.argsort(-fit.cells.weights[:, factor], kind="stable")[:_N_STRONGEST])
    cells = np.unique(np.concatenate(chosen))
    return cells[fit.cells.used[cells]]


def _read_block(read: Callable[..., Any], cells: np.ndarray, genes: np.ndarray) -> dict[str, Any]:
    rows = read(cells)
    values = rows[:, genes] if isinstance(rows, np.ndarray) else rows[:, genes].toarray()
    are_counts = (values % 1 == 0).all() and (values >= 0).all()
    return {
        "cells": cells.astype(np.int32),
        "genes": genes.astype(np.int32),
        "values": values.T.astype(np.float32),
        "depths": totals(rows, axis=1).astype(np.float32) if are_counts else None,
    }
