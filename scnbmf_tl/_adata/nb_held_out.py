"""Held-out errors of one negative binomial fit, cut to each of several ranks."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from .._core.held_out import gene_folds
from .._core.nb.design import Design
from .._core.nb.likelihood import Noise
from .._core.nb.projection import project_nb
from .._core.nb.summary import GeneSide
from .._core.sharding import Devices, local_mesh, resolve_mesh
from .nb_results import Placed, StoredNB


def held_out_deviances(
    test: sparse.csr_array,
    sizes: np.ndarray,
    design: Design,
    genes: GeneSide,
    ranks: Sequence[int],
    *,
    seed: int,
    device: Devices,
    advance: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """Return ranks x test cells deviances, and those with no factors.

    The factors come in order, so zeroing the later loadings gives a smaller model of the same
    shape, and one compiled program serves every rank.
    """
    mesh, cells = local_mesh(resolve_mesh(device)), np.arange(test.shape[0])
    folds = [
        (shown, hidden, test[:, shown], test[:, hidden].toarray())
        for shown, hidden in gene_folds(test.shape[1], np.random.default_rng(seed))
    ]
    errors = np.zeros((len(ranks) + 1, len(cells)))
    for row, rank in zip(errors, [0, *ranks], strict=True):
        cut = genes._replace(loadings=genes.loadings * (np.arange(ranks[-1]) < rank))
        for shown, hidden, visible, truth in folds:
            values = project_nb(
                [(cells, visible)],
                sizes,
                design,
                _of_genes(cut, shown),
                mesh,
                most_cells=len(cells),
                advance=lambda _: None,
            ).cells
            model = StoredNB(Placed(values, sizes, cells >= 0), design, _of_genes(cut, hidden))
            row += _deviances(truth, model.means(cells), genes.noise.dispersions[hidden])
        advance(rank > 0)
    return errors[1:], errors[0]


def _of_genes(side: GeneSide, genes: np.ndarray) -> GeneSide:
    arrays = ("loadings", "gene_covariates", "intercepts", "coefficients", "means")
    return side._replace(
        **{name: getattr(side, name)[genes] for name in arrays},
        noise=Noise(side.noise.dispersions[genes]),
        prior=side.prior._replace(uncertainty=side.prior.uncertainty[genes]),
    )


def _deviances(counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    sizes = 1 / dispersions
    size_term = (counts + sizes) * np.log1p((counts - means) / (means + sizes))
    return 2 * (xlogy(counts, counts / means) - size_term).sum(axis=1)
