"""Every option of the command line, by the Python call that it goes to.

An option is its keyword with dashes. One that isn't given isn't passed on, so the defaults are
those of the calls themselves.
"""

import re
from argparse import ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any, NamedTuple

_MOST_RANK = 10_000


class Option(NamedTuple):
    """A keyword, its flags, and the rest of what argparse needs."""

    name: str
    flags: tuple[str, ...]
    settings: dict[str, Any]


def option(name: str, text: str, kind: Any = str, *other_flags: str, **settings: Any) -> Option:
    """Describe an option. `kind` is a type, a tuple of choices, or a switch's value or action."""
    flag = name.replace("_", "-")
    if isinstance(kind, bool):
        flag, how = flag if kind else f"no-{flag}", {"action": "store_const", "const": kind}
    elif kind is BooleanOptionalAction:
        how = {"action": kind}
    elif isinstance(kind, tuple):
        how = {"choices": kind}
    elif kind is list:
        how = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    else:
        how = {"type": kind, "metavar": {int: "N", float: "X", Path: "PATH"}.get(kind, "NAME")}
    return Option(name, (*other_flags, f"--{flag}"), {"help": text, **how, **settings})


def _ranks(text: str) -> list[int]:
    found: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not (ends and int(ends[1]) <= int(ends[2] or ends[1]) <= _MOST_RANK):
            raise ArgumentTypeError(f"{text!r} isn't a list of ranks such as 2-6 or 5,10,20")
        found += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return found


