"""The way in for a query: its counts, library sizes and design, in the terms of a reference."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.blocks import as_sparse
from .._core.groups import fill_up
from .._core.nb.adaptation import SAMPLE_CELLS
from .._core.nb.inference.samples import represent_design
from .._core.nb.model.parameters import GeneModel
from .._core.nb.model.predictor import Design
from .._core.nb.unmeasured import has_unmeasured
from .._core.sharding import Mesh, local_mesh
from .._messages import Argument, Message
from .counts import read_size_factors, scan_counts, warn_of_empty
from .design import encode
from .nb_results import read_gene_model
from .reference import GeneMatch, drop_padding
from .results import StoredFit, read_slot
from .stream import Scan, Source

# A query with less than this share of the unfitted genes' counts says too little about its depth.
_LEAST_COVERAGE = 0.05


class Query(NamedTuple):
    """All that a projection reads."""

    match: GeneMatch
    model: GeneModel  # of the matched genes
    design: Design  # of all cells
    cells: np.ndarray  # which have counts in those genes
    sampled: np.ndarray  # the positions of a sample of those cells
    sample: sparse.csr_array
    fits_depth: bool  # whether the model's last free value corrects the log library size


def read_query(
    query: AnnData,
    source: Source,
    reference: AnnData,
    fit: StoredFit,
    *,
    match: GeneMatch,
    terms: pd.DataFrame,
    extra: Mapping[str, pd.Categorical],
    params: Mapping[str, Any],
    mesh: Mesh,
    is_checked: bool = False,
) -> Query:
    """Read and check a query. `terms` may end with the levels of `extra` columns of obs."""
    size_factor_key = params.get("size_factor_key")
    if size_factor_key is not None and "size_factor_key" not in fit.uns["params"]:
        problem = "The reference was fitted on library sizes. Leave "
        raise ValueError(Message(problem, Argument("size_factor_key"), " out."))
    design = encode(query, terms, np.ones(query.n_obs), extra=extra)
    model = read_gene_model(reference, fit, match.fitted, own_batches=False)
    n_new_levels = design.n_levels - model.batch_effects.shape[1]
    model = model._replace(batch_effects=np.pad(model.batch_effects, [(0, 0), (0, n_new_levels)]))
    counted, total, fits_depth = _genes_for_depth(source, reference, fit, match)
    wanted = represent_design(fill_up(np.zeros(query.n_obs, bool), SAMPLE_CELLS, 0), design, 0)
    check_values = params["check_values"] and not is_checked
    found = scan_counts(
        query, source, match.used, wanted, check_values=check_values, size_genes=counted
    )
    if not found.cells.any():
        raise ValueError(source.slot + " has no counts in any of the model's genes.")
    if size_factor_key is None:
        sizes = found.cell_totals * fit.uns["mean_total"] / total
    else:
        sizes, fits_depth = read_size_factors(query, size_factor_key, found.cells), False
    design = design._replace(library_sizes=sizes)
    model = model.with_free_depth() if fits_depth else model
    sample = as_sparse(found.sample)
    if not is_checked and _has_unmeasured(found, match, design, model, mesh):
        match = drop_padding(query, match, found.gene_totals == 0, fit)
        return read_query(
            query,
            source,
            reference,
            fit,
            match=match,
            terms=terms,
            extra=extra,
            params=params,
            mesh=mesh,
            is_checked=True,
        )
    warn_of_empty(source.slot, 0, int((~found.cells).sum()))
    return Query(match, model, design, found.cells, found.sampled, sample, fits_depth)


def _genes_for_depth(
    source: Source, reference: AnnData, fit: StoredFit, match: GeneMatch
) -> tuple[np.ndarray, float, bool]:
    """Return the genes that make up a library size, and their total in a mean reference cell.

    Also say if they are too few to trust: variable genes' share of a cell depends on its type.
    """
    means = read_slot(reference, "var", fit.slots.column("mean"), 0)
    is_read, is_shared = source.positions[: len(match.used)] >= 0, match.positions >= 0
    # Features that didn't count towards the reference's library sizes have a mean of zero.
    counted = is_read & is_shared & (means[match.positions] > 0)
    total, whole = means[match.positions[counted]].sum(), fit.uns["mean_total"]
    n_dropped, others = fit.uns["n_genes"] - reference.n_vars, is_read & ~is_shared
    if 0 < n_dropped <= 2 * others.sum():  # they stand for the genes that the reference has lost
        counted, total = counted | others, total + whole - means.sum()
    unfitted, covered = whole - means[fit.used].sum(), total - means[match.fitted].sum()
    has_unfitted_genes = unfitted > 0.02 * whole
    return counted, total, bool(has_unfitted_genes and covered < _LEAST_COVERAGE * unfitted)


def _has_unmeasured(
    found: Scan, match: GeneMatch, design: Design, model: GeneModel, mesh: Mesh
) -> bool:
    return has_unmeasured(
        as_sparse(found.sample),
        design.of_cells(found.sampled),
        model,
        is_empty=found.gene_totals[match.used] == 0,
        n_cells=int(found.cells.sum()),
        mesh=local_mesh(mesh),
    )
