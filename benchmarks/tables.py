"""Time `io.read_table` against pandas, and a second `datasets.load`.

python benchmarks/tables.py tables [FORM ...]
python benchmarks/tables.py load DATASETDIR NAME
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import pandas as pd

from scnbmf_tl.io import read_table

# Genes, samples, delimiter, and the decimal mark if the values are fractional.
FORMS = {
    "counts": (20_000, 1_000, "\t", None),
    "decimals": (20_000, 1_000, ",", "."),
    "decimal-commas": (20_000, 1_000, ";", ","),
    "transposed": (1_000, 20_000, ",", None),
}
REPEATS = 3
MOST_TIMES_PANDAS = 1.5
MOST_LOAD_SECONDS = 1.0


def write_table(path: Path, rows: int, columns: int, delimiter: str, decimal: str | None) -> None:
    # A hundred distinct rows, repeated: formatting 20 million numbers takes longer than the rest.
    values = np.random.default_rng(0).lognormal(0, 2, (100, columns))
    frame = pd.DataFrame(values.round(2) if decimal else values.astype(int)).add_prefix("c")
    header, *lines = frame.to_csv(sep=delimiter, decimal=decimal or ".", index=False).splitlines()
    with path.open("w") as file:
        file.write(f"id{delimiter}{header}\n")
        file.writelines(f"r{row}{delimiter}{lines[row % 100]}\n" for row in range(rows))


def time_table(form: str) -> bool:
    *_, delimiter, decimal = FORMS[form]
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.txt")
        write_table(path, *FORMS[form])
        pandas = partial(pd.read_csv, path, sep=delimiter, decimal=decimal or ".", index_col=0)
        calls = partial(read_table, path), pandas
        times = [[harness.timed(call)[0] for call in calls] for _ in range(REPEATS)]
    ours, theirs = np.median(times, axis=0)
    print(f"{form}: read_table {ours:.2f} s, pandas {theirs:.2f} s, ratio {ours / theirs:.2f}")
    return ours <= MOST_TIMES_PANDAS * theirs


def time_load(datasetdir: Path, name: str) -> bool:
    import scanpy as sc

    from scnbmf_tl.datasets import load

    sc.settings.datasetdir = datasetdir
    first, second = (harness.timed(partial(load, name))[0] for _ in range(2))
    print(f"{name}: first load {first:.2f} s, second {second:.2f} s")
    return second < MOST_LOAD_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tables").add_argument("forms", nargs="*", help=f"of {list(FORMS)}")
    loading = commands.add_parser("load", help="downloads the files if they aren't there")
    loading.add_argument("datasetdir", type=Path)
    loading.add_argument("name")
    arguments = parser.parse_args()
    if arguments.command == "tables":
        results = [time_table(form) for form in arguments.forms or FORMS]
    else:
        results = [time_load(arguments.datasetdir, arguments.name)]
    if not all(results):
        raise SystemExit("Slower than the target.")


if __name__ == "__main__":
    main()
