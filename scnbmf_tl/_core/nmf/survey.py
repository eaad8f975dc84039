"""A survey of ranks by consensus, its permuted baseline, and the rule that suggests a rank."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..blocks import Matrix, totals
from ..sharding import Devices
from .consensus import Consensus, summarise_consensus
from .fit import Factorization, combine_runs
from .prepared import prepare_matrix
from .restarts import NMFSettings, Run, solve_runs

BASELINE_RUNS = 10
# Fewer runs agree by chance too often for their consensus to suggest a rank.
LEAST_RUNS = 6
GAIN_MARGIN = 1.5  # on simulated data, ranks that only fit noise reached about this ratio
COPHENETIC_SLACK = 0.01
# Differences below this share of the matrix's size are rounding.
_EXACT_FIT = 1e-5
_LEAST_IN_STRATUM, _MOST_STRATA = 5, 20


class RankResult(NamedTuple):
    """All restarts at one rank."""

    fit: Factorization
    labels: np.ndarray  # samples x runs
    consensus: Consensus


class Survey(NamedTuple):
    """Several ranks on one matrix. The arrays follow the ranks, with NaN where one failed."""

    results: dict[int, RankResult]
    cophenetic: np.ndarray
    gain: np.ndarray  # the share of the loss that a rank removes from the rank surveyed before it


def survey_ranks(
    matrix: Matrix,
    settings: NMFSettings,
    ranks: Sequence[int],
    n_runs: int,
    device: Devices,
    on_run: Callable[[int], object],
    *,
    batch_runs: int,
) -> Survey:
    """Run every rank, in rising order. Surveys of equal `batch_runs` share compiled programs."""
    results: dict[int, RankResult] = {}
    cophenetic, gain = np.full((2, len(ranks)), np.nan)

    def labelled(runs: Iterator[Run], labels: np.ndarray) -> Iterator[Run]:
        for index, run in enumerate(runs):
            labels[:, index] = run.usages.argmax(axis=1)
            on_run(1)
            yield run

    loss = settings.rules.loss
    with prepare_matrix(matrix, max(ranks), batch_runs, loss, device) as prepared:
        previous = next(solve_runs(prepared, settings, 1, 1)).loss
        rounding = prepared.in_own_units(loss, _EXACT_FIT * prepared.size(loss))
        for position, rank in enumerate(ranks):
            labels = np.empty((matrix.shape[0], n_runs), dtype=np.int16)
            runs = labelled(solve_runs(prepared, settings, rank, n_runs), labels)
            try:
                fit = combine_runs(prepared, runs, settings)
            except FloatingPointError:
                continue
            results[rank] = RankResult(
                fit, labels, summarise_consensus(labels, rank, fit.best_index)
            )
            cophenetic[position] = results[rank].consensus.tree.cophenetic
            gain[position] = 1 - fit.best.loss / previous if previous > rounding else 0
            previous = fit.best.loss
    return Survey(results, cophenetic, gain)


def permute_genes(matrix: Matrix, rng: np.random.Generator) -> Matrix:
    """Shuffle each gene over the samples, which destroys all that genes have in common.

    It is a gene's share of the sample's total that moves, so deep samples stay deep: a baseline
    without their pull would make depth alone look like structure.
    """
    n_samples, depths = matrix.shape[0], totals(matrix, axis=1)
    by_gene = sparse.csc_array(matrix)
    moved_to = np.concatenate(
        [rng.choice(n_samples, count, replace=False) for count in np.diff(by_gene.indptr)]
    )
    # The solver takes no empty sample, so any is handed an entry from a sample that has several.
    empty = np.flatnonzero(np.bincount(moved_to, minlength=n_samples) == 0)
    if len(empty):
        spare = np.delete(np.arange(len(moved_to)), np.unique(moved_to, return_index=True)[1])
        moved_to[rng.choice(spare, len(empty), replace=False)] = empty
    # An outlier mustn't count towards its own sample's depth, or the move would shrink it.
    own_depths = np.maximum(depths[by_gene.indices] - by_gene.data, depths[by_gene.indices] / 2)
    values = (by_gene.data * (depths[moved_to] / own_depths)).astype(np.float32)
    return sparse.csc_array((values, moved_to, by_gene.indptr), shape=matrix.shape).tocsr()


def permute_within_depths(matrix: Matrix, rng: np.random.Generator) -> Matrix:
    """Shuffle each gene among samples of like totals, which keeps all that depth does to it.

    Rescaling can't do that for logarithms, in which depth changes a sample's whole profile.
    """
    by_depth = np.argsort(totals(matrix, axis=1), kind="stable")
    strata = np.array_split(by_depth, min(len(by_depth) // _LEAST_IN_STRATUM, _MOST_STRATA))
    return sparse.vstack([permute_genes(matrix[rows], rng) for rows in strata], format="csr")


def beats_baseline(
    survey: Survey, baseline_cophenetic: np.ndarray, baseline_gain: np.ndarray
) -> np.ndarray:
    """Mark ranks that are as stable as the baseline and remove clearly more of the loss.

    Stability alone can't tell: restarts on pure noise often agree too. A baseline of NaN, which
    stands for none, is always beaten.
    """
    is_less_stable = survey.cophenetic < baseline_cophenetic - COPHENETIC_SLACK
    gains_little = survey.gain <= np.fmax(GAIN_MARGIN * baseline_gain, 0)
    return np.isfinite(survey.cophenetic) & ~is_less_stable & ~gains_little


def suggest_rank(ranks: Sequence[int], cophenetic: np.ndarray, eligible: np.ndarray) -> int | None:
    """Pick the largest eligible rank before the cophenetic coefficient falls from its peak."""
    if not eligible.any():
        return None
    near_peak = eligible & (cophenetic >= cophenetic[eligible].max() - COPHENETIC_SLACK)
    return int(np.asarray(ranks)[near_peak].max())
