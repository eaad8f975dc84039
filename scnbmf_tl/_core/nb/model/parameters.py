"""A fitted model: all that is needed to rebuild a cell's means, or to place a new cell."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from .family import Family
from .predictor import Design, log_means


class CellPrior(NamedTuple):
    """The Gaussian prior on a cell's free values: its factors, then its gene covariates' terms.

    Uncertain loadings shrink a cell too. Gene g's have the covariance `loading_variances[g]` x
    `loading_covariance`, and add its information times that to the `precision`.
    """

    mean: np.ndarray
    precision: np.ndarray
    loading_covariance: np.ndarray
    centres: np.ndarray  # of clusters of the fitted cells, where the search for a new one starts

    def in_axes(self, origin: np.ndarray, axes: np.ndarray) -> "CellPrior":
        """Return the same prior for the factors `(factors - origin) @ axes`."""
        n_others = len(self.mean) - len(origin)
        change = linalg.block_diag(axes, np.eye(n_others))
        inverse, origin = np.linalg.inv(change), np.pad(origin, (0, n_others))
        return CellPrior(
            mean=(self.mean - origin) @ change,
            centres=(self.centres - origin) @ change,
            precision=inverse @ self.precision @ inverse.T,
            loading_covariance=inverse @ self.loading_covariance @ inverse.T,
        )


class GeneModel(NamedTuple):
    """The genes' parameters, each with genes first, and the prior on cells."""

    loadings: np.ndarray
    gene_covariates: np.ndarray
    intercepts: np.ndarray
    coefficients: np.ndarray  # of the covariates
    batch_effects: np.ndarray  # of each level of each category
    loading_variances: np.ndarray
    mean_counts: np.ndarray  # over all cells
    family: Family
    prior: CellPrior

    @property
    def n_comps(self) -> int:
        """The number of factors."""
        return self.loadings.shape[1]

    def free_rows(self) -> np.ndarray:
        """Return the genes' side of the terms in which a cell's side is free."""
        return np.vstack([self.loadings.T, self.gene_covariates.T])

    def fixed_rows(self) -> np.ndarray:
        """Return the genes' side of the other terms."""
        return np.vstack([self.intercepts, self.coefficients.T])

    def means(self, free: np.ndarray, design: Design) -> np.ndarray:
        """Return μ as cells x genes, from the cells' free values."""
        logs = log_means(
            offsets=np.log(design.library_sizes[:, None], dtype=np.float32),
            batch_effects=design.effects_by_batch(self.batch_effects.T),
            batches=design.batches[:, None],
            cell_side=np.hstack([free, design.fixed_columns()], dtype=np.float32),
            gene_side=np.vstack([self.free_rows(), self.fixed_rows()], dtype=np.float32),
        )
        return np.exp(logs, out=logs)

    def average_ridge(self) -> np.ndarray:
        """Return the ridge, as a matrix, on the free values of a cell with the mean counts."""
        uncertainty = self.family.information(self.mean_counts) @ self.loading_variances
        return self.prior.precision + uncertainty * self.prior.loading_covariance

    def of_genes(self, genes: np.ndarray) -> "GeneModel":
        """Return the model of some genes."""
        family = Family(*(None if values is None else values[genes] for values in self.family))
        arrays = {
            name: values[genes]
            for name, values in self._asdict().items()
            if isinstance(values, np.ndarray)
        }
        return self._replace(family=family, **arrays)

    def with_free_depth(self) -> "GeneModel":
        """Give each cell one more free value: a correction of about ±1 to its log library size."""
        prior = CellPrior(
            mean=np.append(self.prior.mean, 0),
            precision=linalg.block_diag(self.prior.precision, 1),
            loading_covariance=linalg.block_diag(self.prior.loading_covariance, 0),
            centres=np.pad(self.prior.centres, [(0, 0), (0, 1)]),
        )
        covariates = np.column_stack([self.gene_covariates, np.ones(len(self.loadings))])
        return self._replace(gene_covariates=covariates, prior=prior)

    def without_free_depth(self) -> "GeneModel":
        """Undo `with_free_depth`."""
        mean, precision, covariance, centres = self.prior
        prior = CellPrior(mean[:-1], precision[:-1, :-1], covariance[:-1, :-1], centres[:, :-1])
        return self._replace(gene_covariates=self.gene_covariates[:, :-1], prior=prior)

    def in_axes(self, origin: np.ndarray, axes: np.ndarray) -> "GeneModel":
        """Return the same model for the factors `(factors - origin) @ axes`."""
        return self._replace(
            loadings=np.linalg.solve(axes, self.loadings.T).T,
            intercepts=self.intercepts + self.loadings @ origin,
            prior=self.prior.in_axes(origin, axes),
        )


def separate_variances(variances: np.ndarray, n_free: int) -> tuple[np.ndarray, np.ndarray]:
    """Write genes x factors loading variances as a number for each gene times one covariance."""
    by_factor = variances.mean(axis=0)
    relative = np.divide(variances, by_factor, out=np.zeros_like(variances), where=by_factor > 0)
    return relative.mean(axis=1), np.diag(np.pad(by_factor, (0, n_free - len(by_factor))))
