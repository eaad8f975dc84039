"""Reading and checking what `nmf`, `nsnmf` and `consensus_rank` are given."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from .._core.blocks import Matrix, stored_values, totals
from .._core.nmf.restarts import NMFSettings
from .._core.nmf.starts import Start
from .._core.nmf.transforms import divide_genes, gene_deviations
from .._core.nmf.updates import Loss, Solver, UpdateRules
from .._core.nmf.value_scale import ValueScale, value_scale
from .._messages import Wording
from .arguments import check_choice, check_integer, check_number
from .feedback import warn
from .inputs import MaskVar
from .results import spread
from .stream import Scan, Source, choose_genes, choose_sample, cut, scan

Init: TypeAlias = Literal["nndsvd", "random"] | tuple[ArrayLike, ArrayLike]

# A sample's total must fit in float32 too, since the usages add up to it.
_VALUE_RANGE = 1e-30, 1e30
_IF_NEGATIVE = (
    "NMF needs values of at least 0: pass an unscaled `layer`, or transform the data with "
    + Wording("`scnbmf_tl.pp.make_nonnegative`", "`--make-nonnegative subtract_min`")
    + "."
)


class NMFInput(NamedTuple):
    """The non-negative matrix to factorize, and where it lies in the AnnData."""

    matrix: Matrix  # float32, the sampled cells x the used genes, divided by `scales`
    sampled: np.ndarray  # the positions of those cells: all used ones, unless there are too many
    cells: np.ndarray
    genes: np.ndarray
    chosen: np.ndarray  # the genes of `mask_var`, some of which may be unusable
    scales: np.ndarray | None
    value_scale: ValueScale  # before any scaling


def read_settings(
    *, loss: Loss, solver: Solver, theta: float | None, max_iter: int, tol: float, random_state: int
) -> NMFSettings:
    """Check the solver's arguments."""
    check_choice("loss", loss, ("frobenius", "kl"))
    check_choice("solver", solver, ("auto", "mu"))
    return NMFSettings(
        rules=UpdateRules(loss, solver),
        theta=theta,
        max_iter=check_integer("max_iter", max_iter, least=1),
        tol=check_number("tol", tol),
        seed=check_integer("random_state", random_state, least=0),
    )


def describe_settings(settings: NMFSettings, layer: str | None, use_raw: bool) -> dict[str, Any]:
    """Return the entries of `params` that every non-negative method has."""
    return {
        **settings.rules._asdict(),
        "theta": settings.theta,
        "max_iter": settings.max_iter,
        "tol": settings.tol,
        "random_state": settings.seed,
        "layer": layer,
        "use_raw": bool(use_raw),
    }


def scan_values(adata: AnnData, source: Source, chosen: np.ndarray, wanted: np.ndarray) -> Scan:
    """Scan a matrix, refusing values that NMF can't take."""

    def check(block: Matrix) -> None:
        largest = float(stored_values(block).max(initial=0))
        if largest and not _VALUE_RANGE[0] <= largest <= _VALUE_RANGE[1]:
            raise ValueError(
                "The values of "
                + source.slot
                + f" reach {largest:.3g}, and the fit is in single precision. Rescale them to "
                f"between {_VALUE_RANGE[0]:g} and {_VALUE_RANGE[1]:g}."
            )

    return scan(adata, source, chosen, wanted, if_negative=_IF_NEGATIVE, check=check)


def read_nmf_input(
    adata: AnnData,
    source: Source,
    *,
    mask_var: MaskVar,
    scale_genes: bool = False,
    max_cells: int | None = None,
    seed: int = 0,
) -> NMFInput:
    """Read at most `max_cells` cells, leaving out genes and cells that hold nothing to fit."""
    if max_cells is not None:
        max_cells = check_integer("max_cells", max_cells, least=2)
    source, chosen = choose_genes(adata, source, mask_var)
    found = scan_values(adata, source, chosen, choose_sample(adata.n_obs, max_cells, seed))
    spreads = found.gene_totals[chosen]
    if scale_genes and spreads.any():
        spreads = gene_deviations(found.sample)
    usable, flaw = spreads > 0, "constant" if scale_genes else "all zero"
    if not usable.any():
        raise ValueError(
            "Every chosen gene of "
            + source.slot
            + f" is {flaw}. Choose another `layer` or `mask_var`."
        )
    matrix, cells = cut(found.sample, None, usable), found.cells.copy()
    cells[found.sampled] = filled = totals(matrix, axis=1) > 0
    if not (usable.all() and cells.all()):
        warn(
            f"Left out of the fit: {(~usable).sum():,} of {len(usable):,} genes, which are "
            f"{flaw} in "
            + source.slot
            + f", and {(~cells).sum():,} of {len(cells):,} cells, which are zero in every gene "
            "used. They get zero weights and no cluster; see the `_used` columns."
        )
    matrix, scales = cut(matrix, filled, None), spreads[usable] if scale_genes else None
    return NMFInput(
        matrix=matrix if scales is None else divide_genes(matrix, scales),
        sampled=found.sampled[filled],
        cells=cells,
        genes=spread(usable, chosen),
        chosen=chosen,
        scales=scales,
        value_scale=value_scale(matrix),
    )


def read_start(init: Init, given: NMFInput, rank: int) -> Literal["nndsvd", "random"] | Start:
    """Check `init`. The user's own factors are cut to the used cells and genes."""
    if isinstance(init, str) and init in ("nndsvd", "random"):
        return init
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise ValueError(
            "`init` must be 'nndsvd', 'random' or a pair of arrays (usages, loadings), not "
            f"{init if isinstance(init, str) else type(init).__name__!r}."
        )
    usages, loadings = (np.asarray(side, dtype=np.float64) for side in init)
    genes = given.genes if loadings.shape[:1] == given.genes.shape else given.genes[given.chosen]
    if usages.shape != (len(given.cells), rank) or loadings.shape != (len(genes), rank):
        raise ValueError(
            f"`init` must hold usages of shape {(len(given.cells), rank)} (cells x components) and "
            f"loadings of shape {(len(genes), rank)} (genes x components), not {usages.shape} and "
            f"{loadings.shape}."
        )
    if not all(np.isfinite(side).all() and side.min() >= 0 for side in (usages, loadings)):
        raise ValueError("`init` has negative, NaN or infinite values. Replace them with zeros.")
    scales = 1 if given.scales is None else given.scales
    return usages[given.sampled].T, loadings[genes].T / scales
