"""The factors of any stored fit, whatever its method."""

import numpy as np
from anndata import AnnData

from .._core.nmf.scores import row_shares
from .inputs import read_column
from .results import StoredFit, read_fit, stored_keys

_METHODS = ("nbmf", "nmf", "nsnmf")


def read_any_fit(adata: AnnData, key: str | None) -> StoredFit:
    """Find a fit. Without a key it is the only one stored, or "nbmf" among several."""
    if key is None:
        keys = stored_keys(adata, _METHODS)
        if len(keys) > 1 and "nbmf" not in keys:
            raise ValueError(f"adata holds several fits. Pass one of {keys} as `key`.")
        key = keys[0] if len(keys) == 1 else "nbmf"
    return read_fit(adata, key, _METHODS)


def comparable_factors(adata: AnnData, fit: StoredFit) -> tuple[np.ndarray, np.ndarray]:
    """Return all cells' factors, centred or as shares of their total, and which cells were used."""
    cells = read_column(adata, "obs", fit.slots.column("used")).to_numpy(dtype=bool)
    if not cells.any():
        raise ValueError(
            f"adata has none of the cells of the fit {fit.slots.key!r}. To give cells their "
            "factors in a saved model, run `scnbmf_tl.tl.project`."
        )
    if fit.slots.method == "nbmf":
        return fit.factors - fit.factors[cells].mean(axis=0), cells
    return row_shares(fit.factors), cells
