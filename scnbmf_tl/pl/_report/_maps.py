"""The two-dimensional embeddings on which cells are drawn."""

from typing import Any

import numpy as np
from anndata import AnnData

from ..._adata.factors import FIT_METHODS
from ..._adata.results import stored_keys
from ._packing import rounded, spread_out

_MOST_POINTS = 50_000
_MOST_MAPS = 3
_NAMES = {"umap": "UMAP", "tsne": "t-SNE", "pca": "PCA", "spatial": "Place in the tissue"}


def find_maps(adata: AnnData) -> dict[str, np.ndarray]:
    """Return the two-column embeddings of `obsm` by their plain names, a fit's own UMAP first."""
    keys = stored_keys(adata, FIT_METHODS)
    factors = {str(name) for key in keys for name in adata.uns[key]["slots"]["obsm"]}
    own = {f"X_{key}_umap": key for key in keys}
    slots = [
        slot
        for slot, points in adata.obsm.items()
        if isinstance(points, np.ndarray)
        and points.shape[1:] == (2,)
        and (slot.startswith("X_") or slot == "spatial")
        and (slot in own or slot not in factors)
    ]
    slots.sort(key=lambda slot: (slot not in own, "umap" not in slot))
    maps = {}
    for slot in slots[:_MOST_MAPS]:
        stem = slot.removeprefix("X_")
        name = _NAMES.get(stem, stem.replace("_", " ").replace("umap", "UMAP"))
        if slot in own:
            is_projected = slot in adata.uns[own[slot]]["slots"]["obsm"]
            name = "The reference's UMAP" if is_projected else "UMAP of the factors"
        maps[f"{name} ({stem})" if name in maps else name] = np.asarray(adata.obsm[slot], float)
    return maps


def choose_mapped(maps: dict[str, np.ndarray], n_cells: int) -> np.ndarray:
    """Pick the cells to draw, of those that have a place on some map."""
    placed = [np.isfinite(points).all(axis=1) for points in maps.values()]
    cells = np.flatnonzero(np.any(placed, axis=0)) if np.any(placed) else np.arange(n_cells)
    return np.sort(spread_out(cells)[:_MOST_POINTS]).astype(np.int32)


def describe_map(name: str, points: np.ndarray, mapped: np.ndarray) -> dict[str, Any]:
    """Lay out a map. A cell that has no place on it has NaN."""
    return {"name": name, "x": rounded(points[mapped, 0]), "y": rounded(points[mapped, 1])}
