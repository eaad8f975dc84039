"""From counts to a fitted model with ordered factors."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..checkpoint import Checkpoint
from ..device_blocks import rows_per_block
from ..memory import check_memory
from ..threads import single_threaded_blas
from .dispersion import Method
from .dispersion.nodes import fit_rates, place_nodes, tabulate
from .embedding.orientation import orient
from .inference.cells import lay_out
from .inference.dispersions import tabulate_saturated
from .inference.noise import first_noise
from .inference.optimizers import fingerprint
from .inference.solver import Controls, History, solve
from .inference.start import choose_start
from .inference.state import Job
from .inference.summary import Quality, explain_deviance, read_out
from .model.elbo import Penalty
from .model.family import Family
from .model.parameters import GeneModel
from .model.predictor import Design, Terms

# For a value with its optimiser's state and its copies, and for an entry of the blocks in hand.
_BYTES_PER_VALUE, _BYTES_PER_ENTRY = 100, 64


class Specification(NamedTuple):
    """Which model to fit. Arrays have genes first."""

    n_comps: int
    gene_covariates: np.ndarray  # standardised
    mean_counts: np.ndarray  # over all cells, of which the fit may see a sample
    dispersion: Method | np.ndarray = "ql"  # how to estimate them, or their values
    refit_dispersion: bool = True
    zero_inflated: bool = False
    penalty: Penalty = Penalty()

    @property
    def refit(self) -> Method | None:
        """How dispersions are re-estimated, if they are."""
        method = self.dispersion
        return method if self.refit_dispersion and isinstance(method, str) else None


class NBFit(NamedTuple):
    """A fitted model, with the cells that it was fitted to."""

    free: np.ndarray  # factors, then the gene covariates' coefficients
    model: GeneModel
    trend: np.ndarray  # of the dispersions
    quality: Quality
    history: History


@single_threaded_blas()
def fit_nb(
    counts: sparse.csr_array,
    design: Design,
    specification: Specification,
    controls: Controls,
    *,
    seed: int,
    mesh: Mesh,
) -> NBFit:
    """Fit counts that have no empty row or column."""
    # Offsets near zero keep float32's digits for the rest of the log mean.
    mean_size = design.library_sizes.mean()
    design = design._replace(library_sizes=design.library_sizes / mean_size)
    n_rows = rows_per_block(counts.shape, mesh)
    _check_fits(counts, design, specification, n_rows, mesh)
    noise = first_noise(
        counts,
        design,
        specification.dispersion,
        will_refit=specification.refit is not None,
        zero_inflated=specification.zero_inflated,
    )
    blocks, block_designs = lay_out(counts, design, n_rows, mesh)
    job = Job(
        blocks=blocks,
        block_designs=block_designs,
        design=design,
        saturated=tabulate_saturated(counts, noise.family.dispersions),
        abundance=noise.abundance,
        refit=specification.refit,
        penalty=specification.penalty,
    )
    table = tabulate(counts, place_nodes(design.library_sizes, np.arange(counts.shape[0])))

    def null_rates(family: Family) -> np.ndarray:
        """Return the genes' means at the average depth, in the model without factors."""
        return fit_rates(table, family.dispersions) / family.expectation(1)

    start = choose_start(
        counts,
        blocks,
        design,
        n_comps=specification.n_comps,
        gene_covariates=specification.gene_covariates,
        rates=null_rates(noise.family),
        noise=noise,
        seed=seed,
    )
    checkpoint = None
    if controls.checkpoints:
        inputs = counts.data, counts.indices, counts.indptr, design, specification, seed, n_rows
        rules = controls.learning_rate, controls.tol, fingerprint(controls.optimizer)
        checkpoint = Checkpoint.of(controls.checkpoints, inputs, rules)
    last, history = solve(job, start, controls, checkpoint)

    free, model = read_out(job, last, specification.mean_counts)
    # Mixing the factors would fill in the LASSO's zeros.
    free, model = orient(free, model, design, rotate=not specification.penalty.l1)
    free, model, quality = explain_deviance(
        job, last.estimate, free, model, null_rates=null_rates(model.family)
    )
    model = model._replace(intercepts=model.intercepts - np.log(mean_size))
    return NBFit(free, model, last.estimate.trend, quality, history)


def _check_fits(
    counts: sparse.csr_array, design: Design, specification: Specification, n_rows: int, mesh: Mesh
) -> None:
    n_cells, n_genes = counts.shape
    terms = Terms.of(specification.n_comps, specification.gene_covariates.shape[1], design)
    per_entry = _BYTES_PER_ENTRY * (2 if specification.zero_inflated else 1)
    sharded = 8 * counts.nnz + _BYTES_PER_VALUE * n_cells * terms.n_columns
    sharded += per_entry * n_rows * n_genes
    check_memory(
        sharded / mesh.size + _BYTES_PER_VALUE * terms.n_rows * n_genes,
        f"Fitting {terms.n_comps} components to {n_cells:,} cells x {n_genes:,} genes",
        "Lower `max_cells` or `n_comps`, or choose fewer genes.",
        mesh.local_devices[0],
    )
