"""Gene selection on raw counts."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._adata.arguments import check_integer
from .._adata.counts import scan_counts
from .._adata.design import as_names, read_groups
from .._adata.results import Result, check_free, name_slots, write_results
from .._adata.stream import choose_genes, open_source
from .._core.blocks import as_sparse
from .._core.gene_deviance import constant_share_deviance, deviance_ratios


def deviant_genes(
    adata: AnnData,
    n_top_genes: int = 2000,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    batch_key: str | Sequence[str] | None = None,
    subset: bool = False,
    check_values: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Select the genes that depart most from a constant share of each cell's counts.

    This is the deviance of Townes et al. (2019) in its Poisson form, compared among genes of
    similar abundance. It needs no normalisation, and considers all genes, whatever
    `highly_variable` held before.

    Parameters
    ----------
    adata
        Cells x genes, with raw counts. It may be backed or lazy.
    n_top_genes
        How many genes to select. Genes with no counts are never selected.
    layer
        The layer with the counts, if they aren't in `X`.
    use_raw
        Read `adata.raw` instead. Its genes are matched to adata's by name, and any others count
        only towards library sizes.
    batch_key
        One or several columns of `obs`. Each batch gets its own shares, so differences between
        batches don't count.
    subset
        Drop the other genes. Later calls then take library sizes from the selected genes alone,
        unless they are given a `size_factor_key`.
    check_values
        Refuse values that look normalised or log-transformed.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    The copy, if one was asked for. These slots are written:

    `var["highly_variable"]`
        Whether the gene is selected.
    `var["deviance"]`
        Its deviance.
    `var["deviance_ratio"]`
        That over the typical deviance at its abundance. Genes are selected by this.
    `uns["deviant_genes"]`
        `params`.
    """
    n_top_genes = check_integer("n_top_genes", n_top_genes, least=1)
    slots = name_slots("deviant_genes", None)
    source, everything = choose_genes(
        adata, open_source(adata, layer, use_raw=use_raw, copy=copy), None
    )
    check_free(adata, slots)
    if subset and adata.isbacked:
        raise ValueError("Genes can't be dropped from a backed AnnData. Pass `subset=False`.")
    batches = read_groups(adata, *as_names("batch_key", batch_key))
    found = scan_counts(
        adata, source, everything, np.zeros(adata.n_obs, bool), check_values=check_values
    )
    expressed = np.flatnonzero(found.gene_totals)
    if not len(expressed):
        raise ValueError(f"{source.slot} holds only zeros. Pass the `layer` that has the counts.")

    blocks = ((as_sparse(block), batches[rows]) for rows, block in source.blocks())
    deviance = constant_share_deviance(blocks, batches.max() + 1, len(source.names))[: adata.n_vars]
    ratios = np.zeros(adata.n_vars)
    ratios[expressed] = deviance_ratios(deviance[expressed], found.gene_totals[expressed])
    selected = np.zeros(adata.n_vars, dtype=bool)
    selected[expressed[np.argsort(-ratios[expressed], kind="stable")[:n_top_genes]]] = True
    result = Result(
        slots,
        uns={
            "params": {
                "n_top_genes": n_top_genes,
                "layer": layer,
                "use_raw": bool(use_raw),
                "batch_key": batch_key,
            }
        },
        var={"highly_variable": selected, "deviance": deviance, "deviance_ratio": ratios},
    )
    copied = write_results(adata, result, copy=copy)
    if subset:
        # AnnData has no public way to drop genes in place.
        (adata if copied is None else copied)._inplace_subset_var(selected)
    return copied
