"""A reference's cells as a query needs them, from an AnnData or a model file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.groups import fill_up, top_up_groups
from .._core.nb.embedding.landmarks import Landmarks, find_landmarks
from .._messages import Argument, Message
from .design import level_name
from .feedback import warn
from .inputs import read_column
from .results import StoredFit, read_slot

UNKNOWN = "unknown"
_MOST_CELLS, _MOST_LABELS = 20_000, 1000
# However rare a label, this many of its cells are kept.
_LEAST_CELLS_PER_LABEL = 100


class Atlas(NamedTuple):
    """A sample of a reference's cells, with no names and no counts."""

    embedding: np.ndarray
    labels: Mapping[str, pd.Categorical]
    umap: np.ndarray | None

    def as_stored(self) -> dict[str, Any]:
        """Return the atlas in a form that `uns` can hold."""
        labels = [
            {"column": column, "codes": values.codes, "names": values.categories.to_numpy(object)}
            for column, values in self.labels.items()
        ]
        stored = {
            "embedding": self.embedding,
            "labels": {str(n): each for n, each in enumerate(labels)},
        }
        return stored if self.umap is None else stored | {"umap": self.umap}


def read_landmarks(reference: AnnData, fit: StoredFit) -> Landmarks | None:
    """Sum up the reference's cells, or warn that a model from the first release has none."""
    if (used := read_slot(reference, "obs", fit.slots.column("used"), False)).any():
        return find_landmarks(np.hstack([fit.factors[used], fit.embedding[used]]))
    if "landmarks" in fit.uns:
        return Landmarks(**fit.uns["landmarks"])
    problem = "This model was saved without what is needed to adapt to a new batch, so each cell "
    remedy = "is placed as it is. Save the model again from the fitted data, or pass "
    warn(Message(problem, remedy, Argument("adapt", False), "."))
    return None


def read_atlas(reference: AnnData, fit: StoredFit, labels: Sequence[str] = ()) -> Atlas:
    """Sample the reference's cells, or read a model's sample. It is empty if there is neither."""
    used = np.flatnonzero(read_slot(reference, "obs", fit.slots.column("used"), False))
    if not len(used):
        return _stored_atlas(fit, labels)
    columns = {name: _read_labels(reference, name, used) for name in labels}
    chosen = fill_up(np.zeros(len(used), bool), _MOST_CELLS, seed=0)
    for values in columns.values():
        chosen = top_up_groups(chosen, values.codes + 1, _LEAST_CELLS_PER_LABEL, seed=0)
    # Shuffled, so that a saved atlas can't be lined up with a table of the reference's cells.
    kept = np.random.default_rng(0).permutation(np.flatnonzero(chosen))
    umap = read_umap(reference, fit)
    return Atlas(
        embedding=fit.embedding[used[kept]].astype(np.float32),
        labels={name: values[kept] for name, values in columns.items()},
        umap=None if umap is None else umap[used[kept]].astype(np.float32),
    )


def read_umap(adata: AnnData, fit: StoredFit) -> np.ndarray | None:
    """Return the map made for this fit, or else scanpy's, if it has every fitted cell."""
    used = read_slot(adata, "obs", fit.slots.column("used"), False)
    for name in (f"X_{fit.slots.key}_umap", "X_umap"):
        if name in adata.obsm and np.isfinite(places := np.asarray(adata.obsm[name]))[used].all():
            return places
    return None


def _stored_atlas(fit: StoredFit, labels: Sequence[str]) -> Atlas:
    stored = fit.uns.get("atlas", {"embedding": fit.embedding, "labels": {}})
    columns = {
        str(each["column"]): pd.Categorical.from_codes(each["codes"], pd.Index(each["names"]))
        for each in stored["labels"].values()
    }
    if missing := [name for name in labels if name not in columns]:
        held = f" It has {list(columns)}." if columns else ""
        problem = f"The model was saved without the labels {missing}.{held} Save it again with "
        raise KeyError(Message(problem, Argument("labels", list(labels)), "."))
    return Atlas(stored["embedding"], columns, stored.get("umap"))


def _read_labels(reference: AnnData, name: str, used: np.ndarray) -> pd.Categorical:
    values = pd.Categorical(read_column(reference, "obs", name).iloc[used])
    values = values.remove_unused_categories()
    if not 0 < len(values.categories) <= _MOST_LABELS or values.notna().sum() < 2:
        raise ValueError(
            f"The reference's column {name!r} has {len(values.categories):,} different values. "
            f"Labels need from 1 to {_MOST_LABELS:,}, in two cells at least."
        )
    return values.rename_categories(level_name)
