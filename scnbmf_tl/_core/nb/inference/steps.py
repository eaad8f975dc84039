"""The cell step and the gene step, and a round of both.

During a round the family and the ridges are held fixed, which leaves the objective

    -log p(y | m) + ½ Σ ridge m² + Σ lasso |m|

With R the score of each entry, U the cells' side and S the genes', its gradients are
ridge U - R Sᵀ and ridge S - Uᵀ R. The cell step moves one block of U, and adds that block's share
of Uᵀ R to a total. The gene step then moves S.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...compiled import Program
from ...sharding import fetch, replicate
from ..model.elbo import lasso_weights, prior_ridges
from ..model.family import Family
from ..model.predictor import dot
from ..model.priors import precision
from .assessment import Assessment, CellUncertainty
from .cells import BlockDesign
from .optimizers import Optimizer
from .state import Estimate, Job


class OptimizerState(NamedTuple):
    """The optimiser's memory of earlier steps."""

    cells: list[Any]  # for each block
    genes: Any


class Round(NamedTuple):
    """Where a round ended, and what its last gradient says about the way ahead."""

    estimate: Estimate
    state: OptimizerState
    expected_gain: float  # of a Newton step from there
    persistence: float  # the share of the first gradient that is left: nearly 1 after timid steps


class _Iterate(NamedTuple):
    values: Any
    state: Any


class _Geometry(NamedTuple):
    """How one side's values are penalised and scaled."""

    ridge: Any
    variances: Any  # the inverse curvature in each value; zero holds the value fixed
    spreads: Any  # how far values typically lie from zero
    lasso: Any = None


class _CellObjective(NamedTuple):
    """What every block's cell step reads."""

    family: Family
    ridge: Any  # for each column, before the genes' uncertainty is added
    spreads: Any


def initial_state(job: Job, estimate: Estimate, optimizer: Optimizer) -> OptimizerState:
    """Return the state of an optimiser that has taken no step."""
    gene_side = replicate(job.blocks.mesh, estimate.gene_side)
    cells = [_initialise(optimizer, block) for block in estimate.cell_side]
    return OptimizerState(cells, _initialise(optimizer, gene_side))


def take_round(
    job: Job,
    estimate: Estimate,
    last: Assessment,
    *,
    optimizer: Optimizer,
    state: OptimizerState,
    rates: np.ndarray,
) -> Round:
    """Take a step at each of the `rates`, from an `estimate` whose means `last` has assessed."""
    mesh = job.blocks.mesh
    cell_ridge, geometry = freeze_objective(job, estimate, last)
    shared = _CellObjective(estimate.family, cell_ridge, np.sqrt(estimate.priors.cells))
    shared, geometry, gene_side, zeros = replicate(
        mesh, (shared, geometry, estimate.gene_side, (np.zeros_like(estimate.gene_side), 0.0))
    )
    cells, genes = (
        list(map(_Iterate, estimate.cell_side, state.cells)),
        _Iterate(gene_side, state.genes),
    )

    def visit(index: int, counts: Any, total: Any) -> tuple[_Iterate, Any]:
        design, uncertainty = job.block_designs[index], last.uncertainty[index]
        return _cell_step(
            optimizer, counts, design, cells[index], uncertainty, genes.values, shared, rate, total
        )

    gradients = []
    for rate in replicate(mesh, list(rates)):
        cells, (score, cells_gain) = job.blocks.visit(visit, zeros)
        genes, gradient = _gene_step(optimizer, genes, score, geometry, rate)
        gradients.append(gradient)

    (first, final), variances = fetch((gradients[0], gradients[-1])), estimate.gene_variances
    with np.errstate(all="ignore"):
        return Round(
            estimate._replace(
                cell_side=[block.values for block in cells],
                gene_side=fetch(genes.values).astype(np.float64),
            ),
            OptimizerState([block.state for block in cells], genes.state),
            expected_gain=float(fetch(cells_gain) + (variances * final * final).sum() / 2),
            persistence=float(
                (variances * first * final).sum() / (variances * first * first).sum()
            ),
        )


def freeze_objective(
    job: Job, estimate: Estimate, last: Assessment
) -> tuple[np.ndarray, _Geometry]:
    """Return the ridge on each of the cells' columns, and the geometry of the genes' side."""
    priors, lasso = estimate.priors, None
    cell_ridge, gene_ridge = prior_ridges(priors, job.penalty)
    if job.penalty.ridge is None:
        gene_ridge += last.sums.weighted_variances
    if job.penalty.l1:
        lasso = lasso_weights(priors, job.penalty, last.sums, job.blocks.n_cells)
        # The LASSO grows with a factor's spread, which the cells feel as a ridge.
        penalties = (lasso * np.abs(estimate.gene_side)).sum(axis=1)
        cell_ridge += penalties * precision(last.sums.squares)
    spreads = np.sqrt(np.minimum(priors.genes, 1))
    return cell_ridge, _Geometry(gene_ridge, estimate.gene_variances, spreads, lasso)


@Program.with_static(1)
def _initialise(optimizer: Optimizer, values: jax.Array) -> Any:
    return optimizer.init(values)


@Program.with_static(1)
def _cell_step(
    optimizer: Optimizer,
    counts: jax.Array,
    design: BlockDesign,
    cells: _Iterate,
    uncertainty: CellUncertainty,
    gene_side: jax.Array,
    shared: _CellObjective,
    rate: jax.Array,
    total: tuple[jax.Array, jax.Array],
) -> tuple[_Iterate, tuple[jax.Array, jax.Array]]:
    """Move a block. Add its share of the genes' score, and its own expected gain, to the total."""
    score = shared.family.score(counts, design.means(cells.values, gene_side))
    geometry = _Geometry(shared.ridge + uncertainty.ridge, uncertainty.variances, shared.spreads)
    moved, gradient = _step(optimizer, cells, dot(score, gene_side.T), geometry, rate)
    gain = (geometry.variances * gradient**2).sum() / 2
    return moved, (total[0] + dot(cells.values.T, score), total[1] + gain)


def _step(
    optimizer: Optimizer, side: _Iterate, score: jax.Array, geometry: _Geometry, rate: jax.Array
) -> tuple[_Iterate, jax.Array]:
    """Move one side's values, given the log-likelihood's `score`. Return the gradient too.

    The optimiser sees each value in a unit of its own, and in place of its gradient the Newton step
    for that value alone. One rate then suits rare and abundant genes, whatever the optimiser.
    """
    variances, lasso = geometry.variances, geometry.lasso
    gradient = geometry.ridge * side.values - score
    if lasso is not None:
        # Soft-thresholding the Newton step gives a gradient that vanishes at the LASSO's optimum.
        target = side.values / jnp.where(variances > 0, variances, 1) - gradient
        gradient += jnp.clip(target, -lasso, lasso)
    # The unit is the geometric mean of the posterior's and the prior's standard deviations. The
    # first alone would make the early steps too short, and the second the late ones too long.
    units = jnp.sqrt(jnp.sqrt(variances) * geometry.spreads) + 1e-30
    updates, state = optimizer.update(gradient * variances / units, side.state, side.values)
    values = side.values + rate * updates * units
    if lasso is not None:
        survives = (jnp.abs(target) > lasso) & (values * target > 0)
        values = jnp.where(survives | (lasso == 0), values, 0)
    return _Iterate(values, state), gradient


_gene_step = Program(_step, n_static=1)
