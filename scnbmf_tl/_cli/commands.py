"""What each command does."""

import math
import webbrowser
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import scanpy as sc
from anndata import AnnData

from .. import datasets, io, pl, pp, tl
from .demo import run_demo
from .figures import FIGURE_FILES, write_figures
from .folder import COMPARISON_FILES, RESULT_FILES, check_folder, staged_folder
from .inputs import check_writable, is_transformed, load_dataset, read_input
from .parser import Request
from .tables import (
    Annotations,
    Tables,
    annotations_of,
    comparison_tables,
    fit_tables,
    survey_tables,
    write_tables,
)

_N_COMPS = 20
_N_TOP_GENES = 2000
_MOST_LABELS = 1000  # as in `io.write_model`, which comes only after the fit
# The fit's keywords that the steps before it take too.
_FOR_GENES = ("layer", "batch_key", "check_values")
_FOR_RANK = (
    *_FOR_GENES,
    *("mask_var", "size_factor_key", "covariate_keys", "loss", "scale_genes"),
    *("max_iter", "tol", "max_cells", "random_state", "device", "progress"),
)


class _Outcome(NamedTuple):
    key: str
    tables: Tables
    has_model: bool = False
    labels: Sequence[str] = ()  # those that were transferred


def _analyse(request: Request, cautions: Sequence[str]) -> None:
    own = request.own
    folder, overwrite = own["output"].expanduser(), own.get("overwrite", False)
    others = (request.fit.get("reference", ""), request.reading.get("samples", ""))
    inputs = [Path(path).expanduser() for path in (*own["input"], *others)]
    home = check_folder(folder, overwrite=overwrite, planned=_planned_files(request), inputs=inputs)
    if "checkpoint" in request.fit and request.fit["checkpoint"].is_file():
        raise NotADirectoryError(
            f"`--checkpoint` takes a folder, and {request.fit['checkpoint']} is a file."
        )
    if not 0 <= own.get("resolution", 1) < math.inf:
        raise ValueError("`--resolution` must be a finite number of at least 0.")
    for name, share in request.biclusters.items():
        if name != "rule" and not 0 <= share <= 1:
            raise ValueError(f"`--{name.replace('_', '-')}` must lie between 0 and 1.")
    fitted_layer = _open_reference(request) if request.command == "project" else None
    adata = read_input(request, fitted_layer)
    if unknown := [name for name in own.get("annotate", ()) if name not in adata.obs]:
        raise KeyError(f"`--annotate` names {unknown}, but the samples have {[*adata.obs]}.")
    given = annotations_of(adata, own.get("gene_symbols"))
    check_writable(adata, home)
    folded = ", counted after folding" * own.get("make_nonnegative", "").startswith("fold")
    print(f"Read {adata.n_obs:,} samples x {adata.n_vars:,} genes{folded}.", flush=True)
    if len(own["input"]) > 1 and request.command == "nbmf":
        request.fit.setdefault("batch_key", "batch")
    outcome = _ANALYSES[request.command](adata, request, given)
    with staged_folder(folder, overwrite=overwrite) as staging:
        _write(adata, request, outcome, cautions, staging)
    print(f"Wrote the results to {folder}. The report is {folder / 'report.html'}")
    if own.get("open") and not webbrowser.open((folder / "report.html").resolve().as_uri()):
        print("No browser was found, so open it by hand.")


def _planned_files(request: Request) -> list[str]:
    n_runs = request.fit.get("n_runs", 1) if request.fit.get("combine") == "all" else 0
    subfolders = [f"run{run}/" for run in range(n_runs)]
    if request.command == "consensus":
        ranks = request.fit.get("ranks", signature(tl.consensus_rank).parameters["ranks"].default)
        subfolders = [f"k{rank}/" for rank in ranks]
    files = COMPARISON_FILES if request.command == "compare" else RESULT_FILES
    names = [place + name for place in ("", *subfolders) for name in files]
    return names + FIGURE_FILES * ("figures" in request.own)


