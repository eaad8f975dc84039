"""What every tab starts from, and what each gives back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._adata.genes import GeneSymbols
from ._colorings import Coloring
from ._pictures import Picture


class Study(NamedTuple):
    """The data, as the whole report sees them."""

    adata: AnnData
    unit: str  # what a row is called: "cell" or "sample"
    gene_symbols: GeneSymbols
    genes: pd.Index  # the names to show
    annotations: Sequence[Coloring]
    mapped: np.ndarray  # the positions of the cells that maps show

    def as_annotated(self, coloring: Coloring) -> Coloring:
        """Give groups the colours that they have in the other tabs."""
        same = (each for each in self.annotations if each["name"] == coloring["name"])
        return next((each for each in same if "labels" in each), coloring)


class Tab(NamedTuple):
    """The words that a template writes out, and the `data` that its script draws."""

    key: str
    kind: str  # names the template and the script
    name: str
    found: Sequence[str]  # sentences that say what was found
    trust: Sequence[str]  # sentences that say how far to trust it
    warnings: Sequence[str]
    data: Mapping[str, Any]
    params: Mapping[str, Any]
    pictures: Sequence[Picture] = ()
