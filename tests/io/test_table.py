import csv
import gzip
import re

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from scnbmf_tl.io import _body, read_table

PLAIN = "gene,s1,s2,s3\nACTB,1.5,2,1234.25\nNA,0,3,4\n1-Mar,7,0.125,9\n"
TABS = PLAIN.replace(",", "\t")
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")
BODY = PLAIN.partition("\n")[2]
BARE = "1.5,2,1234.25\n0,3,4\n7,0.125,9\n"
VALUES = [[1.5, 2, 1234.25], [0, 3, 4], [7, 0.125, 9]]
GENES, SAMPLES, NUMBERED = ["ACTB", "NA", "1-Mar"], ["s1", "s2", "s3"], ["0", "1", "2"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def assert_table(adata, genes=GENES, samples=SAMPLES, values=VALUES):
    assert list(adata.var_names) == genes
    assert list(adata.obs_names) == samples
    np.testing.assert_array_equal(adata.X.T, values)


SAME_TABLE = {
    "commas": PLAIN,
    "tabs": TABS,
    "bars": PLAIN.replace(",", "|"),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "decimal commas and tabs": TABS.replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', PLAIN),
    "thousands commas": PLAIN.replace("1234.25", '"1,234.25"'),
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "exponent": PLAIN.replace("1234.25", "1.23425E+03"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "BOM": "\ufeff" + PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "no final newline": PLAIN.strip(),
    "blank lines and empty rows": "\n" + PLAIN.replace("\n", '\n,,,\n  \n"","","",""\n'),
    "title": "Experiment 12\n" + PLAIN,
    "padded title": '"Liver, 2024",,,\n,,,\n' + PLAIN,
    "export details": "Exported,2024-01-05,,\nVersion,2,,\n" + PLAIN,
    "comments": "# made with a, b, c\n# d,e,f,g\n" + PLAIN + "# end\n",
    "header as a comment": "# note\n#" + PLAIN,
    "footnote": PLAIN + ",,,\nSource: our lab,,,\nDraft,,,\n",
    "separator line": "sep=;\n" + SEMICOLONS,
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "spaces around cells": PLAIN.replace(",", " , "),
    "empty corner": PLAIN.removeprefix("gene"),
    "R": PLAIN.removeprefix("gene,"),
    "R with spaces": '"s1" "s2" "s3"\n"ACTB" 1.5 2 1234.25\n"NA" 0 3 4\n"1-Mar" 7 0.125 9\n',
    "R with a title": "Counts\n" + TABS.removeprefix("gene\t"),
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
    "trailing delimiters below the header": "gene,s1,s2,s3\n" + BODY.replace("\n", ",\n"),
    "starts at B2": ",,,,\n" + re.sub(r"(?m)^(?=.)", ",", PLAIN),
    "spacer column": re.sub(r"(?m),([^,\n]+)$", r",,\1", PLAIN),
    "wrapped heading": PLAIN.replace("gene", '"gene\nname"'),
    "merged group headings": ",control,,treated\n" + PLAIN,
    "empty notes column": PLAIN.replace("\n", ",\n").replace("s3,", "s3,Notes"),
    "names last": re.sub(r"(?m)^([^,\n]+),(.*)$", r"\2,\1", PLAIN),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_forms_of_the_same_table(read, form):
    adata = read(SAME_TABLE[form])
    assert_table(adata)
    assert adata.obs.empty
    assert adata.var.empty


@pytest.mark.parametrize(
    ("content", "genes", "samples"),
    [
        (BODY, GENES, NUMBERED),
        (BARE, NUMBERED, NUMBERED),
        ("s1,s2,s3\n" + BARE, NUMBERED, SAMPLES),
        ("x,007,010,12\n" + BODY, GENES, ["007", "010", "12"]),
        ("Gene ID,1,2,3.0\n" + BODY, GENES, ["1", "2", "3.0"]),
        (",1,2,3\n" + BODY, GENES, ["1", "2", "3"]),
        ("1\t2\t3\n" + BODY.replace(",", "\t"), GENES, ["1", "2", "3"]),
        (",0,1,2\n0,1.5,2,1234.25\n1,0,3,4\n2,7,0.125,9\n", NUMBERED, NUMBERED),
        ("entrez,s1,s2,s3\n60,1.5,2,1234.25\n1,0,3,4\n9,7,0.125,9\n", ["60", "1", "9"], SAMPLES),
        ("s1,s2,s3\n60,1.5,2,1234.25\n1,0,3,4\n9,7,0.125,9\n", ["60", "1", "9"], SAMPLES),
    ],
)
def test_missing_and_numeric_names(read, content, genes, samples):
    assert_table(read(content), genes, samples)


@pytest.mark.parametrize(
    "name", ["NaN", "null", "TRUE", "1e5", "007", "=SUM(A1)", "<script>", "#1", '5" end', "β-act"]
)
def test_names_are_kept_as_written(read, name):
    adata = read(PLAIN.replace("ACTB", name).replace("s2", name))
    assert_table(adata, [name, *GENES[1:]], ["s1", name, "s3"])


def test_repeated_names_are_kept(read):
    with pytest.warns(UserWarning, match="not unique"):
        assert_table(read(PLAIN.replace("ACTB", "1-Mar")), ["1-Mar", "NA", "1-Mar"])


def test_whole_numbers_are_values_where_nothing_suggests_names(read):
    values = [[1, 2, 3], [4, 5, 6]]
    assert_table(read("1 2 3\n4 5 6\n"), ["0", "1"], NUMBERED, values)
    assert_table(read("g1,1,2,3\ng2,4,5,6\n"), ["g1", "g2"], NUMBERED, values)
    assert_table(read("s1,s2,s3\n1,2,3\n4,5,6\n"), ["0", "1"], SAMPLES, values)


@pytest.mark.parametrize(
    ("content", "message", "option", "meanings"),
    [
        (
            "x,6,12\nA,3,3\n",
            "line 1 .*x,6,12",
            "header",
            {True: [[3, 3]], False: [[6, 12], [3, 3]]},
        ),
        (
            "a,b\n60,2\n7,3\n",
            "'60' on line 2",
            "row_names",
            {True: [[2], [3]], False: [[60, 2], [7, 3]]},
        ),
        ("dose,10,1,0.1\nA,3,3,3\n", "line 1", "header", {True: [[3, 3, 3]]}),
        (
            "x,2,1,3,1\nA,.5,.1,.7,.2\n",
            "line 1",
            "header",
            {False: [[2, 1, 3, 1], [0.5, 0.1, 0.7, 0.2]]},
        ),
        ("1,2,3,4\n5,0,0,1\n", "line 1", "header", {True: [[5, 0, 0, 1]]}),
        (
            "id\ta\tb\nA\t5\t1,234\n",
            "'1,234' on line 2",
            "decimal",
            {".": [[5, 1234]], ",": [[5, 1.234]]},
        ),
        (
            "id\ta\tb\nA\t5\t1.234\n",
            "'1.234' on line 2",
            "decimal",
            {",": [[5, 1234]], ".": [[5, 1.234]]},
        ),
        ("id;a\nA;1.234\n", "'1.234' on line 2", "decimal", {",": [[1234]], ".": [[1.234]]}),
        ('id,a\nA,"1,234"\n', "'1,234' on line 2", "decimal", {".": [[1234]], ",": [[1.234]]}),
    ],
)
def test_ambiguity_stops_until_an_option_settles_it(read, content, message, option, meanings):
    with pytest.raises(ValueError, match=f"{message}.*`{option}="):
        read(content)
    for choice, values in meanings.items():
        np.testing.assert_array_equal(read(content, **{option: choice}).X.T, values)


def test_the_decimal_mark_comes_from_anywhere_in_the_file(read):
    rows = "id\ta\tb\n" + "".join(f"g.{index}\t1.250\t{index}\n" for index in range(900))
    assert read(rows + "last\t0,5\t2\n").X[0, 0] == 1250
    assert read(rows + "last\t0.5\t2\n").X[0, 0] == 1.25


def test_transpose(read):
    adata = read("sample,type,A,B\n007,T,1,2\n008,B,3,5\n", transpose=True)
    assert_table(adata, ["A", "B"], ["007", "008"], [[1, 3], [2, 5]])
    assert list(adata.obs["type"]) == ["T", "B"]


def test_text_annotations_are_found_and_can_be_saved(read, tmp_path):
    adata = read(
        ",,brain,liver,liver,\nid,symbol,s1,s2,s3,up/down\ntype,,CD4/CD8,B,,\n"
        'ACTB,"actin, beta",1.5,2,1234.25,up\nNA,NA,0,3,4,\n1-Mar,,7,0.125,9,down\n'
    )
    adata.write_h5ad(tmp_path / "saved.h5ad")
    adata = anndata.read_h5ad(tmp_path / "saved.h5ad")
    assert_table(adata)
    assert list(adata.obs["annotation_1"]) == ["brain", "liver", "liver"]
    assert list(adata.obs["type"][:2]) == ["CD4/CD8", "B"]
    assert list(adata.var["symbol"][:2]) == ["actin, beta", "NA"]
    assert list(adata.var["up_down"].isna()) == [False, True, False]


def test_a_row_of_units_is_an_annotation(read):
    adata = read(PLAIN.replace("s3\n", "s3\n,TPM,TPM,TPM\n"))
    assert_table(adata)
    assert list(adata.obs["annotation_1"]) == ["TPM"] * 3


def test_annotation_headings_on_a_row_of_their_own(read):
    adata = read(
        "\t\ttissue\tbrain\tliver\n\t\tsample\ts1\ts2\nid\tsymbol\t\t\t\n"
        "g1\tAAA\t\t1.5\t0.2\ng2\tBBB\t\t0.0\t3.1\n"
    )
    assert_table(adata, ["g1", "g2"], ["s1", "s2"], [[1.5, 0.2], [0, 3.1]])
    assert adata.obs.to_dict("list") == {"tissue": ["brain", "liver"]}
    assert adata.var.to_dict("list") == {"symbol": ["AAA", "BBB"]}


def test_numeric_annotations_are_declared(read):
    content = "id,Length,s1,s2\nage,,61,7.5\nplate,,01,02\nA,900,1,2\nB,450,3,5\n"
    with pytest.raises(ValueError, match="line 2"):
        read(content)
    adata = read(content, annotation_rows=2, annotation_columns=1)
    assert_table(adata, ["A", "B"], ["s1", "s2"], [[1, 2], [3, 5]])
    assert adata.obs.to_dict("list") == {"age": [61, 7.5], "plate": ["01", "02"]}
    assert adata.var.to_dict("list") == {"Length": [900, 450]}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (PLAIN + "Total,8.5,5.125,1247.25\n", "Total"),
        (PLAIN + "Yhteensä,8.5,5.125,1247.25\n", "Yhteensä"),
        (PLAIN + "__no_feature,80,51,12\n", "__no_feature"),
        (PLAIN.replace("\n", ",5\n").replace("s3,5", "s3,Mean"), "Mean"),
    ],
)
def test_totals_are_not_taken_for_data(read, content, name):
    with pytest.raises(ValueError, match=re.escape(f"`drop=['{name}']`")):
        read(content)
    assert_table(read(content, drop=[name]))
    assert read(content, drop=[]).X.size == 12


def test_the_advice_to_drop_names_everything_at_once(read):
    content = (PLAIN + "Total,8.5,5.125,1247.25\n").replace("\n", ",5\n").replace("s3,5", "s3,Mean")
    with pytest.raises(ValueError, match=re.escape("`drop=['Total', 'Mean']`")):
        read(content)


def test_filling_is_not_advised_while_a_column_holds_text(read):
    with pytest.raises(ValueError, match=r"'strand'.*no numbers") as raised:
        read("id,x,strand,s1,s2\nA,NA,-,1,2\nB,70,+,3,5\n")
    assert "`fill" not in str(raised.value)


@pytest.mark.parametrize("gene", ["SET", "IDS", "Set", "Ids", "otu"])
def test_a_gene_named_like_a_heading(read, gene):
    assert_table(read(BODY.replace("ACTB", gene)), [gene, *GENES[1:]], NUMBERED)
    assert_table(read(PLAIN.replace("ACTB", gene)), [gene, *GENES[1:]])


def test_skipping_lines(read):
    assert_table(read('"a,1\nb,1,2,3\n' + PLAIN + "n = 3\n\n", skip_rows=2, skip_footer=1))


@pytest.mark.parametrize("cell", ["", "NA", "nan", "inf", "#DIV/0!", "low", "TRUE", "5%"])
def test_cells_that_are_not_numbers(read, cell):
    content = "Title\n\n" + PLAIN.replace("0.125", cell)
    with pytest.raises(ValueError, match=r"line 6 \('1-Mar'\), column 3 \('s2'\)") as raised:
        read(content)
    assert ("`fill=0`" in str(raised.value)) == (cell in ("", "NA", "nan", "#DIV/0!"))
    assert_table(read(content, fill=0.125))


def test_an_empty_column_without_a_header_is_missing_values(read):
    np.testing.assert_array_equal(
        read(",1.5,,2\n,0,,3\n", fill=0, header=False, row_names=False).X[:, 0], [0, 1.5, 0, 2]
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no table of numbers"),
        ("gene,s1,s2\n", {}, "no table of numbers"),
        (PLAIN + "MYC,1\n", {"fill": 0}, "line 5 .* should have 4 cells but has 2"),
        (PLAIN + "MYC\n", {}, "line 5 .*delete it if it is a note"),
        (PLAIN.replace("0,3,4", "0,3,4,5"), {}, "line 3 .* should have 4 cells but has 5"),
        ("A,1\nB,1,2\nC,3,4\n", {"header": False}, "line 1 .* should have 3 cells"),
        ("g1,1\ng2,1,2\ng3,3,4\n", {}, "line 1 .* should have 3 cells"),
        (PLAIN.replace("s2", ""), {}, "line 1 has no name for column 3"),
        (PLAIN.replace(",s3", ""), {}, "'gene'. look like"),
        (PLAIN.replace("NA", ""), {}, "line 3 has no row name"),
        (PLAIN + PLAIN, {}, "line 5 .* holds 's1'"),
        (PLAIN.replace("1.5,2,1234.25", "failed,failed,failed"), {}, "line 2 .* holds 'failed'"),
        ("id,a,b\nA,1,NA\nB,2,NA\n", {}, "column 3 .* holds 'NA'"),
        ("id,s1,s2\nA,1,TRUE\nB,2,FALSE\n", {}, "column 3 .* holds 'TRUE'"),
        ("id,p,strand,a\nA,1,up,2\nB,2,down,3\n", {}, "holds 'up'.*annotation_columns"),
        (TABS.replace("0.125", "0,125"), {"fill": 0}, "line 4 .*'0,125'.*decimal mark"),
        (PLAIN.replace("0.125", "1e999"), {"fill": 0}, "too large"),
        (PLAIN.replace("NA", '"NA'), {}, "line 3 .* opens a quote"),
        (PLAIN.replace("NA", '"NA').replace("Mar", 'Mar"'), {}, "line 3 .* opens a quote"),
        (PLAIN.replace("1234", "12\x0034"), {}, "line 2 has a NUL"),
        (gzip.compress(PLAIN.encode())[:-12], {}, "cut off"),
        (PLAIN, {"drop": ["MYC"]}, "no row or column has such a name"),
        (PLAIN, {"drop": SAMPLES}, "no values are left"),
        (PLAIN, {"annotation_rows": 9}, "no row of numbers"),
        (PLAIN, {"annotation_columns": 9}, "no column of numbers"),
        (PLAIN, {"encoding": "klingon"}, "not a known text encoding"),
        ("#1.2\n4\t3\nName\tDescription\ta\tb\tc\nA\tna\t1\t2\t3\n", {}, r"states \(4, 3\)"),
        ("#1.3\n1\t1\nid\ta\nA\t1\n", {}, "must hold 4 whole numbers"),
    ],
)
def test_malformed_files_get_one_line_with_the_path(read, content, options, message):
    with pytest.raises(ValueError, match=rf"\A[^\n]*table\.csv: [^\n]*{message}[^\n]*\Z"):
        read(content, **options)


