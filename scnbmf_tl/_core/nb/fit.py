"""From counts to an ordered factorization."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from ..checkpoint import Checkpoint
from ..compiled import narrow
from ..device_blocks import plan_layout
from ..memory import check_memory
from ..sharding import place
from . import dropout, passes
from .descent import fingerprint
from .design import Design, Rows
from .dispersion import Method, estimate_dispersion
from .dispersion.nodes import fit_rates, place_nodes, tabulate
from .dispersion.refit import tabulate_saturated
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


class Fit(NamedTuple):
    """A fitted model, whose offsets are the logs of the library sizes."""

    cells: np.ndarray  # factors, then the gene covariates' coefficients
    genes: GeneSide
    trend: np.ndarray  # of the dispersions
    quality: Quality
    history: History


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
    n_cells, n_genes = counts.shape
    depths = library_sizes / library_sizes.mean()
    layout, rows = plan_layout(n_cells, n_genes, mesh), Rows.of(model.n_comps, design)
    n_bytes = 8 * counts.nnz + _BYTES_PER_VALUE * n_cells * rows.n_columns
    check_memory(
        n_bytes / mesh.size
        + _BYTES_PER_VALUE * n_genes * rows.n_rows
        + _BYTES_PER_ENTRY * layout.n_rows * n_genes,
        f"Fitting {model.n_comps} components to {n_cells:,} cells x {n_genes:,} genes",
        "Lower `max_cells` or `n_comps`, or choose fewer genes.",
        mesh.local_devices[0],
    )
    data = passes.load(mesh, layout, counts, np.log(depths), design.levels)
    with ThreadPoolExecutor(2) as pool:
        programs = compile_programs(
            pool,
            mesh,
            data,
            rows,
            n_genes,
            controls.optimizer,
            lasso=model.l1 > 0,
            zero_inflated=model.zero_inflated,
        )
        components = pool.submit(principal_components, counts, depths, design, model.n_comps, seed)
        dispersions, trend, abundance = _first_dispersions(counts, depths, design, model)
        saturated = tabulate_saturated(counts, dispersions)
        table = tabulate(counts, place_nodes(depths, np.arange(n_cells)))
        rates = fit_rates(table, dispersions)
        start = choose_start(counts, depths, design, components.result(), rates, dispersions)

    refit = (
        model.dispersion if isinstance(model.dispersion, str) and model.refit_dispersion else None
    )
    problem = Problem(
        mesh, data, design, programs, saturated, abundance, refit, model.ridge, model.l1
    )
    values = place(mesh, narrow(Sides(layout.stack(start.cells), start.genes)))
    noise = Noise(dispersions, np.full(n_genes, dropout.START) if model.zero_inflated else None)
    point, checkpoint = Point(values, noise, trend, start.priors, start.gene_variances), None
    if controls.checkpoints:
        job = counts.data, counts.indices, counts.indptr, library_sizes, design, model, seed, layout
        rules = controls.learning_rate, controls.tol, fingerprint(controls.optimizer)
        checkpoint = Checkpoint.of(controls.checkpoints, job, rules)
    last, history = solve(problem, point, controls, checkpoint)

    noise = last.point.noise
    null_rates = fit_rates(table, noise.dispersions) / (
        1 if noise.dropout is None else 1 - noise.dropout
    )
    cells, genes, quality = summarise(problem, layout, last, np.log(null_rates))
    genes = genes._replace(intercepts=genes.intercepts - np.log(library_sizes.mean()))
    return Fit(cells, genes, last.point.trend, quality, history)


def _first_dispersions(
    counts: sparse.csr_array, depths: np.ndarray, design: Design, model: Model
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the dispersions, their trend, and the abundance that the trend follows."""
    if not isinstance(model.dispersion, str):
        given = np.maximum(model.dispersion, POISSON_DISPERSION)
        return given, given, np.zeros_like(given)
    groups = None
    # A re-estimate allows for every term of the model, and at less cost.
    if design.levels.size and not model.refit_dispersion:
        groups = np.unique(design.levels, axis=0, return_inverse=True)[1]
    found = estimate_dispersion(counts, depths, method=model.dispersion, groups=groups)
    return found.values, found.trend, found.abundance