def _write(
    adata: AnnData, request: Request, outcome: _Outcome, cautions: Sequence[str], folder: Path
) -> None:
    own = request.own
    write_tables(outcome.tables, folder)
    if "select_rank" in own:
        write_tables(iter([("ranks", adata.uns["select_rank"]["summary"])]), folder)
    if "figures" in own:
        write_figures(adata, outcome.key, outcome.labels, own.get("gene_symbols"), folder)
    notes = {"command": request.typed}
    if own["input"][0] in datasets.available() and "dataset" in adata.uns:
        notes["citation"] = adata.uns["dataset"]["citation"]
    pl.report(
        adata,
        folder / "report.html",
        key=[*(f"{label}_transfer" for label in outcome.labels), outcome.key],
        gene_symbols=own.get("gene_symbols"),
        annotate=own.get("annotate"),
        title=f"{', '.join(Path(path).resolve().name for path in own['input'])}: {request.command}",
        notes=notes,
        cautions=cautions,
    )
    adata.uns["scnbmf_command"] = request.typed
    io.write(adata, folder / "results.h5ad")
    # A model can't repeat these transforms, which depend on the samples at hand, for new ones.
    if outcome.has_model and not is_transformed(request):
        io.write_model(adata, folder / "model.h5ad", key=outcome.key, labels=own.get("labels"))


def _only(keywords: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: keywords[name] for name in names if name in keywords}


def _choose_genes(adata: AnnData, request: Request) -> dict[str, Any]:
    """Return the fit's keywords, with the choice of genes among them."""
    own, keywords = request.own, request.fit
    if "mask_var" in own or "all_genes" in own:
        return keywords | {"mask_var": own.get("mask_var")}
    is_marked = "highly_variable" in adata.var
    by_default = request.command == "nbmf" and not is_marked and adata.n_vars > _N_TOP_GENES
    if "n_top_genes" in own or by_default:
        pp.deviant_genes(adata, own.get("n_top_genes", _N_TOP_GENES), **_only(keywords, _FOR_GENES))
        n_chosen, hint = adata.var["highly_variable"].sum(), "; `--all-genes` fits all" * by_default
        print(f"Chose the {n_chosen:,} most deviant genes{hint}.", flush=True)
    elif is_marked:
        print("Using the genes marked highly_variable.", flush=True)
    return keywords


def _factorize(adata: AnnData, request: Request, given: Annotations) -> _Outcome:
    for name in request.own.get("labels", ()):
        if name not in adata.obs:
            raise KeyError(f"`--labels` names {name!r}, but the samples have {[*adata.obs]}.")
        if adata.obs[name].count() < 2 or adata.obs[name].nunique() > _MOST_LABELS:
            raise ValueError(
                f"`--labels` takes columns with 1 to {_MOST_LABELS:,} different values, in two "
                f"cells at least, and {name!r} has {adata.obs[name].nunique():,}."
            )
    method, keywords = request.command, _choose_genes(adata, request)
    n_comps = request.own.get("n_comps", _N_COMPS)
    if "select_rank" in request.own:
        shared: dict[str, Any] = _only(keywords, _FOR_RANK) | {"method": method}
        tl.select_rank(adata, request.own["select_rank"], **shared)
        n_comps = adata.uns["select_rank"].get("suggested_rank")
        if n_comps is None:
            raise ValueError("No rank predicts held-out values. To fit anyway, pass `--n-comps`.")
        print(f"Held-out error suggests {n_comps} factors.", flush=True)
    getattr(tl, method)(adata, n_comps, **keywords)
    if method == "nbmf":
        _cluster(adata, method, request)
    else:
        if n_comps == 1:  # the other rules compare factors
            request.biclusters.setdefault("rule", "threshold")
        tl.biclusters(adata, method, **request.biclusters)
    return _Outcome(method, fit_tables(adata, method, given), has_model=True)


def _cluster(adata: AnnData, key: str, request: Request) -> None:
    own, seed = request.own, request.fit.get("random_state", 0)
    print("Clustering the cells.", flush=True)
    tl.cluster_cells(adata, key, **_only(own, ("resolution", "umap")), random_state=seed)


