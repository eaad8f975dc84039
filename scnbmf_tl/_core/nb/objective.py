"""The loss of a point, and the problem that the next round of steps solves from there."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from ..compiled import narrow
from . import priors
from .descent import Objective
from .design import Design
from .dispersion import Method
from .dispersion.refit import Saturated, refit_dispersions
from .dropout import refit_dropout
from .likelihood import Noise
from .passes import Assessment, Data, Sides, read_assessment
from .priors import Priors
from .programs import Programs


class Problem(NamedTuple):
    """What stays the same throughout a fit."""

    mesh: Mesh
    data: Data
    design: Design
    programs: Programs
    saturated: Saturated
    abundance: np.ndarray  # the covariate of the dispersions' trend
    refit: Method | None  # how dispersions are re-estimated, if they are
    ridge: float | None  # replaces the learnt priors and the uncertainty, if given
    l1: float

    @property
    def n_cells(self) -> int:
        """The number of cells, without padding."""
        return len(self.design.levels)


class Point(NamedTuple):
    """Values, with the noise and priors under which they are judged."""

    values: Sides  # on the devices
    noise: Noise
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
    with np.errstate(all="ignore"):
        genes, n_columns = np.asarray(point.values.genes, np.float64), point.priors.rows.n_columns
        variances = point.gene_variances[:n_columns]
        moments = np.concatenate([genes[:n_columns] ** 2 + variances, variances])
        given = narrow((point.noise, point.priors.cells, moments))
        per_cell, sums = problem.programs.assess(problem.data, point.values, *given)
        saturated, ridge = problem.saturated(point.noise.dispersions), _ridge(problem, point.priors)
        found = read_assessment(per_cell, sums, point.noise)

        log_likelihood = float((saturated - found.terms.misfit).sum())
        loss = (found.cell_squares @ ridge.cells + (genes**2 * ridge.genes).sum()) / 2
        if problem.l1:
            loss += _lasso(problem, point.priors, found) @ np.abs(genes).sum(axis=1)
        if problem.ridge is None:
            loss += priors.cost_of_uncertainty(point.priors, found, point.gene_variances)
    loss = float(loss - log_likelihood)
    return Assessed(point, genes, found, log_likelihood, loss if np.isfinite(loss) else np.nan)


def revise(problem: Problem, last: Assessed, *, learn: bool) -> Point:
    """Update the posterior variances and, if `learn`, the priors and the noise."""
    point, found = last.point, last.found
    if learn:
        categories = problem.design.categories
        learnt = priors.learn(point.priors, last.genes, found, problem.n_cells, categories)
        point = point._replace(priors=learnt)
    point = point._replace(gene_variances=priors.gene_posterior(point.priors, found))
    return _refit_noise(problem, point, last) if learn else point


def next_objective(problem: Problem, point: Point, last: Assessed) -> Objective:
    """Freeze the loss about `point`, whose values are those of `last`."""
    found, ridge, lasso = last.found, _ridge(problem, point.priors), None
    if problem.ridge is None:
        ridge = ridge._replace(genes=ridge.genes + found.gene_ridge)
    if problem.l1:
        lasso = _lasso(problem, point.priors, found)[:, None]
        # The LASSO grows with a factor's spread, which the cells feel as a ridge.
        penalties = (lasso * np.abs(last.genes)).sum(axis=1)[: len(ridge.cells)]
        ridge = ridge._replace(cells=ridge.cells + penalties * priors.precision(found.cell_squares))
    spreads = Sides(np.sqrt(point.priors.cells), np.sqrt(np.minimum(point.priors.genes, 1)))
    return Objective(
        noise=narrow(point.noise),
        ridge=narrow(ridge),
        cell_ridge=found.cell_ridge,
        cell_ridge_weight=np.float32(problem.ridge is None),
        lasso=narrow(lasso),
        variances=Sides(found.cell_variances, narrow(point.gene_variances)),
        spreads=narrow(spreads),
    )


def _refit_noise(problem: Problem, point: Point, last: Assessed) -> Point:
    (dispersions, dropout), found, terms = point.noise, last.found, last.found.terms
    mean_information = found.gene_curvature[point.priors.rows.intercept] + 1e-30
    excess = terms.excess_information / mean_information
    score = problem.saturated(dispersions, 1) - terms.slope
    observed = score - terms.slope - terms.bend - problem.saturated(dispersions, 2)
    # The observed information can be negative. This is the expected one for small or large means.
    expected = dispersions * terms.excess_information / (2 + 2 * dispersions * (1 - excess))
    information = np.maximum(observed, expected)
    # Cox and Reid's adjustment for the fitted values, with each gene's leverage spread evenly.
    used_df = found.gene_curvature * point.gene_variances + found.gene_ridge * last.genes**2
    score += used_df.sum(axis=0) * excess / 2

    if dropout is not None:
        free = information if problem.refit else np.full_like(information, np.inf)
        covariates = problem.design.gene_covariates
        dropout = refit_dropout(dropout, terms, mean_information, score, free, covariates)
        score -= terms.dropout_with_dispersion * (dropout - point.noise.dropout)
    if problem.refit:
        dispersions, trend = refit_dispersions(
            dispersions, score, information, problem.abundance, problem.refit
        )
        point = point._replace(trend=trend)
    return point._replace(noise=Noise(dispersions, dropout))


def _ridge(problem: Problem, current: Priors) -> Sides:
    ridge = Sides(priors.precision(current.cells), priors.precision(current.genes))
    if problem.ridge is not None:
        for side in ridge:
            side[current.rows.factors] = problem.ridge
    return ridge


def _lasso(problem: Problem, current: Priors, found: Assessment) -> np.ndarray:
    """Weigh each factor's LASSO by its spread, so that rescaling can't evade it."""
    weights, factors = np.zeros(current.rows.n_rows), current.rows.factors
    weights[factors] = problem.l1 * np.sqrt(found.cell_squares[factors] / problem.n_cells)
    return weights
