"""Programmes across batches: `python benchmarks/shared_programmes.py DATA_FOLDER [--cnmf PYTHON]`.

cNMF runs after its own Harmony correction, in the given Python. Each picks its own 2,000 genes.
cNMF's last refit of the usages is skipped, since it goes back to the uncorrected values.
A type keeps a programme if, of the types with 0.5% of the cells, it uses that programme most.
"""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import anndata as ad
import harness
import numpy as np
import pandas as pd

from scnbmf_tl import pp, tl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planted import batch_variance

SETS = "pancreas_celseq_indrop", "pancreas_human_mouse"
RANK, N_RUNS = 15, 20

CNMF_SCRIPT = f"""
import sys, time, anndata, numpy
from cnmf import Preprocess, cNMF
adata, start = anndata.read_h5ad(sys.argv[1]), time.process_time()
Preprocess(random_seed=0).preprocess_for_cnmf(
    adata, harmony_vars="batch", makeplots=False, save_output_base="p"
)
model = cNMF(output_dir=".", name="c")
model.prepare(
    "p.Corrected.HVG.Varnorm.h5ad", [{RANK}], n_iter={N_RUNS}, seed=1,
    tpm_fn="p.TP10K.h5ad", genes_file="p.Corrected.HVGs.txt",
)
model.factorize()
model.combine()
model.consensus({RANK}, density_threshold=0.5, show_clustering=False, refit_usage=False)
usages = model.load_results({RANK}, 0.5)[0].to_numpy()
numpy.savez("found.npz", usages=usages, seconds=time.process_time() - start)
"""


def ours(adata: ad.AnnData, batch_key: str | None) -> tuple[np.ndarray, float]:
    start = time.process_time()
    pp.deviant_genes(adata, batch_key=batch_key)
    options = {"combine": "consensus", "scale_genes": True, "progress": False}
    tl.nmf(adata, RANK, n_runs=N_RUNS, batch_key=batch_key, **options)
    return adata.obsm["X_nmf"], time.process_time() - start


def cnmf(adata: ad.AnnData, python: str) -> tuple[np.ndarray, float]:
    with harness.saved(adata) as path:
        command = [python, "-c", CNMF_SCRIPT, path]
        subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
        with np.load(path.parent / "found.npz") as found:
            return found["usages"], float(found["seconds"])


def describe(obs: pd.DataFrame, usages: np.ndarray) -> str:
    shares = pd.DataFrame(usages / np.maximum(usages.sum(axis=1, keepdims=True), 1e-30), obs.index)
    sizes = obs["cell_type"].value_counts(normalize=True)
    means = shares.groupby(obs["cell_type"], observed=True).mean()
    owners, common = (
        set(means.loc[sizes.index[sizes >= 0.005]].idxmax()),
        sizes.index[sizes >= 0.02],
    )
    return (
        f"batch explains at most {batch_variance(obs, usages).max():.2f}; "
        f"of {len(common)} types with 2% of the cells, without a programme: "
        f"{[name for name in common if name not in owners]}"
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cnmf", help="a Python that has cnmf, harmonypy<0.1 and scikit-misc")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in SETS:
        adata = ad.read_h5ad(arguments.data / f"labelled/{name}.h5ad")
        found = {"uncorrected": ours(adata.copy(), None), "batch_key": ours(adata.copy(), "batch")}
        if arguments.cnmf:
            found["cNMF"] = cnmf(adata, arguments.cnmf)
        for label, (usages, seconds) in found.items():
            print(
                f"{name:25}{label:12}{seconds:6.1f} CPU s  {describe(adata.obs, usages)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
