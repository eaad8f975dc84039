"""The tab that shows how a fit's batches were corrected."""

import pandas as pd

from ..._adata.design import as_names
from ..._adata.factors import used_cells
from ..._adata.results import read_entry, read_fit
from ._colorings import annotation_colorings
from ._counts import factor_map, read_clusters
from ._packing import records
from ._study import Study, Tab
from ._words import listed, named, percent


def batch_columns(study: Study, key: str) -> list[str]:
    """Name the columns of `obs` by which a fit corrected these cells."""
    entry = read_entry(study.adata, key, ["nbmf"])
    if entry.get("projected"):  # its settings are the reference's
        return []
    names = as_names("batch_key", entry["params"].get("batch_key"))
    return [name for name in names if name in study.adata.obs]


def batches_tab(study: Study, key: str) -> Tab:
    """Describe the batches of a result of `tl.nbmf`."""
    fit, columns = read_fit(study.adata, key, ["nbmf"]), batch_columns(study, key)
    # Fits of the first release stored no table.
    table = fit.uns.get("batches")
    sizes = [f"{study.adata.obs[name].nunique():,} groups of {name}" for name in columns]
    found = [f"Differences were corrected between the {listed(sizes)}."]
    trust = [
        "On the map, batches should be mixed within each type, and types should stay apart. "
        "Whatever else differs between the batches, such as a treatment, may go with them."
    ]
    if table is not None:
        found += _describe_corrections(study, table)
    colorings = annotation_colorings(study.adata, columns, as_groups=True)
    data = {
        "key": key,
        "batches": [study.as_annotated(coloring) for coloring in colorings],
        "clusters": read_clusters(study, fit),
        "map": factor_map(study, fit, used_cells(study.adata, fit)),
        "table": [] if table is None else records(table),
    }
    return Tab(
        key=key,
        kind="batches",
        name="Batches",
        found=found,
        trust=trust,
        warnings=[] if table is None else _warn_of_unlinked(table),
        data=data,
        params={},
    )


def _describe_corrections(study: Study, table: pd.DataFrame) -> list[str]:
    matched = table["n_matched"].sum() / table["n_cells"].sum()
    most = table.iloc[table["correction"].argmax()]
    return [
        f"The correction was learnt from the {percent(matched)} of {study.unit}s that have "
        "counterparts in another batch.",
        *([f"It is largest for {most['level']}."] if most["correction"] > 0 else []),
    ]


def _warn_of_unlinked(table: pd.DataFrame) -> list[str]:
    unlinked = table["level"][~table["linked"]]
    if unlinked.empty:
        return []
    return [
        f"No type is shared with the other batches by {named('batch', unlinked)}. What sets "
        "those apart may be biology or batch, and was left uncorrected."
    ]
