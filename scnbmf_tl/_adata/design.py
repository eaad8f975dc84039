"""Turning columns of `obs` and `var` into a design, for a fit or for cells that it never saw.

A fit stores its terms as a table with a row for each coefficient: first the continuous columns,
with their `centre`, `scale` and `reach`, then every `level` of every category.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nb.embedding.clusters import group_means
from .._core.nb.inference.samples import represent_design
from .._core.nb.model.predictor import Design
from .._messages import ANNOTATION, column_of
from .inputs import read_column
from .stream import choose_sample

_MOST_LEVELS = 5000
# In multiples of a covariate's reach, its largest distance from its centre in the fit.
_MOST_EXTRAPOLATION = 4
_LEAST_EIGENVALUE = 1e-9


def as_names(argument: str, keys: str | Sequence[str] | None) -> list[str]:
    """Accept one column name, several or None."""
    names = [] if keys is None else [keys] if isinstance(keys, str) else list(keys)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`{argument}` takes the names of columns, not their values.")
    return names


def read_complete(
    adata: AnnData, axis: str, name: str, used: np.ndarray | None = None
) -> pd.Series:
    """Return a column that has a value for every `used` cell or gene."""
    column = read_column(adata, axis, name)
    missing = column.isna().to_numpy() | column.isin([np.inf, -np.inf]).to_numpy()
    if (missing := missing if used is None else missing & used).any():
        noun, count = "cell" if axis == "obs" else "gene", missing.sum()
        raise ValueError(
            column_of(axis, name)
            + f" is missing for {count:,} {noun}{'s' * int(count > 1)}, the first being "
            f"{column.index[missing][0]!r}. Fill it in, or drop those {noun}s."
        )
    return column


def read_groups(adata: AnnData, *keys: str) -> np.ndarray:
    """Return a code from 0 for each combination of these columns of `obs`, even of numbers."""
    codes = np.zeros(adata.n_obs, int)
    for key in keys:
        own, levels = pd.factorize(read_complete(adata, "obs", key))
        codes, groups = pd.factorize(codes * len(levels) + own)
        if len(groups) > _MOST_LEVELS:
            raise ValueError(
                column_of("obs", key)
                + f" makes {len(groups):,} categories, and the limit is {_MOST_LEVELS:,}. If it is "
                "a measurement, cut it into bins with `pd.qcut`."
            )
    return codes


def is_continuous(column: pd.Series) -> bool:
    """Tell numbers from categories, text and True or False."""
    return pd.api.types.is_any_real_numeric_dtype(column)


def terms_table(rows: Sequence[tuple[Any, ...]] = ()) -> pd.DataFrame:
    """Return the table of these terms, in a form that an .h5ad file can hold."""
    terms = pd.DataFrame(
        rows, columns=["column", "level", "continuous", "centre", "scale", "reach"]
    )
    return terms.astype({"continuous": bool}).set_axis(terms.index.astype(str))


def find_terms(adata: AnnData, params: Mapping[str, Any], cells: np.ndarray) -> pd.DataFrame:
    """List the terms of the `batch_key` and `covariate_keys` in `params`, for the used `cells`."""
    covariate_keys = params.get("covariate_keys", [])
    names = [*as_names("batch_key", params["batch_key"]), *covariate_keys]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"The columns {repeated} are named twice. Name each once.")
    continuous, levels = [], []
    for name in names:
        column = read_complete(adata, "obs", name)
        if name in covariate_keys and is_continuous(column):
            values = column.to_numpy(np.float64)
            centre, scale = values[cells].mean(), _spread(values[cells], column_of("obs", name))
            continuous.append((name, "", True, centre, scale, np.abs(values - centre).max()))
            continue
        labels = sorted({level_name(value) for value in column[cells].unique()})
        if len(labels) > min(_MOST_LEVELS, max(cells.sum() - 1, 1)):
            raise ValueError(
                column_of("obs", name)
                + f" has {len(labels):,} categories for {cells.sum():,} cells, and the limit is "
                f"{_MOST_LEVELS:,}, with some cells sharing one. If it is a measurement, pass it "
                "as numbers in `covariate_keys`."
            )
        levels += [(name, label, False, 0.0, 1.0, 1.0) for label in labels]
    return terms_table(continuous + levels)


def choose_cells(adata: AnnData, params: Mapping[str, Any]) -> np.ndarray:
    """Mark the cells to fit: a random sample, some of every batch, and covariates' extremes."""
    wanted = choose_sample(adata.n_obs, params["max_cells"], params["random_state"])
    terms = find_terms(adata, params, np.ones_like(wanted))
    design = encode(adata, terms, np.ones(adata.n_obs))
    return represent_design(wanted, design, params["random_state"])


