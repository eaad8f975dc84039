"""Which tabs the stored results get."""

from collections import Counter
from collections.abc import Callable, Sequence

from anndata import AnnData

from ..._adata.mixing import batch_columns
from ..._adata.results import read_entry, result_columns, stored_keys
from ._batches import batches_tab
from ._counts import counts_tab
from ._differential import differential_tab
from ._labels import label_columns, labels_tab
from ._programmes import programmes_tab
from ._study import Study, Tab
from ._survey import fit_keys, survey_tab

# In the order of the tabs.
_BUILDERS: dict[str, Callable[[Study, str], Tab]] = {
    "transfer_labels": labels_tab,
    "nbmf": counts_tab,
    "consensus_rank": survey_tab,
    "nsnmf": programmes_tab,
    "nmf": programmes_tab,
    "differential_expression": differential_tab,
}
# A missing result's error advises the first of these.
_METHODS = ("nbmf", *_BUILDERS)


def written_columns(adata: AnnData) -> set[str]:
    """Name the columns of `obs` that belong to results, apart from transferred labels."""
    clusters = {f"{key}_cluster" for key in stored_keys(adata, _BUILDERS)}
    labels = {label_columns(key)[0] for key in stored_keys(adata, ["transfer_labels"])}
    return (result_columns(adata) | clusters) - labels


def default_keys(adata: AnnData) -> list[str]:
    """List the results to show. A survey's fits are shown inside it."""
    surveys = stored_keys(adata, ["consensus_rank"])
    inside = {fit for key in surveys for fit in fit_keys(key, read_entry(adata, key, _BUILDERS))}
    keys = [key for key in stored_keys(adata, _BUILDERS) if key not in inside]
    if not keys:
        raise KeyError(
            "adata holds no result to report. Run `scnbmf_tl.tl.nbmf`, `tl.nmf`, `tl.nsnmf` or "
            "`tl.consensus_rank` first."
        )
    return sorted(keys, key=lambda key: ([*_BUILDERS].index(adata.uns[key]["method"]), key))


def build_tabs(study: Study, keys: Sequence[str]) -> list[Tab]:
    """Describe the results. Tabs of one name are told apart by their keys."""
    tabs = []
    for key in dict.fromkeys(keys):
        method = read_entry(study.adata, key, _METHODS)["method"]
        tabs.append(_BUILDERS[method](study, key))
        if method == "nbmf" and batch_columns(study.adata, key):
            tabs.append(batches_tab(study, key))
    names = Counter(tab.name for tab in tabs)
    return [
        tab._replace(name=f"{tab.name} ({tab.key})") if names[tab.name] > 1 else tab for tab in tabs
    ]
