"""Batches in the non-negative fits: reading them, correcting for them, and reporting on them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.blocks import Matrix
from .._core.nmf.batches import (
    BatchCorrection,
    Solve,
    active_batches,
    find_type_profiles,
    fit_correction,
    level_baselines,
    lowest_baseline,
)
from .._core.nmf.transforms import divide_genes
from .design import as_names, read_complete
from .feedback import warn
from .nmf_inputs import NMFInput

_MOST_BATCHES = 1000

# From some cells' positions and values to their corrected values.
Correct = Callable[[np.ndarray, Matrix], Matrix]


class Batches(NamedTuple):
    """Each cell's batch."""

    codes: np.ndarray
    names: list[str]


def read_batches(
    adata: AnnData, batch_key: str | Sequence[str] | None, used: np.ndarray | None = None
) -> Batches | None:
    """Read a column of `obs`. Of several columns, each combination is a batch."""
    columns = [read_complete(adata, "obs", name, used) for name in as_names("batch_key", batch_key)]
    if not columns:
        return None
    labels = reduce(
        lambda a, b: a + " / " + b, (column.astype(str).fillna("") for column in columns)
    )
    codes, names = pd.factorize(labels, sort=True)
    if len(names) > min(_MOST_BATCHES, max(adata.n_obs / 2, 1)):
        raise ValueError(
            f"`batch_key={batch_key!r}` makes {len(names):,} batches of {adata.n_obs:,} cells. The "
            f"limit is {_MOST_BATCHES:,}, of two cells or more on average. Pass a column of "
            "samples, donors or runs."
        )
    return Batches(codes, list(names))


def correct_input(
    given: NMFInput, batches: Batches, seed: int, solve: Solve | None = None
) -> tuple[NMFInput, BatchCorrection]:
    """Take the batches' effects out of the matrix. `solve` makes a quick fit of a scaled matrix."""

    def scaled(matrix: Matrix) -> Matrix:
        return matrix if given.scales is None else divide_genes(matrix, given.scales)

    values = given.matrix if given.scales is None else divide_genes(given.matrix, 1 / given.scales)
    codes = batches.codes[given.sampled]
    profiles = find_type_profiles(values, codes, seed % 2**32)
    correction = fit_correction(values, codes, len(batches.names), profiles)
    if uniform := [batches.names[code] for code in correction.uniform_batches(values, codes)]:
        warn(
            f"{len(uniform):,} of the batches, such as {uniform[:3]}, seem to hold one broad cell "
            "type each. All that sets them apart is taken for a batch effect. If they are samples "
            "of different sorted types, leave `batch_key` out."
        )
    if solve is not None:
        correction = level_baselines(correction, values, codes, lambda one: solve(scaled(one)))
    return given._replace(matrix=scaled(correction.apply(values, codes))), correction


def as_function(correction: BatchCorrection, batches: Batches) -> Correct:
    """Return what corrects any block of adata's cells."""
    return lambda positions, values: correction.apply(values, batches.codes[positions])


def describe_batches(usages: np.ndarray, cells: np.ndarray, batches: Batches) -> dict[str, Any]:
    """Return the entries of `uns` that say where programmes are active, from the used cells."""
    present, codes = np.unique(batches.codes[cells], return_inverse=True)
    index = pd.Index([batches.names[code] for code in present], name="batch")
    factors = [str(factor) for factor in range(usages.shape[1])]
    users, active = (pd.DataFrame(table, index, factors) for table in active_batches(usages, codes))
    baseline = lowest_baseline(usages, codes)
    return {"batch_users": users, "batch_active": active, "batch_baseline": baseline}
