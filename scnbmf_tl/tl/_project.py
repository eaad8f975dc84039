"""Placing new cells in a fitted model."""

from copy import deepcopy
from os import PathLike
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from .._adata.counts import read_size_factors, scan_counts, warn_of_empty
from .._adata.design import encode
from .._adata.factors import FIT_METHODS
from .._adata.feedback import warn
from .._adata.inputs import layer_names, read_column
from .._adata.nb_projection import place_in_nb
from .._adata.nb_results import FittedCells, nb_result, read_gene_model, read_terms
from .._adata.nmf_projection import project_nmf
from .._adata.reference import Match, match_genes
from .._adata.results import (
    Result,
    Slots,
    StoredFit,
    check_free,
    name_slots,
    read_fit,
    spread,
    write_results,
)
from .._adata.stream import Source, for_model, open_source, scan
from .._core.nb.model.predictor import Design
from .._core.sharding import Devices, Hosts, Mesh, resolve_mesh
from ..io import read_model


class _Job(NamedTuple):
    query: AnnData
    source: Source
    reference: AnnData
    fit: StoredFit
    match: Match
    slots: Slots
    progress: bool | None


def project(
    query: AnnData,
    reference: AnnData | str | PathLike[str],
    *,
    key: str = "nbmf",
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

    Genes are matched by name, and those that the query lacks leave the likelihood. A batch that the
    model hasn't seen is taken to be its average batch. No cell's result depends on the others.

    Parameters
    ----------
    query
        Cells x genes, with values of the kind that the reference was fitted on. It may be backed or
        lazy.
    reference
        A fitted AnnData, or the path of a file from `io.write_model`.
    key
        The fit: one of `tl.nbmf`, `tl.nmf` or `tl.nsnmf`.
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
        For nbmf: refuse values that look normalised or log-transformed.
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
        How badly the model describes the cell. Types that the reference lacks score high. Cells
        that are left out have 0, so check `obs[f"{key}_used"]` too.
    """
    if not isinstance(reference, AnnData):
        reference = read_model(reference)
    fit = read_fit(reference, key, FIT_METHODS)
    slots = fit.slots if key_added is None else name_slots(fit.slots.method, key_added)
    if layer is None and use_raw is None:
        layer, use_raw = _choose_matrix(query, fit)
    mesh = resolve_mesh(device)
    hosts = Hosts.of(mesh) if fit.slots.method == "nbmf" else None
    source = open_source(query, layer, use_raw=bool(use_raw), copy=copy, hosts=hosts)
    check_free(query, slots)
    match = match_genes(query, reference, fit)
    source = for_model(source, match.used)
    job = _Job(query, source, reference, fit, match, slots, progress)
    if fit.slots.method == "nbmf":
        result = _project_nb(job, size_factor_key, check_values, mesh)
    else:
        result = _project_nmf(job)
    params = fit.uns["params"] | {"layer": layer, "use_raw": bool(use_raw)}
    if fit.slots.method == "nbmf":
        params["check_values"] = bool(check_values)
    entry = {
        **result.uns,
        "projected": True,
        "other_genes": set(query.var_names) != set(reference.var_names),
        "n_genes": query.n_vars,
        "params": params,
    }
    return write_results(query, result._replace(uns=deepcopy(entry)), copy=copy)


def _choose_matrix(query: AnnData, fit: StoredFit) -> tuple[str | None, bool]:
    """Return the `layer` and `use_raw` of the reference's fit, if the query has that matrix."""
    layer, use_raw = fit.uns["params"].get("layer"), bool(fit.uns["params"].get("use_raw"))
    if query.raw is not None if use_raw else layer in (None, *layer_names(query)):
        return layer, use_raw
    if fit.slots.method != "nbmf":  # which can tell counts by their values
        warn(
            f"The reference was fitted on {'`raw`' if use_raw else f'the layer {layer!r}'}, which "
            "the query lacks, so adata.X is used. It must have been transformed in the same way."
        )
    return None, False


def _project_nmf(job: _Job) -> Result:
    query, source, reference, fit, match, slots, progress = job
    remedy = "Transform the query as the reference was, so that no value is below 0."
    found = scan(query, source, match.used, np.zeros(query.n_obs, bool), if_negative=remedy)
    warn_of_empty(source.slot, 0, int((~found.cells).sum()))
    return project_nmf(source, reference, fit, match, slots, progress)


def _project_nb(job: _Job, size_factor_key: str | None, check_values: bool, mesh: Mesh) -> Result:
    query, source, reference, fit, match, slots, progress = job
    fitted_sizes = fit.uns["params"].get("size_factor_key")
    if size_factor_key is not None and fitted_sizes is None:
        raise ValueError("The reference was fitted on library sizes. Leave `size_factor_key` out.")
    model, shared = read_gene_model(reference, fit, match.fitted), match.positions >= 0
    design = encode(query, read_terms(fit), np.ones(query.n_obs))
    no_sample = np.zeros(query.n_obs, bool)
    means, trend = (
        read_column(reference, "var", fit.slots.column(name)).to_numpy()
        for name in ("mean", "dispersion_trend")
    )
    # Features that didn't count towards the reference's library sizes have a mean of zero.
    counted = shared & (means[match.positions] > 0) & (source.positions[: query.n_vars] >= 0)
    found = scan_counts(
        query, source, match.used, no_sample, check_values=check_values, size_genes=counted
    )
    if fitted_sizes is None:
        # The total that the cell would have over the reference's genes.
        sizes = found.cell_totals * fit.uns["mean_total"] / means[match.positions[counted]].sum()
    else:
        sizes = read_size_factors(query, size_factor_key or fitted_sizes, found.cells)
    warn_of_empty(source.slot, 0, int((~found.cells).sum()))
    _warn_of_unknown(query, fit, design)

    design = design._replace(library_sizes=sizes)
    placed = place_in_nb(
        query,
        source,
        cells=found.cells,
        genes=match.used,
        design=design,
        model=model,
        mesh=mesh,
        progress=progress,
    )
    per_gene = {
        "mean": spread(means[match.positions[shared]], shared),
        "dispersion_trend": spread(trend[match.fitted], match.used),
    }
    cells = FittedCells(placed.free, design, found.cells)
    result = nb_result(
        slots, fit.uns, cells=cells, model=model, genes=match.used, per_gene=per_gene
    )
    return result._replace(obs={**result.obs, slots.column("misfit"): placed.misfit})


def _warn_of_unknown(query: AnnData, fit: StoredFit, design: Design) -> None:
    terms = read_terms(fit)
    categories = terms["column"][~terms["continuous"]].unique()
    unknown = {name for name in terms["column"] if name not in query.obs.columns}
    unknown |= {
        name for name, levels in zip(categories, design.levels.T, strict=True) if levels.min() < 0
    }
    if unknown:
        warn(
            f"The query's obs lacks {sorted(unknown)}, or has batches there that the reference "
            "hasn't. Those cells are taken to be in the reference's average batch."
        )
