"""A Matrix Market file, with the files beside it that name its genes and cells."""

import csv
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from .._messages import Argument, Message
from ._annotations import to_frame, to_grid
from ._features import from_features
from ._names import is_name_heading, plain_heading
from ._records import read_lines
from ._signatures import naming, open_bytes

# The word in a file's name that says what it lists.
_ROLES = {
    **dict.fromkeys(("features", "feature", "genes", "gene", "genenames", "var"), "genes"),
    **dict.fromkeys(
        ("barcodes", "barcode", "cells", "cell", "cellnames", "samples", "obs"), "cells"
    ),
    **dict.fromkeys(("rows", "rownames"), "rows"),
    **dict.fromkeys(("cols", "columns", "colnames"), "columns"),
}
_COMMON_WORDS = {*_ROLES, "matrix", "mtx", "tsv", "csv", "txt", "gz"}
_NAME_FILE = re.compile(r"[^.].*(\.(tsv|csv|txt)|_rows|_cols)(\.gz)?", re.IGNORECASE)
_GENE_HEADINGS = {
    **dict.fromkeys(("column1", "name", "genename", "genesymbol", "symbol"), "name"),
    **dict.fromkeys(("column2", "featuretype"), "feature_type"),
}
_BARCODE = re.compile(r"[ACGT]{8}")


def read_matrix_market(path: Path, transpose: bool | None) -> AnnData:
    """Read a matrix whichever way round its names fit. `transpose` says that cells are in rows."""
    with open_bytes(path) as file:
        file.read(file.peek(512).index(b"%"))  # a byte order mark
        try:
            # Given `seek` too, scipy aborts the process after an error in the file.
            matrix = io.mmread(SimpleNamespace(read=file.read), spmatrix=False)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"this Matrix Market file is cut off or damaged ({error})") from None
    matrix = sparse.csr_matrix(matrix, dtype=np.float32)
    files = _find_name_files(path)
    names = {role: _read_names(file) for role, file in files.items()}
    if {"rows", "columns"} <= names.keys() and not {"genes", "cells"} <= names.keys():
        if transpose is None:
            transpose = _has_cells_in_rows(path, names["rows"], names["columns"])
        cells, genes = ("rows", "columns") if transpose else ("columns", "rows")
        names["cells"], names["genes"] = names[cells], names[genes]
    counts = {role: len(names[role]) for role in ("cells", "genes") if role in names}
    fitting = [
        cells_in_rows
        for cells_in_rows, (n_cells, n_genes) in ((False, matrix.shape[::-1]), (True, matrix.shape))
        if counts.items() <= {"cells": n_cells, "genes": n_genes}.items()
        and transpose in (None, cells_in_rows)
    ]
    size = f"this Matrix Market file has {matrix.shape[0]:,} rows and {matrix.shape[1]:,} columns"
    if not fitting:
        found = " and ".join(
            f"{file.name} has {len(names[r]):,} names" for r, file in files.items()
        )
        way = "" if transpose is None else f" with {'cells' if transpose else 'genes'} in rows"
        raise ValueError(f"{size}, but {found}, which doesn't fit{way}.")
    if transpose is None and len(counts) < 2:
        missing = " and ".join(sorted({"cells", "genes"} - counts.keys()))
        raise ValueError(
            f"{size}, but no file beside it names its {missing}. Put them in its folder, as "
            "features.tsv and barcodes.tsv, with one name on each line."
        )
    if len(fitting) > 1 and not re.search(r"(?<!count_)matrix\.mtx", path.name):  # 10x's way
        genes_first, cells_first = Argument("transpose", False), Argument("transpose", True)
        problem = f"{size}, so its names fit both ways. Pass "
        raise ValueError(Message(problem, genes_first, " if rows are genes, or ", cells_first, "."))
    matrix = matrix if fitting[0] else matrix.T.tocsr()
    obs, var = (
        names.get(role, pd.DataFrame(index=np.arange(count).astype(str)))
        for role, count in zip(("cells", "genes"), matrix.shape, strict=True)
    )
    matrix, var = _sum_splicing_states(matrix, var)
    return from_features(matrix, obs, _name_gene_columns(var, files.get("genes")))


def is_matrix_name(path: Path) -> bool:
    """Tell whether a file is named as a matrix is. Hidden ones are macOS's notes on others."""
    return path.name.lower().endswith((".mtx", ".mtx.gz")) and not path.name.startswith(".")


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.name.lower())


