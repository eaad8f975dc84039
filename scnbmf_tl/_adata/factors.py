"""The factors of any stored fit, whatever its method, and the values that they were fitted to."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData

from .._core.blocks import Matrix
from .._core.count_check import find_transformation
from .._core.nmf.scores import row_shares
from .inputs import find_bad_values, read_column, refuse_bad_values
from .results import StoredFit, read_fit, stored_keys
from .stream import open_source

FIT_METHODS = ("nbmf", "nmf", "nsnmf")


def read_any_fit(adata: AnnData, key: str | None) -> StoredFit:
    """Find a fit. Without a key it is the only one stored, or "nbmf" among several."""
    if key is None:
        keys = stored_keys(adata, FIT_METHODS)
        if len(keys) > 1 and "nbmf" not in keys:
            raise ValueError(f"adata holds several fits. Pass one of {keys} as `key`.")
        key = keys[0] if len(keys) == 1 else "nbmf"
    return read_fit(adata, key, FIT_METHODS)


def used_cells(adata: AnnData, fit: StoredFit) -> np.ndarray:
    """Mark the cells that have factors, or refuse if none has, as in a saved model."""
    cells = read_column(adata, "obs", fit.slots.column("used")).to_numpy(dtype=bool)
    if not cells.any():
        raise ValueError(
            f"adata has none of the cells of the fit {fit.slots.key!r}. To give cells their "
            "factors in a saved model, run `scnbmf_tl.tl.project`."
        )
    return cells


def comparable_factors(adata: AnnData, fit: StoredFit) -> tuple[np.ndarray, np.ndarray]:
    """Return all cells' factors, centred or as shares of their total, and which cells were used."""
    cells = used_cells(adata, fit)
    if fit.slots.method == "nbmf":
        return fit.factors - fit.factors[cells].mean(axis=0), cells
    return row_shares(fit.factors), cells


def fitted_blocks(
    adata: AnnData, fit: StoredFit, layer: str | None
) -> Iterator[tuple[slice, Matrix]]:
    """Read the fit's matrix again, or `layer` in its place, refusing one transformed since."""
    params = fit.uns["params"]
    source = open_source(adata, params.get("layer") if layer is None else layer, writes=False)
    remedy = "Pass the `layer` with the values that were fitted."
    for rows, block in source.blocks():
        faults = find_bad_values(adata, block, rows.start, allow_negative=False)
        refuse_bad_values(faults, source.slot, remedy)
        if params.get("check_values") and (evidence := find_transformation(block)):
            raise ValueError(f"{source.slot} no longer holds counts: {evidence}. {remedy}")
        yield rows, block
