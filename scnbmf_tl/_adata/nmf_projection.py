"""Placing cells in a non-negative fit."""

import numpy as np
from anndata import AnnData
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from .._core.blocks import Matrix, as_sparse, evenly_spaced, totals
from .._core.nmf.batches import fit_correction, level_baselines
from .._core.nmf.projection import FixedLoadings, ProjectedUsages, fix_loadings, project_cells
from .._core.nmf.scores import winners
from .._core.nmf.value_scale import CELLS_TO_DESCRIBE, ValueScale, value_scale
from .feedback import warn
from .inputs import read_column
from .nmf_batches import Batches, Correct, as_function, describe_batches
from .nmf_results import cluster_column, labelling_factors
from .placing import place_all
from .reference import GeneMatch
from .results import Result, Slots, StoredFit, read_slot, spread
from .stream import MAX_CELLS, Source, choose_sample, cut

_INHERITED = (
    "fit_id",
    "value_scale",
    "batch_baseline",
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
    match: GeneMatch,
    slots: Slots,
    progress: bool | None,
    check_values: bool = True,
    batches: Batches | None = None,
    adapt: bool = True,
) -> Result:
    """Place the cells of a scanned query in a stored fit, and lay them out as its own are.

    If the fit had batches and `adapt` is set, the query's `batches` are corrected first. Without
    any, it is one new batch.
    """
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
    correct, name = None, fit.slots.column("type_profiles")
    if name in fit.uns["slots"]["varm"]:
        profiles = read_slot(reference, "varm", name, 0)[match.fitted]
        varm[slots.column("type_profiles")] = spread(profiles, match.used)
        batches = batches or Batches(np.zeros(source.stored.shape[0], int), ["query"])
        if adapt:
            baseline = fit.uns["batch_baseline"]
            correct = _adapt(source, match.used, batches, profiles.T, fixed, baseline)
    placed = project_source(source, match.used, fixed, progress, correct)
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
    if batches and "batch_baseline" in fit.uns and placed.used.any():
        uns = describe_batches(placed.usages[placed.used], placed.used, batches) | uns
    return Result(slots, uns, {slots.embedding: placed.usages}, varm, obs, var)


def project_source(
    source: Source,
    genes: np.ndarray,
    fixed: FixedLoadings,
    progress: bool | None,
    correct: Correct | None = None,
) -> ProjectedUsages:
    """Project all cells of a scanned source by its masked genes."""

    def project(positions: np.ndarray, values: Matrix) -> ProjectedUsages:
        return project_cells(correct(positions, values) if correct else values, fixed)

    placed = place_all(source, np.ones(source.stored.shape[0], bool), genes, project, progress)
    if not placed.converged.all():
        warn(
            f"The usages of {(~placed.converged).sum():,} cells were still changing at the step "
            "limit. Some factors may be nearly the same: try a fit with fewer.",
            ConvergenceWarning,
        )
    return placed


def _adapt(
    source: Source,
    genes: np.ndarray,
    batches: Batches,
    profiles: np.ndarray,
    fixed: FixedLoadings,
    baseline: np.ndarray,
) -> Correct:
    """Estimate the effects of a query's batches, from a sample of its cells."""
    wanted = choose_sample(len(batches.codes), MAX_CELLS, seed=0)
    blocks = [as_sparse(cut(block, wanted[rows], genes)) for rows, block in source.blocks()]
    sample = sparse.vstack(blocks, format="csr")
    filled = totals(sample, axis=1) > 0
    sample, codes = sample[filled], batches.codes[wanted][filled]

    def solve(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
        return project_cells(matrix, fixed, scores=False).usages, fixed.profiles

    correction = fit_correction(sample, codes, len(batches.names), profiles)
    return as_function(level_baselines(correction, sample, codes, solve, baseline), batches)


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
