"""Sample classification, and the choice of a rank, by the consensus of restarts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.exceptions import ConvergenceWarning

from .._adata.arguments import NMF_MAX_ITER, NMF_TOL, check_choice, check_integer, check_number
from .._adata.feedback import progress_bar, warn
from .._adata.inputs import Default, MaskVar
from .._adata.nmf_inputs import NMFInput, describe_settings, read_nmf_input, read_settings
from .._adata.nmf_results import (
    check_consensus_size,
    cluster_column,
    fit_result,
    fitted_ranks,
    rank_slots,
)
from .._adata.results import Result, Slots, check_free, name_slots, spread, write_results
from .._adata.stream import open_source
from .._core.nmf.gradients import Gradients, find_gradients
from .._core.nmf.survey import (
    BASELINE_RUNS,
    LEAST_RUNS,
    RankResult,
    Survey,
    beats_baseline,
    permute_genes,
    permute_within_depths,
    suggest_rank,
    survey_ranks,
)
from .._core.nmf.updates import Loss, Solver
from .._core.sharding import Devices, resolve_mesh
from .._messages import Wording

_MEASURES = ("cophenetic", "dispersion", "silhouette", "loss", "residual", "explained_variance")
_REASONS = {
    "no structure": "No structure found: none of the ranks {ranks} gives clusters clearly better "
    "than those of permuted data.",
    "gradient": "The samples form a gradient, not classes: they lie along one curve with no gaps, "
    "and the clusters are cuts through it.",
    "too few runs": f"{{n_runs}} runs can agree by chance. Pass `n_runs` of at least {LEAST_RUNS}, "
    "and 30 or more to be reliable.",
}


def consensus_rank(
    adata: AnnData,
    ranks: Iterable[int] | int = range(2, 6),
    *,
    n_runs: int = 50,
    method: Literal["nmf", "nsnmf"] = "nmf",
    loss: Loss = "kl",
    theta: float | None = None,
    n_permutations: int = 1,
    solver: Solver = "auto",
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    max_iter: int = NMF_MAX_ITER,
    tol: float = NMF_TOL,
    random_state: int = 0,
    device: Devices = None,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Cluster samples by how often random restarts of NMF put them together, at several ranks.

    The method is that of Brunet et al. (2004). A rank beats the baseline, a survey of permuted
    data, if it removes over 1.5 times the share of the loss that the same rank removes there,
    and its cophenetic coefficient is at most 0.01 below the baseline's. Of such ranks whose
    every factor has a cluster, the largest within 0.01 of their highest coefficient is suggested.
    If there is none, or the samples form a gradient with no gaps, a warning says so instead.

    Parameters
    ----------
    adata
        Samples x genes, without negative values; at most 10,000 samples.
    ranks
        The numbers of clusters to try, each at least 2.
    n_runs
        The restarts at each rank, at least 2, and 6 for a suggestion. All start at random.
    method
        "nmf" or "nsnmf".
    theta
        For "nsnmf" only; 0.5 by default.
    n_permutations
        How many permuted copies make the baseline, each with up to 10 restarts a rank. With 0 the
        suggestion rests on the cophenetic coefficient alone, and noise can get one too.
    loss, solver, layer, use_raw, mask_var, max_iter, tol, random_state, device, progress, copy
        As in `tl.nmf`.
    key_added
        Replaces "consensus_rank" in every slot.

    Returns
    -------
    None, or the copy. These slots are written, here for rank 3:

    `uns["consensus_rank"]`
        `params`; the `verdict`, which is "classes", "gradient", "no structure" or "too few runs";
        for classes the `suggested_rank`; and `summary`, a table by rank:
        `cophenetic`, `dispersion`, `silhouette`, the best run's `loss`, `residual`,
        `explained_variance` and `gain`, `baseline_cophenetic`, `baseline_gain`, `beats_baseline`,
        `n_clusters`, `n_converged`, and `status` ("ok", "one cluster" or "failed").
    `obs["consensus_rank_k3"]`
        Each sample's consensus cluster, numbered like the best fit's factors.
    `obs["consensus_rank_k3_confidence"]`
        Its mean consensus with the rest of its cluster.
    `obs["consensus_rank_k3_order"]`
        Its place in the average-linkage order.
    `obsm["consensus_rank_k3_runs"]`
        Its label in each run, from which `get.consensus_matrix` builds the matrix.
    The slots of `tl.nmf(key_added="consensus_rank_k3")`
        The best run, as an ordinary fit.
    """
    slots, target = name_slots("consensus_rank", key_added), resolve_mesh(device)
    theta = _read_theta(method, theta)
    settings = read_settings(
        loss=loss, solver=solver, theta=theta, max_iter=max_iter, tol=tol, random_state=random_state
    )
    if check_integer("n_runs", n_runs, least=1) < 2:
        raise ValueError(
            "A consensus needs `n_runs` of at least 2, and 30 or more to be reliable: one run "
            "always agrees with itself, whatever the data. For a single fit use "
            + Wording("`tl.nmf`", "`scnbmf nmf`")
            + "."
        )
    n_permutations = check_integer("n_permutations", n_permutations, least=0)
    source = open_source(adata, layer, use_raw=use_raw, copy=copy)
    check_consensus_size(adata.n_obs)
    given = read_nmf_input(adata, source, mask_var=mask_var)
    ranks = _read_ranks(ranks, *given.matrix.shape)
    kinds = method, "consensus_at_rank"
    check_free(adata, slots, *(rank_slots(slots.key, kind, k) for kind in kinds for k in ranks))

    n_runs, baseline_runs = int(n_runs), min(int(n_runs), BASELINE_RUNS)
    total = len(ranks) * (n_runs + n_permutations * baseline_runs)
    rng = np.random.default_rng(settings.seed)
    gradients = find_gradients(given.matrix, np.random.default_rng([settings.seed, 1]))
    permute = permute_within_depths if gradients.follows_depth else permute_genes
    with progress_bar("consensus_rank", progress, unit=" runs", total=total) as advance:
        shared: dict[str, Any] = {"device": target, "on_run": advance, "batch_runs": n_runs}
        survey = survey_ranks(given.matrix, settings, ranks, n_runs, **shared)
        baselines = [
            survey_ranks(permute(given.matrix, rng), settings, ranks, baseline_runs, **shared)
            for _ in range(n_permutations)
        ]

    summary = _summary(ranks, survey, baselines)
    eligible = summary["beats_baseline"] & (summary["n_clusters"] == summary.index)
    verdict = "classes" if eligible.any() else "no structure"
    if n_runs < LEAST_RUNS:
        verdict = "too few runs"
    elif gradients.is_all:
        verdict = "gradient"
    suggested = suggest_rank(ranks, survey.cophenetic, eligible.to_numpy() & (verdict == "classes"))
    _report(summary, verdict, gradients, n_runs, settings.max_iter)
    params = describe_settings(settings, layer, use_raw) | {"n_runs": n_runs}
    uns = {
        "params": params | {"method": method, "ranks": ranks, "n_permutations": n_permutations},
        "summary": summary,
        "suggested_rank": suggested,
        "verdict": verdict,
    }
    params |= {"init": "random", "combine": "best", "scale_genes": False}
    results = _results(slots, given, survey, method, params, uns)
    stale = _stale_fits(adata, slots.key, kept=[result.slots.key for result in results])
    written = write_results(adata, *results, *stale, copy=copy)
    for result in stale:
        del (adata if written is None else written).uns[result.slots.key]
    return written


