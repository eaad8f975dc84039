"""Where results go, and how they are written and found again.

A result's `uns` entry lists the slots that it wrote. That is how a later call under the same key
clears them, and how readers find them whatever the key. Slots made from a result
afterwards, such as the command line's clusters, are listed as `derived`: they are cleared with it,
but nothing needs them.

Every cell carries the id of the fit that gave it its values, so that a `concat` of separate fits,
which keeps only one of the models, is noticed. A projection has its reference's id.
"""

import hashlib
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .inputs import read_column

FORMAT_VERSION = 2
_AXES = ("obsm", "varm", "obs", "var")
_NOTHING: Mapping[str, Any] = MappingProxyType({})
# The slots that each method may write, so that a clash is found before the fit. {key} and
# {embedding} stand for the fields of `Slots`.
_NMF_SLOTS = {
    "obsm": "{embedding}",
    "varm": "{key} {key}_type_profiles",
    "obs": "{key}_used {key}_cluster {key}_misfit {key}_fit",
    "var": "{key}_used {key}_cluster {key}_scale",
}
POSSIBLE_SLOTS = {
    "nbmf": {
        "obsm": "{embedding} {key}_factors {key}_gene_covariates {key}_correction X_{key}_umap",
        "varm": "{key} {key}_embedding {key}_uncertainty {key}_coefficients {key}_gene_covariates",
        "obs": "{key}_used {key}_offset {key}_batch {key}_misfit {key}_fit",
        "var": "{key}_used {key}_intercept {key}_mean {key}_dropout {key}_dispersion "
        "{key}_dispersion_trend",
    },
    "nmf": _NMF_SLOTS,
    "nsnmf": _NMF_SLOTS,
    "consensus_rank": {"obs": "{key}_fit"},
    "consensus_at_rank": {"obsm": "{key}_runs", "obs": "{key} {key}_confidence {key}_order"},
    "dispersion": {"var": "{key} {key}_used {key}_mean {key}_trend"},
    "transfer_labels": {"obs": "{embedding}_predicted {embedding}_confidence"},
    "deviant_genes": {"var": "highly_variable deviance deviance_ratio"},
}


class Slots(NamedTuple):
    """The names under which one result is stored."""

    method: str
    key: str  # in uns and varm
    embedding: str  # in obsm

    def column(self, name: str) -> str:
        """Name a column of `obs` or `var`."""
        return f"{self.key}_{name}"


class Result(NamedTuple):
    """What to store, by full slot name. `uns` becomes the entry `adata.uns[slots.key]`."""

    slots: Slots
    uns: Mapping[str, Any]
    obsm: Mapping[str, np.ndarray] = _NOTHING
    varm: Mapping[str, np.ndarray] = _NOTHING
    obs: Mapping[str, Any] = _NOTHING
    var: Mapping[str, Any] = _NOTHING


class StoredFit(NamedTuple):
    """A factorization found in an AnnData."""

    slots: Slots
    uns: Mapping[str, Any]
    embedding: np.ndarray  # cells x components, for distances
    factors: np.ndarray  # cells x components, which the loadings multiply
    loadings: np.ndarray  # all genes x components
    used: np.ndarray  # the genes that took part


def name_slots(method: str, key_added: str | None) -> Slots:
    """Name a result's slots. Call it before the work, since it may refuse the key."""
    if key_added is None:
        return Slots(method, method, f"X_{method}")
    if not isinstance(key_added, str) or key_added in ("", ".", "..") or "/" in key_added:
        raise ValueError(
            f"`key_added={key_added!r}` can't be saved in an .h5ad file. Use a name without '/'."
        )
    return Slots(method, key_added, key_added)


