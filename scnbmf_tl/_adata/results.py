"""Where results go, and how they are written and found again.

A result's `uns` entry lists the slots that it wrote. That is how a later call under the same key
clears them, and how readers find them whatever the key. Slots made from a result
afterwards, such as the command line's clusters, are listed as `derived`: they are cleared with it,
but nothing needs them.
"""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .inputs import read_column

FORMAT_VERSION = 1
_AXES = ("obsm", "varm", "obs", "var")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Slots(NamedTuple):
    """The names under which one result is stored."""

    method: str
    key: str  # in uns and varm
    factors: str  # in obsm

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
    factors: np.ndarray  # cells x components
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


def spread(values: np.ndarray, used: np.ndarray, fill: float = 0) -> np.ndarray:
    """Put the rows of the used cells or genes back among all of them."""
    full = np.full((len(used), *values.shape[1:]), fill, dtype=values.dtype)
    full[used] = values
    return full


def write_results(adata: AnnData, *results: Result, copy: bool) -> AnnData | None:
    """Store results, dropping whatever earlier ones under the same keys wrote."""
    target = adata.copy() if copy else adata
    entries = _entries(target)
    replaced = [entries.pop(result.slots.key, {}) for result in results]
    for result in results:
        _check_unclaimed(result, entries)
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
            **{name: value for name, value in result.uns.items() if name != "derived"},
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
    entry = _in_memory(adata.uns[key])
    if entry["format_version"] > FORMAT_VERSION:
        raise ValueError(f"adata.uns[{key!r}] comes from a newer scnbmf_tl. Upgrade the package.")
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
    """Find a factorization. Its factors are the first `obsm` slot that it wrote."""
    entry = read_entry(adata, key, methods)
    slots = Slots(entry["method"], key, str(entry["slots"]["obsm"][0]))
    used = read_column(adata, "var", slots.column("used"))
    factors, loadings = np.asarray(adata.obsm[slots.factors]), np.asarray(adata.varm[key])
    return StoredFit(slots, entry, factors, loadings, used.to_numpy(dtype=bool))


def result_columns(adata: AnnData) -> set[str]:
    """Name the columns of `obs` that belong to results, and so are none of the user's."""
    listed = (pair for entry in _entries(adata).values() for pair in _listed(entry))
    return {str(name) for axis, names in listed if axis == "obs" for name in names}


def _entries(adata: AnnData) -> dict[str, Any]:
    return {key: _in_memory(adata.uns[key]) for key in adata.uns if _is_result(adata, key)}


def _listed(entry: Mapping[str, Any]) -> list[tuple[str, Collection[str]]]:
    return [*entry.get("slots", {}).items(), *entry.get("derived", {}).items()]


def _check_unclaimed(result: Result, others: Mapping[str, Any]) -> None:
    for key, entry in others.items():
        for axis, names in entry["slots"].items():
            if taken := set(map(str, names)) & set(getattr(result, axis)):
                raise ValueError(
                    f"adata.{axis}[{min(taken)!r}] belongs to the result {key!r}. Pass another "
                    f"`key_added` than {result.slots.key!r}."
                )


def _in_memory(value: Any) -> Any:
    """Load the arrays and tables of a `uns` entry, which `read_lazy` leaves on disk."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {name: _in_memory(item) for name, item in value.items()}
    return value.compute() if hasattr(value, "compute") else value


def _names(adata: AnnData, axis: str) -> Collection[str]:
    return getattr(adata, axis).columns if axis in ("obs", "var") else getattr(adata, axis)


def _is_result(adata: AnnData, key: str) -> bool:
    entry = adata.uns.get(key)
    return isinstance(entry, Mapping) and {"method", "format_version", "slots"} <= entry.keys()
