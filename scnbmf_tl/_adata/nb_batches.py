"""What a fit or a projection stores and says about batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._core.nb.embedding.local import LocalCorrection
from .._core.nb.model.predictor import Design
from .feedback import warn
from .results import StoredFit

_MOST_NAMED = 20
# Fewer cells than this are too few to match, whatever their types.
_LEAST_CELLS = 10


def describe_batches(
    terms: pd.DataFrame,
    design: Design,
    cells: np.ndarray,
    *,
    effects: np.ndarray,
    matched_shares: np.ndarray,
    is_linked: np.ndarray,
) -> pd.DataFrame:
    """Return a row for each batch of the used `cells`. `effects` are batches x genes."""
    levels = terms[~terms["continuous"]]
    n_cells = np.bincount(design.batches, cells, design.n_batches)
    names = {
        name: [", ".join(row) for row in levels[name].to_numpy()[design.levels]]
        for name in ("column", "level")
    }
    table = pd.DataFrame(names).assign(
        n_cells=n_cells.astype(int),
        n_matched=np.rint(n_cells * matched_shares).astype(int),
        linked=is_linked,
        correction=np.sqrt((effects**2).mean(axis=1)),
    )[n_cells > 0]
    return table.set_axis(pd.RangeIndex(len(table)).astype(str))


def warn_of_unlinked(batches: pd.DataFrame | None, *, others: str) -> None:
    """Name the batches that share no type of cell with the `others`."""
    if batches is None:
        return
    if names := batches["level"][
        ~batches["linked"] & (batches["n_cells"] >= _LEAST_CELLS)
    ].tolist():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        warn(
            f"The batches {names[:_MOST_NAMED]}{more} share no cell type with {others}, as far as "
            "the counts show. Their effects can't be told from biology, so they were left "
            "uncorrected."
        )


def store_correction(
    correction: LocalCorrection | None, design: Design
) -> Mapping[str, Any] | None:
    """Return a correction for `uns`, with the levels of the batch that each of its rows is for."""
    if correction is None:
        return None
    arrays = {name: values.astype(np.float32) for name, values in correction._asdict().items()}
    return arrays | {"levels": design.levels}


def read_correction(fit: StoredFit, design: Design) -> tuple[LocalCorrection | None, np.ndarray]:
    """Return a fit's correction, and its row for each of the design's batches, or -1."""
    stored = dict(fit.uns.get("local_correction", {"levels": np.zeros((0, 0))}))
    levels = stored.pop("levels")
    rows = {tuple(batch): row for row, batch in enumerate(levels)}
    found = np.array([rows.get(tuple(batch[: levels.shape[1]]), -1) for batch in design.levels])
    return LocalCorrection(**stored) if (found >= 0).any() else None, found
