"""Annotations of samples from a file of their own: a sample sheet, or GenePattern's CLS."""

import re
from pathlib import Path

import pandas as pd
from anndata import AnnData

from ._annotations import to_frame, to_grid
from ._cells import choose_decimal
from ._records import DELIMITERS, read_lines, to_records
from ._signatures import identify, naming
from ._workbook import read_sheet


def add_annotations(adata: AnnData, path: Path) -> None:
    """Add a sheet's columns, or a CLS file's classes, to `obs`."""
    with naming(path):
        if path.suffix.lower() == ".cls":
            adata.obs["class"] = _read_classes(path, adata.n_obs)
            return
        # A row describes one sample, or all the cells that share a label such as their batch.
        labels = adata.obs.select_dtypes(exclude=["float", "bool"]).astype(str)
        keys = [pd.Series(adata.obs_names), *(labels[name] for name in labels)]
        rows, decimal = _read_rows(path)
        for name, column in _match(rows, keys, decimal).items():
            adata.obs[name] = column.array


def _read_rows(path: Path) -> tuple[list[list[str]], str]:
    if identify(path) == "workbook":
        records, decimal = read_sheet(path, None, None)
        return [record.cells() for record in records], decimal
    lines = read_lines(path, "utf-8-sig")
    counts = {each: sum(each in line for line in lines) for each in DELIMITERS}
    delimiter = next(each for each in counts if 2 * counts[each] > max(counts.values()) - 1)
    records = to_records(lines, delimiter, 1)
    cells = ((record.line, cell) for record in records for cell in record.cells())
    decimal = choose_decimal(cells, delimiter, "," if delimiter == ";" else ".")
    return [record.cells() for record in records], decimal


def _match(rows: list[list[str]], keys: list[pd.Series], decimal: str) -> pd.DataFrame:
    """Return the sheet's row for each sample, by the first key that one column lists in full."""
    if len(rows) < 2:
        raise ValueError("a sample sheet needs a header, and a row for each sample.")
    width = len(rows[len(rows) // 2])
    if len(rows[0]) == width - 1 and all(rows[0]) and width > 2:  # R has no heading over names
        rows[0].insert(0, "")
    table = to_grid(rows)
    folded = table.apply(lambda column: column.str.casefold())
    shares = {}
    for place, key in enumerate(keys):
        names = pd.Index(key.str.strip().str.casefold().unique())
        for column in table:
            # Labels such as 1 and 2 match by chance, unless they stand under their own heading.
            if key.name in (None, "batch") or (folded[column] == str(key.name).casefold()).any():
                shares[place, column] = names.isin(folded[column]).mean()
    place, column = max(shares, key=shares.__getitem__)
    key, listed = keys[place], folded[column]
    names = key.str.strip().str.casefold()
    if absent := list(key[~names.isin(listed)].unique()):
        raise ValueError(f"no row is named as {len(absent):,} of the samples are: {absent[:5]}.")
    if names.nunique() < key.nunique():  # only their case tells some names apart
        names, listed = key.str.strip(), table[column]
    body = table[listed.isin(names)]
    if (repeats := listed[body.index].duplicated()).any() or len(body) < names.nunique():
        raise ValueError(
            f"each sample needs one row; these have more: {list(body[column][repeats])}."
        )
    filled = [other for other in table if other != column and (body[other] != "").any()]
    above = table.iloc[: body.index[0]]
    headers = above[(above[filled] != "").all(axis=1)]
    if headers.empty or not filled:
        raise ValueError("a sample sheet needs annotations, with a heading over each column.")
    annotations = [(headers[other].iloc[0], body[other]) for other in filled]
    return to_frame(listed[body.index], annotations, decimal).loc[list(names)]


def _read_classes(path: Path, n_samples: int) -> "pd.Categorical[str]":
    lines = [line.strip() for line in read_lines(path, "utf-8-sig") if line.strip()]
    if len(lines) < 3 or not re.fullmatch(r"\d+\s+\d+\s+1", lines[0]) or lines[1][0] != "#":
        raise ValueError("a CLS file needs three lines: its sizes, # and the classes, and labels.")
    classes, labels = lines[1][1:].split(), " ".join(lines[2:]).split()
    if len(labels) != n_samples:
        raise ValueError(f"there are {len(labels):,} labels for {n_samples:,} samples.")
    if set(labels) <= set(classes):
        return pd.Categorical(labels, classes)
    # GenePattern counts the classes from 0, and GSEA takes them in the order in which they come.
    order = list(dict.fromkeys(labels))
    if len(order) != len(classes) or (
        all(map(str.isdecimal, order)) and order != sorted(order, key=int)
    ):
        raise ValueError(
            f"it isn't clear which of the labels {order} is which of the classes {classes}. Write "
            "the classes' names on the third line."
        )
    return pd.Categorical.from_codes([order.index(label) for label in labels], pd.Index(classes))
