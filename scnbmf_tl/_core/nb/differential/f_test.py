"""The moderated quasi-likelihood F-test (Lund et al. 2012; Chen et al. 2024).

A count's variance is s² (mean + φ mean²). The dispersion φ follows a trend in abundance, and s² is
the gene's own, shrunk towards a trend of its own. F is the null's extra deviance over s².
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import fdtrc

from ..dispersion import deviance_moments, squeeze_variances
from ..dispersion.nodes import place_nodes, tabulate
from ..dispersion.quasi import mean_deviance
from ..dispersion.trend import TREND_GENES, fit_trend
from ..model.family import Family
from .glm import exponentiate, fit_log_means, gene_pieces, regression_likelihoods
from .model_matrix import ModelMatrix, weigh

# Added to the counts behind a fold change, as in edgeR, so that none is infinite.
_FOLD_CHANGE_PRIOR_COUNT = 0.125
# With few samples, there is time to learn the trend from all genes.
_TREND_ENTRIES = 2**19


class Hypothesis(NamedTuple):
    """That one term of a model has no effect."""

    null: ModelMatrix  # the model without the term
    term: np.ndarray  # its value in each sample

    def contrast(self) -> np.ndarray:
        """Return the weights that turn samples' log rates into the term's coefficient."""
        own = self.null.residuals(self.term[:, None] - self.term.mean()).ravel()
        return own / (own @ own)


class FTests(NamedTuple):
    """The first three are hypotheses x genes."""

    log2_fold_changes: np.ndarray
    statistics: np.ndarray
    p_values: np.ndarray
    log2_cpm: np.ndarray  # each gene's average, in counts per million
    dispersions: np.ndarray  # φ
    variances: np.ndarray  # s², shrunk
    common_dispersion: float
    prior_df: float


def f_tests(
    counts: np.ndarray,
    library_sizes: np.ndarray,
    model: ModelMatrix,
    hypotheses: Sequence[Hypothesis],
) -> FTests:
    """Test each hypothesis in each gene. `counts` is samples x genes, and no gene is all zero."""
    n_samples, n_genes = counts.shape
    depths = library_sizes[:, None] / library_sizes.mean()
    offsets = np.log(depths)
    trend = fit_trend(
        tabulate(sparse.csr_array(counts), place_nodes(depths.ravel(), np.arange(n_samples))),
        n_genes,
        lambda genes: regression_likelihoods(counts[:, genes], offsets, model),
        most_genes=max(TREND_GENES, _TREND_ENTRIES // n_samples),
    )
    contrasts = np.array([hypothesis.contrast() for hypothesis in hypotheses])
    deviance, df = np.empty((2, n_genes))
    rises, coefficients = np.empty((2, len(hypotheses), n_genes))
    for genes, piece in gene_pieces(counts, model):
        dispersions = trend.values[genes]
        family = Family(dispersions)
        means = exponentiate(fit_log_means(piece, offsets, model, dispersions))
        deviances = family.deviance(piece, means)
        leverages = weigh(model, family.information(means)).leverages()
        scale, unit_df = deviance_moments(means, dispersions)
        deviance[genes] = (scale * deviances).sum(axis=0)
        df[genes] = (unit_df * np.maximum(1 - leverages, 0)).sum(axis=0)
        for index, hypothesis in enumerate(hypotheses):
            means = exponentiate(fit_log_means(piece, offsets, hypothesis.null, dispersions))
            under_null = family.deviance(piece, means)
            rises[index, genes] = (under_null - deviances).sum(axis=0)
        with_prior = piece + _FOLD_CHANGE_PRIOR_COUNT * depths
        log_rates = fit_log_means(with_prior, offsets, model, dispersions) - offsets
        coefficients[:, genes] = contrasts @ log_rates

    squeezed = squeeze_variances(mean_deviance(deviance, df), df, trend.abundance)
    statistics = np.maximum(rises, 0) / squeezed.posterior
    # The prior can't know more than all genes together.
    total_df = np.minimum(df + squeezed.prior_df, n_genes * (n_samples - model.rank))
    return FTests(
        log2_fold_changes=coefficients / np.log(2),
        statistics=statistics,
        p_values=fdtrc(1, total_df, statistics),
        log2_cpm=trend.abundance + np.log2(1e6 / library_sizes.mean()),
        dispersions=trend.values,
        variances=squeezed.posterior,
        common_dispersion=trend.common,
        prior_df=squeezed.prior_df,
    )
