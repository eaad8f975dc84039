"""The start: the model without factors, and principal components to grow them from."""

import numpy as np
from scipy import linalg, sparse

from ...blocks import totals
from ...svd import randomized_svd
from ..dispersion.nodes import fit_rates, place_nodes, tabulate
from ..model.elbo import posterior_variances
from ..model.family import Family
from ..model.predictor import Terms
from ..model.priors import Priors
from .noise import FirstNoise
from .state import Estimate, Job

# The solver refines the factors, so a rough SVD is enough.
_SPARE_DIRECTIONS, _POWER_STEPS = 8, 1
# Factors that start with too tight a prior never grow.
_START_ABOVE_FLOOR = 3
# Prior variances on the log scale. The intercept's is wide enough to have no say.
_INTERCEPT_VARIANCE, _COVARIATE_VARIANCE, _GENE_COVARIATE_VARIANCE = 1e4, 1.0, 0.1


def choose_start(
    job: Job, *, n_comps: int, gene_covariates: np.ndarray, noise: FirstNoise, seed: int
) -> Estimate:
    """Start with loadings of zero, where no mean can overflow."""
    counts, design, rates = job.counts, job.design, null_rates(job, noise.family)
    (n_cells, n_genes), terms = counts.shape, Terms.of(n_comps, gene_covariates.shape[1], design)
    factors, eigenvalues = _principal_components(job, n_comps, seed)
    information = Family(noise.family.dispersions).information(rates)
    # The variance of the weakest factor that stands out from noise in a matrix of this size.
    detectable = 1 / (information.mean() * np.sqrt(n_cells * n_genes))
    eigenvalues = np.maximum(eigenvalues, _START_ABOVE_FLOOR * detectable)
    # Both sides get the same norm, which is where a fixed ridge wants them.
    spreads = (eigenvalues * n_genes / n_cells) ** 0.25

    cell_side = np.zeros((n_cells, terms.number))
    cell_side[:, terms.factors] = factors * spreads
    cell_side[:, terms.intercept :] = design.fixed_columns()
    gene_side = np.zeros((terms.number, n_genes))
    gene_side[terms.gene_covariates], gene_side[terms.intercept] = gene_covariates.T, np.log(rates)

    cells, rows = np.zeros(terms.number), np.zeros(terms.number)
    cells[terms.factors], rows[terms.factors] = spreads**2, eigenvalues / spreads**2
    cells[terms.gene_covariates] = _GENE_COVARIATE_VARIANCE
    rows[terms.intercept], rows[terms.covariates] = _INTERCEPT_VARIANCE, _COVARIATE_VARIANCE
    priors = Priors(terms, cells, rows, gene_scales=np.ones(n_genes), floor=detectable)
    squares = (cell_side**2).sum(axis=0)
    variances = posterior_variances(priors.genes, np.outer(squares, information))
    return Estimate(
        job.blocks.split(cell_side), gene_side, variances, noise.family, noise.trend, priors
    )


def null_rates(job: Job, family: Family) -> np.ndarray:
    """Return the genes' means at the average depth, in the model with intercepts alone."""
    nodes = place_nodes(job.design.library_sizes, np.arange(job.blocks.n_cells))
    return fit_rates(tabulate(job.counts, nodes), family.dispersions) / family.expectation(1)


def _principal_components(job: Job, n_comps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return components of the log-normalised counts, without batch effects and covariates.

    Each has a mean square of 1, and comes with the mean square of its loadings.
    """
    counts, design = job.counts, job.design
    logged = np.repeat((1 / design.library_sizes).astype(np.float32), np.diff(counts.indptr))
    logged *= counts.data
    if job.batch_effects.any():
        batches = np.repeat(design.batches, np.diff(counts.indptr))
        logged *= np.exp(-design.effects_by_batch(job.batch_effects))[batches, counts.indices]
    matrix = sparse.csr_array(
        (np.log1p(logged, out=logged), counts.indices, counts.indptr), counts.shape
    )
    known = linalg.orth(design.fixed_columns()).astype(np.float32)

    def residuals(vectors: np.ndarray) -> np.ndarray:
        return vectors - known @ (known.T @ vectors)

    shape = counts.shape[1], min(n_comps + _SPARE_DIRECTIONS, *counts.shape)
    # Each gene's random numbers follow its rank, so that the order of the genes can't matter.
    ranks = np.argsort(np.argsort(totals(matrix, axis=0), kind="stable"))
    components, values, _ = randomized_svd(
        times=lambda vectors: residuals(matrix @ vectors),
        transposed_times=lambda vectors: matrix.T @ residuals(vectors),
        probes=np.random.default_rng(seed).standard_normal(shape, np.float32)[ranks],
        rank=n_comps,
        n_power_steps=_POWER_STEPS,
    )
    eigenvalues = values.astype(np.float64) ** 2 / np.prod(counts.shape)
    return residuals(components) * np.sqrt(counts.shape[0]), eigenvalues
