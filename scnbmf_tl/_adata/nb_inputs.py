"""The way in for the count model: from an AnnData to validated arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.nb.model.predictor import Design
from .counts import Counts, read_counts
from .design import check_independent, choose_cells, encode, find_terms, read_gene_covariates
from .inputs import MaskVar
from .stream import Source


class NBInput(NamedTuple):
    """All that a fit reads. Nothing after this looks at the AnnData."""

    counts: Counts
    terms: pd.DataFrame  # what each of the design's columns and levels is
    design: Design  # of all cells
    gene_covariates: np.ndarray  # of the used genes


def read_nb_input(
    adata: AnnData, source: Source, mask_var: MaskVar, params: Mapping[str, Any]
) -> NBInput:
    """Read and check the counts and the columns that `params` name."""
    counts = read_counts(
        adata,
        source,
        mask_var=mask_var,
        size_factor_key=params["size_factor_key"],
        check_values=params["check_values"],
        wanted=choose_cells(adata, params),
    )
    terms = find_terms(adata, params, counts.cells)
    design = encode(adata, terms, counts.library_sizes * counts.cells)
    check_independent(design.of_cells(counts.sampled), terms, params)
    keys = params.get("gene_covariate_keys", [])
    return NBInput(counts, terms, design, read_gene_covariates(adata, keys, counts.genes))
