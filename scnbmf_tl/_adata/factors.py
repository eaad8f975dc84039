"""The factors of any stored fit, whatever its method, and the values that they were fitted to."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.blocks import Matrix
from .._core.count_check import summarise_cells
from .._core.nmf.scores import row_shares
from .count_advice import refuse_transformed
from .inputs import as_matrix, find_bad_values, refuse_bad_values
from .results import StoredFit, read_fit, read_slot, stored_keys
from .stream import open_fitted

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
    cells = read_slot(adata, "obs", fit.slots.column("used"), False)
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
    adata: AnnData, fit: StoredFit, layer: str | None = None, use_raw: bool | None = None
) -> Iterator[tuple[slice, Matrix]]:
    """Read the fit's matrix again, or the one named, with zeros for the cells that it left out.

    Counts that have been transformed since the fit are refused after the last block.
    """
    params, cells, summaries = fit.uns["params"], used_cells(adata, fit), []
    source = open_fitted(adata, params, fit.used, layer=layer, use_raw=use_raw)
    remedy = (
        "Pass the `layer` with the values that were fitted, or `use_raw=True` if `raw` has them."
    )
    for rows, block in source.blocks():
        if not cells[rows].all():
            kept = sparse.csr_array(sparse.diags_array(cells[rows], dtype=block.dtype))
            block = as_matrix(kept @ block, source.slot)
        faults = find_bad_values(block, adata.obs_names[rows], source.names, allow_negative=False)
        refuse_bad_values(faults, source.slot, remedy)
        if params.get("check_values"):
            summaries.append(summarise_cells(block))
        yield rows, block
    if summaries:
        refuse_transformed(adata, np.concatenate(summaries), source.read, source.slot, remedy)
