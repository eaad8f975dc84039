"""The tab of a negative binomial fit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._adata.design import as_names
from ..._adata.factors import used_cells
from ..._adata.results import StoredFit, read_fit
from .._factors import convergence, deviance_explained
from .._noise import dispersion, zero_fraction
from ._colorings import Coloring, annotation_colorings, renamed
from ._factors import (
    describe_fitting,
    describe_highlights,
    group_means,
    rank_markers,
    warn_if_unconverged,
)
from ._maps import describe_map
from ._packing import pack_signed, rounded
from ._pictures import Picture, draw_picture
from ._study import Study, Tab
from ._words import count, listed, percent

_DIAGNOSTICS = {
    convergence: (
        "Did the fit settle?",
        "The loss measures how badly the model fits. It should have levelled off on the right.",
    ),
    deviance_explained: (
        "How much does each factor explain?",
        "A short bar is no reason to drop a factor: one that marks a small population explains "
        "little of the whole. Judge a factor by its genes and by where it is high.",
    ),
    dispersion: (
        "How noisy is each gene?",
        "Dispersion is the noise beyond that of counting. Genes far above the trend vary in ways "
        "that the factors don't describe.",
    ),
    zero_fraction: (
        "Does the model expect the zeros?",
        "The red points should follow the black ones. Where black lies above red, a gene has more "
        "zeros than the model expects.",
    ),
}


def counts_tab(study: Study, key: str) -> Tab:
    """Describe a result of `tl.nbmf`, or a projection into one."""
    fit = read_fit(study.adata, key, ["nbmf"])
    used, markers = used_cells(study.adata, fit), rank_markers(study, fit)
    centred = fit.factors - fit.factors[used].mean(axis=0)
    standard = np.where(used[:, None], centred / np.maximum(centred[used].std(axis=0), 1e-12), 0)
    clusters = read_clusters(study, fit)
    data = {
        "key": key,
        "word": "factor",
        "signed": True,
        "used": used.astype(np.uint8),
        "clusters": clusters,
        "groups": [group_means(standard, used, each) for each in [*study.annotations, *clusters]],
        "factors": [
            {"ranking": ranking, "loadings": rounded(fit.loadings[ranking, factor])}
            | pack_signed(standard[study.mapped, factor])
            for factor, ranking in enumerate(markers)
        ],
        "map": factor_map(study, fit, used),
    }
    found = [
        f"The model sums up {count(fit.used.sum(), 'gene')} in {count(used.sum(), study.unit)} "
        f"with {count(len(markers), 'factor')}, each a set of genes that rise and fall together.",
        *describe_highlights(study, "factor", markers, standard, used),
    ]
    trust = [*describe_fitting(study, fit.uns, used), *_describe_model(fit.uns)]
    return Tab(
        key=key,
        kind="counts",
        name="Factors",
        found=found,
        trust=trust,
        warnings=warn_if_unconverged(fit.uns),
        data=data,
        params=fit.uns["params"],
        pictures=_draw_diagnostics(study, fit),
    )


def read_clusters(study: Study, fit: StoredFit) -> list[Coloring]:
    """Return the Leiden clusters that the command line stores beside a fit, if there are any."""
    columns = [name for name in [fit.slots.column("cluster")] if name in study.adata.obs]
    colorings = annotation_colorings(study.adata, columns)
    return [renamed(coloring, "cluster", study.annotations) for coloring in colorings]


def factor_map(study: Study, fit: StoredFit, used: np.ndarray) -> dict[str, Any]:
    """Lay out the first two factors, so that there is a map before any UMAP has been computed."""
    second = min(1, fit.factors.shape[1] - 1)
    points = np.where(used[:, None], fit.factors[:, [0, second]], np.nan)
    return describe_map(f"Factors 0 and {second}", points, study.mapped)


def was_corrected(entry: Mapping[str, Any]) -> bool:
    """Tell whether a result with batches moved any. The first release always did."""
    has_own_local = "local_correction" in entry and not entry.get("projected")
    return "batches" not in entry or has_own_local or bool(entry["batches"]["correction"].any())


def _describe_model(entry: Mapping[str, Any]) -> list[str]:
    if entry.get("projected"):
        return []
    batches, covariates = (
        as_names(name, entry["params"].get(name)) for name in ("batch_key", "covariate_keys")
    )
    outcome = "Batches were corrected" if was_corrected(entry) else "No batch effect was found"
    return [
        f"The factors explain {percent(np.sum(entry['deviance_explained']))} of the variation "
        "(deviance) that depth and the genes' means leave. The rest includes the noise of "
        "counting, so sparse data score low even when the fit is good.",
        f"{outcome}, going by {listed(batches)}."
        if batches
        else "No batches were corrected, so a factor may follow a batch.",
        *([f"The model also allows for {listed(covariates)}."] if covariates else []),
    ]


def _draw_diagnostics(study: Study, fit: StoredFit) -> list[Picture]:
    # For a projection, the other plots would describe the reference.
    plots = [zero_fraction] if fit.uns.get("projected") else _DIAGNOSTICS
    return [
        draw_picture(partial(plot, study.adata, fit.slots.key), title=title, caption=caption)
        for plot in plots
        for title, caption in [_DIAGNOSTICS[plot]]
    ]
