"""Held-out errors of NMF at several ranks, each fit starting from the one above it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import kl_div

from ..blocks import Matrix, totals
from ..held_out import gene_folds
from ..sharding import Devices
from .prepared import prepare_matrix
from .programmes import restart_stability
from .projection import BACKGROUND, FixedLoadings, project_cells
from .restarts import NMFSettings, Run, solve_runs
from .starts import Start
from .updates import TINY, Loss

# A fit that starts from its neighbour's optimum needn't creep along as far as the first.
_WARM_TOLERANCE = 5
_MOST_CELLS_FOR_STABILITY = 2000
_STABLE = 0.9


def held_out_errors(
    train: Matrix,
    test: Matrix,
    ranks: Sequence[int],
    settings: NMFSettings,
    device: Devices,
    advance: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return ranks x test cells errors, the mean profile's, and whether all fits converged."""
    loss, mean_profile = settings.rules.loss, totals(train, axis=0)[:, None]
    folds = list(gene_folds(train.shape[1], np.random.default_rng(settings.seed)))
    runs = list(_descend(train, ranks, settings, device, advance))[::-1]
    errors = np.zeros((len(ranks) + 1, test.shape[0]))
    for shown, hidden in folds:
        visible, truth = test[:, shown], test[:, hidden]
        truth = truth if isinstance(truth, np.ndarray) else truth.toarray()
        for row, profiles in zip(errors, [mean_profile, *(r.loadings for r in runs)], strict=True):
            usages = project_cells(
                visible, FixedLoadings(profiles[shown], loss), scores=False
            ).usages
            depths = usages @ profiles.sum(axis=0) / mean_profile.sum()
            row += _error(loss, truth, usages @ profiles[hidden].T, depths, mean_profile[hidden])
    return errors[1:], errors[0], all(run.converged for run in runs)


def rank_stability(
    matrix: Matrix, ranks: Sequence[int], n_runs: int, settings: NMFSettings, device: Devices
) -> np.ndarray:
    """Return, as ranks x 2, how well restarts agree on factors, and how many they all find."""
    rows = np.random.default_rng(settings.seed).permutation(matrix.shape[0])
    matrix = matrix[np.sort(rows[: max(_MOST_CELLS_FOR_STABILITY, ranks[-1])])]
    matrix = matrix[:, totals(matrix, axis=0) > 0]
    loss, rough = settings.rules.loss, settings._replace(tol=_WARM_TOLERANCE * settings.tol)
    with prepare_matrix(matrix, ranks[-1], n_runs, loss, device) as prepared:
        pools = ([run.loadings.T for run in solve_runs(prepared, rough, k, n_runs)] for k in ranks)
        scores = [restart_stability(np.array(pool), loss) for pool in pools]
    return np.array([(each.mean(), (each > _STABLE).sum() / n_runs) for each in scores])


def _error(
    loss: Loss, truth: np.ndarray, fitted: np.ndarray, depths: np.ndarray, mean_profile: np.ndarray
) -> np.ndarray:
    if loss == "frobenius":
        return np.square(truth - fitted, dtype=np.float64).sum(axis=1) / 2
    background = np.outer(np.maximum(depths, TINY), BACKGROUND * mean_profile)
    return kl_div(truth, (1 - BACKGROUND) * fitted + background).sum(axis=1)


def _descend(
    matrix: Matrix,
    ranks: Sequence[int],
    settings: NMFSettings,
    device: Devices,
    advance: Callable[[int], object],
) -> Iterator[Run]:
    """Fit the ranks from the largest down."""
    with prepare_matrix(matrix, ranks[-1], 1, settings.rules.loss, device) as prepared:
        run = next(solve_runs(prepared, settings, ranks[-1], 1, "nndsvd"))
        warm = settings._replace(tol=_WARM_TOLERANCE * settings.tol)
        for rank in ranks[::-1]:
            if rank < ranks[-1]:
                run = next(solve_runs(prepared, warm, rank, 1, _merged(run, rank)))
            if not np.isfinite(run.loss):
                raise FloatingPointError(
                    f"The fit at rank {rank} overflowed. Narrow the range of the values, as "
                    "`sc.pp.log1p` does."
                )
            advance(1)
            yield run


def _merged(run: Run, rank: int) -> Start:
    """Join pairs of factors until `rank` are left, each time the pair whose loss is least felt."""
    usages, loadings = run.usages.T.astype(np.float64), run.loadings.T.astype(np.float64)
    while len(usages) > rank:
        first, second = np.triu_indices(len(usages), 1)
        pairs = np.column_stack([first, second])
        cells, genes = (
            (side @ side.T)[pairs[:, :, None], pairs[:, None]] for side in (usages, loadings)
        )
        # The squared singular values of a pair's product; joining it loses the smaller.
        kept, dropped = pairs[np.linalg.eigvals(cells @ genes).real.min(axis=1).argmin()]
        amounts = usages[[kept, dropped]].sum(axis=1) + TINY
        loadings[kept] = amounts @ loadings[[kept, dropped]] / amounts.sum()
        usages[kept] += usages[dropped]
        usages, loadings = np.delete(usages, dropped, 0), np.delete(loadings, dropped, 0)
    return usages, loadings
