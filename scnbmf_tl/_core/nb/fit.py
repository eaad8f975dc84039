"""From counts to an ordered factorization."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..checkpoint import Checkpoint
from ..compiled import narrow
from ..device_blocks import Layout, plan_layout
from ..memory import check_memory
from ..sharding import place
from ..threads import single_threaded_blas
from . import passes
from .descent import fingerprint
from .design import Design, Rows
from .dispersion import Method, estimate_dispersion
from .dispersion.nodes import Table, fit_rates, place_nodes, tabulate
from .dispersion.refit import tabulate_saturated
from .dropout import first_dropout
from .likelihood import POISSON_DISPERSION, Noise
from .objective import Point, Problem
from .passes import Sides
from .programs import compile_programs
from .solver import Controls, History, solve
from .start import choose_start, principal_components
from .summary import GeneSide, Quality, summarise

# For a value with its optimiser's state and its copies, and for an entry of the block in hand.
_BYTES_PER_VALUE, _BYTES_PER_ENTRY = 100, 32


class Model(NamedTuple):
    """What to fit."""

    n_comps: int
    dispersion: Method | np.ndarray = "ql"  # how to estimate them, or one for each gene
    refit_dispersion: bool = True
    zero_inflated: bool = False
    ridge: float | None = None
    l1: float = 0.0

    @property
    def refit(self) -> Method | None:
        """How dispersions are re-estimated, if they are."""
        return (
            self.dispersion if self.refit_dispersion and isinstance(self.dispersion, str) else None
        )


class Fit(NamedTuple):
    """A fitted model, whose offsets are the logs of the library sizes."""

    cells: np.ndarray  # factors, then the gene covariates' coefficients
    genes: GeneSide
    trend: np.ndarray  # of the dispersions
    quality: Quality
    history: History


@single_threaded_blas()
def fit_nb(
    counts: sparse.csr_array,
    library_sizes: np.ndarray,
    design: Design,
    model: Model,
    controls: Controls,
    *,
    seed: int,
    mesh: Mesh,
) -> Fit:
    """Fit counts that have no empty row or column."""
    depths = library_sizes / library_sizes.mean()
    layout, rows = plan_layout(len(depths), counts.shape[1], mesh), Rows.of(model.n_comps, design)
    _check_fits(counts, layout, rows, mesh)
    data = place(mesh, passes.deal(mesh, layout, counts, np.log(depths), design.levels))
    features = {"lasso": model.l1 > 0, "zero_inflated": model.zero_inflated}
    programs = compile_programs(mesh, data, rows, counts.shape[1], controls.optimizer, **features)

    components = principal_components(counts, depths, design, model.n_comps, seed)
    noise, trend, abundance = _first_noise(counts, depths, design, model)
    saturated = tabulate_saturated(counts, noise.dispersions)
    table = tabulate(counts, place_nodes(depths, np.arange(len(depths))))
    rates = _rates(table, noise)
    start = choose_start(counts, depths, design, components, rates, noise.dispersions)

    problem = Problem(
        mesh, data, design, programs, saturated, abundance, model.refit, model.ridge, model.l1
    )
    values = place(mesh, narrow(Sides(layout.stack(start.cells), start.genes)))
    point, checkpoint = Point(values, noise, trend, start.priors, start.gene_variances), None
    if controls.checkpoints:
        job = counts.data, counts.indices, counts.indptr, library_sizes, design, model, seed, layout
        rules = controls.learning_rate, controls.tol, fingerprint(controls.optimizer)
        checkpoint = Checkpoint.of(controls.checkpoints, job, rules)
    last, history = solve(problem, point, controls, checkpoint)

    cells, genes, quality = summarise(
        problem, layout, last, np.log(_rates(table, last.point.noise))
    )
    genes = genes._replace(intercepts=genes.intercepts - np.log(library_sizes.mean()))
    return Fit(cells, genes, last.point.trend, quality, history)


def _check_fits(counts: sparse.csr_array, layout: Layout, rows: Rows, mesh: Mesh) -> None:
    n_cells, n_genes = counts.shape
    shared_out = 8 * counts.nnz + _BYTES_PER_VALUE * n_cells * rows.n_columns
    on_each = n_genes * (_BYTES_PER_VALUE * rows.n_rows + _BYTES_PER_ENTRY * layout.n_rows)
    check_memory(
        shared_out / mesh.size + on_each,
        f"Fitting {rows.n_comps} components to {n_cells:,} cells x {n_genes:,} genes",
        "Lower `max_cells` or `n_comps`, or choose fewer genes.",
        mesh.local_devices[0],
    )


def _first_noise(
    counts: sparse.csr_array, depths: np.ndarray, design: Design, model: Model
) -> tuple[Noise, np.ndarray, np.ndarray]:
    """Return the noise, the dispersions' trend, and the abundance that the trend follows."""
    if isinstance(model.dispersion, str):
        groups = None
        # A re-estimate allows for every term of the model, and at less cost.
        if design.levels.size and not model.refit:
            groups = np.unique(design.levels, axis=0, return_inverse=True)[1]
        found = estimate_dispersion(counts, depths, method=model.dispersion, groups=groups)
        noise, trend, abundance = Noise(found.values), found.trend, found.abundance
    else:
        trend = np.maximum(model.dispersion, POISSON_DISPERSION)
        noise, abundance = Noise(trend), np.zeros_like(trend)
    if model.zero_inflated:
        noise = first_dropout(counts, noise.dispersions, refit=model.refit is not None)
    return noise, trend, abundance


def _rates(table: Table, noise: Noise) -> np.ndarray:
    """Return the genes' means at the average depth, in the model without factors."""
    rates = fit_rates(table, noise.dispersions)
    return rates if noise.dropout is None else rates / (1 - noise.dropout)
