"""Time `tl.dispersion`: `python benchmarks/dispersion.py counts.h5ad [--all-genes]`."""

import argparse
import time

import anndata

from scnbmf_tl import tl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--all-genes", action="store_true", help="ignore var['highly_variable']")
    arguments = parser.parse_args()
    adata = anndata.read_h5ad(arguments.path)
    adata.obs["group"] = [cell % 100 for cell in range(adata.n_obs)]
    mask = {"mask_var": None} if arguments.all_genes else {}
    for name, options in {
        "ql, first call": {},
        "trended": {"method": "trended"},
        "tagwise": {"method": "tagwise"},
        "ql, 100 groups": {"groupby": "group"},
    }.items():
        start = time.perf_counter()
        tl.dispersion(adata, **mask, **options)
        print(f"{name}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
