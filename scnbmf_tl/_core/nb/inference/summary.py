"""Reading a model out of the solver's last estimate, and measuring what each factor explains."""

from typing import NamedTuple

import numpy as np

from ...blocks import row_slices
from ...groups import fill_up
from ..embedding.clusters import group_means, k_means
from ..embedding.factorization import Factorization
from ..model.parameters import CellPrior, GeneModel, separate_variances
from ..model.predictor import Design
from .assessment import Assessment, assess
from .start import null_rates
from .state import Job
from .steps import freeze_objective

_SAMPLE_CELLS, _N_CENTRES = 3000, 32


class Quality(NamedTuple):
    """How well a fit describes the counts."""

    log_likelihood: float
    deviance: float
    null_deviance: float  # with intercepts and batch effects alone, under the same family
    shares: np.ndarray  # of the null deviance, for each factor


def read_out(job: Job, last: Assessment, mean_counts: np.ndarray) -> tuple[np.ndarray, GeneModel]:
    """Return the cells' free values, and the model."""
    estimate, terms = last.estimate, last.estimate.priors.terms
    gene_side, n_free = estimate.gene_side, terms.intercept
    loading_variances, covariance = separate_variances(
        estimate.gene_variances[terms.factors].T * (job.penalty.ridge is None), n_free
    )
    ridge = freeze_objective(job, estimate, last)[0][:n_free]
    free = job.blocks.join(estimate.cell_side)[:, :n_free].astype(np.float64)
    model = GeneModel(
        loadings=gene_side[terms.factors].T,
        gene_covariates=gene_side[terms.gene_covariates].T,
        intercepts=gene_side[terms.intercept],
        coefficients=gene_side[terms.covariates].T,
        batch_effects=job.batch_effects.T,
        loading_variances=loading_variances,
        mean_counts=mean_counts,
        family=estimate.family,
        prior=CellPrior(np.zeros(n_free), np.diag(ridge), covariance, _centres(free)),
    )
    return free, model


def _centres(free: np.ndarray) -> np.ndarray:
    sample = free[fill_up(np.zeros(len(free), bool), _SAMPLE_CELLS, seed=0)]
    sizes, centres = group_means(sample, k_means(sample, _N_CENTRES), _N_CENTRES)
    # The mean of one or two cells would give them away in a model file.
    return centres * (sizes[:, None] > 2)


def explain_deviance(
    job: Job, final: Assessment, fit: Factorization
) -> tuple[Factorization, Quality]:
    """Order the factors by the deviance that they explain. If none helps, all become zero.

    `fit` is the `final` estimate in other axes.
    """
    model, terms = fit.model, final.estimate.priors.terms
    null_model = model._replace(
        loadings=0 * model.loadings,
        intercepts=np.log(null_rates(job, model.family)),
        coefficients=0 * model.coefficients,
        prior=model.prior._replace(mean=0 * model.prior.mean),
    )
    cell_side = job.blocks.split(np.hstack([0 * fit.free, job.design.fixed_columns()]))
    gene_side = np.vstack([null_model.free_rows(), null_model.fixed_rows()])
    null = assess(job, final.estimate._replace(cell_side=cell_side, gene_side=gene_side))
    if not final.log_likelihood > null.log_likelihood:
        final, fit = null, Factorization(0 * fit.free, null_model)
    wald = _wald_statistics(fit, job.design)
    wald[terms.intercept] = 0  # it is in the null model
    shares = _shares(final, null, wald, _shrinkage(fit.free, fit.model))
    order = np.argsort(-shares, kind="stable")
    deviance, null_deviance = (
        2 * max(float(found.likelihood.half_deviance.sum()), 0) for found in (final, null)
    )
    quality = Quality(final.log_likelihood, deviance, null_deviance, shares[order])
    return fit.in_axes(np.zeros(model.n_comps), np.eye(model.n_comps)[:, order]), quality


def _wald_statistics(fit: Factorization, design: Design) -> np.ndarray:
    """Return Σ information x term² as terms x genes, up to a constant, from some of the cells."""
    model, sums = fit.model, 0
    n_genes, family = len(model.loadings), model.family.narrowed()
    sample = np.flatnonzero(fill_up(np.zeros(len(fit.free), bool), _SAMPLE_CELLS, seed=0))
    for rows in row_slices(len(sample), n_genes, 2**18):
        free, own = fit.free[sample[rows]], design.of_cells(sample[rows])
        squares = np.hstack([free, own.fixed_columns()], dtype=np.float32) ** 2
        sums += squares.T @ family.information(model.means(free, own))
    return sums * np.vstack([model.free_rows(), model.fixed_rows()]) ** 2


def _shrinkage(free: np.ndarray, model: GeneModel) -> np.ndarray:
    """Return Σ factor x ridge x factor. At the optimum that is also Σ factor x its score."""
    penalties = ((free - model.prior.mean) @ model.average_ridge() * free).sum(axis=0)
    return np.maximum(penalties[: model.n_comps], 0)


def _shares(
    final: Assessment, null: Assessment, wald: np.ndarray, shrinkage: np.ndarray
) -> np.ndarray:
    """Return each factor's share of the null deviance.

    Deviance doesn't add up over terms. What removing a factor would lose is, to first order, its
    `shrinkage`. The rest of each gene's gain is split among all terms by their Wald statistics.
    """
    terms, null_total = final.estimate.priors.terms, null.likelihood.half_deviance.sum()
    gains = null.likelihood.half_deviance - final.likelihood.half_deviance
    parts = wald @ (np.maximum(gains, 0) / np.maximum(wald.sum(axis=0), 1e-100))
    if not parts.any():
        return parts[terms.factors]
    parts *= max(gains.sum() - shrinkage.sum(), 0) / parts.sum()
    parts[terms.factors] += shrinkage
    return (parts / parts.sum())[terms.factors] * min(gains.sum() / null_total, 1)
