"""The tab of labels transferred from a reference."""

import numpy as np
import pandas as pd

from ..._adata.inputs import read_column
from ..._adata.results import read_entry
from ._colorings import UNKNOWN, annotation_colorings
from ._packing import records
from ._study import Study, Tab
from ._words import count, listed, percent

_CONFIDENT = 0.9
_DOUBTFUL = 0.7
_N_NAMED_LABELS = 3
# Beyond this share of unknown cells, the reference probably doesn't suit the data.
_MOST_UNKNOWN = 0.5


def label_columns(key: str) -> tuple[str, str]:
    """Name the columns of `obs` with a transfer's labels and their confidence."""
    label = key.removesuffix("_transfer")
    return f"{label}_predicted", f"{label}_confidence"


def labels_tab(study: Study, key: str) -> Tab:
    """Describe a result of `tl.transfer_labels`."""
    entry, columns = read_entry(study.adata, key, ["transfer_labels"]), label_columns(key)
    labels, confidence = (read_column(study.adata, "obs", name) for name in columns)
    by_label = confidence.groupby(labels.dropna().astype(str))
    sure = by_label.agg(lambda values: (values > _CONFIDENT).mean())
    table = pd.DataFrame({"cells": by_label.size(), "median": by_label.median(), "sure": sure})
    table = table.sort_values("cells", ascending=False, kind="stable").rename_axis("label")
    known, n_cells = table.drop(UNKNOWN, errors="ignore"), table["cells"].sum()
    n_unknown = n_cells - known["cells"].sum()

    commonest = known["cells"].head(_N_NAMED_LABELS)
    shares = [f"{label} ({percent(n / n_cells)})" for label, n in commonest.items()]
    found = [
        f"Of {count(n_cells, study.unit)}, {n_cells - n_unknown:,} were given a label from the "
        f"reference{': most often ' + listed(shares) if shares else ''}.",
        f"Nothing in the reference fits {count(n_unknown, study.unit)} "
        f"({percent(n_unknown / n_cells)}), marked as unknown: a new type, doublets or damage."
        if n_unknown
        else f"No {study.unit} is unknown.",
    ]
    trust = []
    if len(known):
        trust.append(
            f"Of the labels, {percent(np.average(known['sure'], weights=known['cells']))} have a "
            f"confidence above {_CONFIDENT}."
        )
    if len(doubtful := known.index[known["median"] < _DOUBTFUL]):
        trust.append(f"Most are below {_DOUBTFUL} for {listed(doubtful)}, so check their markers.")
    trust.append("A type that the reference lacks may be given the label of a close relative.")
    unsuited = f"Most {study.unit}s are unknown. Check that the reference is of the same tissue."

    predicted, scale = annotation_colorings(study.adata, columns)
    data = {
        "key": key,
        "labels": study.as_annotated(predicted),
        "confidence": scale | {"low": 0, "high": 1},
        "confident": _CONFIDENT,
        "table": records(table.reset_index()),
    }
    return Tab(
        key=key,
        kind="labels",
        name="Labels",
        found=found,
        trust=trust,
        warnings=[unsuited] if n_unknown > _MOST_UNKNOWN * n_cells else [],
        data=data,
        params=entry.get("params", {}),
    )
