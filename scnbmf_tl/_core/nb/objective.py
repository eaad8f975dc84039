"""The loss of a point, and the problem that the next round of steps solves from there."""

from typing import Any, NamedTuple

import jax
import numpy as np

from . import priors
from .descent import Objective
from .dispersion import Method
from .dispersion.refit import Saturated, refit_dispersions
from .passes import Assessment, Data, Sides
from .priors import Priors
from .programs import Programs


class Problem(NamedTuple):
    """What stays the same throughout a fit."""

    data: Data
    programs: Programs
    n_cells: int
    saturated: Saturated
    abundance: np.ndarray  # the covariate of the dispersions' trend
    refit: Method | None  # how dispersions are re-estimated, if they are
    ridge: float | None  # replaces the learnt priors and the uncertainty, if given
    l1: float


class Point(NamedTuple):
    """Values, with the dispersions and priors under which they are judged."""

    values: Sides
    dispersions: np.ndarray
    trend: np.ndarray
    priors: Priors
    gene_variances: np.ndarray


class Assessed(NamedTuple):
    """A point and how it fares."""

    point: Point
    genes: np.ndarray  # the gene side's values, on the host
    found: Assessment
    log_likelihood: float
    loss: float


def assess(problem: Problem, point: Point) -> Assessed:
    """Make a pass to find a point's loss and curvatures. The loss is NaN after an overflow."""
    given = _narrow((point.dispersions, point.priors.cells, point.gene_variances))
    found = problem.programs.assess(problem.data, point.values, *given)
    per_cell = {"cell_variances": found.cell_variances, "cell_ridge": found.cell_ridge}
    fetched = jax.device_get((found._replace(**dict.fromkeys(per_cell)), point.values.genes))
    found, genes = jax.tree.map(np.float64, fetched)
    found = found._replace(**per_cell)
    with np.errstate(all="ignore"):
        log_likelihood = float((problem.saturated(point.dispersions) - found.misfit.value).sum())
        ridge = _ridge(problem, point.priors)
        loss = (found.cell_squares @ ridge.cells + (genes**2 * ridge.genes).sum()) / 2
        loss += _lasso(problem, point.priors, found) @ np.abs(genes).sum(axis=1) - log_likelihood
        if problem.ridge is None:
            loss += priors.cost_of_uncertainty(point.priors, found, point.gene_variances)
    return Assessed(
        point, genes, found, log_likelihood, float(loss) if np.isfinite(loss) else np.nan
    )


def revise(problem: Problem, last: Assessed, *, learn_priors: bool) -> Point:
    """Update everything but the values: priors, posterior variances and dispersions."""
    point, found = last.point, last.found
    if learn_priors:
        point = point._replace(
            priors=priors.learn(point.priors, last.genes, found, problem.n_cells)
        )
    variances = priors.gene_posterior(point.priors, found)
    point = point._replace(gene_variances=variances)
    if problem.refit is None:
        return point
    # Cox and Reid's adjustment for the fitted values, with each gene's leverage spread evenly.
    used_df = (found.gene_curvature * variances + found.gene_ridge * last.genes**2).sum(axis=0)
    # How much of a count's variance lies beyond the Poisson's, on average.
    excess = found.overdispersed_information / found.gene_curvature[point.priors.n_comps]
    score = problem.saturated(point.dispersions, 1) - found.misfit.slope
    observed = found.misfit.curvature - problem.saturated(point.dispersions, 2) + score
    # The observed information can be negative. This is the expected one for small or large means.
    expected = point.dispersions * found.overdispersed_information / 2
    expected /= 1 + point.dispersions * (1 - excess)
    score, information = score + used_df * excess / 2, np.maximum(observed, expected)
    dispersions, trend = refit_dispersions(
        point.dispersions, score, information, problem.abundance, problem.refit
    )
    return point._replace(dispersions=dispersions, trend=trend)


def next_objective(problem: Problem, point: Point, last: Assessed) -> Objective:
    """Freeze the loss about `point`, whose values are those of `last`."""
    found, ridge, lasso = last.found, _ridge(problem, point.priors), None
    if problem.ridge is None:
        ridge = ridge._replace(genes=ridge.genes + found.gene_ridge)
    if problem.l1:
        lasso = _lasso(problem, point.priors, found)
        # The LASSO grows with a factor's spread, which the cells feel as a ridge.
        pull = lasso * np.abs(last.genes).sum(axis=1) * priors.precision(found.cell_squares)
        ridge, lasso = ridge._replace(cells=ridge.cells + pull), lasso[:, None]
    spreads = Sides(np.sqrt(point.priors.cells), np.sqrt(np.minimum(point.priors.genes, 1)))
    return Objective(
        *_narrow((point.dispersions, ridge)),
        cell_ridge=found.cell_ridge,
        cell_ridge_weight=np.float32(problem.ridge is None),
        lasso=_narrow(lasso),
        variances=Sides(found.cell_variances, _narrow(point.gene_variances)),
        spreads=_narrow(spreads),
    )


def _ridge(problem: Problem, current: Priors) -> Sides:
    ridge = Sides(priors.precision(current.cells), priors.precision(current.genes))
    if problem.ridge is not None:
        for side in ridge:
            side[: current.n_comps] = problem.ridge
    return ridge


def _lasso(problem: Problem, current: Priors, found: Assessment) -> np.ndarray:
    """Weigh each column's LASSO by its factor's spread, so that rescaling can't evade it."""
    is_factor = np.arange(len(current.cells)) < current.n_comps
    return problem.l1 * is_factor * np.sqrt(found.cell_squares / problem.n_cells)


def _narrow(arrays: Any) -> Any:
    return jax.tree.map(np.float32, arrays)
