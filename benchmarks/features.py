"""Time what can be added to a plain `tl.nbmf` fit of kang, and score zero inflation.

python benchmarks/features.py DATA [--device gpu]
"""

import warnings
from pathlib import Path

import anndata as ad
import harness
import numpy as np

from scnbmf_tl import get, io, metrics, pp, tl

FITS = {
    "plain fit": {},
    "2 batches": {"batch_key": "batch"},
    "100 batches": {"batch_key": "one_of_100"},
    "a gene covariate": {"gene_covariate_keys": ["n_cells"]},
    "zero inflation": {"zero_inflated": True},
    "l1=10": {"l1": 10},
}
FULL_LENGTH = ("darmanis_gse67835", "pollen", "chu_gse75748_subset")


def first_and_second(path: Path, model: Path, name: str, device: str) -> list[float]:
    warnings.filterwarnings("ignore", "Left out of the fit")
    adata, common = ad.read_h5ad(path), {"device": device, "progress": False}
    calls = {
        "project": lambda: tl.project(adata, model, **common),
        "expression": lambda: get.expression(adata),
        "write_model": lambda: io.write_model(adata, model),
        "deviant_genes": lambda: pp.deviant_genes(adata),
    }
    call = calls.get(name, lambda: tl.nbmf(adata, **common, **FITS[name]))
    return [harness.timed(call)[0] for _ in range(2)]


def costs(data: Path, device: str) -> None:
    adata = harness.load(data, "kang")
    adata.obs["one_of_100"] = np.random.default_rng(0).integers(100, size=adata.n_obs)
    tl.nbmf(adata, device=device, progress=False)
    print("call               first s  second s  each over the plain fit's")
    with harness.saved(adata) as path:
        times = {}
        for name in (*FITS, "write_model", "project", "expression", "deviant_genes"):
            model = path.with_name("model.h5ad")
            times[name] = first, second = harness.in_fresh_process(
                first_and_second, path, model, name, device
            )
            ratios = np.divide(times[name], times["plain fit"])
            print(f"{name:17} {first:8.2f} {second:9.2f}  {ratios.round(2)}")


def zero_inflation(data: Path, device: str) -> None:
    print("data                 zero_inflated  median dropout    NMI    ARI")
    for name in FULL_LENGTH:
        adata = harness.prepare(data, name, n_genes=2000)
        for inflated in (False, True):
            tl.nbmf(adata, zero_inflated=inflated, device=device, progress=False)
            rate = adata.var["nbmf_dropout"][adata.var["nbmf_used"]].median() if inflated else 0
            nmi, ari = metrics.cluster_scores(adata, n_fits=20)
            print(f"{name:20} {inflated!s:13} {rate:15.3f} {nmi:6.3f} {ari:6.3f}")


if __name__ == "__main__":
    options = harness.parser(__doc__).parse_args()
    print(harness.describe_machine(options.device))
    costs(options.data, options.device)
    zero_inflation(options.data, options.device)
