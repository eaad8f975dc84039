"""Mapping a query onto a negative binomial reference, and laying out the result."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nb.adaptation import Adaptation, adapt
from .._core.nb.embedding.denoised import sum_unmeasured
from .._core.neighbours import find_neighbours, interpolate
from .._core.sharding import Mesh, local_mesh
from .atlas import read_atlas, read_landmarks
from .design import as_names, level_name, read_complete, terms_table
from .feedback import warn
from .nb_batches import describe_batches, read_correction, warn_of_unlinked
from .nb_projection import MOST_STEPS, place_in_nb
from .nb_query import Query, read_query
from .nb_results import FittedCells, nb_result, read_embedder, read_gene_model, read_terms
from .reference import GeneMatch
from .results import Result, Slots, StoredFit, read_slot, spread
from .stream import Source

# A lone cell is novel if its deviance exceeds the typical cell's by this share.
_MOST_EXCESS_DEVIANCE = 0.6
# What describes the model, and not the cells that it was fitted to.
_INHERITED = (
    "fit_id mean_total mean_size n_fitted_cells deviance_explained loss loss_steps local_correction"
)


def map_to_nb(
    query: AnnData,
    source: Source,
    reference: AnnData,
    fit: StoredFit,
    *,
    match: GeneMatch,
    slots: Slots,
    params: Mapping[str, Any],
    mesh: Mesh,
    progress: bool | None,
) -> Result:
    """Place a query's cells. With `params["adapt"]`, its batches get effects of their own."""
    known_terms = read_terms(fit, own_batches=False)
    obs: dict[str, Any] = {}
    landmarks = read_landmarks(reference, fit) if params["adapt"] else None
    terms = known_terms
    if landmarks is None:
        _warn_of_unknown(query, known_terms)
    else:
        column = slots.column("batch")
        obs[column] = batches = _name_batches(query, params["query_batch_key"], known_terms)
        own = terms_table([(column, name, False, 0.0, 1.0, 1.0) for name in batches.categories])
        terms = terms_table([*known_terms.itertuples(index=False), *own.itertuples(index=False)])
    given = read_query(
        query, source, reference, fit, match=match, terms=terms, extra=obs, params=params, mesh=mesh
    )
    model, design, match = given.model, given.design, given.match
    correction, known_batches = read_correction(fit, design)
    entry = {name: fit.uns.get(name) for name in _INHERITED.split()}
    adaptation = landmarks and adapt(
        given.sample,
        design.of_cells(given.sampled),
        model,
        landmarks=landmarks,
        n_reference_cells=int(fit.uns["n_fitted_cells"]),
        known_correction=correction,
        known_batches=known_batches,
        mesh=local_mesh(mesh),
    )
    if adaptation:
        model.batch_effects[:, design.levels[:, -1]] = adaptation.effects.T
        entry["batches"] = describe_batches(
            terms[-len(own) :],
            design._replace(levels=design.levels[:, -1:] - design.n_levels + len(own)),
            given.cells,
            effects=adaptation.effects,
            matched_shares=adaptation.matched_shares,
            is_linked=adaptation.is_linked,
        )
        warn_of_unlinked(entry["batches"], others="the reference")

    def correct(factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
        if correction:
            factors = factors - correction(factors, known_batches[batches])
        if adaptation and adaptation.correction:
            factors = factors - adaptation.correction(factors, batches)
        return factors

    embedder = read_embedder(reference, fit, match.fitted)
    placed = place_in_nb(
        query,
        source,
        cells=given.cells,
        genes=match.used,
        design=design,
        model=model,
        correct=correct,
        embedder=embedder,
        mesh=mesh,
        progress=progress,
        with_likelihood=True,
    )
    free, embedding = placed.free, placed.embedding
    missing = match.missing(fit)
    if len(missing) and (rest := read_embedder(reference, fit, missing)):
        unmeasured = read_gene_model(reference, fit, missing)
        embedding[given.cells] += sum_unmeasured(
            placed.factors[given.cells], unmeasured, rest.depth, rest.gene_weights
        )
    if embedder and adaptation and adaptation.correction:
        realignment = adaptation.realign(embedding[given.sampled])
        embedding -= realignment(embedding, np.where(given.cells, design.batches, -1))
    if given.fits_depth:
        design = design._replace(library_sizes=design.library_sizes * np.exp(free[:, -1]))
        free, model = free[:, :-1], model.without_free_depth()
    entry |= {
        "terms": terms if len(terms) else None,
        "converged": bool(placed.n_steps.max() < MOST_STEPS),
        "n_iter": int(placed.n_steps.max()),
        "deviance": float(placed.deviance.sum(dtype=np.float64)),
        "log_likelihood": float(placed.log_likelihood.sum(dtype=np.float64)),
    }
    is_shared = match.positions >= 0
    means, trend = (
        read_slot(reference, "var", fit.slots.column(name), 0)
        for name in ("mean", "dispersion_trend")
    )
    result = nb_result(
        slots,
        entry,
        cells=FittedCells(free, design, given.cells),
        factors=placed.factors,
        embedding=embedding,
        model=model,
        embedder=embedder,
        genes=match.used,
        per_gene={
            "mean": spread(means[match.positions[is_shared]], is_shared),
            "dispersion_trend": spread(trend[match.fitted], match.used),
        },
    )
    obs[slots.column("misfit")] = placed.misfit
    if adaptation:
        obs[slots.column("misfit")] = _novelty(adaptation, given, placed.factors, placed.misfit)
    obsm, atlas = dict(result.obsm), read_atlas(reference, fit)
    if atlas.umap is not None:
        places = interpolate(find_neighbours(atlas.embedding, embedding[given.cells]), atlas.umap)
        obsm[f"X_{slots.key}_umap"] = spread(places, given.cells, np.nan)
    return result._replace(obs={**result.obs, **obs}, obsm=obsm)


def _novelty(
    adaptation: Adaptation, given: Query, factors: np.ndarray, misfit: np.ndarray
) -> np.ndarray:
    """Give cells outside the sample the score of the nearest in it, unless their own is worse."""
    novelty, others = np.zeros(len(factors), np.float32), given.cells.copy()
    novelty[given.sampled], others[given.sampled] = adaptation.novelty, False
    if others.any():
        nearest = find_neighbours(factors[given.sampled], factors[others], 1).positions[:, 0]
        novelty[others] = adaptation.novelty[nearest]
    own = (misfit / np.median(misfit[given.cells]) - 1) / _MOST_EXCESS_DEVIANCE
    return np.maximum(novelty, own) * given.cells


def _name_batches(query: AnnData, batch_key: Any, known_terms: pd.DataFrame) -> Any:
    """Name each cell's batch, by the query's own columns and the reference's known levels."""
    parts = [
        read_complete(query, "obs", name).map(level_name).astype(str)
        for name in as_names("batch_key", batch_key)
    ]
    for name, levels in known_terms[~known_terms["continuous"]].groupby("column", observed=True):
        if name in query.obs.columns and name not in as_names("batch_key", batch_key):
            own = read_complete(query, "obs", str(name)).map(level_name).astype(str)
            parts.append(own.where(own.isin(levels["level"]), "query"))
    if not parts:
        return pd.Categorical.from_codes(np.zeros(query.n_obs, np.int8), pd.Index(["query"]))
    return pd.Categorical(reduce(lambda names, part: names + ", " + part, parts))


def _warn_of_unknown(query: AnnData, terms: pd.DataFrame) -> None:
    unknown = [
        name
        for name, own in terms.groupby("column", observed=True)
        if name not in query.obs.columns
        or not (
            own["continuous"].all()
            or set(map(level_name, read_complete(query, "obs", str(name)).unique()))
            <= set(own["level"])
        )
    ]
    if unknown:
        warn(
            f"The query's obs lacks {unknown}, or has batches there that the reference hasn't. "
            "Those cells are taken to be in the reference's average batch."
        )
