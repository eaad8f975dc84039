"""Which genes differ between conditions, in each group of cells, with samples as replicates."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._adata.arguments import check_integer, check_number
from .._adata.comparisons import Plan, find_reference, plan_groups, warn_of_numbered_donors
from .._adata.counts import read_size_factors, scan_counts
from .._adata.design import as_names
from .._adata.differential_results import METHOD, GroupResult, tabulate_results
from .._adata.feedback import progress_bar
from .._adata.inputs import MaskVar
from .._adata.pseudobulk import Keys, assign_cells, refuse_cells_as_samples, sum_cells
from .._adata.results import Result, name_slots, write_results
from .._adata.stream import choose_genes, open_source
from .._core.nb.differential import f_tests, find_expressed, tmm_library_sizes
from .._core.threads import open_threads

# With fewer, neither library sizes nor a trend can be learnt.
_LEAST_GENES = 10


def differential_expression(
    adata: AnnData,
    condition_key: str,
    *,
    sample_key: str | None = None,
    reference: str | float | None = None,
    groupby: str | None = None,
    covariate_keys: str | Sequence[str] | None = None,
    min_cells: int = 10,
    min_count: float = 10,
    layer: str | None = None,
    use_raw: bool = False,
    mask_var: MaskVar = None,
    size_factor_key: str | None = None,
    check_values: bool = True,
    progress: bool | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test each gene for a change between conditions, with samples as the replicates.

    Within each group of cells, counts are summed by sample and normalised by TMM, and each gene
    gets edgeR's quasi-likelihood F-test. A comparison that has no replicates or is confounded is
    skipped with a warning, and the others are kept. Cells that lack a value in one of the columns
    are left out. Read the results with `get.differential_expression` and `pl.volcano`.

    Parameters
    ----------
    adata
        Cells (or bulk samples) x genes, with raw counts. It may be backed or lazy.
    condition_key
        The column of `obs` to test: at most 50 categories, or numbers such as a dose.
    sample_key
        The column of `obs` that names each cell's replicate, such as a donor or an animal. Samples
        that are in several conditions are paired. If None, each row is a bulk sample.
    reference
        The condition that each of the others is compared with. Leave it out to test the slope of a
        numeric condition; with it, numbers are categories.
    groupby
        A column of `obs`, such as cell types. Each group is tested on its own.
    covariate_keys
        Columns of `obs` to adjust for, with one value for each sample. Numbers are fitted as
        slopes, and anything else as categories.
    min_cells
        A sample with fewer cells than this in a group and condition is left out of that group.
    min_count
        Genes are tested if they have this count, at the median depth, in about as many samples as
        the smallest condition has, or in two if samples are paired.
    layer
        The layer with the counts, if they aren't in `X`.
    use_raw
        Read `adata.raw` instead, and test all its genes.
    mask_var
        The genes to report: a column of `var` or a boolean array. By default all, whatever
        `highly_variable` says. The others still inform library sizes and dispersions.
    size_factor_key
        A column of `obs` in proportion to each cell's depth. Its sums replace TMM's library sizes,
        which assume that most genes don't change.
    check_values
        Refuse values that look normalised or log-transformed, and cells given as samples.
    progress
        Show a bar. By default it appears after three seconds.
    key_added
        Replaces `differential_expression` in the slots below.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    The copy, if one was asked for. `uns["differential_expression"]` holds `params` and tables:

    `"genes"`
        A row for each tested gene of each comparison, as `get.differential_expression` describes.
    `"comparisons"`
        A row for each `group` and `condition`, with the `reference`, the model's `formula`,
        `n_samples`, `n_genes`, `common_dispersion`, `prior_df`, and the reason if it was `skipped`.
    `"samples"`
        A row for each `group`, `sample` and `condition`, with its `n_cells`, whether it was `used`,
        and its normalised `library_size`.
    """
    keys = Keys(condition_key, sample_key, groupby, as_names("covariate_keys", covariate_keys))
    min_cells = check_integer("min_cells", min_cells, least=1)
    min_count = check_number("min_count", min_count)
    slots = name_slots(METHOD, key_added)
    source = open_source(adata, layer, use_raw=use_raw, copy=copy)
    source, chosen = choose_genes(adata, source, mask_var)
    pseudobulks = assign_cells(adata, keys, has_reference=reference is not None)
    baseline = find_reference(pseudobulks, reference, condition_key)
    least_cells = 1 if sample_key is None else min_cells
    if check_values and least_cells == 1:
        refuse_cells_as_samples(source, pseudobulks)
    warn_of_numbered_donors(pseudobulks)
    plans = plan_groups(pseudobulks, keys, baseline, least_cells)
    if size_factor_key is not None:
        read_size_factors(adata, size_factor_key, np.zeros(adata.n_obs, bool))  # before the pass

    scan = scan_counts(
        adata, source, chosen, np.zeros(adata.n_obs, bool), check_values=check_values
    )
    if (is_empty := (scan.cell_totals == 0) & (pseudobulks.of_cells >= 0)).any():
        pseudobulks = pseudobulks.without(is_empty)
        plans = plan_groups(pseudobulks, keys, baseline, least_cells)
    given_sizes = None
    if size_factor_key is not None:
        factors = read_size_factors(adata, size_factor_key, pseudobulks.of_cells >= 0)
        given_sizes = pseudobulks.total(factors)
    testable = [plan for plan in plans if plan.hypotheses]
    sums = sum_cells(source, pseudobulks, [plan.rows for plan in testable])

    def test(plan: Plan, counts: np.ndarray) -> GroupResult | None:
        sizes = None if given_sizes is None else given_sizes[plan.rows]
        return _test_group(plan, counts, sizes, min_count)

    results = {}
    bar = progress_bar(METHOD, progress, unit="group", total=len(testable))
    with bar as advance, open_threads() as (pool, _):
        for plan, result in zip(testable, pool.map(test, testable, sums), strict=True):
            results[plan.group] = result
            advance(1)
    params = {
        "condition_key": condition_key,
        "sample_key": sample_key,
        "reference": baseline,
        "groupby": groupby,
        "covariate_keys": keys.covariates,
        "min_cells": min_cells,
        "min_count": min_count,
        "layer": layer,
        "use_raw": bool(use_raw),
        "size_factor_key": size_factor_key,
    }
    # Genes that only `raw` has come after adata's, and a mask can't choose them.
    reported = np.append(chosen, np.full(len(source.names) - adata.n_vars, mask_var is None))
    tables = tabulate_results(plans, results, pseudobulks, source.names, reported)
    return write_results(adata, Result(slots, uns={"params": params, **tables}), copy=copy)


def _test_group(
    plan: Plan, counts: np.ndarray, size_factors: np.ndarray | None, min_count: float
) -> GroupResult | None:
    """Filter, normalise and test. Return None if too few genes are expressed."""
    genes = np.flatnonzero(find_expressed(counts, plan.model, min_count))
    if len(genes) < _LEAST_GENES:
        return None
    counts = counts.take(genes, axis=1)
    if size_factors is None:
        library_sizes = tmm_library_sizes(counts)
    else:
        library_sizes = size_factors * (counts.sum() / size_factors.sum())
    tests = f_tests(counts, library_sizes, plan.model, list(plan.hypotheses.values()))
    return GroupResult(genes, library_sizes, tests)
