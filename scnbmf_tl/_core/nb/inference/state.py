"""What a fit holds fixed, and what it changes."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...device_blocks import Blocks
from ..dispersion import Method
from ..model.elbo import Penalty
from ..model.family import Family
from ..model.predictor import Design
from ..model.priors import Priors
from .cells import BlockDesign
from .dispersions import SaturatedSpline


class Job(NamedTuple):
    """What stays the same throughout a stage of a fit."""

    counts: sparse.csr_array
    design: Design
    batch_effects: np.ndarray  # levels x genes
    blocks: Blocks
    block_designs: list[BlockDesign]
    saturated: SaturatedSpline
    abundance: np.ndarray  # the covariate of the dispersions' trend
    refit: Method | None  # how dispersions are re-estimated, if they are
    penalty: Penalty


class Estimate(NamedTuple):
    """The posterior means, with the family and the priors under which they are judged."""

    cell_side: list[Any]  # rows x columns for each block, on the devices
    gene_side: np.ndarray  # rows x genes
    gene_variances: np.ndarray  # of its posterior
    family: Family
    trend: np.ndarray  # of the dispersions
    priors: Priors
