"""Placing cells in a non-negative fit."""

import numpy as np
from anndata import AnnData
from sklearn.exceptions import ConvergenceWarning

from .._core.blocks import evenly_spaced
from .._core.nmf.projection import FixedLoadings, ProjectedUsages, fix_loadings, project_cells
from .._core.nmf.scores import winners
from .._core.nmf.value_scale import CELLS_TO_DESCRIBE, ValueScale, value_scale
from .feedback import warn
from .inputs import read_column
from .nmf_results import cluster_column, labelling_factors
from .placing import place_all
from .reference import Match
from .results import Result, Slots, StoredFit, spread
from .stream import Source, cut

_INHERITED = (
    "fit_id",
    "value_scale",
    "params",
    "smoothing",
    "best_run",
    "factor_run",
    "factor_stability",
)


def project_nmf(
    source: Source,
    reference: AnnData,
    fit: StoredFit,
    match: Match,
    slots: Slots,
    progress: bool | None,
    check_values: bool = True,
) -> Result:
    """Place the cells of a scanned query in a stored fit, and lay them out as its own are."""
    if check_values and "value_scale" in fit.uns:
        _check_scale(source, match.used, ValueScale(**fit.uns["value_scale"]))
    params, loadings = fit.uns["params"], fit.loadings[match.fitted]
    rank, scales, var = int(params["n_comps"]), None, {slots.column("used"): match.used}
    varm = {slots.key: spread(loadings, match.used)}
    if params["scale_genes"]:
        scales = read_column(reference, "var", fit.slots.column("scale")).to_numpy()[match.fitted]
        loadings, var[slots.column("scale")] = (
            loadings / scales[:, None],
            spread(scales, match.used),
        )
    fixed = fix_loadings(loadings, fit.uns.get("smoothing"), params["loss"], scales, rank)
    placed = project_source(source, match.used, fixed, progress)
    leading = placed.usages[:, labelling_factors(fit.uns)]
    obs = {
        slots.column("cluster"): cluster_column(winners(leading)[placed.used], placed.used, rank),
        slots.column("misfit"): placed.misfit,
        slots.column("used"): placed.used,
    }
    uns = {name: fit.uns[name] for name in _INHERITED if name in fit.uns}
    amounts, residual = placed.usages.sum(axis=0, dtype=np.float64), float(placed.residual.sum())
    uns |= {
        "converged": bool(placed.converged.all()),
        "factor_share": amounts / (amounts.sum() or 1),
        "residual": residual,
        "explained_variance": 1 - residual / (placed.sum_of_squares.sum() or 1),
    }
    return Result(slots, uns, {slots.factors: placed.usages}, varm, obs, var)


def project_source(
    source: Source, genes: np.ndarray, fixed: FixedLoadings, progress: bool | None
) -> ProjectedUsages:
    """Project all cells of a scanned source by its masked genes."""
    everyone = np.ones(source.stored.shape[0], bool)
    placed = place_all(
        source, everyone, genes, lambda _, block: project_cells(block, fixed), progress
    )
    if not placed.converged.all():
        warn(
            f"The usages of {(~placed.converged).sum():,} cells were still changing at the step "
            "limit. Some factors may be nearly the same: try a fit with fewer.",
            ConvergenceWarning,
        )
    return placed


def _check_scale(source: Source, genes: np.ndarray, fitted: ValueScale) -> None:
    rows = evenly_spaced(np.arange(source.stored.shape[0]), CELLS_TO_DESCRIBE)
    own = value_scale(cut(source.read(rows), None, genes))
    if own.clashes_with(fitted):
        raise ValueError(
            f"The scales differ: the reference was fitted on {fitted.kind}, up to about "
            f"{fitted.largest:.3g} in a cell, and the query's {source.slot} holds {own.kind}, up "
            f"to about {own.largest:.3g}. Transform the query as the reference was, or pass the "
            "`layer` with such values."
        )
