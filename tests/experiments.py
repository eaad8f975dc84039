"""Simulated cells of donors in conditions, for the tests of differential expression."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

N_GENES = 200
RESPONDERS = [f"gene{gene}" for gene in range(20)]
OPTIONS = {"sample_key": "donor", "reference": "control", "groupby": "type"}


def experiment(samples=None, n_cells=12, seed=0):
    """Cells of types A and B in each (donor, condition). Treatment quadruples A's `RESPONDERS`."""
    rng = np.random.default_rng(seed)
    samples = samples or [(donor, level) for donor in "uvwx" for level in ("control", "treated")]
    samples = pd.DataFrame(samples, columns=["donor", "condition"])
    obs = samples.reset_index(names="sample").merge(pd.Series(["A", "B"], name="type"), "cross")
    donors = pd.factorize(obs["donor"])[0]
    means = rng.lognormal(1, 0.7, N_GENES) * rng.lognormal(0, 0.15, (len(obs), N_GENES))
    means *= rng.lognormal(0, 0.3, (donors.max() + 1, N_GENES))[donors]
    means[(obs["type"] == "A") & (obs["condition"] == "treated"), : len(RESPONDERS)] *= 4
    rows = rng.permutation(obs.index.repeat(n_cells))
    counts = rng.poisson(means[rows] * rng.lognormal(0, 0.3, (len(rows), 1)))
    return AnnData(
        sparse.csr_matrix(counts.astype(np.float32)),
        obs=obs.iloc[rows].set_axis([f"cell{cell}" for cell in range(len(rows))]),
        var=pd.DataFrame(index=[f"gene{gene}" for gene in range(N_GENES)]),
    )
