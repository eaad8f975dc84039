"""The pass that finds an estimate's loss, and how well the counts determine each value."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...compiled import Program
from ...sharding import fetch, replicate
from ..model.elbo import CellSums, negative_elbo, posterior_variances
from ..model.family import DropoutTerms, Family, LikelihoodTerms
from ..model.predictor import dot
from .cells import BlockDesign
from .state import Estimate, Job


class CellUncertainty(NamedTuple):
    """For each of a block's values."""

    variances: Any  # of the posterior
    ridge: Any  # Σ w v over genes: what their uncertainty adds to the prior's


class Assessment(NamedTuple):
    """How an estimate fares."""

    estimate: Estimate
    loss: float  # NaN after an overflow
    log_likelihood: float
    likelihood: LikelihoodTerms  # summed for each gene
    sums: CellSums
    uncertainty: list[CellUncertainty]  # for each block, on the devices


class _GeneSide(NamedTuple):
    gene_side: Any
    family: Family
    cell_priors: Any
    gene_moments: Any  # m² + v stacked on v, so that one matrix product gives both sums


def assess(job: Job, estimate: Estimate) -> Assessment:
    """Make a pass over the counts. It costs about as much as three steps."""
    blocks, terms = job.blocks, estimate.priors.terms
    variances = estimate.gene_variances
    blanks, structure = jax.tree.flatten(_blank_terms(estimate.family))
    with np.errstate(all="ignore"):
        squares = estimate.gene_side**2
        moments = np.vstack([squares + variances, variances * (job.penalty.ridge is None)])
        shared = _GeneSide(estimate.gene_side, estimate.family, estimate.priors.cells, moments)
        n_terms = len(blanks)
        zeros = np.zeros((n_terms + 2 * terms.number, len(estimate.trend)))
        shared, zeros = replicate(blocks.mesh, (shared, zeros))

        def visit(index: int, counts: Any, total: Any) -> tuple[CellUncertainty, Any]:
            design, cell_side = job.block_designs[index], estimate.cell_side[index]
            return _assess_block(counts, design, cell_side, shared, total)

        uncertainty, total = blocks.visit(visit, zeros)
        by_term, weighted_variances, weighted_squares = np.split(
            fetch(total).astype(np.float64), [n_terms, n_terms + terms.number]
        )
        likelihood = jax.tree.unflatten(structure, by_term)
        cell_side = blocks.join(estimate.cell_side)
        variances = blocks.join([block.variances for block in uncertainty])
        is_free = estimate.priors.cells > 0
        sums = CellSums(
            squares=np.einsum("ck,ck->k", cell_side, cell_side, dtype=np.float64),
            variances=variances.sum(axis=0, dtype=np.float64),
            log_shrinkage=np.log(estimate.priors.cells[is_free] / variances[:, is_free]).sum(),
            weighted_squares=weighted_squares,
            weighted_variances=weighted_variances,
        )
        saturated = job.saturated(estimate.family.dispersions)
        log_likelihood = float((saturated - likelihood.half_deviance).sum())
        loss = negative_elbo(
            log_likelihood,
            gene_side=estimate.gene_side,
            gene_variances=estimate.gene_variances,
            sums=sums,
            n_cells=blocks.n_cells,
            priors=estimate.priors,
            penalty=job.penalty,
        )
    loss = loss if np.isfinite(loss) else np.nan
    return Assessment(estimate, loss, log_likelihood, likelihood, sums, uncertainty)


def _blank_terms(family: Family) -> LikelihoodTerms:
    return LikelihoodTerms(
        0, 0, 0, 0, 0, None if family.dropout is None else DropoutTerms(0, 0, 0, 0)
    )


@Program
def _assess_block(
    counts: jax.Array,
    design: BlockDesign,
    cell_side: jax.Array,
    shared: _GeneSide,
    total: jax.Array,
) -> tuple[CellUncertainty, jax.Array]:
    """Add a block's sums to the `total`. They share one array, since each costs compile time."""
    means = design.means(cell_side, shared.gene_side)
    information = shared.family.information(means)
    curvature, ridge = jnp.split(dot(information, shared.gene_moments.T), 2, axis=1)
    variances = posterior_variances(shared.cell_priors, curvature)
    # On a CPU a product of matrices is far faster than one with a vector, or than a sum.
    ones = np.ones((2, len(counts)), np.float32)
    terms = jax.tree.leaves(shared.family.likelihood_terms(counts, means))
    sums = [
        *(dot(ones, term)[:1] for term in terms),
        dot(jnp.hstack([variances, cell_side**2]).T, information),
    ]
    return CellUncertainty(variances, ridge), total + jnp.concatenate(sums)
