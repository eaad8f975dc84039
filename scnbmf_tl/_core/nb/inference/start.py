"""The start: the model without factors, and principal components to grow them from."""

import numpy as np
from scipy import linalg, sparse

from ...device_blocks import Blocks
from ...svd import randomized_svd
from ..model.elbo import posterior_variances
from ..model.family import Family
from ..model.predictor import Design, Terms
from ..model.priors import Priors
from .noise import FirstNoise
from .state import Estimate

# The solver refines the factors, so a rough SVD is enough.
_SPARE_DIRECTIONS, _POWER_STEPS = 8, 1
# Factors that start with too tight a prior never grow.
_START_ABOVE_FLOOR = 3
# Prior variances on the log scale. The intercept's is wide enough to have no say.
_INTERCEPT_VARIANCE, _COVARIATE_VARIANCE, _GENE_COVARIATE_VARIANCE = 1e4, 1.0, 0.1
_LEAST_LEVEL_VARIANCE = 0.01


def choose_start(
    counts: sparse.csr_array,
    blocks: Blocks,
    design: Design,
    *,
    n_comps: int,
    gene_covariates: np.ndarray,
    rates: np.ndarray,
    noise: FirstNoise,
    seed: int,
) -> Estimate:
    """Start with loadings of zero, where no mean can overflow. `rates` are the genes' means."""
    (n_cells, n_genes), terms = counts.shape, Terms.of(n_comps, gene_covariates.shape[1], design)
    factors, strengths = _principal_components(counts, design, n_comps, seed)
    information = Family(noise.family.dispersions).information(rates)
    # The variance of the weakest factor that stands out from noise in a matrix of this size.
    detectable = 1 / (information.mean() * np.sqrt(n_cells * n_genes))
    strengths = np.maximum(strengths, _START_ABOVE_FLOOR * detectable)
    # Both sides get the same norm, which is where a fixed ridge wants them.
    spreads = (strengths * n_genes / n_cells) ** 0.25

    cell_side = np.zeros((n_cells, terms.n_columns))
    cell_side[:, terms.factors] = factors * spreads
    cell_side[:, terms.intercept :] = design.fixed_columns()
    gene_side, indicators = np.zeros((terms.n_rows, n_genes)), design.indicators()
    gene_side[terms.gene_covariates], gene_side[terms.intercept] = gene_covariates.T, np.log(rates)

    cells, rows = np.zeros(terms.n_columns), np.zeros(terms.n_rows)
    cells[terms.factors], rows[terms.factors] = spreads**2, strengths / spreads**2
    cells[terms.gene_covariates] = _GENE_COVARIATE_VARIANCE
    rows[terms.intercept], rows[terms.covariates] = _INTERCEPT_VARIANCE, _COVARIATE_VARIANCE
    if len(design.categories):
        gene_side[terms.levels] = _level_effects(counts, design, noise.family.dispersions)
        rows[terms.levels] = max(np.mean(gene_side[terms.levels] ** 2), _LEAST_LEVEL_VARIANCE)
    priors = Priors(terms, cells, rows, gene_scales=np.ones(n_genes), floor=detectable)
    squares = np.concatenate([(cell_side**2).sum(axis=0), indicators.sum(axis=0)])
    variances = posterior_variances(priors.genes, np.outer(squares, information))
    return Estimate(
        blocks.split(cell_side), gene_side, variances, noise.family, noise.trend, priors
    )


def _principal_components(
    counts: sparse.csr_array, design: Design, n_comps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return components of the log-normalised counts, with the design regressed out.

    Each has a mean square of 1, and comes with the mean square of its loadings.
    """
    logged = np.repeat((1 / design.library_sizes).astype(np.float32), np.diff(counts.indptr))
    logged *= counts.data
    matrix = sparse.csr_array(
        (np.log1p(logged, out=logged), counts.indices, counts.indptr), counts.shape
    )
    known = sparse.hstack([sparse.csr_array(design.fixed_columns()), design.indicators()], "csr")
    inverse = linalg.pinvh((known.T @ known).toarray(), rtol=1e-10)

    def residuals(vectors: np.ndarray) -> np.ndarray:
        return vectors - (known @ (inverse @ (known.T @ vectors))).astype(np.float32)

    shape = counts.shape[1], min(n_comps + _SPARE_DIRECTIONS, *counts.shape)
    components, values, _ = randomized_svd(
        times=lambda vectors: residuals(matrix @ vectors),
        transposed_times=lambda vectors: matrix.T @ residuals(vectors),
        probes=np.random.default_rng(seed).standard_normal(shape, np.float32),
        rank=n_comps,
        n_power_steps=_POWER_STEPS,
    )
    strengths = values.astype(np.float64) ** 2 / np.prod(counts.shape)
    return residuals(components) * np.sqrt(counts.shape[0]), strengths


def _level_effects(counts: sparse.csr_array, design: Design, dispersions: np.ndarray) -> np.ndarray:
    """Return each level's log fold changes, pulled towards zero where they rest on little."""
    indicators = design.indicators()
    observed = (indicators.T.tocsr() @ counts).toarray()
    exposure = indicators.T @ design.library_sizes
    expected = np.outer(exposure, observed.sum(axis=0) / exposure.sum())
    pseudocount = 2 * (1 + dispersions * expected / indicators.sum(axis=0)[:, None])
    # Each category gets an equal part, since all of them may see the same difference.
    return np.log((observed + pseudocount) / (expected + pseudocount)) / design.levels.shape[1]
