"""Simulate three experiments, and save them with edgeR's results as edger_differential.npz.

It needs `Rscript` with edgeR. The committed file is from edgeR 3.40.2.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

N_GENES, N_SAMPLES = 600, 12
rng = np.random.default_rng(0)
DESIGNS = {
    "paired": {"donor": np.repeat(list("uvwxyz"), 2), "condition": np.tile(["a", "b"], 6)},
    "levels": {
        "batch": np.array(list("pqrppqrqpqrr")),
        "age": rng.uniform(20, 70, N_SAMPLES).round(1),
        "condition": np.repeat(["a", "b", "c"], 4),
    },
    "dose": {"condition": np.repeat([0, 0.5, 1, 2], 3)},
}


def simulate(samples):
    """A fifth of the genes respond, mostly upwards, and the first five are off at the baseline."""
    terms = pd.get_dummies(samples, drop_first=True).astype(float)
    effects = rng.normal(0, 0.3, (terms.shape[1], N_GENES))
    for row in np.flatnonzero(terms.columns.str.startswith("condition")):
        effects[row] = rng.normal(0.4, 0.8, N_GENES) * (rng.random(N_GENES) < 0.2)
    rates, depths = rng.lognormal(3, 1.5, N_GENES), rng.lognormal(0, 0.4, (N_SAMPLES, 1))
    means = depths * rates * np.exp((terms / terms.max()).to_numpy() @ effects)
    means[:, :5] = 60 * depths * (samples[["condition"]] != samples["condition"][0]).to_numpy()
    dispersions = (0.03 + 0.2 / np.sqrt(rates)) * rng.lognormal(0, 0.4, N_GENES)
    return rng.poisson(means * rng.gamma(1 / dispersions, dispersions, means.shape))


arrays, here = {}, Path(__file__).parent
for name, design in DESIGNS.items():
    samples = pd.DataFrame(design)
    counts = simulate(samples)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(counts.T).to_csv(f"{folder}/counts.csv")
        samples.to_csv(f"{folder}/samples.csv")
        script = here.parents[1] / "benchmarks/peer_edger.R"
        subprocess.run(["Rscript", script, "~" + "+".join(design), folder], check=True)
        genes, sizes = (pd.read_csv(f"{folder}/{file}.csv") for file in ("edger", "edger_samples"))
    found = {
        "counts": counts.astype(np.int32),
        "library_size": sizes["lib.size"] * sizes["norm.factors"],
        "gene": genes["gene"],
        "level": genes["coefficient"].str.removeprefix("condition").to_numpy(str),
        **genes[["logFC", "logCPM", "PValue", "FDR", "trend", "deviance"]].astype(np.float32),
        **{f"obs_{column}": values for column, values in design.items()},
    }
    arrays |= {f"{name}__{key}": np.asarray(value) for key, value in found.items()}
np.savez_compressed(here / "edger_differential.npz", **arrays)
