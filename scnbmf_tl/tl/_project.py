"""Placing new cells in a fitted model."""

from collections.abc import Sequence
from copy import deepcopy
from os import PathLike

import numpy as np
from anndata import AnnData

from .._adata.counts import warn_of_empty
from .._adata.design import as_names
from .._adata.factors import FIT_METHODS
from .._adata.feedback import warn
from .._adata.inputs import layer_names
from .._adata.nb_mapping import map_to_nb
from .._adata.nmf_batches import read_batches
from .._adata.nmf_projection import project_nmf
from .._adata.reference import match_genes
from .._adata.results import StoredFit, check_free, name_slots, read_fit, write_results
from .._adata.stream import for_model, open_source, scan
from .._core.sharding import Devices, Hosts, resolve_mesh
from .._messages import MATRIX, Argument, Message
from ..io import read_model


def project(
    query: AnnData,
    reference: AnnData | str | PathLike[str],
    *,
    key: str = "nbmf",
    batch_key: str | Sequence[str] | None = None,
    adapt: bool = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    size_factor_key: str | None = None,
    check_values: bool = True,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Give new cells their factors in a fitted model, whose gene side doesn't move.

    For nbmf, and for NMF fitted with `batch_key`, the query is taken to be a new batch, and is
    corrected as far as the evidence goes.

    Genes are matched by name or by id, and those that the query lacks leave the likelihood.

    Parameters
    ----------
    query
        Cells x genes, with values of the kind that the reference was fitted on. It may be backed or
        lazy.
    reference
        A fitted AnnData, or the path of a file from `io.write_model`.
    key
        The fit: one of `tl.nbmf`, `tl.nmf` or `tl.nsnmf`.
    batch_key
        The query's own columns of `obs` with its batches, if it has several.
    adapt
        Learn the query's batch effects. With False, no cell's result depends on the others,
        and a batch that the model hasn't seen is taken to be its average one.
    layer
        The query's layer with the values. By default the one that the reference was fitted on, if
        the query has it, and otherwise `X`. To use `X` all the same, pass `use_raw=False`.
    use_raw
        Read `query.raw`. By default only if the reference was fitted on its own `raw`, and the
        query has one.
    size_factor_key
        For nbmf: the query's size factors, if the reference was fitted with some. They must be on
        the same scale. By default, the column of the same name.
    check_values
        Refuse values that aren't of the kind that the reference was fitted on.
    device
        For nbmf: as in `tl.nbmf`.
    progress
        Whether to show a progress bar. By default it appears after a few seconds.
    key_added
        The key under which to store the result. By default the reference's.
    copy
        Return a copy instead of writing to `query`.

    Returns
    -------
    The copy, if one was asked for. The query gets the slots of the reference's method, for its own
    cells and genes, and:

    `obs[f"{key}_misfit"]`
        How unlike the reference the cell is. With `adapt`, a typical cell of the query has about 0,
        and one above 1 is probably of a type that the reference lacks. Cells that are left out have
        0, so check `obs[f"{key}_used"]` too.
    `obs[f"{key}_batch"]`, `uns[key]["batches"]`
        For nbmf with `adapt`: each cell's batch, and how far each batch was corrected.
    `obsm[f"X_{key}_umap"]`
        The cells' places on the reference's UMAP, if it has one. They also go to `obsm["X_umap"]`,
        unless the query has a map of its own there.
    """
    if not isinstance(reference, AnnData):
        reference = read_model(reference)
    fit = read_fit(reference, key, FIT_METHODS)
    can_adapt = fit.slots.method == "nbmf" or "batch_baseline" in fit.uns
    if batch_key is not None and not (adapt and can_adapt):
        problem = "Only a projection that adapts, to nbmf or to NMF with batches, has any. Leave "
        raise ValueError(Message(problem, Argument("batch_key"), " out."))
    slots = fit.slots if key_added is None else name_slots(fit.slots.method, key_added)
    if layer is None and use_raw is None:
        layer, use_raw = _choose_matrix(query, fit)
    mesh = resolve_mesh(device)
    hosts = Hosts.of(mesh) if fit.slots.method == "nbmf" else None
    source = open_source(query, layer, use_raw=bool(use_raw), copy=copy, hosts=hosts)
    check_free(query, slots)
    match = match_genes(query, reference, fit)
    source = for_model(source, match.used)
    params = fit.uns["params"] | {"layer": layer, "use_raw": bool(use_raw)}
    if can_adapt:
        batch_names = as_names("batch_key", batch_key) or None
        params |= {"adapt": bool(adapt), "query_batch_key": batch_names}
    if fit.slots.method == "nbmf":
        params |= {
            "size_factor_key": size_factor_key or params.get("size_factor_key"),
            "check_values": bool(check_values),
        }
        result = map_to_nb(
            query,
            source,
            reference,
            fit,
            match=match,
            slots=slots,
            params=params,
            mesh=mesh,
            progress=progress,
        )
    else:
        remedy = "Transform the query as the reference was, so that no value is below 0."
        found = scan(query, source, match.used, np.zeros(query.n_obs, bool), if_negative=remedy)
        warn_of_empty(source.slot, 0, int((~found.cells).sum()))
        batches = read_batches(query, batch_key, found.cells)
        result = project_nmf(
            source, reference, fit, match, slots, progress, check_values, batches, adapt=adapt
        )
    entry = {
        **result.uns,
        "projected": True,
        "other_genes": not (match.positions >= 0).sum() == query.n_vars == reference.n_vars,
        "params": params,
    }
    name = f"X_{slots.key}_umap"
    # scanpy's plots read X_umap, which is filled in unless it holds a map of the user's own.
    is_free = "X_umap" not in query.obsm or np.array_equal(
        query.obsm["X_umap"], query.obsm.get(name), equal_nan=name in query.obsm
    )
    copied = write_results(query, result._replace(uns=deepcopy(entry)), copy=copy)
    if name in result.obsm and is_free:
        (query if copied is None else copied).obsm["X_umap"] = result.obsm[name].copy()
    return copied


def _choose_matrix(query: AnnData, fit: StoredFit) -> tuple[str | None, bool]:
    """Return the `layer` and `use_raw` of the reference's fit, if the query has that matrix."""
    layer, use_raw = fit.uns["params"].get("layer"), bool(fit.uns["params"].get("use_raw"))
    if query.raw is not None if use_raw else layer in (None, *layer_names(query)):
        return layer, use_raw
    if fit.slots.method != "nbmf":  # which can tell counts by their values
        warn(
            f"The reference was fitted on {'`raw`' if use_raw else f'the layer {layer!r}'}, "
            "which the query lacks, so "
            + MATRIX
            + " is used. It must have been transformed in the same way."
        )
    return None, False
