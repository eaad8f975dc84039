"""From a data set's files to its matrix. Each parser refuses what it doesn't recognise."""

import gzip
import io
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..io import read_table
from ._download import DAMAGE
from ._entries import Entry

_HTSEQ_SUMMARIES = {
    "no_feature",
    "ambiguous",
    "too_low_aQual",
    "not_aligned",
    "alignment_not_unique",
}


def parse_table(paths: list[Path], entry: Entry) -> AnnData:
    """Read one count table, with the entry's options for `io.read_table`."""
    if len(paths) != 1:
        raise ValueError(f"the `table` parser reads one file, not {len(paths)}")
    adata = read_table(paths[0], **(entry.options or {}))
    adata.X = sparse.csr_matrix(np.asarray(adata.X, dtype=np.float32))
    return adata


def parse_htseq(paths: list[Path], entry: Entry) -> AnnData:
    """Read one HTSeq file for each cell: a gene and a count on each line, then summary lines."""
    rows: dict[str, sparse.csr_matrix] = {}
    features: list[bytes] = []
    for name, content in _sample_files(paths):
        fields = content.split()
        features = features or fields[::2]
        if fields[::2] != features or len(fields) % 2:
            raise ValueError(f"{name} doesn't list the same genes as the other files")
        if not b"".join(fields[1::2]).isdigit():
            raise ValueError(f"{name} has a count that isn't a whole number")
        counts = np.fromiter(map(int, fields[1::2]), np.float32)
        _add_cell(rows, name, counts)
    names = pd.Index([feature.decode() for feature in features])
    adata = _stack(rows, pd.DataFrame(index=names))
    return adata[:, ~names.str.lstrip("_").isin(_HTSEQ_SUMMARIES)].copy()


def parse_transcripts(paths: list[Path], entry: Entry) -> AnnData:
    """Read one table for each cell, with Ensembl gene and transcript ids and a column of counts.

    The names and order of the columns aren't known, so each is found by what it holds.
    """
    rows: dict[str, sparse.csr_matrix] = {}
    gene_ids: pd.Series | None = None
    pseudocounts = set()
    for name, content in _sample_files(paths, only={file.name for file in entry.files}):
        try:
            table = _read_transcripts(content)
        except ValueError as error:
            raise ValueError(f"{name} has an unexpected layout: {str(error).strip()}") from None
        if gene_ids is None:
            gene_ids = table["gene_id"]
        counts = table["count"].reindex(gene_ids.index).to_numpy()
        if len(table) != len(gene_ids) or np.isnan(counts).any():
            raise ValueError(f"{name} doesn't list the same transcripts as the other files")
        pseudocounts.add(counts.min())
        if pseudocounts not in ({0}, {1}):
            raise ValueError(
                f"the smallest count in {name} is {counts.min():g}, but it must be 0 in every "
                "file, or a pseudo-count of 1 in every file"
            )
        _add_cell(rows, name, counts - counts.min())
    adata = _stack(rows, pd.DataFrame(gene_ids))
    adata.uns["pseudocount_removed"] = int(pseudocounts.pop())
    return adata


def parse_golub(paths: list[Path], entry: Entry) -> AnnData:
    """Read a bare matrix, its genes and its samples from three files, in that order."""
    values, genes, samples = paths
    matrix = np.asarray(read_table(values, header=False, row_names=False).X, dtype=np.float32)
    var = pd.read_csv(genes, sep="\t", index_col=0, keep_default_na=False)
    names = samples.read_text(encoding="ascii").rstrip("\0").split()
    return AnnData(
        matrix, pd.DataFrame(index=names), var.rename(columns=str.lower).rename_axis(None)
    )


PARSERS: dict[str, Callable[[list[Path], Entry], AnnData]] = {
    "table": parse_table,
    "htseq": parse_htseq,
    "transcripts": parse_transcripts,
    "golub": parse_golub,
}


def _read_transcripts(content: bytes) -> pd.DataFrame:
    table = pd.read_csv(io.BytesIO(content), sep="\t", na_filter=False, low_memory=False)
    if table.index.dtype.kind != "i":  # a header with no cell above the first column
        table = table.reset_index()
    found = f"its first line names the columns {list(table.columns)[:8]}"
    if any(re.match(r"ENS[GT]\d|.*[RF]PKM|TPM", str(heading), re.I) for heading in table.columns):
        raise ValueError(f"expected a header and raw counts, but {found}")
    numeric, text = table.select_dtypes("number"), table.select_dtypes(exclude="number")

    def ids(prefix: str) -> pd.Series:
        pattern = rf"{prefix}R?\d+"
        matches = [
            heading
            for heading, cells in text.items()
            if cells.iloc[:: len(cells) // 100 + 1].astype(str).str.match(pattern).mean() > 0.5
        ]
        if len(matches) != 1:
            raise ValueError(f"expected one column of {prefix} ids, but {found}")
        return text[matches[0]]

    genes, transcripts = ids("ENSG"), ids("ENST")
    if numeric.shape[1] != 1:
        raise ValueError(f"expected one column of numbers, not {numeric.shape[1]}; {found}")
    counts = numeric.iloc[:, 0].to_numpy(dtype=float)
    if not (transcripts.is_unique and np.isfinite(counts).all()):
        raise ValueError("expected one finite count for each transcript")
    return pd.DataFrame({"gene_id": genes.array, "count": counts}, index=transcripts.array)


def _sample_files(paths: list[Path], only: set[str] | None = None) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each gzip file, loose or in a tar. Nothing is extracted."""
    for path in paths:
        if path.suffix != ".tar":
            yield _decompress(path.name, path.read_bytes())
            continue
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                is_wanted = member.isfile() and (name in only if only else name.startswith("GSM"))
                if is_wanted and (stream := archive.extractfile(member)):
                    yield _decompress(name, stream.read())


def _decompress(name: str, content: bytes) -> tuple[str, bytes]:
    try:
        return name, gzip.decompress(content)
    except DAMAGE as error:
        raise ValueError(f"{name} is damaged ({error})") from None


def _add_cell(rows: dict[str, sparse.csr_matrix], file_name: str, counts: np.ndarray) -> None:
    accession = file_name.partition("_")[0]
    if accession in rows:
        raise ValueError(f"{accession} has more than one file of counts")
    rows[accession] = sparse.csr_matrix(counts, dtype=np.float32)


def _stack(rows: dict[str, sparse.csr_matrix], var: pd.DataFrame) -> AnnData:
    if not rows:
        raise ValueError("there is no file of counts")
    cells = sorted(rows)
    matrix = sparse.vstack([rows[cell] for cell in cells], format="csr")
    return AnnData(matrix, pd.DataFrame(index=cells), var)
