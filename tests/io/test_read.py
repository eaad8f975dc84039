import datetime
import gzip
import re
import tarfile
import warnings
import zipfile
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scanpy as sc
import scipy.io
from scipy import sparse

from scnbmf_tl import io

GENES, CELLS = [f"G{i}" for i in range(7)], [f"S{i}" for i in range(5)]
IDS = [f"ENSG{i:011}" for i in range(7)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(9, (5, 7)), CELLS, GENES)
ROWS = ["\t".join(map(str, row)) for row in COUNTS.T.to_numpy()]
FEATURES = [f"{id_}\t{gene}\tGene Expression" for id_, gene in zip(IDS, GENES, strict=True)]
PAIRS = [f"{id_}\t{gene}" for id_, gene in zip(IDS, GENES, strict=True)]
BY_GENE, BY_CELL = COUNTS.T.to_numpy(), COUNTS.to_numpy()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files, folder="."):
    """Write lists of lines as text and arrays as Matrix Market, and return the first file."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with (gzip.open if name.endswith(".gz") else open)(path, "wb") as file:
            if isinstance(content, np.ndarray):
                scipy.io.mmwrite(file, sparse.coo_matrix(content))
            else:
                file.write("".join(f"{line}\n" for line in content).encode())
    return Path(folder, next(iter(files)))


def triplet(folder, counts=BY_GENE, features=FEATURES):
    write({"matrix.mtx.gz": counts, "features.tsv.gz": features, "barcodes.tsv.gz": CELLS}, folder)


def assert_counts(adata, expected=COUNTS):
    assert adata.to_df().to_dict("split") == expected.to_dict("split")


def refusal(path, **options):
    with pytest.raises(ValueError, match=re.escape(str(path))) as raised:
        io.read(path, **options)
    return str(raised.value)


MATRIX_MARKET = {
    "STARsolo": {"matrix.mtx": BY_GENE, "features.tsv": FEATURES, "barcodes.tsv": CELLS},
    "gzipped v2": {"matrix.mtx.gz": BY_GENE, "genes.tsv.gz": PAIRS, "barcodes.tsv.gz": CELLS},
    "mixed zipping": {"matrix.mtx.gz": BY_GENE, "genes.tsv": PAIRS, "barcodes.tsv": CELLS},
    "one column": {"matrix.mtx": BY_GENE, "features.tsv": [*GENES, ""], "barcodes.tsv": CELLS},
    "with antibodies": {
        "matrix.mtx": np.vstack([BY_GENE, [900] * 5]),
        "features.tsv": [*FEATURES, "CD3\tCD3\tAntibody Capture"],
        "barcodes.tsv": CELLS,
    },
    "GEO": {
        "GSM1_a.counts.MTX.gz": BY_GENE,
        "GSM1_a-Genes.txt.gz": GENES,
        "GSM1_a_cells.txt": CELLS,
    },
    "kallisto": {
        "cells_x_genes.mtx": BY_CELL,
        "cells_x_genes.genes.txt": IDS,
        "cells_x_genes.genes.names.txt": GENES,
        "cells_x_genes.barcodes.txt": CELLS,
    },
    "alevin-fry": {
        "quants_mat.mtx": BY_CELL,
        "quants_mat_cols.txt": GENES,
        "quants_mat_rows.txt": CELLS,
    },
    "alevin-fry by splicing": {
        "quants_mat.mtx": np.hstack([BY_CELL - 2, BY_CELL * 0 + 1, BY_CELL * 0 + 1]),
        "quants_mat_cols.txt": [gene + end for end in ("", "-U", "-A") for gene in GENES],
        "quants_mat_rows.txt": CELLS,
    },
    "Parse": {
        "DGE.mtx": BY_CELL,
        "all_genes.csv": [
            "gene_id,gene_name,genome",
            *(p.replace("\t", ",") + ",hg38" for p in PAIRS),
        ],
        "cell_metadata.csv": ["bc_wells,sample", *(f"{cell},a" for cell in CELLS)],
    },
    "Expression Atlas": {"E-1.mtx": BY_GENE, "E-1.mtx_rows": PAIRS, "E-1.mtx_cols": CELLS},
    "R": {
        "counts.mtx": BY_GENE,
        "genes.csv": ['"","x"', *(f'"{i}","{gene}"' for i, gene in enumerate(GENES, 1))],
        "cells.txt": ['"x"', *(f'"{i}" "{cell}"' for i, cell in enumerate(CELLS, 1))],
    },
    "a title and headings": {
        "matrix.mtx": BY_GENE,
        "genes.tsv": ["My genes", "Gene ID\tGene Name", *PAIRS],
        "cells.csv": ["SAMPLE,BARCODE", *(f"a,{cell}" for cell in CELLS)],
    },
    "metadata in another order": {
        "matrix.mtx": BY_GENE,
        "genes.tsv": GENES,
        "barcodes.tsv": CELLS,
        "cell_metadata.tsv": CELLS[::-1],
    },
}


@pytest.mark.parametrize("layout", MATRIX_MARKET)
def test_matrix_market_with_its_names(layout):
    assert_counts(io.read(write(MATRIX_MARKET[layout], "run")))
    assert_counts(io.read("run"))


def test_matrix_market_is_known_by_its_content():
    path = write({"counts.txt": BY_GENE, "genes.txt": GENES, "cells.txt": CELLS})
    assert_counts(io.read(path))
    assert "is for tables" in refusal(path, skip_rows=2)
    with pytest.raises(ValueError, match=r"io\.read"):
        io.read_table(path, skip_rows=2)


def test_a_matrix_never_takes_another_samples_names():
    write({"GSM1_matrix.mtx": BY_GENE, "GSM2_matrix.mtx": BY_GENE + 1, "GSE9_genes.tsv": GENES})
    write({"GSM2_barcodes.tsv": CELLS})
    assert_counts(io.read("GSM2_matrix.mtx"), COUNTS + 1)
    assert "names its cells" in refusal("GSM1_matrix.mtx")
    assert "GSM1_matrix.mtx, GSM2_matrix.mtx" in refusal(".")


def test_matrix_market_that_is_unnamed_misnamed_square_or_cut_off():
    assert "`" not in refusal(write({"DGE.mtx": BY_CELL}))
    assert io.read("DGE.mtx", transpose=True).shape == (5, 7)
    write({"genes.txt": ["extra", *GENES], "cells.txt": CELLS})
    assert "genes.txt has 8 names" in refusal("DGE.mtx")
    write({"DGE.mtx": BY_CELL[:, :5], "genes.txt": GENES[:5]})
    assert "both ways" in refusal("DGE.mtx")
    assert_counts(io.read("DGE.mtx", transpose=True), COUNTS.iloc[:, :5])
    assert "cut off" in refusal(write({"DGE.mtx": Path("DGE.mtx").read_text().splitlines()[:-2]}))
    assert "damaged" in refusal(write({"DGE.mtx": ["%%MatrixMarket matrix", "1 1 1", "1 1 1"]}))
    write({"DGE.mtx.gz": np.arange(9000).reshape(90, 100)})
    Path("DGE.mtx.gz").write_bytes(Path("DGE.mtx.gz").read_bytes()[:-900])
    assert "cut off" in refusal("DGE.mtx.gz")


@pytest.mark.parametrize(
    "place",
    [
        "outs/filtered_feature_bc_matrix",
        "outs/filtered_gene_bc_matrices/hg19",
        "outs/per_sample_outs/a/count/sample_filtered_feature_bc_matrix",
        "Solo.out/Gene/filtered",
    ],
)
def test_a_pipelines_folder_at_any_level(place):
    triplet(filtered := Path("run", place))
    triplet(
        filtered.parent / "raw" if "Solo" in place else "run/outs/raw_feature_bc_matrix",
        BY_GENE + 1,
    )
    for folder in (filtered, *filtered.parents[:-1]):
        assert_counts(io.read(folder))
    assert "has no matrix" in refusal(".")


def test_several_samples_are_listed_and_can_be_joined():
    folders = [
        f"outs/per_sample_outs/{name}/count/sample_filtered_feature_bc_matrix" for name in "ab"
    ]
    triplet(folders[0])
    triplet(folders[1], BY_GENE[:0:-1], [line.replace("G3", "new") for line in FEATURES[:0:-1]])
    assert all(folder in refusal("outs") for folder in folders)
    write({"sheet.csv": ["name,treatment", "B,drug", "A,none"]})
    with pytest.warns(UserWarning, match="Only the 6 genes"):
        adata = io.read(folders, samples="sheet.csv")
    both = pd.concat([COUNTS.add_suffix(f"_{name}", axis=0) for name in "ab"])
    assert_counts(adata, both.iloc[:, 1:])
    assert adata.obs.to_dict("list") == {
        "batch": ["a"] * 5 + ["b"] * 5,
        "treatment": ["none"] * 5 + ["drug"] * 5,
    }


def write_tenx(file, group, counts, names):
    matrix = sparse.csc_matrix(counts)
    for name in ("data", "indices", "indptr", "shape"):
        file[f"{group}/{name}"] = getattr(matrix, name)
    for name, values in {"barcodes": CELLS, **names}.items():
        file[f"{group}/{name}"] = np.array(values, "S")


@pytest.mark.parametrize("genome", ["GRCh38", ["GRCh38"] * 7])
def test_tenx_hdf5(genome):
    features = {"id": IDS, "name": GENES, "feature_type": ["Gene Expression"] * 7, "genome": genome}
    with h5py.File("counts", "w") as file:
        write_tenx(file, "matrix", BY_GENE, {f"features/{k}": v for k, v in features.items()})
    assert_counts(adata := io.read("counts"))
    assert list(adata.var["gene_ids"]) == IDS
    assert "['GRCh38']" in refusal("counts", genome="mm10")


def test_tenx_hdf5_with_a_matrix_for_each_genome():
    with h5py.File("v2.h5", "w") as file:
        for genome, counts in (("hg19", BY_GENE + 1), ("mm10", BY_GENE)):
            write_tenx(file, genome, counts, {"genes": IDS, "gene_names": GENES})
    assert re.search(r"\['hg19', 'mm10'\].*`genome`", refusal("v2.h5"))
    assert_counts(io.read("v2.h5", genome="mm10"))


def test_tenx_is_read_as_scanpy_reads_it():
    features = [line.replace("G1\t", "G0\t") for line in FEATURES]
    triplet("x", np.vstack([BY_GENE, [9] * 5]), [*features, "CD3\tCD3\tAntibody Capture"])
    with warnings.catch_warnings(action="ignore"):
        expected = sc.read_10x_mtx("x")
    assert_counts(adata := io.read("x"), expected.to_df())
    assert adata.var.to_dict() == expected.var.to_dict()


def test_loom():
    with h5py.File("x.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = BY_GENE, BY_GENE // 2
        file["row_attrs/Gene"], file["col_attrs/CellID"] = np.array(GENES, "S"), CELLS
        file["col_attrs/age"], file["col_attrs/tsne"] = range(5), np.ones((5, 2))
    assert_counts(adata := io.read("x.loom"))
    assert adata.obs.to_dict("list") == {"age": [0, 1, 2, 3, 4]}
    np.testing.assert_array_equal(adata.layers["spliced"].toarray(), BY_CELL // 2)


def table(header, before):
    """Write COUNTS with genes in rows, and with cells before the values."""
    lines = (f"{before.format(gene)}\t{row}" for gene, row in zip(GENES, ROWS, strict=True))
    return ["\t".join([header, *CELLS]), *lines]


SERIES = [
    '!Series_title\t"A study"',
    "",
    "!Sample_title\t" + "\t".join(f'"mouse {i}"' for i in range(5)),
    "!Sample_characteristics_ch1\t" + '"age: 3"\t' * 4 + '"sex: F"',
    "!series_matrix_table_begin",
    *table('"ID_REF"', '"{}"'),
    "!series_matrix_table_end",
]
RES = [
    "Description\tAccession\t" + "\t\t".join(CELLS),
    "\t" + "\t\t".join(CELLS),
    "7",
    *(
        f"d\t{gene}\t" + row.replace("\t", "\tP\t") + "\tA"
        for gene, row in zip(GENES, ROWS, strict=True)
    ),
]
FEATURECOUNTS = "Geneid\tChr\tStart\tEnd\tStrand\tLength"
DIALECTS = {
    "featureCounts": [
        "# Program:featureCounts",
        *table(FEATURECOUNTS, "{}\t1;1\t5;9\t7;99\t+;+\t90"),
    ],
    "featureCounts with names": table(f"{FEATURECOUNTS}\tgene_name", "{}\t1\t5\t7\t-\t90\tA"),
    "BD": [
        "####",
        "## Date: 2024",
        "####",
        *COUNTS.rename_axis("Cell_Index").to_csv().splitlines(),
    ],
    "featureCounts as CSV": [
        "Counts",
        *(line.replace("\t", ",") for line in table(FEATURECOUNTS, "{}\t1;1\t5;9\t7;8\t+;+\t90")),
    ],
    "BD with a title": ["Counts", *COUNTS.rename_axis("Cell Index").to_csv().splitlines()],
    "series matrix": SERIES,
    "RES": RES,
    "RES without descriptions": [RES[0], "", *RES[2:]],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_programs_tables_need_no_option(dialect):
    assert_counts(io.read(write({"x.txt.gz": DIALECTS[dialect]})))


def test_a_series_matrix_describes_its_samples():
    obs = io.read(write({"x.txt": SERIES})).obs
    assert obs.loc["S0", ["title", "age"]].tolist() == ["mouse 0", 3]
    assert obs["sex"].dropna().to_dict() == {"S4": "F"}
    assert "cut off" in refusal(write({"x.txt": SERIES[:-2]}))
    assert "supplementary" in refusal(write({"x.txt": [*SERIES[:6], SERIES[-1]]}))


def test_gct_has_decimal_points():
    gct = ["#1.2", "2\t2", "Name\tDescription\ta\tb", "A\tna\t1.234\t5", "B\tna\t2.500\t3.125"]
    np.testing.assert_array_equal(io.read(write({"x.gct": gct})).X, [[1.234, 2.5], [5, 3.125]])


@pytest.mark.parametrize("labels", ["0 0 1 0 1", "ALL ALL AML ALL AML", "a a b a b"])
def test_cls_beside_its_matrix(labels):
    write({"x.res": RES, "x.cls": ["5 2 1", "# ALL AML", labels]})
    assert list(io.read("x.res").obs["class"]) == ["ALL", "ALL", "AML", "ALL", "AML"]
    assert "a CLS file" in refusal("x.cls")


def test_cls_that_programs_read_in_different_ways():
    write({"x.res": RES, "y.cls": ["5 2 1", "# ALL AML", "1 1 0 0 0"]})
    with pytest.raises(ValueError, match="isn't clear"):
        io.read("x.res", samples="y.cls")


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("kallisto", ["target_id\tlength\teff_length\test_counts\ttpm", "A\t900\t720.5\t3\t1.5"]),
        ("salmon", ["Name\tLength\tEffectiveLength\tTPM\tNumReads", "A\t900\t720.5\t1.5\t3"]),
        ("differential", ["id,length,baseMean,log2FoldChange,padj", "A,9,5.5,1.5,NA"]),
        ("BioMart", ["id,length,start_position,s1,s2", "A,9,100,1,2"]),
        ("STAR", ["N_unmapped\t9\t9\t9", "N_noFeature\t4\t7\t5", "A\t3\t0\t3"]),
    ],
)
def test_a_table_of_other_numbers_is_named_and_no_option_is_advised(kind, lines):
    path = write({"x.txt": lines})
    assert kind in (message := refusal(path))
    assert "`" not in message
    assert kind in refusal(
        path, fill=0, drop=re.findall(r"\b[Ll]ength|N_noFeature", " ".join(lines))
    )


def test_files_that_are_not_read_say_what_they_are():
    Path("a.rds").write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4\3\1"))
    Path("a.h5ad.gz").write_bytes(gzip.compress(b"\x89HDF\r\n"))
    Path("cut.h5ad").write_bytes(b"\x89HDF\r\n")
    with zipfile.ZipFile("a.zip", "w") as zipped, tarfile.open("a.tar.gz", "w:gz") as tarred:
        zipped.write("a.rds")
        tarred.add("a.rds")
    kinds = {"a.rds": "R data", "a.zip": "zip archive", "a.tar.gz": "tar archive"}
    for name, kind in (kinds | {"a.h5ad.gz": "gzipped", "cut.h5ad": "cut off"}).items():
        assert kind in (message := refusal(name))
        assert "encoding" not in message


def save(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


EIGHTHS = COUNTS / 8
SHEET = [["gene", *CELLS], *([gene, *EIGHTHS[gene]] for gene in GENES)]
WORKBOOKS = {
    "plain": {"data": SHEET},
    "title, gaps and a note": {
        "data": [["Study 12"], [], *SHEET[:3], [], *SHEET[3:], [], ["Draft"]]
    },
    "starts at C3": {"data": [[], [], *([None, None, *row] for row in SHEET)]},
    "numbers as text": {"data": [[f" {cell}" for cell in row] for row in SHEET]},
    "some with decimal commas": {
        "data": [*SHEET[:4], *([str(cell).replace(".", ",") for cell in row] for row in SHEET[4:])]
    },
    "notes and an empty sheet first": {
        "empty": [],
        "notes": [["By", "me"], ["n", 5]],
        "data": SHEET,
    },
    "a hidden sheet": {"hidden": SHEET[:4], "data": SHEET},
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_a_workbook_however_it_is_saved(form):
    assert_counts(io.read(save(**WORKBOOKS[form])), EIGHTHS)


def test_a_workbooks_names_sheets_and_gaps():
    rows = [["Gene ID", 1, "a\tb"], [60, 1.234, 5], [datetime.date(2024, 3, 1), 2.125, 7]]
    path = save(first=rows, second=[*SHEET, ["last", 1, None, 2, 3, 4]])
    assert re.search(r"\['first', 'second'\].*`sheet`", refusal(path))
    expected = pd.DataFrame([[1.234, 2.125], [5, 7]], ["1", "a\tb"], ["60", "2024-03-01"])
    assert_counts(io.read(path, sheet="first"), expected)
    assert "line 9 ('last'), column 3 ('S1') is empty" in refusal(path, sheet="second")


SHEET_ROWS = [f"{cell},{'ab'[i % 2]},{i}.5" for i, cell in enumerate(CELLS)]
SAMPLE_SHEETS = {
    "plain": ["sample,group,dose", *SHEET_ROWS],
    "shuffled, with others": [",group,dose", "S9,c,1", *SHEET_ROWS[::-1]],
    "title and letter case": ["My samples", "", "id,group,dose", *map(str.lower, SHEET_ROWS)],
    "semicolons": [x.replace(",", ";").replace(".", ",") for x in ["id,group,dose", *SHEET_ROWS]],
    "R": ["group,dose", *SHEET_ROWS],
    "names last": ["group,dose,id", *(f"{row[3:]},{row[:2]}" for row in SHEET_ROWS)],
}


@pytest.mark.parametrize("form", SAMPLE_SHEETS)
def test_a_sample_sheet_is_matched_by_name(form):
    write({"x.txt": table("gene", "{}"), "sheet.csv": SAMPLE_SHEETS[form]})
    obs = io.read("x.txt", samples="sheet.csv").obs
    assert obs.to_dict("list") == {"group": [*"ababa"], "dose": [0.5, 1.5, 2.5, 3.5, 4.5]}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["id,group,dose", *SHEET_ROWS[1:]], r"\['S0'\]"),
        (["id,group,dose", *SHEET_ROWS, "S2,b,1"], r"more: \['S2'\]"),
        (SHEET_ROWS, "heading"),
    ],
)
def test_a_sample_sheet_that_does_not_fit(lines, message):
    write({"x.txt": table("gene", "{}"), "sheet.csv": lines})
    with pytest.raises(ValueError, match=f"sheet.csv: .*{message}"):
        io.read("x.txt", samples="sheet.csv")


def test_names_that_a_conversion_from_seurat_put_in_a_column():
    adata = ad.AnnData(COUNTS.astype("float32"))
    adata.raw = adata
    io.write(adata, "x.h5ad")
    with h5py.File("x.h5ad", "a") as file:
        file.attrs.clear()
        file["raw"].attrs.clear()
        del file["raw/var"], file["raw/varm"]
        file["raw/var/_index"] = GENES
        file["raw/var"].attrs["_index"] = "_index"
    with pytest.warns(Warning):  # noqa: PT030  (anndata's, on the old format)
        adata = io.read("x.h5ad")
    io.write(adata, "y.h5ad")
    assert list(ad.read_h5ad("y.h5ad").raw.var_names) == GENES