def _survey(adata: AnnData, request: Request, given: Annotations) -> _Outcome:
    tl.consensus_rank(adata, **_choose_genes(adata, request))
    summary, suggested = (adata.uns["consensus_rank"].get(x) for x in ("summary", "suggested_rank"))
    print(summary[["cophenetic", "dispersion", "silhouette"]].reset_index().to_string(index=False))
    print(f"Suggested rank: {suggested or 'none'}.")
    keys = {
        rank: f"consensus_rank_k{rank}" for rank in summary.index[summary["status"] != "failed"]
    }
    for key in keys.values():
        tl.biclusters(adata, key, **request.biclusters)
    return _Outcome("consensus_rank", survey_tables(adata, keys, given))


def _open_reference(request: Request) -> str | None:
    """Put the model and the choices that follow from it in the request. Return its layer."""
    own, keywords = request.own, request.fit
    model = keywords["reference"] = io.read_model(keywords["reference"])
    fits = [
        key
        for key, entry in model.uns.items()
        if isinstance(entry, Mapping) and entry.get("method") in ("nbmf", "nmf", "nsnmf")
    ]
    if keywords.setdefault("key", fits[0] if len(fits) == 1 else None) not in fits:
        raise ValueError(f"The reference holds the fits {fits}. Name one with `--key`.")
    entry = model.uns[keywords["key"]]
    is_nbmf = entry["method"] == "nbmf"
    saved = [each["column"] for each in entry.get("atlas", {}).get("labels", {}).values()]
    held = [*model.obs] if is_nbmf and model.n_obs else saved
    if unknown := [name for name in own.setdefault("labels", saved) if name not in held]:
        raise KeyError(
            f"`--labels` names {unknown}, but the reference has {held or 'none'}. Save labels with "
            "`scnbmf nbmf --labels`."
        )
    if len(own["input"]) > 1 and "adapt" not in keywords and (is_nbmf or "batch_baseline" in entry):
        keywords.setdefault("batch_key", "batch")
    if is_transformed(request):
        keywords["use_raw"] = False  # so that the matrix that is read is the transformed one
    return entry["params"].get("layer")


def _project(adata: AnnData, request: Request, given: Annotations) -> _Outcome:
    key, labels = request.fit["key"], list(dict.fromkeys(request.own["labels"]))
    tl.project(adata, **request.fit)
    # Cells can't be told to lie in a fit from the first release, so they are projected again.
    has_id = adata.uns[key].get("fit_id")
    keywords = _only(request.fit, ("reference", "key")) if has_id else request.fit
    for label in labels:
        tl.transfer_labels(adata, label_key=label, **keywords)
    if adata.uns[key]["method"] == "nbmf":
        _cluster(adata, key, request)
    return _Outcome(key, fit_tables(adata, key, given, labels), labels=labels)


def _compare(adata: AnnData, request: Request, given: Annotations) -> _Outcome:
    tl.differential_expression(adata, **request.fit)
    key = "differential_expression"
    return _Outcome(key, comparison_tables(adata, key, given))


def _fetch(request: Request, _: Sequence[str]) -> None:
    own = request.own
    if "input" not in own:
        for name, description in datasets.available().items():
            print(f"{name:10} {description}")
        return
    target = own["output"].expanduser() if "output" in own else None
    if target and (target.suffix != ".h5ad" or not target.parent.is_dir()):
        raise ValueError(f"`--output` must be an .h5ad file in a folder that exists, not {target}.")
    if target and target.exists() and "overwrite" not in own:
        raise FileExistsError(f"{target} exists. Choose another `--output`, or pass `--overwrite`.")
    adata = load_dataset(own["input"], own)
    folder = Path(sc.settings.datasetdir, own["input"])
    print(f"{adata.n_obs:,} samples x {adata.n_vars:,} genes, kept in {folder}")
    print(f"Please cite: {adata.uns['dataset']['citation']}")
    if target:
        io.write(adata, target, overwrite=True)
        print(f"Wrote {target}")


def _demo(request: Request, _: Sequence[str]) -> None:
    picture = request.own.get("output", Path("scnbmf_demo.png"))
    if not picture.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {picture.parent}. Choose another `--output`.")
    run_demo(picture)


_ANALYSES = dict.fromkeys(("nbmf", "nmf", "nsnmf"), _factorize) | {
    "consensus": _survey,
    "project": _project,
    "compare": _compare,
}
COMMANDS = dict.fromkeys(_ANALYSES, _analyse) | {"fetch": _fetch, "demo": _demo}
