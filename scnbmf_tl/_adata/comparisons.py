"""Which comparisons each group's pseudobulks allow, and under what model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.nb.differential import Hypothesis, ModelMatrix, build_model_matrix
from .._messages import Wording, column_of
from .design import is_continuous
from .feedback import warn
from .pseudobulk import Keys, Pseudobulks, as_categories

# A sample with this leverage is fitted exactly, whatever its counts.
_FULL_LEVERAGE = 1 - 1e-8
_MOST_LISTED = 10


class Plan(NamedTuple):
    """What to test in one group of cells. A numeric condition goes by its column's name."""

    group: str
    reference: str | None  # None for a numeric condition
    rows: np.ndarray  # of the pseudobulks' table
    formula: str
    model: ModelMatrix
    hypotheses: dict[str, Hypothesis]  # of the conditions that can be tested
    reasons: dict[str, str]  # of every condition: why it can't be, or ""


def find_reference(pseudobulks: Pseudobulks, reference: object, key: str) -> str | None:
    """Return the level that the others are compared with, or None for a numeric condition."""
    if is_continuous(pseudobulks.table["condition"]):
        return None
    levels = _levels(pseudobulks)
    if (label := as_categories([reference])[0]) not in levels:
        raise ValueError(
            "`reference` must name the level of "
            + column_of("obs", key)
            + f" that the others are compared with, one of {levels}, not {reference!r}."
        )
    return str(label)


def _levels(pseudobulks: Pseudobulks) -> list[str]:
    return list(pseudobulks.table["condition"].cat.remove_unused_categories().cat.categories)


def warn_of_numbered_donors(pseudobulks: Pseudobulks) -> None:
    """Point out a numeric covariate that pairs the samples, as donors' numbers would."""
    if is_continuous(pseudobulks.table["condition"]):
        return
    for name, values in pseudobulks.covariates.items():
        if is_continuous(values) and values.nunique() > 2 and (values % 1 == 0).all():
            donors = pseudobulks.table[["group"]].assign(donor=values)
            repeats = donors.assign(condition=pseudobulks.table["condition"]).duplicated().any()
            is_new = not _is_paired(pseudobulks.table[["group", "sample"]])
            if is_new and _is_paired(donors) and not repeats:
                warn(
                    column_of("obs", name)
                    + " holds numbers, so it is fitted as a slope. If they are donors' labels, "
                    + Wording("convert it with `.astype('category')`", "write them as d1, d2, ...")
                    + " to pair the samples."
                )


def plan_groups(
    pseudobulks: Pseudobulks, keys: Keys, reference: str | None, min_cells: int
) -> list[Plan]:
    """Plan the tests in each group, and raise if there are none."""
    levels = [keys.condition] if reference is None else _levels(pseudobulks)
    levels = [level for level in levels if level != reference]
    unit = "independent samples" + f" with `min_cells={min_cells}` cells or more" * (min_cells > 1)
    plans = []
    for group, members in pseudobulks.table.groupby("group", observed=True):
        table = members[members["n_cells"] >= min_cells]
        table, covariates = _pair(table, pseudobulks.covariates, keys.sample)
        conditions = table["condition"]
        model = _model_of(covariates, conditions)
        hypotheses, reasons = {}, {}
        for level in levels:
            if shortage := _find_shortage(conditions, level, reference, unit):
                reasons[level] = f"no replicates: {shortage}"
                continue
            hypothesis = _no_effect_of(level, conditions, reference, covariates)
            if hypothesis.null.rank == model.rank:
                reasons[level] = (
                    f"confounded with {list(covariates)}, which determine the condition"
                )
            elif _rests_on_one_sample(model, hypothesis):
                reasons[level] = "no replicates: in this design, one sample decides the effect"
            else:
                hypotheses[level], reasons[level] = hypothesis, ""
        plans.append(
            Plan(
                group=str(group),
                reference=reference,
                rows=table.index.to_numpy(),
                formula="~ " + " + ".join([*covariates.columns, keys.condition]),
                model=model,
                hypotheses=hypotheses,
                reasons=reasons,
            )
        )
    if not any(plan.hypotheses for plan in plans):
        report_skipped([(plan.group, *pair) for plan in plans for pair in plan.reasons.items()])
    return plans


def _pair(
    table: pd.DataFrame, covariates: pd.DataFrame, sample_key: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the pseudobulks to use and their covariates, so that no sample counts twice.

    A sample in several conditions needs a term of its own, but under that model the samples in just
    one say nothing. So if pairs are the exception, each keeps only its rarest condition instead.
    """
    if sample_key is None or sample_key in covariates:
        return table, covariates.loc[table.index]
    if _is_paired(table[["sample"]]):
        return table, covariates.loc[table.index].assign(**{sample_key: table["sample"]})
    frequency = table.groupby("condition", observed=True)["n_cells"].transform("size")
    table = table.iloc[np.lexsort([-table["n_cells"], frequency])]
    table = table.drop_duplicates("sample").sort_index()
    return table, covariates.loc[table.index]


def _is_paired(labels: pd.DataFrame) -> bool:
    return 2 * labels.duplicated(keep=False).sum() > len(labels)


def _model_of(covariates: pd.DataFrame, *others: pd.Series) -> ModelMatrix:
    terms = [*(column for _, column in covariates.items()), *others]
    return build_model_matrix(
        len(covariates),
        factors=[term.cat.codes.to_numpy() for term in terms if not is_continuous(term)],
        numbers=[term.to_numpy() for term in terms if is_continuous(term)],
    )


def _no_effect_of(
    level: str, conditions: pd.Series, reference: str | None, covariates: pd.DataFrame
) -> Hypothesis:
    if reference is None:
        return Hypothesis(_model_of(covariates), conditions.to_numpy())
    is_level = (conditions == level).to_numpy()
    return Hypothesis(_model_of(covariates, conditions.mask(is_level, reference)), is_level)


def _find_shortage(conditions: pd.Series, level: str, reference: str | None, unit: str) -> str:
    """Count the samples if they are too few, or else return ""."""
    if reference is None:
        is_enough = len(conditions) > 2 and conditions.nunique() > 1
        found = f"{len(conditions)} {unit}, with {conditions.nunique()} distinct values"
    else:
        n_level, n_reference = (conditions == level).sum(), (conditions == reference).sum()
        is_enough = min(n_level, n_reference) > 1
        found = f"{n_level} in {level!r} and {n_reference} in {reference!r}, counting {unit}"
    return "" if is_enough else found


def _rests_on_one_sample(model: ModelMatrix, hypothesis: Hypothesis) -> bool:
    weights = np.abs(hypothesis.contrast())
    return bool((model.leverages()[weights > 1e-6 * weights.max()] > _FULL_LEVERAGE).any())


def report_skipped(comparisons: Sequence[Sequence[Any]]) -> None:
    """Warn of the (group, condition, reason) that have a reason, or raise if all do."""
    lines = [f"\n- {group}, {level}: {reason}" for group, level, reason in comparisons if reason]
    listed = "".join(lines[:_MOST_LISTED]) + "\n- and others" * (len(lines) > _MOST_LISTED)
    if len(lines) == len(comparisons):
        raise ValueError(f"No comparison could be tested.{listed}")
    if lines:
        warn(f"Skipped {len(lines):,} of {len(comparisons):,} comparisons.{listed}")