def encode(
    adata: AnnData,
    terms: pd.DataFrame,
    library_sizes: np.ndarray,
    used: np.ndarray | None = None,
    *,
    extra: Mapping[str, Any] | None = None,
) -> Design:
    """Return all cells' design. A level or a whole column that is unknown stands at the average.

    Cells that aren't `used` may have any values, or none. `extra` categories aren't in `obs` yet.
    """
    cells = slice(None) if used is None else used
    continuous, levels = terms[terms["continuous"]], terms[~terms["continuous"]]
    covariates = np.zeros((adata.n_obs, len(continuous)))
    for index, (_, term) in enumerate(continuous.iterrows()):
        if term["column"] in adata.obs.columns:
            column = read_complete(adata, "obs", term["column"], used)
            covariates[cells, index] = _standardise(column[cells], term)
    batches, combinations = np.zeros(adata.n_obs, int), np.zeros((1, 0), int)
    for name in levels["column"].unique():
        codes = np.full(adata.n_obs, -1)
        if name in (extra := extra or {}) or name in adata.obs.columns:
            column = extra[name] if name in extra else read_complete(adata, "obs", name, used)
            rows = np.flatnonzero(levels["column"] == name)
            known = dict(zip(levels["level"].iloc[rows], rows, strict=True))
            own, values = pd.factorize(column[cells])
            found = [known.get(level_name(value), -1) for value in values]
            codes[cells] = np.array(found, int)[own]
        # Number the pairs of a batch so far and a level of this category.
        batches, pairs = pd.factorize(batches * (len(levels) + 1) + codes + 1, sort=True)
        earlier, level = np.divmod(pairs, len(levels) + 1)
        combinations = np.column_stack([combinations[earlier], level - 1])
    if len(combinations) > _MOST_LEVELS + 1:
        raise ValueError(
            f"The columns {list(levels['column'].unique())} of "
            + ANNOTATION["obs"]
            + f" make {len(combinations):,} batches together, and the limit is {_MOST_LEVELS:,}. "
            "Leave one of them out."
        )
    return Design(library_sizes, covariates, batches, combinations, len(levels))


def _standardise(column: pd.Series, term: pd.Series) -> np.ndarray:
    slot = column_of("obs", term["column"])
    if not is_continuous(column):
        raise TypeError(slot + f" was fitted as numbers, but is {column.dtype}.")
    distances = column.to_numpy(np.float64) - term["centre"]
    if (too_far := np.abs(distances) > _MOST_EXTRAPOLATION * term["reach"]).any():
        raise ValueError(
            slot
            + f" is {column[too_far].iloc[0]:g} for cell {column.index[too_far][0]!r}, but was "
            f"fitted within {term['reach']:.3g} of {term['centre']:.3g}, and its effect can't be "
            "extended so far. Check its units, or drop such cells."
        )
    return distances / term["scale"]


def read_gene_covariates(adata: AnnData, keys: list[str], genes: np.ndarray) -> np.ndarray:
    """Return the used genes' covariates, standardised."""
    values = np.zeros((genes.sum(), len(keys)))
    for index, name in enumerate(keys):
        column = read_complete(adata, "var", name, genes)[genes]
        if not (is_continuous(column) or pd.api.types.is_bool_dtype(column)):
            raise TypeError(
                column_of("var", name)
                + f" holds {column.dtype} values. A gene covariate is a number, or True or False."
            )
        numbers = column.to_numpy(np.float64)
        values[:, index] = (numbers - numbers.mean()) / _spread(numbers, column_of("var", name))
    if involved := _collinear(values - values.mean(axis=0), keys):
        raise _collinear_error(involved, "var")
    return values


def check_independent(design: Design, terms: pd.DataFrame, params: Mapping[str, Any]) -> None:
    """Refuse covariates that follow from other columns. Batch columns may be nested."""
    names = list(terms["column"][terms["continuous"]])
    categories = list(terms["column"][~terms["continuous"]].unique())
    if involved := _collinear(design.covariates - design.covariates.mean(axis=0), names):
        raise _collinear_error(involved, "obs")
    means = group_means(design.covariates, design.batches, design.n_batches)[1]
    if involved := _collinear(design.covariates - means[design.batches], names):
        raise _collinear_error(categories + involved, "obs")
    for coarse, fine in permutations(range(len(categories)), 2):
        pair = [categories[index] for index in sorted((coarse, fine))]
        levels = pd.DataFrame(design.levels[:, [coarse, fine]]).drop_duplicates()
        is_nested = levels[1].is_unique and levels[0].nunique() > 1
        if is_nested and set(pair) & set(params["covariate_keys"]):
            raise _collinear_error(pair, "obs")


def _collinear(centred: np.ndarray, names: list[str]) -> list[str]:
    """Name the standardised columns that take part in a linear dependence."""
    values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    involved = np.abs(vectors[:, values < _LEAST_EIGENVALUE]).max(axis=1, initial=0) > 1e-4
    return np.array(names)[involved].tolist()


def _collinear_error(columns: list[str], axis: str) -> ValueError:
    return ValueError(
        f"The columns {columns} of "
        + ANNOTATION[axis]
        + " are collinear: one follows from the others, as a treatment does from the sample. Keep "
        "the finest, and leave the others out."
    )


def _spread(values: np.ndarray, slot: str) -> float:
    if np.ptp(values) == 0:
        raise ValueError(
            slot + " is constant, so it is collinear with the intercept. Leave it out."
        )
    return float(values.std())


def level_name(value: object) -> str:
    """Spell a level, so that the codes 1, 1.0 and "1" are the same batch."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if value.is_integer():
        return str(int(value))
    # pandas hands out a float32 0.1 now as it is, and now widened to 0.10000000149.
    narrow = np.float32(value)
    return str(narrow if float(narrow) == float(value) else value)
