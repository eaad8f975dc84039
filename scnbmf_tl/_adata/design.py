"""Turning columns of `obs` and `var` into a design, for a fit or for cells that it never saw.

A fit stores its terms as a table with a row for each coefficient: first the continuous columns,
with their `centre`, `scale` and `reach`, then every `level` of every category.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.nb.model.predictor import Design
from .inputs import read_column
from .stream import choose_sample

_MOST_LEVELS = 2000
# However small a batch's share of a sample, this many of its cells are in it.
_LEAST_CELLS_PER_LEVEL = 50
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
            f"adata.{axis}[{name!r}] is missing for {count:,} {noun}{'s' * int(count > 1)}, the "
            f"first being {column.index[missing][0]!r}. Fill it in, or drop those {noun}s."
        )
    return column


def read_groups(adata: AnnData, key: str) -> np.ndarray:
    """Return a column of `obs` as codes from 0. Numbers are taken as categories."""
    codes, levels = pd.factorize(read_complete(adata, "obs", key))
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"adata.obs[{key!r}] has {len(levels):,} categories, and the limit is "
            f"{_MOST_LEVELS:,}. If it is a measurement, cut it into bins with `pd.qcut`."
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


def find_terms(
    adata: AnnData, batch_key: str | None, covariate_keys: list[str], cells: np.ndarray
) -> pd.DataFrame:
    """List the terms for the used `cells`."""
    if not isinstance(batch_key, str | None):
        raise TypeError("`batch_key` takes the name of one column of adata.obs, not its values.")
    names = [*as_names("batch_key", batch_key), *covariate_keys]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"The columns {repeated} are named twice. Name each once.")
    continuous, levels = [], []
    for name in names:
        column = read_complete(adata, "obs", name)
        if name in covariate_keys and is_continuous(column):
            values = column.to_numpy(np.float64)
            centre, scale = values[cells].mean(), _spread(values[cells], f"adata.obs[{name!r}]")
            continuous.append((name, "", True, centre, scale, np.abs(values - centre).max()))
            continue
        labels = sorted({level_name(value) for value in column[cells].unique()})
        if len(labels) > min(_MOST_LEVELS, max(cells.sum() - 1, 1)):
            raise ValueError(
                f"adata.obs[{name!r}] has {len(labels):,} categories for {cells.sum():,} cells, "
                f"and the limit is {_MOST_LEVELS:,}, with some cells sharing one. If it is a "
                "measurement, pass it as numbers in `covariate_keys`."
            )
        levels += [(name, label, False, 0.0, 1.0, 1.0) for label in labels]
    return terms_table(continuous + levels)


def choose_cells(adata: AnnData, params: Mapping[str, Any]) -> np.ndarray:
    """Mark the cells to fit: a random sample, some of every level, and covariates' extremes."""
    wanted = choose_sample(adata.n_obs, params["max_cells"], params["random_state"])
    terms = find_terms(adata, params["batch_key"], params["covariate_keys"], np.ones_like(wanted))
    for name in terms["column"][terms["continuous"]]:
        values = read_column(adata, "obs", name).to_numpy(np.float64)
        wanted[[values.argmin(), values.argmax()]] = True
    rng = np.random.default_rng([params["random_state"], 2])
    for name in terms["column"][~terms["continuous"]].unique():
        groups = read_groups(adata, name)
        lacking = _LEAST_CELLS_PER_LEVEL - np.bincount(groups, wanted)[groups]
        # At random, since a batch's first cells may all be of one type.
        spare = rng.permutation(np.flatnonzero(~wanted & (lacking > 0)))
        places = pd.Series(spare).groupby(groups[spare]).cumcount().to_numpy()
        wanted[spare[places < lacking[spare]]] = True
    return wanted


def encode(
    adata: AnnData, terms: pd.DataFrame, library_sizes: np.ndarray, used: np.ndarray | None = None
) -> Design:
    """Return all cells' design. A level or a whole column that is unknown stands at the average.

    Cells that aren't `used` may have any values, or none.
    """
    cells = slice(None) if used is None else used
    continuous, levels = terms[terms["continuous"]], terms[~terms["continuous"]]
    covariates = np.zeros((adata.n_obs, len(continuous)))
    for index, (_, term) in enumerate(continuous.iterrows()):
        if term["column"] in adata.obs.columns:
            column = read_complete(adata, "obs", term["column"], used)
            covariates[cells, index] = _standardise(column[cells], term)
    categories, names = pd.factorize(levels["column"])
    codes = np.full((adata.n_obs, len(names)), -1)
    for index, name in enumerate(names):
        if name in adata.obs.columns:
            rows = np.flatnonzero(categories == index)
            known = dict(zip(levels["level"].iloc[rows], rows, strict=True))
            own, values = pd.factorize(read_complete(adata, "obs", name, used)[cells])
            codes[cells, index] = np.array([known.get(level_name(value), -1) for value in values])[
                own
            ]
    return Design(library_sizes, covariates, codes, categories)


def _standardise(column: pd.Series, term: pd.Series) -> np.ndarray:
    slot = f"adata.obs[{term['column']!r}]"
    if not is_continuous(column):
        raise TypeError(f"{slot} was fitted as numbers, but is {column.dtype}.")
    distances = column.to_numpy(np.float64) - term["centre"]
    if (too_far := np.abs(distances) > _MOST_EXTRAPOLATION * term["reach"]).any():
        raise ValueError(
            f"{slot} is {column[too_far].iloc[0]:g} for cell {column.index[too_far][0]!r}, but was "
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
                f"adata.var[{name!r}] holds {column.dtype} values. A gene covariate is a number, "
                "or True or False."
            )
        numbers = column.to_numpy(np.float64)
        values[:, index] = (numbers - numbers.mean()) / _spread(numbers, f"adata.var[{name!r}]")
    _refuse_collinear(sparse.csr_array(values), keys, "var")
    return values


def check_independent(design: Design, terms: pd.DataFrame) -> None:
    """Refuse columns of `obs` whose effects can't be told apart."""
    if terms["column"].nunique() < 2:
        return
    matrix = sparse.hstack([sparse.csr_array(design.covariates), design.indicators()], format="csc")
    # A category's levels add up to the intercept, so its first one is left out.
    kept = (terms["continuous"] | terms["column"].duplicated()).to_numpy()
    _refuse_collinear(matrix[:, kept], list(terms["column"][kept]), "obs")


def _refuse_collinear(matrix: sparse.sparray, names: list[str], axis: str) -> None:
    if len(names) < 2:
        return
    matrix = matrix.astype(np.float64)
    means = matrix.mean(axis=0)
    covariance = (matrix.T @ matrix).toarray() / matrix.shape[0] - np.outer(means, means)
    spreads = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(spreads, spreads))
    involved = np.abs(vectors[:, values < _LEAST_EIGENVALUE]).max(axis=1, initial=0) > 1e-4
    if columns := list(dict.fromkeys(np.array(names)[involved].tolist())):
        raise ValueError(
            f"The columns {columns} of adata.{axis} are collinear: one follows from the others, as "
            "a treatment does from the sample. Keep the finest, and leave the others out."
        )


def _spread(values: np.ndarray, slot: str) -> float:
    if np.ptp(values) == 0:
        raise ValueError(
            f"{slot} is constant, so it is collinear with the intercept. Leave it out."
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