@pytest.mark.parametrize(
    "options",
    [{"header": 0}, {"skip_rows": -1}, {"fill": np.nan}, {"delimiter": "tab"}, {"decimal": ";"}],
)
def test_bad_options(read, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        read(PLAIN, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(read, encoding):
    content = TABS.replace("ACTB", "Gène").encode(encoding)
    with pytest.raises(ValueError, match=r"not utf-8-sig text.*`encoding`"):
        read(content)
    assert_table(read(content, encoding=encoding), ["Gène", *GENES[1:]])


def test_text_named_xls_is_read(read):
    assert_table(read(TABS, "counts.xls"))


@pytest.mark.parametrize("padding", ["", "\t\t"])
def test_gct_1_2(read, padding):
    adata = read(
        f"#1.2{padding}\n2\t2{padding}\nName\tDescription\t1\t2\n60\t7\t1\t2\n9\tna\t3\t5\n"
    )
    assert_table(adata, ["60", "9"], ["1", "2"], [[1, 2], [3, 5]])
    assert list(adata.var) == ["Description"]


def test_gct_1_3(read):
    adata = read(
        "#1.3\n2\t2\t2\t2\nid\tsymbol\tlength\ts1\ts2\ndose\tna\tna\t0.5\t10\n"
        "name\tna\tna\tx\ty\ng1\tA\t900\t1\t-2\ng2\tB\t450\t3\t5\n"
    )
    assert_table(adata, ["g1", "g2"], ["s1", "s2"], [[1, -2], [3, 5]])
    assert adata.obs.to_dict("list") == {"dose": [0.5, 10], "name": ["x", "y"]}
    assert adata.var.to_dict("list") == {"symbol": ["A", "B"], "length": [900, 450]}


def test_blocks_join_up_and_errors_keep_their_line(read, monkeypatch):
    monkeypatch.setattr(_body, "_BLOCK_CELLS", 30_000)
    frame = pd.DataFrame(np.random.default_rng(0).poisson(3, (700, 130)))
    frame = frame.add_prefix("s").add_prefix("g", axis=0)
    assert_table(read(frame.to_csv()), list(frame.index), list(frame), frame)
    with pytest.raises(ValueError, match=r"line 702 \('last'\), column 131 \('s129'\)"):
        read(frame.to_csv() + "last," + "1," * 129 + "x\n")


@given(
    values=arrays(
        float,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(-1e9, 1e9, width=64, allow_subnormal=False),
    ),
    infix=st.text("ab ,;\t\"'#é", max_size=4),
    dialect=st.sampled_from([",.", "\t.", "\t,", ";,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_pandas_writes(tmp_path_factory, values, infix, dialect, quoting):
    frame = pd.DataFrame(values).add_prefix(f"s{infix}").add_prefix(f"g{infix}", axis=0)
    path = tmp_path_factory.mktemp("table") / "table.txt"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], quoting=quoting, float_format="%.16e")
    adata = read_table(path, drop=[])
    pd.testing.assert_frame_equal(adata.to_df().T, frame, rtol=1e-14, atol=0)
