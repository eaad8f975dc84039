"""Placing cells in a non-negative fit."""

from itertools import chain

import numpy as np
from anndata import AnnData

from .._core.nmf.projection import Frozen, Placed, freeze, project_cells
from .._core.nmf.scores import winners
from .feedback import progress_bar
from .inputs import read_column
from .nmf_results import cluster_column, labelling_factors
from .reference import Match
from .results import Result, Slots, StoredFit, spread
from .stream import Source, cut

_INHERITED = "fit_id", "params", "smoothing", "best_run", "factor_run", "factor_stability"


def project_nmf(
    source: Source,
    reference: AnnData,
    fit: StoredFit,
    match: Match,
    slots: Slots,
    progress: bool | None,
) -> Result:
    """Place the cells of a scanned query in a stored fit, and lay them out as its own are."""
    params, loadings = fit.uns["params"], fit.loadings[match.fitted]
    rank, scales, var = int(params["n_comps"]), None, {slots.column("used"): match.used}
    varm = {slots.key: spread(loadings, match.used)}
    if params["scale_genes"]:
        scales = read_column(reference, "var", fit.slots.column("scale")).to_numpy()[match.fitted]
        loadings, var[slots.column("scale")] = (
            loadings / scales[:, None],
            spread(scales, match.used),
        )
    frozen = freeze(loadings, fit.uns.get("smoothing"), params["loss"], scales, rank)
    placed = place_cells(source, match.used, frozen, progress)
    leading = placed.usages[:, labelling_factors(fit.uns)]
    obs = {
        slots.column("cluster"): cluster_column(winners(leading)[placed.used], placed.used, rank),
        slots.column("misfit"): placed.misfit,
        slots.column("used"): placed.used,
    }
    uns = {name: fit.uns[name] for name in _INHERITED if name in fit.uns}
    return Result(slots, uns, {slots.factors: placed.usages}, varm, obs, var)


def place_cells(source: Source, genes: np.ndarray, frozen: Frozen, progress: bool | None) -> Placed:
    """Project all cells of a scanned source by its masked genes. Hosts share the blocks."""
    parts = []
    n_cells = source.bounds[-1] - source.bounds[0]
    with progress_bar("placing cells", progress, unit=" cells", total=n_cells) as advance:
        for _, block in source.blocks():
            parts.append(project_cells(cut(block, None, genes), frozen))
            advance(block.shape[0])
    return Placed(*map(np.concatenate, zip(*chain(*source.hosts.gather(parts)), strict=True)))