def check_free(adata: AnnData, *results: Slots) -> None:
    """Refuse, before the work, results that would write to the slots of another."""
    keys = [slots.key for slots in results]
    others = {key: entry for key, entry in _entries(adata).items() if key not in keys}
    for slots in results:
        names = {
            axis: [name.format(**slots._asdict()) for name in templates.split()]
            for axis, templates in POSSIBLE_SLOTS[slots.method].items()
        }
        _check_unclaimed(keys[0], names, others)


def spread(values: np.ndarray, used: np.ndarray, fill: float = 0) -> np.ndarray:
    """Put the rows of the used cells or genes back among all of them."""
    full = np.full((len(used), *values.shape[1:]), fill, dtype=values.dtype)
    full[used] = values
    return full


def write_results(adata: AnnData, *results: Result, copy: bool) -> AnnData | None:
    """Store results, dropping whatever earlier ones under the same keys wrote."""
    target = adata.copy() if copy else adata
    results = tuple(map(_with_fit_id, results))
    entries = _entries(target)
    replaced = [entries.pop(result.slots.key, {}) for result in results]
    for result in results:
        _check_unclaimed(result.slots.key, result._asdict(), entries)
    for result, earlier in zip(results, replaced, strict=True):
        # Writing comes before deleting because it is what turns a view into an object of its own.
        for axis in _AXES:
            for name, value in getattr(result, axis).items():
                getattr(target, axis)[name] = value
        for axis, names in _listed(earlier):
            for name in set(names) - set(getattr(result, axis)):
                if name in _names(target, axis):
                    del getattr(target, axis)[name]
        written = {axis: list(getattr(result, axis)) for axis in _AXES if getattr(result, axis)}
        target.uns[result.slots.key] = {
            "n_genes": target.n_vars,  # by which a projection notices a later subset
            "n_fitted_genes": int(np.sum(result.var.get(result.slots.column("used"), 0))),
            **{name: value for name, value in _as_stored(result.uns).items() if name != "derived"},
            "method": result.slots.method,
            "format_version": FORMAT_VERSION,
            "slots": written,
        }
    return target if copy else None


def read_entry(adata: AnnData, key: str, methods: Collection[str]) -> Mapping[str, Any]:
    """Return the `uns` entry of a result of one of `methods`, or name the call that makes it."""
    if not (_is_result(adata, key) and adata.uns[key]["method"] in methods):
        others = stored_keys(adata, methods)
        method = key if key in methods else next(iter(methods))
        raise KeyError(
            f"adata.uns[{key!r}] holds no result of {' or '.join(methods)}. Run "
            f"`scnbmf_tl.tl.{method}` first" + (f", or pass one of {others}." if others else ".")
        )
    entry = {"fit_id": ""} | _as_stored(adata.uns[key])  # the first release stored no id
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(f"adata.uns[{key!r}] comes from a newer scnbmf_tl. Upgrade the package.")
    _check_one_fit(adata, key, entry)
    for axis, names in entry["slots"].items():
        for name in names:
            if name not in _names(adata, axis):
                raise KeyError(
                    f"adata.{axis}[{str(name)!r}] has been removed since the fit. Run "
                    f"`scnbmf_tl.tl.{entry['method']}` again."
                )
    return entry


def stored_keys(adata: AnnData, methods: Collection[str]) -> list[str]:
    """List the keys of the results of `methods`."""
    return [
        key for key in adata.uns if _is_result(adata, key) and adata.uns[key]["method"] in methods
    ]


def read_fit(adata: AnnData, key: str, methods: Collection[str]) -> StoredFit:
    """Find a factorization. Its embedding is the first `obsm` slot that it wrote."""
    entry = read_entry(adata, key, methods)
    slots = Slots(entry["method"], key, str(entry["slots"]["obsm"][0]))
    embedding = factors = read_slot(adata, "obsm", slots.embedding, 0)
    if slots.column("factors") in entry["slots"]["obsm"]:
        factors = read_slot(adata, "obsm", slots.column("factors"), 0)
    used = read_slot(adata, "var", slots.column("used"), False)
    return StoredFit(slots, entry, embedding, factors, read_slot(adata, "varm", key, 0), used)


