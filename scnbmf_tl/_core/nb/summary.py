"""Turning the solver's last point into a result."""

from typing import NamedTuple

import numpy as np

from ..compiled import narrow
from ..device_blocks import Layout
from ..sharding import fetch, place
from .alignment import align
from .likelihood import Noise
from .objective import Assessed, Problem, assess, next_objective
from .orientation import orient, principal_axes
from .passes import Sides


class CellPrior(NamedTuple):
    """The ridge that the fit put on a cell, in the solver's coordinates.

    factors = (coordinates - centre - its levels' shifts) @ basis. A coordinate's ridge is its entry
    of `precisions` plus the sum over genes of information x `uncertainty`.
    """

    basis: np.ndarray
    centre: np.ndarray
    shifts: np.ndarray  # levels x components
    precisions: np.ndarray  # of the factors, then of the gene covariates' coefficients
    uncertainty: np.ndarray  # genes x components


class GeneSide(NamedTuple):
    """All that is needed to place a cell. Every array but the prior's has genes first."""

    loadings: np.ndarray
    gene_covariates: np.ndarray
    intercepts: np.ndarray
    coefficients: np.ndarray  # of the covariates, then of the levels
    means: np.ndarray  # over cells; they only guide the search
    noise: Noise
    prior: CellPrior


class Quality(NamedTuple):
    """How well a fit describes the counts."""

    log_likelihood: float
    deviance: float
    null_deviance: float  # with intercepts alone, under the same noise
    shares: np.ndarray  # of the null deviance, for each factor


def summarise(
    problem: Problem, layout: Layout, last: Assessed, null_intercepts: np.ndarray
) -> tuple[np.ndarray, GeneSide, Quality]:
    """Orient and order the factors. The cells' values are factors, then their coefficients."""
    point, rows, design = last.point, last.point.priors.rows, problem.design
    cells, genes = layout.unstack(fetch(point.values.cells)).astype(np.float64), last.genes.copy()
    objective = next_objective(problem, point, last)
    ridge = objective.ridge.cells + objective.cell_ridge_weight * layout.unstack(
        fetch(objective.cell_ridge)
    )
    # At the optimum the likelihood pulls on the factors just as hard as the ridge holds them back.
    pull = (ridge * cells)[:, rows.factors]
    factors, loadings, indicators = cells[:, rows.factors], genes[rows.factors], design.indicators()
    basis = orient(factors - factors.mean(axis=0), loadings, rotate=True)
    alignment = align((factors - factors.mean(axis=0)) @ basis, indicators)
    shifts = np.linalg.solve(basis.T, alignment.shifts.T).T
    factors -= indicators @ shifts
    genes[rows.levels] += shifts @ loadings
    centre = factors.mean(axis=0)
    factors -= centre
    genes[rows.intercept] += centre @ loadings
    # The intercept becomes that of the average batch.
    frequencies, levels = indicators.mean(axis=0), genes[rows.levels]
    for category in np.unique(design.categories):
        own = design.categories == category
        average = frequencies[own] @ levels[own]
        levels[own] -= average
        genes[rows.intercept] += average
    # Mixing the factors would fill in the LASSO's zeros.
    basis = orient(factors, loadings, rotate=False) if problem.l1 else basis @ alignment.stretch
    basis = basis @ principal_axes(factors @ basis, rotate=not problem.l1)
    cells[:, rows.factors] = cells[:, rows.factors] @ basis
    genes[rows.factors] = np.linalg.solve(basis, genes[rows.factors])

    def assess_at(cells: np.ndarray, genes: np.ndarray) -> Assessed:
        values = place(problem.mesh, narrow(Sides(layout.stack(cells), genes)))
        return assess(problem, point._replace(values=values))

    null_cells, null_genes = cells.copy(), np.zeros_like(genes)
    null_cells[:, : rows.intercept] = 0
    null_genes[rows.gene_covariates] = genes[rows.gene_covariates]
    null_genes[rows.intercept] = null_intercepts
    final, null = assess_at(cells, genes), assess_at(null_cells, null_genes)
    if not final.log_likelihood > null.log_likelihood:
        final, cells, basis = null, null_cells, np.eye(rows.n_comps)
        centre, shifts = 0 * centre, 0 * shifts
    pulls = np.diag(np.linalg.solve(basis, pull.T @ cells[:, rows.factors]))
    shares = _shares(final, null, np.maximum(pulls, 0))
    order = np.argsort(-shares, kind="stable")
    cells[:, rows.factors] = cells[:, order]

    precisions = objective.ridge.cells[: rows.intercept]
    uncertainty = point.gene_variances[rows.factors].T * (problem.ridge is None)
    gene_side = GeneSide(
        final.genes[order].T,
        design.gene_covariates,
        final.genes[rows.intercept],
        final.genes[rows.covariates.start :].T,
        np.exp(null_intercepts),
        point.noise,
        CellPrior(basis[:, order], centre, shifts, precisions, uncertainty),
    )
    deviances = (2 * max(float(fit.found.terms.misfit.sum()), 0) for fit in (final, null))
    quality = Quality(final.log_likelihood, next(deviances), next(deviances), shares[order])
    return cells[:, : rows.intercept], gene_side, quality


def _shares(final: Assessed, null: Assessed, pulls: np.ndarray) -> np.ndarray:
    """Return each factor's share of the null deviance.

    Deviance doesn't add up over terms. What removing a factor would lose is, to first order, its
    `pull`. The rest of each gene's gain is split among all terms by their Wald statistics.
    """
    rows, gains = final.point.priors.rows, null.found.terms.misfit - final.found.terms.misfit
    wald = final.found.gene_curvature * final.genes**2
    wald[rows.intercept] = 0  # it is in the null model
    parts = wald @ (np.maximum(gains, 0) / np.maximum(wald.sum(axis=0), 1e-100))
    if not parts.any():
        return parts[rows.factors]
    parts *= max(gains.sum() - pulls.sum(), 0) / parts.sum()
    parts[rows.factors] += pulls
    return (parts / parts.sum())[rows.factors] * min(gains.sum() / null.found.terms.misfit.sum(), 1)
