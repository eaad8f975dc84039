"""Labelling new cells from a reference."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.atlas import UNKNOWN, read_atlas
from .._adata.design import as_names
from .._adata.results import (
    Result,
    StoredFit,
    check_free,
    name_slots,
    read_fit,
    read_slot,
    spread,
    stored_keys,
    write_results,
)
from .._core.neighbours import find_neighbours, remoteness, vote
from ..io import read_model
from ._project import project

# A cell this many times as far from its neighbours as they are from theirs is of none of them.
_MOST_REMOTENESS = 1.7


def transfer_labels(
    query: AnnData,
    reference: AnnData | str | PathLike[str],
    label_key: str,
    *,
    key: str = "nbmf",
    batch_key: str | Sequence[str] | None = None,
    key_added: str | None = None,
    copy: bool = False,
    **projection: Any,
) -> AnnData | None:
    """Give each new cell the label of its neighbours in a reference, or call it unknown.

    The query is first projected with `tl.project`, unless it already lies in this reference.

    Parameters
    ----------
    query
        Cells x genes, with raw counts. It may be backed or lazy.
    reference
        An AnnData with a fit of `tl.nbmf`, or a file from `io.write_model(labels=...)`.
    label_key
        The reference's column of `obs` with the labels. Cells without one don't vote.
    key
        The reference's fit.
    batch_key
        The query's own batches, if it has several.
    key_added
        Replaces `label_key` in the slots below.
    copy
        Return a copy instead of writing to `query`.
    **projection
        More arguments of `tl.project`, such as `layer`. With any, the query is projected again.

    Returns
    -------
    The copy, if one was asked for. Beside the projection's slots, for `label_key="cell_type"`:

    `obs["cell_type_predicted"]`
        The label, or `"unknown"` for a cell that is unlike all of the reference's, or that has no
        counts.
    `obs["cell_type_confidence"]`
        The probability that the label is right, if the reference has the cell's type. Unknown
        cells have 0.
    `uns["cell_type_transfer"]`
        `params`.
    """
    if not isinstance(label_key, str):
        raise TypeError("`label_key` takes the name of one column of the reference's obs.")
    if not isinstance(reference, AnnData):
        reference = read_model(reference)
    fit, name = read_fit(reference, key, ["nbmf"]), key_added or label_key
    atlas = read_atlas(reference, fit, [label_key])
    slots = name_slots("transfer_labels", f"{name}_transfer")._replace(embedding=name)
    check_free(query, slots)
    if projection or not _lies_in(query, fit, batch_key):
        projected = project(query, reference, key=key, batch_key=batch_key, copy=copy, **projection)
        query = query if projected is None else projected
    elif copy:
        query = query.copy()

    placed, labels = read_fit(query, key, ["nbmf"]), atlas.labels[label_key]
    used = read_slot(query, "obs", placed.slots.column("used"), False)
    voters = atlas.embedding[labels.codes >= 0]
    found, own = find_neighbours(voters, placed.embedding[used]), find_neighbours(voters)
    winners, confidence = vote(found, own, labels.codes[labels.codes >= 0])
    is_unknown = remoteness(found, own) > _MOST_REMOTENESS
    if "batches" in placed.uns and placed.uns.get("projected"):
        is_unknown |= read_slot(query, "obs", placed.slots.column("misfit"), 0)[used] > 1
    names = labels.categories.append(pd.Index([UNKNOWN])).unique()
    unknown = int(names.get_indexer(pd.Index([UNKNOWN]))[0])
    codes = spread(np.where(is_unknown, unknown, winners), used, unknown)
    obs = {
        f"{name}_predicted": pd.Categorical.from_codes(codes, names),
        f"{name}_confidence": spread(np.where(is_unknown, 0, confidence), used),
    }
    write_results(
        query, Result(slots, {"params": {"label_key": label_key, "key": key}}, obs=obs), copy=False
    )
    return query if copy else None


def _lies_in(query: AnnData, fit: StoredFit, batch_key: str | Sequence[str] | None) -> bool:
    """Tell whether all of the query's cells already have their factors in this fit."""
    if fit.slots.key not in stored_keys(query, ["nbmf"]) or not fit.uns["fit_id"]:
        return False
    entry, column = query.uns[fit.slots.key], fit.slots.column("fit")
    asked = as_names("batch_key", batch_key)
    return (
        column in query.obs.columns
        and bool((read_slot(query, "obs", column, "") == fit.uns["fit_id"]).all())
        and entry.get("fit_id") == fit.uns["fit_id"]
        and asked in ([], list(entry["params"].get("query_batch_key", [])))
    )
