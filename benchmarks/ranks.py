"""Time `tl.select_rank`, NMF projection and the factor plots against the fits that they go with.

python benchmarks/ranks.py DATA [--device gpu] [--tasks nbmf nmf] [--atlas FILE.h5ad]

Each call has a fresh process. With `--atlas`, NMF is also timed on that file, read backed.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import harness

from scnbmf_tl import io, pl, tl

RANK = 20
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "nbmf": ("nbmf", {}),
    "nmf": ("nmf", {"scale_genes": True}),
    "nmf-kl": ("nmf", {"scale_genes": False, "loss": "kl"}),
}


def measure(path: Path, task: str, step: str, device: str) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    adata, model, (method, own) = ad.read_h5ad(path), path.with_name("model.h5ad"), TASKS[task]
    common = {"device": device, "progress": False}
    calls: dict[str, Callable[[], Any]] = {
        "fit": partial(getattr(tl, method), adata, RANK, **own, **common),
        "select_rank": partial(
            tl.select_rank,
            adata,
            range(2, RANK + 1, 2),
            method=method,
            **own,
            **common,
            stability_runs=0,
        ),
        "project": partial(tl.project, adata, model, key=method, **common),
    }
    first, second = (harness.timed(calls[step])[0] for _ in range(2))
    if step == "fit":
        io.write_model(adata, model)
        plots = [partial(pl.factor_association, adata), partial(pl.usage, adata)]
        for plot in plots[: 1 + (method == "nmf")]:
            print(
                f"{task:8}{plot.func.__name__:20}{harness.timed(partial(plot, show=False))[0]:6.2f}"
            )
    return first, second


def atlas(path: Path, loss: Any, device: str) -> str:
    adata = ad.read_h5ad(path, backed="r")
    seconds = harness.timed(lambda: tl.nmf(adata, RANK, loss=loss, device=device, progress=False))[
        0
    ]
    return f"nmf, {loss}, {adata.shape}: {seconds:.1f} s, {harness.peak_gigabytes():.2f} GB"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--atlas", type=Path)
    arguments = parser.parse_args()
    print(harness.describe_machine(arguments.device))
    print("on kang: the first and second call in seconds, and each over the fit's")
    with harness.saved(harness.load(arguments.data, "kang")) as path:
        for task in arguments.tasks:
            times = {}
            for step in ("fit", "select_rank", "project")[: 3 - (task == "nbmf")]:
                times[step] = harness.in_fresh_process(measure, path, task, step, arguments.device)
                ratios = [ours / fit for ours, fit in zip(times[step], times["fit"], strict=True)]
                print(f"{task:8}{step:20}" + "".join(f"{x:6.2f}" for x in (*times[step], *ratios)))
    for loss in ("frobenius", "kl") if arguments.atlas else ():
        print(harness.in_fresh_process(atlas, arguments.atlas, loss, arguments.device))


if __name__ == "__main__":
    main()