def _delimiter(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def _dispersion(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


TRACEBACK = option("traceback", "on an error, show where in the code it arose", True)
OVERWRITE = option("overwrite", "replace earlier results; other files are left alone", True)
OUTPUT = (
    option("output", "the folder for the results", Path, "-o", required=True, metavar="DIR"),
    OVERWRITE,
    option("open", "open the report in a browser", True),
    option("figures", "also save the main figures as PDF and PNG", True),
    option("gene_symbols", "the column that names the genes (default: feature_name, if any)"),
    option("annotate", "columns of sample annotations to show in the report", list),
    TRACEBACK,
)
REGISTRY = (
    option("all_cells", "of a data set, keep the cells that the scNBMF paper left out", True),
    option("datasetdir", "where data sets are kept (default: ./data)", Path),
)
TRANSFORM = (
    option("use_raw", "of an .h5ad or .zarr, take the matrix in its `raw`", True),
    option("subsample", "keep this many random samples", int),
    option(
        "normalize",
        "center, center_genes, center_samples, center_both, standardize_genes, "
        "standardize_samples, standardize_both or getz; then --make-nonnegative is needed",
        (
            "center",
            *(
                f"{verb}_{side}"
                for verb in ("center", "standardize")
                for side in ("genes", "samples", "both")
            ),
            "getz",
        ),
        metavar="METHOD",
    ),
    option(
        "make_nonnegative",
        "how to remove negative values",
        ("subtract_min", "fold_genes", "fold_samples", "exponential"),
    ),
    option("base", "for --make-nonnegative exponential (default: 2)", float),
)
FILE = (
    option("transpose", "a table has samples in rows; an .h5ad has genes", BooleanOptionalAction),
    option("samples", "a sample sheet, matched by name, or a CLS file", Path, metavar="FILE"),
    option("genome", "of a 10x .h5 file with several, the one to read"),
)
TABLE = (
    option("sheet", "of a workbook with several, the one to read"),
    option("header", "whether the first row holds names", BooleanOptionalAction),
    option("row_names", "whether the first column holds names", BooleanOptionalAction),
    option("annotation_rows", "rows above the values, not counting the names", int),
    option("annotation_columns", "columns left of the values, not counting the names", int),
    option("skip_rows", "lines above the table", int),
    option("skip_footer", "non-empty rows below the table", int),
    option("drop", "rows or columns to leave out", list),
    option("keep_totals", "read what looks like a total as values", True),
    option("fill", "the value for cells that are empty or not a number", float),
    option("delimiter", "one character, 'tab' or 'space'", _delimiter, metavar="CHAR"),
    option("decimal", "the decimal mark: '.' or ','", (".", ","), metavar="MARK"),
    option("encoding", "such as cp1252 or utf-16 (default: UTF-8)"),
)
GENES = (
    option("n_top_genes", "fit this many of the most deviant genes; needs counts", int),
    option("mask_var", "fit the genes marked in this column (default: highly_variable, if any)"),
    option("all_genes", "fit every gene", True),
)
RANK = (
    option("n_comps", "the number of factors", int, "-k"),
    option("select_rank", "or choose among these by held-out error", _ranks, metavar="2-10"),
)
CLUSTERS = (
    option("resolution", "of the Leiden clusters; higher gives more (default: 1)", float),
    option("umap", "skip the UMAP, and plot the first two factors", False),
)
BICLUSTERS = (
    option(
        "rule",
        "picks genes and samples (default: kim_park)",
        ("kim_park", "carmona_saez", "threshold"),
    ),
    option("gene_threshold", "in place of the rule, a share of the largest loading", float),
    option("sample_threshold", "in place of the rule, a share of the largest usage", float),
)

SAVED_LABELS = option("labels", "columns, such as cell types, to save for `project`", list)
LABELS = option("labels", "the reference's columns to transfer (default: all saved)", list)

_READ = (
    option("layer", "the layer of an .h5ad or .zarr to read in place of X"),
    option("progress", "show progress (default: for long fits)", BooleanOptionalAction),
)
_COMMON = (option("device", "cpu, gpu, gpu:1 or tpu (default: the best at hand)"), *_READ)
_BATCH_KEY = option("batch_key", "one or several columns with each cell's batch", list)
_FIT = (
    option("max_iter", "the most steps of a run", int),
    option("tol", "stop when the loss changes by less than this share", float),
    option("random_state", "the seed (default: 0)", int),
    *_COMMON,
)
_COUNTS = (
    option("size_factor_key", "the column with each cell's size factor"),
    option("check_values", "fit values even if they look normalised", False),
)
_MAX_CELLS = option("max_cells", "fit this many cells, then place the rest (default: 100000)", int)
_THETA = option("theta", "nsNMF's smoothing, from 0 to 1 (default: 0.5)", float)
_SOLVER = option("solver", "mu is the published update (default: auto)", ("auto", "mu"))
_KL = option("loss", "(default: kl)", ("kl", "frobenius"))
_RUNS = (
    _BATCH_KEY,
    option("n_runs", "restarts (default: 1)", int),
    option("init", "the first run's start (default: nndsvd)", ("nndsvd", "random")),
    _SOLVER,
    _MAX_CELLS,
)

NBMF = (
    _BATCH_KEY,
    option(
        "batch_correction",
        "shared keeps a cell type's own response to a batch (default: full)",
        ("full", "shared"),
    ),
    option("covariate_keys", "more columns of the cells to allow for", list),
    option("gene_covariate_keys", "columns of the genes, such as length", list),
    option("zero_inflated", "fit a dropout rate too", True),
    option("dispersion", "ql, tagwise, trended, common or a number (default: ql)", _dispersion),
    option("refit_dispersion", "keep the dispersions first estimated", False),
    option("l1", "the LASSO's weight on the loadings (default: 0)", float),
    option("ridge", "one ridge in place of the learnt shrinkage", float),
    option("learning_rate", "multiplies the first steps (default: 1)", float),
    option("checkpoint", "a folder from which a killed fit resumes", Path, metavar="DIR"),
    _MAX_CELLS,
    *_COUNTS,
    *_FIT,
)
NMF = (
    option("loss", "kl suits counts (default: frobenius)", ("frobenius", "kl")),
    option(
        "combine",
        "keep the best run, all, or the programmes that they share (default: best)",
        ("best", "all", "consensus"),
    ),
    option("scale_genes", "give each gene unit variance", True),
    *_RUNS,
    *_FIT,
)
NSNMF = (_THETA, _KL, *_RUNS, *_FIT)
CONSENSUS = (
    option("ranks", "the numbers of classes to try (default: 2-5)", _ranks, "-k", metavar="2-5"),
    option("n_runs", "restarts at each rank (default: 50)", int),
    option("method", "(default: nmf)", ("nmf", "nsnmf")),
    _THETA,
    _KL,
    _SOLVER,
    option("n_permutations", "permuted copies for the baseline (default: 1)", int),
    *_FIT,
)
PROJECT = (
    option("reference", "the model.h5ad of an earlier fit", Path, "-r", required=True),
    option("key", "which of its fits, if it has several"),
    _BATCH_KEY,
    option("adapt", "place each cell as it is, with no batch correction", False),
    *_COUNTS,
    *_COMMON,
)
COMPARE = (
    option("condition_key", "the column to test, such as a treatment or a dose", required=True),
    option("reference", "the condition that the others are compared with; none for a slope"),
    option("sample_key", "the column with each cell's donor or animal; none for bulk samples"),
    option("groupby", "a column, such as cell types, whose groups are each tested"),
    option("covariate_keys", "more columns of the samples to allow for", list),
    option("min_cells", "the fewest cells of a sample in a group (default: 10)", int),
    option("min_count", "the count that a gene must reach to be tested (default: 10)", float),
    option("mask_var", "report only the genes marked in this column"),
    *_COUNTS,
    *_READ,
)
