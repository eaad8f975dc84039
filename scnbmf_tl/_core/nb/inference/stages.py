"""A stage of a fit: the solver run to convergence on some cells, afresh or from another."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ...checkpoint import Checkpoint
from ...device_blocks import rows_per_block
from ...sharding import local_mesh
from ..dispersion import Method
from ..model.elbo import Penalty
from ..model.family import Family
from ..model.parameters import GeneModel
from ..model.predictor import Design
from .assessment import Assessment
from .cells import lay_out
from .dispersions import tabulate_saturated
from .noise import first_noise
from .optimizers import fingerprint
from .projection import place_cells
from .solver import Controls, History, solve
from .start import choose_start
from .state import Estimate, Job
from .summary import read_out


class Specification(NamedTuple):
    """Which model to fit. Arrays have genes first."""

    n_comps: int
    gene_covariates: np.ndarray  # standardised
    mean_counts: np.ndarray  # over all cells, of which the fit may see a sample
    dispersion: Method | np.ndarray = "ql"  # how to estimate them, or their values
    refit_dispersion: bool = True
    zero_inflated: bool = False
    penalty: Penalty = Penalty()
    correct_locally: bool = True  # also remove what a batch does to only some types

    @property
    def refit(self) -> Method | None:
        """How dispersions are re-estimated, if they are."""
        method = self.dispersion
        return method if self.refit_dispersion and isinstance(method, str) else None


class Stage(NamedTuple):
    """Where a stage ended."""

    job: Job
    last: Assessment
    history: History
    free: np.ndarray  # each cell's factors, then its gene covariates' coefficients
    model: GeneModel


class Fitter(NamedTuple):
    """What all stages share."""

    specification: Specification
    controls: Controls
    seed: int
    mesh: Mesh

    def afresh(self, counts: sparse.csr_array, design: Design, batch_effects: np.ndarray) -> Stage:
        """Fit cells that have every gene, starting from their principal components."""
        specification = self.specification
        noise = first_noise(
            counts,
            design,
            specification.dispersion,
            will_refit=specification.refit is not None,
            zero_inflated=specification.zero_inflated,
        )
        job = self._job(counts, design, batch_effects, noise.family, noise.abundance)
        start = choose_start(
            job,
            n_comps=specification.n_comps,
            gene_covariates=specification.gene_covariates,
            noise=noise,
            seed=self.seed,
        )
        return self._solve(job, start, gained=0)

    def extend(self, earlier: Stage, counts: sparse.csr_array, design: Design) -> Stage:
        """Go on with more cells, which start where the earlier model places them."""
        estimate, growth = earlier.last.estimate, counts.shape[0] / earlier.job.blocks.n_cells
        job = self._job(
            counts, design, earlier.job.batch_effects, estimate.family, earlier.job.abundance
        )
        placed = place_cells(counts, design, earlier.model, local_mesh(self.mesh))
        start = estimate._replace(
            cell_side=job.blocks.split(np.hstack([placed.free, design.fixed_columns()])),
            gene_variances=estimate.gene_variances / growth,
            priors=estimate.priors._replace(floor=estimate.priors.floor / np.sqrt(growth)),
        )
        losses = earlier.history.losses
        return self._solve(job, start, gained=growth * max(losses[0] - losses[-1], 1e-9))

    def _job(
        self,
        counts: sparse.csr_array,
        design: Design,
        batch_effects: np.ndarray,
        family: Family,
        abundance: np.ndarray,
    ) -> Job:
        n_rows = rows_per_block(counts.shape, self.mesh)
        blocks, block_designs = lay_out(counts, design, batch_effects, n_rows, self.mesh)
        return Job(
            counts=counts,
            design=design,
            batch_effects=batch_effects,
            blocks=blocks,
            block_designs=block_designs,
            saturated=tabulate_saturated(counts, family.dispersions),
            abundance=abundance,
            refit=self.specification.refit,
            penalty=self.specification.penalty,
        )

    def _solve(self, job: Job, start: Estimate, *, gained: float) -> Stage:
        controls, counts, checkpoint = self.controls, job.counts, None
        if controls.checkpoints:
            data = counts.data, counts.indices, counts.indptr, job.design, job.batch_effects
            rules = controls.learning_rate, controls.tol, fingerprint(controls.optimizer)
            inputs = data, rules, self.specification, self.seed, job.blocks.shape, start.gene_side
            checkpoint = Checkpoint.of(controls.checkpoints, inputs)
        last, history = solve(job, start, controls, checkpoint, gained=gained)
        return Stage(job, last, history, *read_out(job, last, self.specification.mean_counts))
