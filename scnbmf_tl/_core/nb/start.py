"""The start: the model without factors, and principal components to grow them from."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .design import Design, Rows
from .priors import Priors

_SPARE_DIRECTIONS = 8
_POWER_STEPS = 1
# Factors that start with too tight a prior never grow.
_START_ABOVE_FLOOR = 3
# Prior variances on the log scale. The intercept's is wide enough to have no say.
_INTERCEPT_VARIANCE, _COVARIATE_VARIANCE, _GENE_COVARIATE_VARIANCE = 1e4, 1.0, 0.1
_LEAST_LEVEL_VARIANCE = 0.01


class Components(NamedTuple):
    """Principal components of the log-normalised counts."""

    factors: np.ndarray  # each with a mean square of 1
    strengths: np.ndarray  # the mean square of each one's loadings


class Start(NamedTuple):
    """Both sides of the product on the host, and what is believed of them."""

    cells: np.ndarray
    genes: np.ndarray
    priors: Priors
    gene_variances: np.ndarray


def principal_components(
    counts: sparse.csr_array, depths: np.ndarray, design: Design, n_comps: int, seed: int
) -> Components:
    """Run a randomized SVD (Halko et al. 2011), with the design regressed out implicitly."""
    n_cells, rng = counts.shape[0], np.random.default_rng(seed)
    logged = np.repeat((1 / depths).astype(np.float32), np.diff(counts.indptr))
    logged *= counts.data
    np.log1p(logged, out=logged)
    matrix = sparse.csr_array((logged, counts.indices, counts.indptr), counts.shape)
    known = np.column_stack([np.ones(n_cells), design.covariates])
    known = sparse.hstack([sparse.csr_array(known), design.indicators()], format="csr")
    inverse = linalg.pinvh((known.T @ known).toarray(), rtol=1e-10)

    def residual_basis(vectors: np.ndarray) -> np.ndarray:
        # Against vectors that are orthogonal to the design, the matrix acts as its residuals do.
        def residuals(vectors: np.ndarray) -> np.ndarray:
            return vectors - (known @ (inverse @ (known.T @ vectors))).astype(np.float32)

        return residuals(linalg.qr(residuals(vectors), mode="economic", check_finite=False)[0])

    width = min(n_comps + _SPARE_DIRECTIONS, *counts.shape)
    basis = residual_basis(matrix @ rng.standard_normal((counts.shape[1], width), np.float32))
    for _ in range(_POWER_STEPS):
        basis = residual_basis(matrix @ (matrix.T @ basis))
    reduced = (matrix.T @ basis).astype(np.float64)
    squares, rotation = np.linalg.eigh(reduced.T @ reduced)
    leading = slice(None, -n_comps - 1, -1)
    factors = basis @ rotation[:, leading] * np.sqrt(n_cells)
    return Components(factors, squares[leading] / np.prod(counts.shape))


def choose_start(
    counts: sparse.csr_array,
    depths: np.ndarray,
    design: Design,
    components: Components,
    rates: np.ndarray,
    dispersions: np.ndarray,
) -> Start:
    """Start with loadings of zero, where no mean can overflow. `rates` are the genes' means."""
    (n_cells, n_genes), rows = counts.shape, Rows.of(len(components.strengths), design)
    information = rates / (1 + dispersions * rates)
    # The variance of the weakest factor that stands out from noise in a matrix of this size.
    detectable = 1 / (information.mean() * np.sqrt(n_cells * n_genes))
    strengths = np.maximum(components.strengths, _START_ABOVE_FLOOR * detectable)
    # Both sides get the same norm, which is where a fixed ridge wants them.
    spreads = (strengths * n_genes / n_cells) ** 0.25

    cells = np.zeros((n_cells, rows.n_columns))
    cells[:, rows.factors] = components.factors * spreads
    cells[:, rows.intercept], cells[:, rows.covariates] = 1, design.covariates
    genes, indicators = np.zeros((rows.n_rows, n_genes)), design.indicators()
    genes[rows.gene_covariates], genes[rows.intercept] = design.gene_covariates.T, np.log(rates)

    cell_priors, by_row = np.zeros(rows.n_columns), np.zeros(rows.n_rows)
    cell_priors[rows.factors], by_row[rows.factors] = spreads**2, strengths / spreads**2
    cell_priors[rows.gene_covariates] = _GENE_COVARIATE_VARIANCE
    by_row[rows.intercept], by_row[rows.covariates] = _INTERCEPT_VARIANCE, _COVARIATE_VARIANCE
    if len(design.categories):
        genes[rows.levels] = _level_effects(counts, depths, indicators, dispersions)
        genes[rows.levels] /= design.levels.shape[1]
        by_row[rows.levels] = max(np.mean(genes[rows.levels] ** 2), _LEAST_LEVEL_VARIANCE)
    priors = Priors(rows, cell_priors, by_row, np.ones(n_genes), floor=detectable)
    sizes = np.concatenate([(cells**2).sum(axis=0), indicators.sum(axis=0)])
    return Start(
        cells, genes, priors, priors.genes / (1 + priors.genes * np.outer(sizes, information))
    )


def _level_effects(
    counts: sparse.csr_array,
    depths: np.ndarray,
    indicators: sparse.csr_array,
    dispersions: np.ndarray,
) -> np.ndarray:
    """Return each level's log fold changes, pulled towards zero where they rest on little."""
    observed = (indicators.T.tocsr() @ counts).toarray()
    exposure = indicators.T @ depths
    expected = np.outer(exposure, observed.sum(axis=0) / exposure.sum())
    pseudocount = 2 * (1 + dispersions * expected / indicators.sum(axis=0)[:, None])
    return np.log((observed + pseudocount) / (expected + pseudocount))