def read_slot(adata: AnnData, axis: str, name: str, fill: float | str) -> np.ndarray:
    """Return a result's array, with `fill` for the cells or genes that an outer `concat` added.

    Such a `concat` also turns flags and labels into floats or objects. False and -1 restore them.
    """
    is_column = axis in ("obs", "var")
    values = np.asarray(read_column(adata, axis, name) if is_column else getattr(adata, axis)[name])
    if (missing := pd.isna(values)).any():
        values = np.where(missing, fill, values)
    if fill is False or (fill == -1 and values.dtype.kind != "i"):
        return values.astype(type(fill), copy=False)
    return values


def result_columns(adata: AnnData) -> set[str]:
    """Name the columns of `obs` that belong to results, and so are none of the user's."""
    listed = (pair for entry in _entries(adata).values() for pair in _listed(entry))
    return {str(name) for axis, names in listed if axis == "obs" for name in names}


def _entries(adata: AnnData) -> dict[str, Any]:
    return {key: _as_stored(adata.uns[key]) for key in adata.uns if _is_result(adata, key)}


def _listed(entry: Mapping[str, Any]) -> list[tuple[str, Collection[str]]]:
    return [*entry.get("slots", {}).items(), *entry.get("derived", {}).items()]


def _check_unclaimed(key: str, names: Mapping[str, Any], others: Mapping[str, Any]) -> None:
    for other, entry in others.items():
        for axis, held in entry["slots"].items():
            if taken := set(map(str, held)) & set(names.get(axis, ())):
                raise ValueError(
                    f"adata.{axis}[{min(taken)!r}] belongs to the result {other!r}. Pass another "
                    f"`key_added` than {key!r}."
                )


def _with_fit_id(result: Result) -> Result:
    """Mark each cell with its fit's id, which for a new fit is a digest of its arrays."""
    if not result.obsm:
        return result
    fit_id = result.uns.get("fit_id")
    if fit_id is None:
        arrays = map(np.ascontiguousarray, (result.varm or result.obsm).values())
        fit_id = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]
    if not fit_id:
        return result
    codes = np.zeros(len(next(iter(result.obsm.values()))), np.int8)
    # A column that is there already says which cells a `concat` added.
    obs = {result.slots.column("fit"): pd.Categorical.from_codes(codes, pd.Index([fit_id]))}
    return result._replace(uns={**result.uns, "fit_id": fit_id}, obs={**obs, **result.obs})


def _check_one_fit(adata: AnnData, key: str, entry: Mapping[str, Any]) -> None:
    if (name := f"{key}_fit") not in adata.obs.columns:
        return
    if not entry["fit_id"] and name not in entry["slots"].get("obs", ()):
        return  # a column of the user's own
    ids = read_column(adata, "obs", name).dropna()
    if (foreign := ids != entry["fit_id"]).any():
        raise ValueError(
            f"{foreign.sum():,} cells, the first being {ids.index[foreign][0]!r}, come from "
            f"another fit than adata.uns[{key!r}], as after a `concat` of separate fits. Their "
            f"factors aren't comparable. Run `scnbmf_tl.tl.{entry['method']}` on all cells "
            "together, or `scnbmf_tl.tl.project` to place them in one fit."
        )


def _as_stored(value: Any) -> Any:
    """Leave out None, which older anndata and R can't read, and load what `read_lazy` hasn't."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {name: _as_stored(each) for name, each in value.items() if each is not None}
    return value.compute() if hasattr(value, "compute") else value


def _names(adata: AnnData, axis: str) -> Collection[str]:
    return getattr(adata, axis).columns if axis in ("obs", "var") else getattr(adata, axis)


def _is_result(adata: AnnData, key: str) -> bool:
    entry = adata.uns.get(key)
    return isinstance(entry, Mapping) and {"method", "format_version", "slots"} <= entry.keys()
