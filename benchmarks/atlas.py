"""Time `tl.nbmf` on simulated atlases that it reads from disk.

    python benchmarks/atlas.py FOLDER [--device gpu] [--cells 100000 1000000]

The files are made in FOLDER unless they are there: 2,000 genes, 4% non-zero, 0.8 GB a million.
"""

from pathlib import Path

import anndata as ad
import harness
import numpy as np
from quality import explained, log_mean_sides, thin

from scnbmf_tl import datasets, tl


def simulate(path: Path, n_cells: int) -> None:
    adata = datasets.simulate(n_cells, 2000, n_comps=15, n_types=20, mean_count=0.05, signal=1.0)
    adata.write_h5ad(path)


def fit(path: Path, device: str) -> tuple[float, float]:
    adata = ad.read_h5ad(path, backed="r")
    seconds, _ = harness.timed(lambda: tl.nbmf(adata, device=device, progress=False))
    return seconds, harness.peak_gigabytes()


def held_out(path: Path, device: str) -> None:
    """Compare the defaults with a fit of all cells at once that runs far longer."""
    adata = ad.read_h5ad(path)
    adata.X, scored = thin(adata.X)
    for label, options in (("defaults", {}), ("converged", {"max_cells": None, "tol": 2.5e-3})):
        tl.nbmf(adata, device=device, progress=False, **options)
        share = explained(*log_mean_sides(adata), adata.X, scored)
        print(
            f"  {label}: {share:.4f} of held-out deviance, in {adata.uns['nbmf']['n_iter']} steps"
        )


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--cells", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--held-out", nargs="*", type=int, default=[100_000], help="at these sizes")
    options = parser.parse_args()
    print(harness.describe_machine(options.device))
    for n_cells in np.union1d(options.cells, options.held_out).astype(int):
        path = options.data / f"simulated_{n_cells}.h5ad"
        if not path.exists():
            harness.in_fresh_process(simulate, path, n_cells)
        print(f"{n_cells:,} cells")
        if n_cells in options.cells:
            seconds, gigabytes = harness.in_fresh_process(fit, path, options.device)
            print(f"  {seconds:.1f} s, peak memory {gigabytes:.2f} GB")
        if n_cells in options.held_out:
            held_out(path, options.device)