def _read_theta(method: str, theta: float | None) -> float | None:
    check_choice("method", method, ("nmf", "nsnmf"))
    if method == "nsnmf":
        return 0.5 if theta is None else check_number("theta", theta, most=1)
    if theta is not None:
        raise ValueError("`theta` belongs to nsNMF. Pass `method='nsnmf'`, or leave `theta` out.")
    return None


def _read_ranks(ranks: Iterable[int] | int, n_samples: int, n_genes: int) -> list[int]:
    listed = ranks if isinstance(ranks, Iterable) else [ranks]
    checked = sorted({check_integer("ranks", rank, least=2) for rank in listed})
    most = min(n_samples - 1, n_genes)
    if not checked or checked[-1] > most:
        raise ValueError(
            f"`ranks` must hold numbers from 2 to {most} for the {n_samples} samples x {n_genes} "
            f"genes in use, not {checked}."
        )
    return checked


def _summary(ranks: Sequence[int], survey: Survey, baselines: Sequence[Survey]) -> pd.DataFrame:
    fitted = {rank: _summary_row(result) for rank, result in survey.results.items()}
    failed = dict.fromkeys(_MEASURES, np.nan) | {"n_clusters": 0, "n_converged": 0}
    summary = pd.DataFrame(
        [fitted.get(rank, failed) for rank in ranks], pd.Index(ranks, name="rank")
    )
    summary["gain"] = survey.gain
    for name in ("cophenetic", "gain"):
        copies = pd.DataFrame([getattr(copy, name) for copy in baselines], columns=summary.index)
        summary[f"baseline_{name}"] = copies.astype(float).mean()
    summary["beats_baseline"] = beats_baseline(
        survey, summary["baseline_cophenetic"].to_numpy(), summary["baseline_gain"].to_numpy()
    )
    flaws = [summary["loss"].isna(), summary["n_clusters"] == 1]
    summary["status"] = pd.Categorical(np.select(flaws, ["failed", "one cluster"], "ok"))
    return summary


