"""Time `scnbmf nbmf` from its start to the written report, on simulated cells.

python benchmarks/command.py [N_CELLS ...]
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import harness

from scnbmf_tl import datasets, io

MOST_SECONDS = {10_000: 7, 100_000: 20}
SCRIPT = "import sys; from scnbmf_tl._cli import main; sys.exit(main())"


def time_command(n_cells: int) -> float:
    with TemporaryDirectory() as folder:
        io.write(datasets.simulate(n_cells, 2000), Path(folder, "counts.h5ad"))
        words = ["nbmf", f"{folder}/counts.h5ad", "-o", f"{folder}/results"]
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        return harness.timed(partial(run, [sys.executable, "-c", SCRIPT, *words]))[0]


def main() -> None:
    for n_cells in map(int, sys.argv[1:] or MOST_SECONDS):
        target = f" (target: {MOST_SECONDS[n_cells]} s)" if n_cells in MOST_SECONDS else ""
        print(f"{n_cells:,} cells: {time_command(n_cells):.1f} s{target}")


if __name__ == "__main__":
    main()
