"""From counts to a fitted model with ordered factors, spending work where the information is.

1. A pilot of a few thousand cells is fitted, without regard to batches.
2. The pilot says which cells have counterparts in other batches, which gives the batches' effects,
   and which of all the cells it explains worst. If there are either, it is fitted again with them.
3. The fit is extended to as many cells as the genes' parameters need.
4. The factors are corrected and oriented, and the cells are embedded.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..device_blocks import rows_per_block
from ..groups import fill_up
from ..memory import check_memory
from ..sharding import local_mesh
from ..threads import single_threaded_blas
from .embedding.denoised import Cells
from .embedding.embedder import Embedder, fit_embedder
from .embedding.evidence import Verdict
from .embedding.factorization import Factorization, compare_batches, correct_and_orient
from .inference.batch_effects import estimate_batch_effects
from .inference.samples import cells_needed, choose_pilot, outliers_wanted
from .inference.screening import Screen, screen_of
from .inference.solver import Controls, History
from .inference.stages import Fitter, Specification
from .inference.summary import Quality, explain_deviance
from .model.predictor import Design, Terms

# For a value with its optimiser's state and its copies, and for an entry of the blocks in hand.
_BYTES_PER_VALUE, _BYTES_PER_ENTRY = 100, 64

# Returns the positions, among all cells, and the counts of so many that most surprise a screen.
FindOutliers = Callable[[Screen, int], tuple[np.ndarray, sparse.csr_array]]


class NBFit(NamedTuple):
    """A fitted model, with the cells that it was fitted to."""

    cells: np.ndarray  # their increasing positions among all cells
    factorization: Factorization
    factors: np.ndarray  # corrected for batches
    embedder: Embedder
    embedding: np.ndarray
    trend: np.ndarray  # of the dispersions
    quality: Quality
    history: History  # of the last stage
    matched_shares: np.ndarray  # of each batch's cells that have counterparts in another
    is_linked: np.ndarray  # whether each batch shares a type with another


@single_threaded_blas()
def fit_nb(
    counts: sparse.csr_array,
    cells: np.ndarray,
    design: Design,
    specification: Specification,
    controls: Controls,
    *,
    seed: int,
    mesh: Mesh,
    find_outliers: FindOutliers | None = None,
) -> NBFit:
    """Fit `counts`, which have no empty row or column, and are these `cells` of the `design`'s.

    With `find_outliers`, only as many are fitted as the genes need, beside the outliers.
    """
    # Offsets near zero keep float32's digits for the rest of the log mean.
    mean_size = design.library_sizes[cells].mean()
    design = design._replace(library_sizes=design.library_sizes / mean_size)
    _check_fits(counts, design, specification, mesh)
    fitter = Fitter(specification, controls, seed, mesh)

    def sample(rows: np.ndarray) -> tuple[sparse.csr_array, Design]:
        return counts if rows.all() else counts[rows], design.of_cells(cells[rows])

    n_cells, n_outliers = len(cells), 0
    if find_outliers:
        n_outliers = outliers_wanted(n_cells, int(np.count_nonzero(design.library_sizes)))
    rows = choose_pilot(counts, design.of_cells(cells), seed, room=n_outliers)
    effects = np.zeros((design.n_levels, counts.shape[1]))
    stage = fitter.afresh(*sample(rows), effects)
    verdict = Verdict(np.zeros(1), np.ones(1, bool), np.ones(rows.sum(), bool))
    if design.n_batches > 1:
        clusters, verdict = compare_batches(
            Factorization(stage.free, stage.model), stage.job.design
        )
        if verdict.strengths.any():
            effects = estimate_batch_effects(
                stage.job.counts,
                stage.job.design,
                stage.model.family,
                clusters=clusters,
                is_matched=verdict.is_matched & (verdict.strengths > 0)[stage.job.design.batches],
            )
    strengths, is_linked = verdict.strengths, verdict.is_linked
    matched = _shares(verdict.is_matched, stage.job.design)
    if find_outliers and n_outliers:
        n_cells = min(cells_needed(stage) + n_outliers, n_cells)
        outliers, their_counts = find_outliers(screen_of(stage), n_outliers)
        chosen = np.concatenate([cells[rows], outliers])
        cells, first = np.unique(np.concatenate([cells, outliers]), return_index=True)
        counts, rows = sparse.vstack([counts, their_counts])[first], np.isin(cells, chosen)
    if strengths.any() or n_outliers:
        stage = fitter.afresh(*sample(rows), effects)
    if n_cells > rows.sum():
        rows = fill_up(rows, n_cells, seed)
        stage = fitter.extend(stage, *sample(rows))

    strengths = strengths * specification.correct_locally
    fit = correct_and_orient(
        Factorization(stage.free, stage.model),
        stage.job.design,
        strengths,
        rotate=not specification.penalty.l1,  # mixing the factors would fill in the LASSO's zeros
    )
    fit, quality = explain_deviance(stage.job, stage.last, fit)
    model = fit.model._replace(intercepts=fit.model.intercepts - np.log(mean_size))
    design = stage.job.design._replace(library_sizes=stage.job.design.library_sizes * mean_size)
    factors = fit.corrected(fit.factors, design.batches)
    embedder, embedding = fit_embedder(
        Cells(stage.job.counts, design, fit.free, factors),
        model,
        is_corrected=strengths > 0,
        mesh=local_mesh(mesh),
    )
    return NBFit(
        cells=cells[rows],
        factorization=fit._replace(model=model),
        factors=factors,
        embedder=embedder,
        embedding=embedding,
        trend=stage.last.estimate.trend,
        quality=quality,
        history=stage.history,
        matched_shares=matched,
        is_linked=is_linked,
    )


def _shares(flags: np.ndarray, design: Design) -> np.ndarray:
    sizes = np.bincount(design.batches, minlength=design.n_batches)
    return np.bincount(design.batches, flags, len(sizes)) / np.maximum(sizes, 1)


def _check_fits(
    counts: sparse.csr_array, design: Design, specification: Specification, mesh: Mesh
) -> None:
    n_cells, n_genes = counts.shape
    terms = Terms.of(specification.n_comps, specification.gene_covariates.shape[1], design)
    per_entry = _BYTES_PER_ENTRY * (2 if specification.zero_inflated else 1)
    sharded = 8 * counts.nnz + _BYTES_PER_VALUE * n_cells * terms.number
    sharded += per_entry * rows_per_block(counts.shape, mesh) * n_genes
    n_rows = terms.number + design.n_batches / 2
    check_memory(
        sharded / mesh.size + _BYTES_PER_VALUE * n_rows * n_genes,
        f"Fitting {terms.n_comps} components to {n_cells:,} cells x {n_genes:,} genes",
        "Lower `max_cells` or `n_comps`, or choose fewer genes.",
        mesh.local_devices[0],
    )
