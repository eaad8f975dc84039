"""Refusing values that aren't counts: which cells are at fault, and where the counts are."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.blocks import Matrix, evenly_spaced, stored_values
from .._core.count_check import find_transformed, summarise_cells
from .._messages import MATRIX, RAW, Wording, column_of
from .inputs import layer_names, locate_matrix, read_column, read_rows

# Enough to tell whether another slot holds counts.
_CELLS_TO_JUDGE = 2000
_MOST_NAMED_GROUPS = 5


def refuse_transformed(
    adata: AnnData,
    summary: np.ndarray,
    read_cells: Callable[[np.ndarray], Matrix],
    slot: str,
    remedy: str | None = None,
) -> None:
    """Raise if the summaries of adata's cells show that any was normalised or logged."""
    found = find_transformed(summary, read_cells)
    if found is None:
        return
    # A few cells of a transformed matrix may be empty, or pass by chance.
    where = "" if found.cells.mean() > 0.98 else " for " + _describe_cells(adata, found.cells)
    if remedy is None:
        remedy = (
            where_counts_are(adata, slot)
            + " If these values really are counts, pass `check_values=False`."
        )
    raise ValueError(slot + " doesn't hold raw counts" + where + f": {found.evidence}. " + remedy)


def where_counts_are(adata: AnnData, refused: str) -> str:
    """Say what to type to get at the counts."""
    layers = [None] * (adata.X is not None) + layer_names(adata)
    layers.sort(key=lambda name: "count" not in str(name).lower())
    slots = {name: locate_matrix(adata, name) for name in layers}
    if found := [
        name for name, (stored, slot) in slots.items() if slot != refused and _holds_counts(stored)
    ]:
        also = f" (or one of {found[1:]})" if found[1:] else ""
        without_raw = " and `use_raw=False`" * (refused == RAW)
        return slots[found[0]][1] + f" holds counts: pass `layer={found[0]!r}`{also}{without_raw}."
    if refused != RAW and adata.raw is not None and _holds_counts(adata.raw.X):
        return RAW + f" holds counts: pass `use_raw=True`{' alone' * (refused != MATRIX)}."
    keep_them = (
        "No other slot holds counts. Load the data again, keep them with "
        "`adata.layers['counts'] = adata.X.copy()` before normalising, and pass `layer='counts'`."
    )
    return Wording(keep_them, "Use raw counts, or `scnbmf nmf`.")


def _holds_counts(stored: Any) -> bool:
    try:
        matrix = read_rows(stored, evenly_spaced(np.arange(stored.shape[0]), _CELLS_TO_JUDGE), "")
    except TypeError:
        return False
    values = stored_values(matrix)
    # A layer of zeros and ones is a mask.
    is_plausible = values.min(initial=0) >= 0 and 1 < values.max(initial=0) < np.inf
    return (
        bool(is_plausible) and find_transformed(summarise_cells(matrix), matrix.__getitem__) is None
    )


def _describe_cells(adata: AnnData, cells: np.ndarray) -> str:
    """Count and name some cells, and the column of `obs` that best tells them from the others."""
    names = adata.obs_names[cells][:3].tolist()
    text = f"{cells.sum():,} of its {len(cells):,} cells, such as {names}"
    matches = []
    for name in adata.obs.columns:
        codes, groups = pd.factorize(read_column(adata, "obs", name), use_na_sentinel=False)
        if len(groups) > len(cells) / 2:  # a measurement, or a barcode
            continue
        is_hit = np.bincount(codes, cells) > np.bincount(codes) / 2
        mistakes = np.count_nonzero(is_hit[codes] != cells)
        if mistakes < 0.2 * min(cells.sum(), (~cells).sum()):
            matches.append((mistakes, len(groups), str(name), groups[is_hit].tolist()))
    if not matches:
        return text
    *_, name, levels = min(matches)
    more = " and others" * (len(levels) > _MOST_NAMED_GROUPS)
    return f"{text}, which go with {levels[:_MOST_NAMED_GROUPS]}{more} in " + column_of("obs", name)