def _find_name_files(matrix: Path) -> dict[str, Path]:
    """Find, for each role, the file whose name is most like the matrix's and no other's."""

    def likeness(file: Path, other: Path) -> tuple[int, int]:
        own, others = set(_words(file)) - _COMMON_WORDS, set(_words(other))
        return len(own & others), -len(own - others)

    beside = sorted(matrix.parent.iterdir())
    matrices = [matrix, *filter(is_matrix_name, beside)]
    candidates: dict[str, list[Path]] = {}
    for file in beside:
        roles = [_ROLES[word] for word in _words(file) if word in _ROLES]
        is_own = likeness(file, matrix) == max(likeness(file, other) for other in matrices)
        if roles and is_own and file != matrix and _NAME_FILE.fullmatch(file.name):
            candidates.setdefault(roles[-1], []).append(file)
    chosen = {}
    for role, files in candidates.items():
        chosen[role] = max(files, key=lambda file: likeness(file, matrix))
        tied = [file for file in files if likeness(file, matrix) == likeness(chosen[role], matrix)]
        if len(tied) > 1 and len({tuple(_read_names(file).index) for file in tied}) > 1:
            raise ValueError(
                f"any of {[file.name for file in tied]} could name its {role}. Move all but the "
                "right one to another folder."
            )
    return chosen


def _read_names(path: Path) -> pd.DataFrame:
    """Read a name from each line, and any annotations. Without a header they are numbered."""
    with naming(Path(path.name)):
        lines = [line for line in read_lines(path, "utf-8-sig") if line.strip('\t,; "')]
    delimiter = next((each for each in "\t,; " if lines and each in lines[-1].strip()), "\t")
    if delimiter == " " and '" "' not in lines[-1]:  # a space within a name
        delimiter = "\t"
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    header = next((i for i, row in enumerate(rows[:-1][:10]) if _is_header(row, rows[i + 1])), -1)
    table = to_grid(rows[header + 1 :])
    if table.empty:
        return table
    if header < 0:
        others = table.loc[:, (table != "").any()].iloc[:, 1:].add_prefix("column_")
        return others.set_axis(pd.Index(list(table[0]))).astype("category")
    # R has no heading over its row names, which may be mere row numbers.
    headings = [""] * (table.shape[1] - len(rows[header])) + rows[header]
    columns = list(zip(headings, (table[index] for index in table), strict=False))
    is_numbered = (pd.to_numeric(table[0], errors="coerce").diff()[1:] == 1).all()
    if len(columns) > 1 and not headings[0] and is_numbered:
        del columns[0]
    names = next((cells for _, cells in columns if cells.is_unique), columns[0][1])
    return to_frame(
        names, [(key, cells) for key, cells in columns if key and cells is not names], "."
    )


def _is_header(row: list[str], below: list[str]) -> bool:
    """Know a header by a heading such as `gene_id`, or by those that R, pandas and Parse write."""
    if row[0] in ("", "x", "V1") or (row == ["0"] and not below[0].isdecimal()):
        return True
    return any(
        (is_name_heading(cell) or plain_heading(cell) == "bcwells") and cell not in below
        for cell in row
    )


def _has_cells_in_rows(path: Path, rows: pd.DataFrame, columns: pd.DataFrame) -> bool:
    """Tell which list holds the cells, where the files say only 'rows' and 'columns'."""
    if path.name.startswith("quants_mat"):  # alevin's
        return True
    in_rows, in_columns = (all(map(_BARCODE.search, each.index)) for each in (rows, columns))
    return in_rows and not in_columns


def _name_gene_columns(var: pd.DataFrame, file: Path | None) -> pd.DataFrame:
    """Give the symbols and the feature types the headings that `from_features` knows."""
    var = var.rename(columns=lambda heading: _GENE_HEADINGS.get(plain_heading(heading), heading))
    if file and (symbols := file.with_suffix(".names.txt")).is_file():  # kallisto's
        var["name"] = _read_names(symbols).index
    return var.loc[:, ~var.columns.duplicated()]


def _sum_splicing_states(
    matrix: sparse.csr_matrix, var: pd.DataFrame
) -> tuple[sparse.csr_matrix, pd.DataFrame]:
    """Add up alevin-fry's spliced, unspliced and ambiguous counts, which it lists as genes."""
    n = len(var) // 3
    genes = list(var.index[:n])
    if not n or list(var.index[n:]) != [gene + end for end in ("-U", "-A") for gene in genes]:
        return matrix, var
    return matrix[:, :n] + matrix[:, n : 2 * n] + matrix[:, 2 * n :], var.iloc[:n]
