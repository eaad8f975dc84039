"""Summing cells into pseudobulks: one for each group of cells, sample and condition."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.blocks import as_sparse, evenly_spaced, totals
from .._core.groups import nonzero_slices
from .._core.memory import check_memory
from .._messages import column_of
from .design import is_continuous, level_name
from .feedback import warn
from .inputs import read_column
from .stream import Source

# Each group, and each level of the condition in it, needs a fit of its own.
_MOST_GROUPS, _MOST_LEVELS = 2000, 50
_ROWS_TO_JUDGE = 200


class Keys(NamedTuple):
    """The columns of `obs` that describe an experiment."""

    condition: str
    sample: str | None  # None if each row is a sample
    group: str | None
    covariates: list[str]


class Pseudobulks(NamedTuple):
    """Which cells are summed together, and what describes each sum."""

    table: pd.DataFrame  # group, sample, condition and n_cells
    covariates: pd.DataFrame  # the same rows; floats or categories
    of_cells: np.ndarray  # each cell's row of `table`, or -1

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each cell by pseudobulk."""
        return np.bincount(self.of_cells + 1, values, len(self.table) + 1)[1:]

    def without(self, cells: np.ndarray) -> "Pseudobulks":
        """Leave out the marked cells. Pseudobulks keep their rows, even if they become empty."""
        n_cells = self.total(~cells).astype(int)
        return self._replace(
            table=self.table.assign(n_cells=n_cells), of_cells=np.where(cells, -1, self.of_cells)
        )


def assign_cells(adata: AnnData, keys: Keys, *, has_reference: bool) -> Pseudobulks:
    """Find the pseudobulks. Cells that lack a value in one of the columns are left out."""
    columns = _read_columns(adata, keys)
    complete = _find_complete(columns)
    condition = columns[keys.condition]
    is_numeric = is_continuous(condition) and not has_reference
    everything = as_categories(["all"]).repeat(adata.n_obs)
    cells = pd.DataFrame(
        {
            "group": as_categories(columns[keys.group]) if keys.group else everything,
            "sample": as_categories(columns[keys.sample] if keys.sample else adata.obs_names),
            "condition": _as_floats(condition) if is_numeric else as_categories(condition),
        }
    )[complete]
    # Rows that share a name are still samples of their own.
    by = ["group", "sample", "condition"] if keys.sample else ["group", cells.index]
    rows = cells.groupby(by, observed=True).ngroup().to_numpy()
    _, firsts, n_cells = np.unique(rows, return_index=True, return_counts=True)
    table = cells.iloc[firsts].assign(n_cells=n_cells).reset_index(drop=True)
    _check_levels(table, keys)

    covariates = pd.DataFrame(index=table.index)
    for name in keys.covariates:
        is_number = is_continuous(columns[name]) and name != keys.sample
        values = (_as_floats if is_number else as_categories)(columns[name][complete])
        if (differs := np.asarray(values != values[firsts][rows])).any():
            raise ValueError(
                column_of("obs", name)
                + f" varies among the cells of sample {cells['sample'].iloc[differs.argmax()]!r}, "
                "but a covariate describes a whole sample. Give each sample one value, such as "
                "its mean, or leave the column out."
            )
        covariates[name] = values[firsts]
    of_cells = np.full(adata.n_obs, -1)
    of_cells[complete] = rows
    return Pseudobulks(table, covariates, of_cells)


def as_categories(values: pd.Series | pd.Index | list[Any]) -> pd.Categorical:
    """Spell values as text, keeping their order. A whole number is "1", even if stored as 1.0."""
    codes, levels = pd.factorize(pd.Series(values), sort=True)
    spelt, labels = pd.factorize(np.array([level_name(level) for level in levels], object))
    # Newer pandas would choose a type of string that anndata doesn't write by default.
    categories = pd.Index(labels, dtype=object)
    return pd.Categorical.from_codes(np.append(spelt, -1)[codes], categories)


def _as_floats(column: pd.Series) -> np.ndarray:
    return column.to_numpy(np.float64, na_value=np.nan)


def _read_columns(adata: AnnData, keys: Keys) -> dict[str, pd.Series]:
    names = [keys.condition, *(name for name in (keys.sample, keys.group) if name is not None)]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            "`condition_key`, `sample_key` and `groupby` each take the name of one column of "
            "adata.obs. To combine columns, join their values in a new one."
        )
    if keys.condition in keys.covariates:
        raise ValueError(f"{keys.condition!r} is the condition. Leave it out of `covariate_keys`.")
    return {name: read_column(adata, "obs", name) for name in names + keys.covariates}


