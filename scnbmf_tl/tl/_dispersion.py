"""The dispersion estimator on its own."""

import numpy as np
from anndata import AnnData

from .._adata.arguments import check_choice
from .._adata.counts import read_counts
from .._adata.design import read_groups
from .._adata.inputs import Default, MaskVar
from .._adata.results import Result, check_free, name_slots, spread, write_results
from .._adata.stream import MAX_CELLS, choose_sample, open_source
from .._core.nb.dispersion import METHODS, Method, estimate_dispersion
from .._messages import column_of


def dispersion(
    adata: AnnData,
    *,
    method: Method = "ql",
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = Default.HIGHLY_VARIABLE,
    size_factor_key: str | None = None,
    check_values: bool = True,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate each gene's negative binomial dispersion, in the style of edgeR.

    A dispersion φ means that variance = mean + φ x mean². None is estimated below 0.01. Of
    more than 100,000 cells, that many are taken at random.

    Parameters
    ----------
    adata
        Cells x genes, with raw counts. It may be backed or lazy.
    method
        `"ql"` shrinks each gene's quasi-likelihood variance towards the trend, and is steady for
        rare genes. `"tagwise"` is edgeR's weighted likelihood estimate. `"trended"` depends only
        on a gene's abundance, and `"common"` is one value for all genes.
    groupby
        A column of `obs` with at most 2,000 groups, such as cell types. Differences between them
        don't count as noise.
    layer
        The layer with the counts, if they aren't in `X`.
    use_raw
        Read `adata.raw` instead. Its genes are matched to adata's by name, and any others count
        only towards library sizes.
    mask_var
        The genes to use: a column of `var`, a boolean array, or None for all. By default
        `var["highly_variable"]`, if there is one.
    size_factor_key
        A column of `obs` in proportion to each cell's depth. By default, its total over all genes.
    check_values
        Refuse values that look normalised or log-transformed.
    key_added
        Replaces `nb_dispersion` in the slots below.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    The copy, if one was asked for. Genes that weren't used get zeros in these slots:

    `var["nb_dispersion"]`
        The dispersion.
    `var["nb_dispersion_trend"]`
        The typical dispersion at the gene's abundance.
    `var["nb_dispersion_mean"]`
        The mean count.
    `var["nb_dispersion_used"]`
        Whether the gene was chosen and has counts.
    `uns["nb_dispersion"]`
        `params`, the `common` dispersion, and `prior_df`, the strength of the shrinkage.
    """
    check_choice("method", method, METHODS)
    slots = name_slots("dispersion", "nb_dispersion" if key_added is None else key_added)
    source = open_source(adata, layer, use_raw=use_raw, copy=copy)
    check_free(adata, slots)
    groups = None if groupby is None else read_groups(adata, groupby)
    if groups is not None and np.bincount(groups).max() == 1:
        raise ValueError(
            column_of("obs", groupby)
            + " puts every cell in a group of its own, which leaves no variation to measure. Pass "
            "a column of categories as `groupby`."
        )
    counts = read_counts(
        adata,
        source,
        mask_var=mask_var,
        size_factor_key=size_factor_key,
        check_values=check_values,
        wanted=choose_sample(adata.n_obs, MAX_CELLS, seed=0),
    )
    found = estimate_dispersion(
        counts.matrix,
        counts.library_sizes[counts.sampled],
        method=method,
        groups=None if groups is None else groups[counts.sampled],
    )
    params = {
        "method": method,
        "groupby": groupby,
        "layer": layer,
        "use_raw": bool(use_raw),
        "size_factor_key": size_factor_key,
    }
    result = Result(
        slots,
        uns={"params": params, "common": found.common, "prior_df": found.prior_df},
        var={
            slots.key: spread(found.values, counts.genes),
            slots.column("trend"): spread(found.trend, counts.genes),
            slots.column("mean"): counts.means * counts.genes,
            slots.column("used"): counts.genes,
        },
    )
    return write_results(adata, result, copy=copy)