def _summary_row(result: RankResult) -> dict[str, float]:
    fit, _, consensus = result
    agreement = consensus.tree.cophenetic, consensus.dispersion, consensus.silhouette
    measures = *agreement, fit.best.loss, fit.residual, fit.explained_variance
    return dict(zip(_MEASURES, measures, strict=True)) | {
        "n_clusters": len(np.unique(consensus.clusters)),
        "n_converged": int(fit.run_converged.sum()),
    }


def _report(
    summary: pd.DataFrame, verdict: str, gradients: Gradients, n_runs: int, max_iter: int
) -> None:
    marked = summary["status"][summary["status"] != "ok"].to_dict()
    if marked:
        warn(f"These ranks gave no usable consensus, and can't be suggested: {marked}.")
    cut_short = (n_runs - summary["n_converged"])[summary["status"] != "failed"].sum()
    if cut_short:
        warn(
            f"{cut_short} runs reached `max_iter={max_iter}` before the loss settled, which lowers "
            "the consensus. Raise `max_iter` or `tol`.",
            ConvergenceWarning,
        )
    if verdict != "classes":
        reason = _REASONS[verdict].format(ranks=summary.index.tolist(), n_runs=n_runs)
        if gradients.follows_depth and verdict != "too few runs":
            reason += " Their main difference goes with their totals, as depth does."
        warn(f"{reason} No rank is suggested.")


def _results(
    slots: Slots,
    given: NMFInput,
    survey: Survey,
    method: str,
    params: Mapping[str, Any],
    uns: Mapping[str, Any],
) -> list[Result]:
    fits, obsm = [], {}
    obs: dict[str, Any] = {}
    for rank, (fit, labels, consensus) in survey.results.items():
        of_rank = rank_slots(slots.key, method, rank)
        fits.append(fit_result(of_rank, given, fit, {**params, "n_comps": rank}))
        obs[of_rank.key] = cluster_column(consensus.clusters, given.cells, rank)
        obs[of_rank.column("confidence")] = spread(consensus.confidence, given.cells)
        obs[of_rank.column("order")] = spread(consensus.tree.order.argsort(), given.cells, fill=-1)
        obsm[of_rank.column("runs")] = spread(labels, given.cells, fill=-1)
    return [*fits, Result(slots, uns, obsm=obsm, obs=obs)]


def _stale_fits(adata: AnnData, key: str, kept: Sequence[str]) -> list[Result]:
    """Return empty results, which clear the fits that an earlier survey stored at other ranks."""
    earlier = adata.uns.get(key)
    if not isinstance(earlier, Mapping) or earlier.get("method") != "consensus_rank":
        return []
    fits = (rank_slots(key, earlier["params"]["method"], rank) for rank in fitted_ranks(earlier))
    return [Result(slots, {}) for slots in fits if slots.key not in kept]
