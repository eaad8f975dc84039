"""Tables that programs write in a fixed layout, which is known from their first rows."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import pandas as pd

from ._cells import is_number
from ._columns import MARGIN
from ._layout import Declared, Layout
from ._names import plain_heading
from ._records import Record, join_cells

_FEATURECOUNTS = re.compile(
    r'\W*gene.?id"? *([\t,;| ])\W*chr\W+start\W+end\W+strand\W+length', re.I
)
_RES = re.compile(r"\W*description\W+accession\W", re.I)
_JOIN = "Join the counts of all samples into one table, with a column for each."
_DELETE = "Read the table of counts. If this one holds samples too, delete its other numbers."
# What a table is, its remedy, and the headings that give it away, without case or punctuation.
_NOT_SAMPLES = (
    ("kallisto's output for one sample", _JOIN, "efflength|estcounts"),
    ("salmon's output for one sample", _JOIN, "numreads"),
    ("RSEM's output for one sample", _JOIN, "expectedcount"),
    ("StringTie's or Cufflinks' output for one sample", _JOIN, "coverage|fpkmconf(lo|hi)"),
    (
        "a table of differential expression",
        _DELETE,
        "basemean|(avg)?log2?(fc|foldchanges?)|lfcse|logcpm|aveexpr|(adj)?[pq]val(ue)?s?(adj)?"
        "|padj|fdr",
    ),
    (
        "a table of gene annotations, as from BioMart",
        _DELETE,
        "(start|end)position|(gene|transcript)(start|end)(bp)?|(percentage)?genegccontent",
    ),
)


class Dialect(NamedTuple):
    """A table's rows without their preamble, and what its format says of them."""

    records: list[Record]
    declared: Declared
    decimal: str | None = None  # the mark, where the numbers don't show it
    shape: tuple[int, int] | None = None
    samples: pd.DataFrame | None = None  # annotations, in the columns' order


def recognise(records: list[Record], declared: Declared) -> Dialect:
    """Recognise GCT, RES, a GEO series matrix and featureCounts' table."""
    first = records[0].cells()[0] if records else ""
    if first in ("#1.2", "#1.3"):
        return _gct(records)
    if first.startswith("!Series_"):
        return _series_matrix(records)
    for start, record in enumerate(records[:-1][:MARGIN]):
        if _RES.match(record.text) and not any(record.cells()[3::2]):
            return _res(records[start:])
        if found := _FEATURECOUNTS.match(record.text):
            # Its lists of exons have semicolons, which can pass for the delimiter.
            table = [row._replace(delimiter=found[1]) for row in records[start:]]
            # `--extraAttributes` adds columns of text after the length.
            extra = takewhile(lambda cell: not is_number(cell), table[-1].cells()[6:])
            return Dialect(table, _named(annotation_columns=5 + len(list(extra))), decimal=".")
    return Dialect(records, declared)


def has_samples_in_rows(layout: Layout) -> bool:
    """Recognise BD Rhapsody's table, by the heading of its names."""
    if layout.headings is None or layout.name_column is None:
        return False
    return plain_heading(layout.headings[layout.name_column]) == "cellindex"


def refuse_other_tables(layout: Layout) -> None:
    """Stop at a program's table whose columns of numbers aren't samples."""
    if layout.headings is None:
        if layout.body[0].cells()[0] == "N_unmapped":
            raise ValueError(f"this is STAR's output for one sample, counted three ways. {_JOIN}")
        return
    names = [layout.headings[index] for index in layout.values]
    plain = [plain_heading(name) for name in names]
    for kind, remedy, pattern in _NOT_SAMPLES:
        found = [n for n, key in zip(names, plain, strict=True) if re.fullmatch(pattern, key)]
        if found:
            raise ValueError(f"this is {kind}: columns such as {found} aren't samples. {remedy}")


def describe_samples(rows: Iterable[list[str]]) -> pd.DataFrame:
    """Collect each sample's accession, title and characteristics from a series matrix's rows."""
    samples: dict[int, dict[str, str]] = defaultdict(dict)
    for key, *values in rows:
        for index, value in enumerate(values):
            if value and key in ("!Sample_geo_accession", "!Sample_title"):
                samples[index][key.removeprefix("!Sample_")] = value
            elif value and key.startswith("!Sample_characteristics"):
                # One row may hold different fields for different samples.
                field, colon, text = value.partition(":")
                field, text = (field, text) if colon else ("characteristics", value)
                channel = "" if key.endswith("_ch1") else key[-4:]
                samples[index][field.strip() + channel] = text.strip()
    return pd.DataFrame([samples[index] for index in sorted(samples)])


def _named(*, annotation_columns: int, annotation_rows: int = 0) -> Declared:
    return Declared(
        header=True,
        row_names=True,
        annotation_rows=annotation_rows,
        annotation_columns=annotation_columns,
        starts_at_top=True,
        names_on_top=True,
    )


def _gct(records: list[Record]) -> Dialect:
    """Read the second line: rows, columns and, from version 1.3, annotations of each."""
    expected = 2 if records[0].cells()[0] == "#1.2" else 4
    sizes = " ".join(records[1].cells()).split() if len(records) > 1 else []
    if len(sizes) != expected or not all(size.isdecimal() for size in sizes):
        raise ValueError(f"the second line of this GCT file must hold {expected} whole numbers.")
    n_rows, n_columns, annotation_columns, annotation_rows = [*map(int, sizes), 1, 0][:4]
    declared = _named(annotation_columns=annotation_columns, annotation_rows=annotation_rows)
    return Dialect(records[2:], declared, decimal=".", shape=(n_rows, n_columns))


def _res(records: list[Record]) -> Dialect:
    """Leave out the samples' descriptions, the number of rows, and the call after each value."""
    for place, record in enumerate(records[1:3], 1):
        count, *others = record.cells()
        if count.isdecimal() and not any(others):
            table = []
            for row in (records[0], *records[place + 1 :]):
                cells = row.cells()
                text = join_cells([*cells[1::-1], *cells[2::2]], row.delimiter)
                table.append(row._replace(text=text))
            shape = int(count), sum(map(bool, records[0].cells()[2::2]))
            return Dialect(table, _named(annotation_columns=1), decimal=".", shape=shape)
    raise ValueError("the third line of this RES file must hold the number of genes.")


def _series_matrix(records: list[Record]) -> Dialect:
    marks = [i for i, row in enumerate(records) if "!series_matrix_table_" in row.text[:30]]
    if len(marks) != 2:
        raise ValueError("this GEO series matrix is cut off. Download it again.")
    table = records[marks[0] + 1 : marks[1]]
    if len(table) < 2:
        raise ValueError(
            "this GEO series matrix describes the samples but holds no values, as is usual for "
            "sequencing. The counts are among the series' supplementary files."
        )
    samples = describe_samples(row.cells() for row in records[: marks[0]])
    return Dialect(table, _named(annotation_columns=0), decimal=".", samples=samples)