def _find_complete(columns: dict[str, pd.Series]) -> np.ndarray:
    missing = {
        name: (column.isna() | column.isin([np.inf, -np.inf, ""])).to_numpy()
        for name, column in columns.items()
    }
    complete = ~np.any(list(missing.values()), axis=0)
    slots = " or ".join(f"the column {name!r}" for name, mask in missing.items() if mask.any())
    if not complete.any():
        raise ValueError(f"Every cell lacks a value in {slots}. Fill the values in.")
    if slots:
        warn(f"Left out {(~complete).sum():,} of {len(complete):,} rows, which lack {slots}.")
    return complete


def _check_levels(table: pd.DataFrame, keys: Keys) -> None:
    if (n_groups := table["group"].nunique()) > _MOST_GROUPS:
        raise ValueError(
            column_of("obs", keys.group)
            + f" has {n_groups:,} groups, and the limit is {_MOST_GROUPS:,}. Pass a column of cell "
            "types or clusters as `groupby`."
        )
    key, n_levels = keys.condition, table["condition"].nunique()
    if n_levels == 1:
        raise ValueError(
            column_of("obs", key)
            + f" is {table['condition'].tolist()[0]!r} throughout, so there is nothing to compare."
        )
    if n_levels > _MOST_LEVELS and not is_continuous(table["condition"]):
        raise ValueError(
            column_of("obs", key)
            + f" has {n_levels:,} levels, and the limit is {_MOST_LEVELS}. Test a subset of them "
            "at a time. If it is a measurement, store it as numbers and pass no `reference`."
        )
    by_sample = table.groupby("sample", observed=True)["condition"].nunique()
    if by_sample.max() > _MOST_LEVELS:
        raise ValueError(
            column_of("obs", key)
            + f" has {by_sample.max():,} values in sample {by_sample.idxmax()!r}, so it describes "
            "cells, and cells are not replicates. Give each sample one value, or cut the column "
            "into a few bins with `pd.qcut`."
        )


def refuse_cells_as_samples(source: Source, pseudobulks: Pseudobulks) -> None:
    """Raise if the rows that would be replicates look like single cells.

    A bulk sample is deep and has counts in most genes. The more rows, the less evidence it takes.
    """
    alone = pseudobulks.table[pseudobulks.table["n_cells"] == 1]
    if 2 * len(alone) < len(pseudobulks.table):
        return
    rows = np.flatnonzero(np.isin(pseudobulks.of_cells, alone.index))
    counts = source.read(evenly_spaced(rows, _ROWS_TO_JUDGE))
    n_rows, detected = alone["group"].value_counts().max(), counts != 0
    share = np.median(detected.sum(axis=1)) / max(np.count_nonzero(detected.sum(axis=0)), 1)
    is_shallow = np.median(totals(counts, axis=1)) < 100_000
    if (n_rows > 50 and share < 0.4) or (n_rows > 200 and share < 0.9 and is_shallow):
        raise ValueError(
            "The rows of "
            + source.slot
            + f" look like single cells: the typical one has counts in {share:.0%} of the "
            "expressed genes. Cells are not replicates, so pass the column that names each "
            "cell's donor or animal as `sample_key`. If each row really is a sample, pass "
            "`check_values=False`."
        )


def sum_cells(
    source: Source, pseudobulks: Pseudobulks, groups: list[np.ndarray]
) -> list[np.ndarray]:
    """Return the counts of each group of rows of the table, from one pass over the cells."""
    wanted = pd.Index(np.concatenate(groups))
    shape = len(wanted), len(source.names)
    check_memory(
        8 * shape[0] * shape[1],
        f"Summing the counts into {shape[0]:,} pseudobulks x {shape[1]:,} genes",
        "Test fewer groups of cells at a time.",
    )
    # Cells that aren't wanted have the target -1, and go to a spare last row.
    targets = wanted.get_indexer(pd.Index(pseudobulks.of_cells))
    sums = np.zeros((shape[0] + 1, shape[1]))
    for rows, block in source.blocks():
        _add_rows(sums, targets[rows], as_sparse(block))
    return np.split(sums[:-1], np.cumsum([len(rows) for rows in groups[:-1]]))


def _add_rows(sums: np.ndarray, targets: np.ndarray, block: sparse.csr_array) -> None:
    """Add each row to its target in float64. A sparse product would first copy the whole block."""
    for rows in nonzero_slices(block, block.shape[0]):
        bounds = block.indptr[rows.start : rows.stop + 1]
        held = slice(bounds[0], bounds[-1])
        places = np.repeat(targets[rows] * sums.shape[1], np.diff(bounds)) + block.indices[held]
        np.add.at(sums.ravel(), places, block.data[held].astype(np.float64))
