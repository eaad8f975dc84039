"""From counts to an ordered factorization."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from ..device_blocks import Layout, pack_counts, plan_layout
from ..devices import Device
from .dispersion import Method, estimate_dispersion
from .dispersion.nodes import Table, fit_rates, place_nodes, tabulate
from .dispersion.refit import tabulate_saturated
from .likelihood import POISSON_DISPERSION
from .objective import Assessed, Point, Problem, assess
from .orientation import orient
from .passes import PADDING_OFFSET, Data, Sides
from .priors import WIDE_VARIANCE, Priors
from .programs import compile_programs
from .solver import Controls, History, solve
from .start import principal_components

# Factors that start with too tight a prior never grow.
_START_ABOVE_FLOOR = 3


class Model(NamedTuple):
    """What to fit."""

    n_comps: int
    dispersion: Method | np.ndarray  # how to estimate them, or one for each gene
    refit_dispersion: bool
    ridge: float | None
    l1: float


class Fit(NamedTuple):
    """log mean = log library size + intercepts + factors @ loadings.T."""

    factors: np.ndarray  # cells x components
    loadings: np.ndarray  # genes x components
    intercepts: np.ndarray
    dispersions: np.ndarray
    trend: np.ndarray
    means: np.ndarray  # of the counts
    log_likelihood: float
    deviance: float
    null_deviance: float  # with intercepts alone, at the same dispersions
    shares: np.ndarray  # of the null deviance, for each factor
    history: History


def fit_nb(
    counts: sparse.csr_array,
    library_sizes: np.ndarray,
    model: Model,
    controls: Controls,
    *,
    seed: int,
    device: Device,
) -> Fit:
    """Fit counts that have no empty row or column."""
    n_cells, n_genes = counts.shape
    depths = library_sizes / library_sizes.mean()
    layout = plan_layout(n_cells, n_genes, device)
    offsets = layout.stack(np.log(depths).astype(np.float32), PADDING_OFFSET)
    data = Data(pack_counts(counts, layout, device), jax.device_put(offsets, device))
    with ThreadPoolExecutor(2) as pool:
        shape = model.n_comps + 1, n_genes
        programs = compile_programs(
            pool, device, data, shape, controls.optimizer, lasso=model.l1 > 0
        )
        components = pool.submit(principal_components, counts, depths, model.n_comps, seed)
        if isinstance(model.dispersion, str):
            first = estimate_dispersion(counts, depths, method=model.dispersion)
            dispersions, trend, abundance = first.values, first.trend, first.abundance
            refit = model.dispersion if model.refit_dispersion else None
        else:
            dispersions = trend = np.maximum(model.dispersion, POISSON_DISPERSION)
            abundance, refit = np.zeros_like(trend), None
        saturated = tabulate_saturated(counts, dispersions)
        table = tabulate(counts, place_nodes(depths, np.arange(n_cells)))
        start = _start(layout, table, *components.result(), dispersions, trend)
    problem = Problem(data, programs, n_cells, saturated, abundance, refit, model.ridge, model.l1)
    fit = _summarise(problem, layout, table, *solve(problem, start, controls))
    return fit._replace(intercepts=fit.intercepts - np.log(library_sizes.mean()))


def _start(
    layout: Layout,
    table: Table,
    factors: np.ndarray,
    strengths: np.ndarray,
    dispersions: np.ndarray,
    trend: np.ndarray,
) -> Point:
    """Start from the intercept-only model: with loadings of zero, no mean can overflow."""
    (n_cells, n_comps), n_genes = factors.shape, len(dispersions)
    means = fit_rates(table, dispersions)
    information = means / (1 + dispersions * means)
    # The variance of the weakest factor that stands out from noise in a matrix of this size.
    detectable = 1 / (information.mean() * np.sqrt(n_cells * n_genes))
    strengths = np.maximum(strengths, _START_ABOVE_FLOOR * detectable)
    # Both sides get the same norm, which is where a fixed ridge wants them.
    cell_variances = np.sqrt(strengths * n_genes / n_cells)
    priors = Priors(
        n_comps,
        np.append(cell_variances, 0),
        np.append(strengths / cell_variances, WIDE_VARIANCE),
        np.ones(n_genes),
        floor=detectable,
    )
    loadings = np.zeros((n_comps, n_genes))
    values = _place(layout, factors * np.sqrt(cell_variances), loadings, np.log(means))
    curvatures = np.outer(np.append(cell_variances, 1), n_cells * information)
    return Point(values, dispersions, trend, priors, 1 / (1 / priors.genes + curvatures))


def _place(
    layout: Layout, factors: np.ndarray, loadings: np.ndarray, intercepts: np.ndarray
) -> Sides:
    cells = np.column_stack([factors, np.ones(len(factors))]).astype(np.float32)
    genes = np.vstack([loadings, intercepts]).astype(np.float32)
    return Sides(layout.stack(cells), genes)


def _summarise(
    problem: Problem, layout: Layout, table: Table, last: Assessed, history: History
) -> Fit:
    """Orient the factors, and order them by the deviance that they explain."""
    point, n_comps = last.point, last.point.priors.n_comps
    factors = layout.unstack(point.values.cells)[:, :n_comps].astype(np.float64)
    loadings, intercepts = last.genes[:n_comps], last.genes[n_comps]
    centre = factors.mean(axis=0)
    factors, intercepts = factors - centre, intercepts + centre @ loadings
    transform = orient(factors, loadings, rotate=not problem.l1)
    factors, loadings = factors @ transform, np.linalg.solve(transform, loadings)

    def assess_at(loadings: np.ndarray, intercepts: np.ndarray) -> Assessed:
        values = _place(layout, factors, loadings, intercepts)
        return assess(problem, point._replace(values=values))

    final = assess_at(loadings, intercepts)
    null = assess_at(0 * loadings, np.log(fit_rates(table, point.dispersions)))
    if not final.log_likelihood > null.log_likelihood:
        final, factors = null, 0 * factors
    deviance, null_deviance = (2 * max(fit.found.misfit.value.sum(), 0) for fit in (final, null))
    shares = _shares(final, null)[:n_comps]
    order = np.argsort(-shares, kind="stable")
    return Fit(
        np.ascontiguousarray(factors[:, order], np.float32),
        np.ascontiguousarray(final.genes[order].T, np.float32),
        final.genes[n_comps],
        point.dispersions,
        point.trend,
        table.counts.sum(axis=0) / layout.n_cells,
        final.log_likelihood,
        deviance,
        null_deviance,
        shares[order],
        history,
    )


def _shares(final: Assessed, null: Assessed) -> np.ndarray:
    """Return each column's share of the null deviance.

    Deviance doesn't add up over factors, so each gene's gain is split by their Wald statistics.
    """
    wald = final.found.gene_curvature * final.genes**2
    wald[final.point.priors.n_comps] = 0  # the intercept is in the null model
    gains = null.found.misfit.value - final.found.misfit.value
    parts = wald @ (np.maximum(gains, 0) / np.maximum(wald.sum(axis=0), 1e-300))
    if not parts.any():
        return parts
    return parts / parts.sum() * min(gains.sum() / null.found.misfit.value.sum(), 1)
