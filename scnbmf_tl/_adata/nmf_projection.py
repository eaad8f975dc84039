"""Placing new cells in a stored non-negative fit."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from anndata import AnnData

from .._core.blocks import Matrix
from .._core.nmf.projection import Frozen, Placed, freeze, project_cells
from .._core.nmf.scores import winners
from .feedback import progress_bar
from .inputs import is_in_memory, read_column
from .nmf_results import cluster_column, labelling_factors
from .results import Result, Slots
from .stream import Source, cut

_INHERITED = "params", "smoothing", "best_run", "factor_run", "factor_stability"


def project_nmf(
    reference: AnnData,
    key: str,
    matrix: Matrix | Iterable[Matrix],
    genes: np.ndarray,
    *,
    slots: Slots | None = None,
) -> Result:
    """Return the query's usages, and its `cluster`, `misfit` and `used` columns of `obs`.

    `matrix` is finite and non-negative: query cells x the reference's used genes that the query
    has, whole or in row blocks. `genes` are their positions among all of the reference's. Only
    `var`, `varm` and `uns` of the reference are read, and the CPU does the work. `slots` default
    to the reference's own.
    """
    entry = reference.uns[key]
    params, stored = entry["params"], Slots(entry["method"], key, str(entry["slots"]["obsm"][0]))
    slots, rank = slots or stored, int(params["n_comps"])
    loadings, scales = np.asarray(reference.varm[key])[genes], None
    if params["scale_genes"]:
        scales = read_column(reference, "var", stored.column("scale")).to_numpy()[genes]
        loadings = loadings / scales[:, None]
    frozen = freeze(loadings, entry.get("smoothing"), params["loss"], scales, rank)
    blocks = [matrix] if is_in_memory(matrix) else matrix
    placed = _join(project_cells(block, frozen) for block in blocks)
    leading = placed.usages[:, labelling_factors(entry)]
    obs = {
        slots.column("cluster"): cluster_column(winners(leading)[placed.used], placed.used, rank),
        slots.column("misfit"): placed.misfit,
        slots.column("used"): placed.used,
    }
    uns = {name: entry[name] for name in _INHERITED if name in entry}
    return Result(slots, uns, obsm={slots.factors: placed.usages}, obs=obs)


def place_cells(source: Source, genes: np.ndarray, frozen: Frozen, progress: bool | None) -> Placed:
    """Project all cells of a scanned source by its masked genes. Hosts share the blocks."""
    parts = []
    n_cells = source.bounds[-1] - source.bounds[0]
    with progress_bar("placing cells", progress, unit=" cells", total=n_cells) as advance:
        for _, block in source.blocks():
            parts.append(project_cells(cut(block, None, genes), frozen))
            advance(block.shape[0])
    return _join(chain(*source.hosts.gather(parts)))


def _join(parts: Iterable[Placed]) -> Placed:
    return Placed(*map(np.concatenate, zip(*parts, strict=True)))
