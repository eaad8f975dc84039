"""The tab that shows how a fit's batches were corrected."""

from functools import partial

import pandas as pd

from ..._adata.factors import used_cells
from ..._adata.mixing import assess_integration, batch_columns
from ..._adata.results import StoredFit, read_fit
from .._mixing import draw_mixing, mixing_height
from ._colorings import annotation_colorings, names_a_type
from ._counts import factor_map, read_clusters, was_corrected
from ._packing import records
from ._pictures import Picture, draw_picture
from ._study import Study, Tab
from ._words import count, listed, named, percent


def batches_tab(study: Study, key: str) -> Tab:
    """Describe the batches of a result of `tl.nbmf`, or a projection's own."""
    fit, columns = read_fit(study.adata, key, ["nbmf"]), batch_columns(study.adata, key)
    # Fits of the first release stored no table.
    table, used = fit.uns.get("batches"), used_cells(study.adata, fit)
    sizes = {name: study.adata.obs[name][used].nunique() for name in columns}
    others = "the reference" if fit.uns.get("projected") else "another batch"
    found = [_describe_outcome(fit, sizes)]
    if table is not None and was_corrected(fit.uns):
        found += _describe_corrections(study, table, others)
    sentences, pictures = _describe_mixing(study, fit, [n for n in columns if sizes[n] > 1])
    trust = [
        "On the map, batches should be mixed within each type, and types should stay apart.",
        *(
            ["Whatever else differs between the batches, such as a treatment, may go with them."]
            if was_corrected(fit.uns)
            else []
        ),
    ]
    colorings = annotation_colorings(study.adata, columns, as_groups=True)
    data = {
        "key": key,
        "others": others,
        "batches": [study.as_annotated(coloring) for coloring in colorings],
        "clusters": read_clusters(study, fit),
        "map": factor_map(study, fit, used),
        "table": [] if table is None else records(table),
    }
    return Tab(
        key=key,
        kind="batches",
        name="Batches",
        found=found + sentences,
        trust=trust,
        warnings=[] if table is None else _warn_of_unlinked(table, others),
        data=data,
        params={},
        pictures=pictures,
    )


def _describe_outcome(fit: StoredFit, sizes: dict[str, int]) -> str:
    between = "the " + listed([f"{count(n, 'group')} of {name}" for name, n in sizes.items()])
    if fit.uns.get("projected"):
        n_batches = max(sizes.values())
        own = "these data" if n_batches == 1 else f"the {n_batches:,} batches of these data"
        between = f"the reference and {own}"
    if was_corrected(fit.uns):
        return f"Differences were corrected between {between}."
    if not fit.uns["batches"]["linked"].any():
        return f"Nothing was corrected, since no type was matched between {between}."
    return f"Nothing was corrected: there was no sign of a batch effect between {between}."


def _describe_mixing(
    study: Study, fit: StoredFit, columns: list[str]
) -> tuple[list[str], list[Picture]]:
    """Score and draw the mixing within the annotated types, or else within clusters."""
    if not columns:
        return [], []
    groups = [each["name"] for each in study.annotations if each.get("tabulated")]
    groupby = next((name for name in groups if names_a_type(name) and name not in columns), None)
    title = "What is left of the batches?"
    try:
        integration = assess_integration(study.adata, columns, groupby, fit.slots.embedding)
    except ValueError as error:  # the columns may have been edited since the fit
        return [], [Picture(title, f"{title}: not drawn. {error.args[0]}", None)]
    scores = []
    for name, mixing in integration.mixing.items():
        scope = f" (in the {percent(mixing.shared)} of {study.unit}s in groups of several batches)"
        scores.append(f"{mixing.overall:.2f} for {name}{scope if mixing.shared < 1 else ''}")
    sentence = (
        f"Within {f'the groups of {groupby}' if groupby else 'clusters'}, mixing is "
        f"{listed(scores)}. At 0 the batches lie apart, and at 1 they are fully mixed."
    )
    caption = (
        "A short bar marks a group in which the batches still lie apart. A group of one batch may "
        "be a type that the others lack, or a batch effect that was left."
    )
    plot, size = partial(draw_mixing, integration, groupby), (5, mixing_height(integration) + 0.3)
    return [sentence], [draw_picture(plot, title=title, caption=caption, size=size)]


def _describe_corrections(study: Study, table: pd.DataFrame, others: str) -> list[str]:
    matched = table["n_matched"].sum() / table["n_cells"].sum()
    most = table.iloc[table["correction"].argmax()]
    return [
        f"The correction was learnt from the {percent(matched)} of {study.unit}s that have "
        f"counterparts in {others}.",
        *([f"It is largest for {most['level']}."] if len(table) > 1 and most["correction"] else []),
    ]


def _warn_of_unlinked(table: pd.DataFrame, others: str) -> list[str]:
    unlinked = table["level"][~table["linked"]]
    if unlinked.empty:
        return []
    return [
        f"No type is shared with {others} by {named('batch', unlinked)}. What sets "
        "those apart may be biology or batch, and was left uncorrected."
    ]
