"""bioNMF's normalizations, and its ways to make a table non-negative."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.arguments import check_choice, check_number
from .._adata.inputs import find_bad_values, is_in_memory, refuse_bad_values
from .._adata.stream import open_source
from .._core.blocks import Matrix, stored_values, totals
from .._core.nmf.transforms import NORMALIZATIONS, Transform, fold
from .._messages import Wording

_MAX_DENSIFIED_ENTRIES = 250_000_000
_FOLDS = {"fold_samples": 0, "fold_genes": 1}


class _Input(NamedTuple):
    matrix: Matrix  # finite; it may share memory with the user's, so never write
    slot: str


def normalize(
    adata: AnnData,
    method: str,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Centre or scale a table as bioNMF does. Its "rows" are genes and its "columns" samples.

    The result is dense and has negative values, so NMF needs `make_nonnegative` next.

    Parameters
    ----------
    adata
        Samples x genes. A sparse matrix may have at most 250 million entries, zeros included.
    method
        "center" subtracts the mean of the whole table; "center_genes" and "center_samples" that
        of each; "center_both" one and then the other. "standardize_genes", "standardize_samples"
        and "standardize_both" also divide by the standard deviation (over n - 1); what is
        constant becomes zero. "getz" divides each sample by its mean, then centres each gene and
        scales it to length 1 (Getz et al. 2000).
    layer
        The layer to transform in place of `X`.
    use_raw
        Take the values of adata's genes from `adata.raw`, which stays as it is.
        The result goes to `X`.
    copy
        Write to a copy and return it.

    Returns
    -------
    None, or the copy. `X` or the layer is replaced.
    """
    check_choice("method", method, NORMALIZATIONS)
    found = _read(adata, layer, use_raw, in_place=not copy)
    if method == "getz" and (is_flawed := totals(found.matrix, axis=1) <= 0).any():
        raise ValueError(
            "'getz' divides each sample by its mean, but in "
            + found.slot
            + f" that isn't above 0 for {is_flawed.sum():,} of them, the first being "
            f"{adata.obs_names[is_flawed][0]!r}. Remove them, or choose another `method`."
        )
    return _transform(adata, layer, found, NORMALIZATIONS[method], copy)


def make_nonnegative(
    adata: AnnData,
    method: Literal["subtract_min", "fold_genes", "fold_samples", "exponential"] = "subtract_min",
    *,
    base: float = 2,
    layer: str | None = None,
    use_raw: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Remove the negative values of a table, in one of bioNMF's four ways.

    Parameters
    ----------
    adata
        Samples x genes.
    method
        "subtract_min" shifts everything up by the most negative value, if there is one.
        "fold_genes" replaces each gene by two, "name_up" with its positive part and "name_down"
        with its negative part (Kim and Tidor 2003); "fold_samples" does so for the samples.
        "exponential" raises `base` to each value, which undoes a logarithm.
    base
        For "exponential"; above 1.
    layer
        The layer to transform in place of `X`.
    use_raw
        Take the values of adata's genes from `adata.raw`, which stays as it is.
        The result goes to `X`.
    copy
        Write to a copy and return it. Folding always does.

    Returns
    -------
    None, or the copy, with `X` or the layer replaced. Folding returns a new AnnData that has the
    folded values in `X`, and `obs` and `var` only; the folded one gains the columns `folded_from`
    and `direction`.
    """
    check_choice("method", method, ("subtract_min", *_FOLDS, "exponential"))
    found = _read(adata, layer, use_raw, in_place=not copy and method not in _FOLDS)
    if method in _FOLDS:
        return _folded(adata, found, _FOLDS[method])
    if method == "subtract_min":
        lowest = float(stored_values(found.matrix).min(initial=0))
        if lowest == 0 and not use_raw:
            return adata.copy() if copy else None
        return _transform(adata, layer, found, lambda x: np.subtract(x, lowest, out=x), copy)
    if check_number("base", base) <= 1:
        raise ValueError(f"`base` must be above 1, not {base!r}.")
    highest = float(stored_values(found.matrix).max(initial=0))
    if highest >= math.log(np.finfo(_float_type(found)).max, base):
        raise ValueError(
            found.slot
            + f" reaches {highest:g}, and {base:g} to that power overflows. 'exponential' is for "
            "logarithms; choose another `method`."
        )
    return _transform(adata, layer, found, lambda x: np.power(base, x, out=x), copy)


def _read(adata: AnnData, layer: str | None, use_raw: bool, *, in_place: bool) -> _Input:
    source = open_source(adata, layer, use_raw=use_raw, writes=False)
    if adata.isbacked or not is_in_memory(source.stored):
        raise ValueError(
            f"adata is backed or lazy, and this call needs {source.slot} in memory. Load it with "
            "`adata = adata.to_memory()`."
        )
    if (absent := source.positions < 0).any():
        raise ValueError(
            f"{source.slot} lacks {absent.sum():,} of adata's genes, such as "
            f"{source.names[absent][0]!r}. Drop them from adata first."
        )
    matrix = source._replace(positions=source.positions[: adata.n_vars]).read(slice(0, adata.n_obs))
    faults = find_bad_values(matrix, adata.obs_names, adata.var_names, allow_negative=True)
    refuse_bad_values(faults, source.slot, None)
    if in_place and adata.is_view:
        raise ValueError(
            "adata is a view, and writing its values would change the object that it came from. "
            "Pass `copy=True`, or run `adata = adata.copy()` first."
        )
    return _Input(matrix, source.slot)


def _float_type(found: _Input) -> np.dtype:
    return np.promote_types(found.matrix.dtype, np.float32)


def _dense(found: _Input) -> np.ndarray:
    """Copy the values into a float64 array, which the caller may overwrite."""
    if isinstance(found.matrix, np.ndarray):
        return found.matrix.astype(np.float64)
    n_entries = math.prod(found.matrix.shape)
    if n_entries > _MAX_DENSIFIED_ENTRIES:
        raise ValueError(
            "This transform would make the sparse "
            + found.slot
            + f" dense, with {n_entries:,} entries; the limit is {_MAX_DENSIFIED_ENTRIES:,}. Keep "
            "fewer genes first, or use "
            + Wording("`tl.nmf(scale_genes=True)`", "`--scale-genes`")
            + ", which keeps it sparse."
        )
    return found.matrix.astype(np.float64).toarray()


def _transform(
    adata: AnnData, layer: str | None, found: _Input, transform: Transform, copy: bool
) -> AnnData | None:
    values = transform(_dense(found)).astype(_float_type(found), copy=False)
    target = adata.copy() if copy else adata
    if layer is None:
        target.X = values
    else:
        target.layers[layer] = values
    return target if copy else None


def _folded(adata: AnnData, found: _Input, axis: int) -> AnnData:
    tables = [adata.obs.copy(), adata.var.copy()]
    doubled = tables[axis].iloc[np.arange(adata.shape[axis]).repeat(2)]
    directions = ["up", "down"] * adata.shape[axis]
    doubled = doubled.assign(folded_from=doubled.index, direction=pd.Categorical(directions))
    names = [f"{name}_{way}" for name, way in zip(doubled.index, directions, strict=True)]
    tables[axis] = doubled.set_axis(names)
    values = fold(found.matrix.astype(_float_type(found), copy=False), axis)
    return AnnData(values, obs=tables[0], var=tables[1])
