"""The tab that shows how a fit's batches were corrected."""

import pandas as pd

from ..._adata.design import as_names
from ..._adata.factors import used_cells
from ..._adata.results import read_fit
from ._colorings import annotation_colorings
from ._counts import factor_map, read_clusters
from ._packing import records
from ._study import Study, Tab
from ._words import count, listed, percent


def batch_columns(study: Study, key: str) -> list[str]:
    """Name the columns of `obs` by which a fit corrected these cells."""
    params = study.adata.uns[key].get("params", {})
    return [name for name in as_names("key", params.get("batch_key")) if name in study.adata.obs]


def batches_tab(study: Study, key: str) -> Tab:
    """Describe the batches of a result of `tl.nbmf`."""
    fit, columns = read_fit(study.adata, key, ["nbmf"]), batch_columns(study, key)
    # Fits of the first release stored no table.
    table = fit.uns.get("batches")
    sizes = [f"{study.adata.obs[name].nunique():,} groups of {name}" for name in columns]
    found = [f"Differences were corrected between the {listed(sizes)}."]
    trust = [
        "On the map, batches should be mixed within each type, and types should stay apart. "
        "Whatever else differs between the batches, such as a treatment, is taken out with them."
    ]
    if table is not None:
        found += _describe_corrections(study, table)
    data = {
        "key": key,
        "batches": annotation_colorings(study.adata, columns, as_groups=True),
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
        warnings=[] if table is None else _warn_of_unmatched(study, table),
        data=data,
        params={},
    )


def _describe_corrections(study: Study, table: pd.DataFrame) -> list[str]:
    first = table[table["column"] == table["column"].iloc[0]]
    matched = first["n_matched"].sum() / first["n_cells"].sum()
    most = table.iloc[table["correction"].argmax()]
    return [
        f"The correction was learnt from the {percent(matched)} of {study.unit}s that have "
        "counterparts in another batch.",
        *([f"It is largest for {most['level']}."] if most["correction"] > 0 else []),
    ]


def _warn_of_unmatched(study: Study, table: pd.DataFrame) -> list[str]:
    unmatched = table["level"][table["n_matched"] == 0]
    if unmatched.empty:
        return []
    return [
        f"No {study.unit} has a counterpart elsewhere in {count(len(unmatched), 'batch')}: "
        f"{listed(unmatched)}. What sets those apart may be biology or batch, and was left in."
    ]
