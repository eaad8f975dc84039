"""Counts drawn from the model, with the truth beside them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from .._adata.arguments import check_integer, check_n_comps, check_number
from .._core.blocks import row_slices
from .._core.nb.sampling import draw_counts

# Standard deviations on the log scale.
_DEPTH_SPREAD = 0.4
_ABUNDANCE_SPREAD = 1.2
_DISPERSION_SPREAD = 0.5
_TYPICAL_DISPERSION = 0.3
_SPREAD_WITHIN_TYPES = 0.35  # relative to that between them
_CALIBRATION_CELLS = 1000


def simulate(
    n_cells: int = 1000,
    n_genes: int = 500,
    *,
    n_comps: int = 5,
    n_types: int = 5,
    mean_count: float = 2.0,
    signal: float = 0.7,
    dispersion: ArrayLike | None = None,
    n_batches: int = 1,
    batch_effect: float = 0.5,
    dropout: float = 0.0,
    random_state: int = 0,
) -> AnnData:
    """Simulate negative binomial counts with cell types.

    log mean = offset + intercept + factors x loadings (+ batch effect). Counts are drawn in blocks,
    so memory follows the number of non-zeros.

    Parameters
    ----------
    n_cells, n_genes
        The shape.
    n_comps
        The rank of factors x loadings.
    n_types
        How many cell types, of equal size, the factors cluster into.
    mean_count
        The average count before dropout. About 4% of counts are non-zero at 0.05.
    signal
        The typical standard deviation of factors x loadings, at most 3.
    dispersion
        One value or one per gene; 0 gives Poisson counts. By default they scatter about 0.3.
    n_batches
        How many batches. They are independent of the cell types.
    batch_effect
        The standard deviation of each gene's log fold change in each batch, at most 3.
    dropout
        The probability that a count is replaced by zero.
    random_state
        The seed.

    Returns
    -------
    `X`
        The counts, as a float32 CSR matrix.
    `obs["cell_type"]`, `obs["true_offset"]`, `obsm["true_factors"]`
        The truth about cells.
    `var["true_intercept"]`, `var["true_dispersion"]`, `varm["true_loadings"]`
        The truth about genes.
    `obs["batch"]`, `varm["true_batch_effects"]`
        With several batches: each cell's batch, and a column of effects for each.
    """
    n_cells = check_integer("n_cells", n_cells, least=1)
    n_genes = check_integer("n_genes", n_genes, least=1)
    n_comps = check_n_comps(n_comps, n_cells, n_genes)
    n_types = check_integer("n_types", n_types, least=1)
    n_batches = check_integer("n_batches", n_batches, least=1)
    mean_count = check_number("mean_count", mean_count, positive=True, most=1e8)
    signal = check_number("signal", signal, most=3)
    batch_effect = check_number("batch_effect", batch_effect, most=3)
    dropout = check_number("dropout", dropout, most=1)
    rng = np.random.default_rng(check_integer("random_state", random_state, least=0))
    dispersions = rng.lognormal(np.log(_TYPICAL_DISPERSION), _DISPERSION_SPREAD, n_genes)
    if dispersion is not None:
        dispersions[:] = _check_dispersion(dispersion, n_genes)

    types, batches = (rng.permutation(n_cells) % n for n in (n_types, n_batches))
    factors = _draw_factors(rng, types, n_comps)
    loadings = rng.normal(0, signal / np.sqrt(n_comps), (n_genes, n_comps)).astype(np.float32)
    offsets = rng.normal(0, _DEPTH_SPREAD, n_cells).astype(np.float32)
    intercepts = rng.normal(0, _ABUNDANCE_SPREAD, n_genes).astype(np.float32)
    effects = rng.normal(0, batch_effect, (n_batches, n_genes)).astype(np.float32)
    effects -= effects.mean(axis=0)

    def means(rows: slice) -> np.ndarray:
        logs = factors[rows] @ loadings.T
        logs += offsets[rows, None]
        logs += (intercepts + effects)[batches[rows]]
        return np.exp(logs, out=logs)

    first = row_slices(min(n_cells, _CALIBRATION_CELLS), n_genes)
    intercepts += np.log(mean_count / np.concatenate([means(r).mean(axis=1) for r in first]).mean())
    blocks = [
        draw_counts(rng, means(rows), dispersions, dropout) for rows in row_slices(n_cells, n_genes)
    ]
    adata = AnnData(
        sparse.csr_matrix(sparse.vstack(blocks, format="csr")),
        obs=pd.DataFrame(
            {"cell_type": _label("type", types), "true_offset": offsets}, _names("cell", n_cells)
        ),
        var=pd.DataFrame(
            {"true_intercept": intercepts, "true_dispersion": dispersions}, _names("gene", n_genes)
        ),
        obsm={"true_factors": factors},
        varm={"true_loadings": loadings},
    )
    if n_batches > 1:
        adata.obs["batch"] = _label("batch", batches)
        adata.varm["true_batch_effects"] = effects.T.copy()
    return adata


def _check_dispersion(dispersion: ArrayLike, n_genes: int) -> np.ndarray:
    values = np.asarray(dispersion)
    fits = values.dtype.kind in "uif" and values.shape in ((), (n_genes,))
    if not (fits and np.all(np.isfinite(values) & (values >= 0))):
        raise ValueError(
            f"`dispersion` must be a finite number of at least 0, or one for each of the {n_genes} "
            "genes."
        )
    return values


def _draw_factors(rng: np.random.Generator, types: np.ndarray, n_comps: int) -> np.ndarray:
    """Scatter cells about their type's centre, with a mean square near 1."""
    centres = rng.normal(size=(types.max() + 1, n_comps))
    if len(centres) > 1:
        # Whitening keeps the types apart whatever the seed.
        left, _, right = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)
        centres = left[:, : len(centres) - 1] @ right[: len(centres) - 1]
    centres /= np.sqrt(np.mean(centres**2))
    factors = centres[types] + rng.normal(0, _SPREAD_WITHIN_TYPES, (len(types), n_comps))
    return (factors / np.hypot(1, _SPREAD_WITHIN_TYPES)).astype(np.float32)


def _names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def _label(prefix: str, codes: np.ndarray) -> "pd.Categorical[str]":
    return pd.Categorical.from_codes(codes, pd.Index(_names(prefix, codes.max() + 1)))
