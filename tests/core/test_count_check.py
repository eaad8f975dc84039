import anndata as ad
import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl._core.count_check import find_transformed, summarise_cells
from scnbmf_tl.datasets import simulate

REAL = [
    "baron_2donors_2000genes",
    "chu_gse75748_subset",
    "darmanis_gse67835",
    "kang_ifnb",
    "mixology_3cl_2protocols",
    "pollen",
    "zheng_pbmc_sorted",
]


def judge(values):
    return find_transformed(summarise_cells(values), values.__getitem__)


def significant(values, digits):
    scale = 10 ** (digits - 1 - np.floor(np.log10(values, where=values > 0, out=0 * values)))
    return (values * scale).round() / scale


def fpkm(counts):
    return normalised(counts, 1e6) / per_gene(counts)


def decontaminated(counts):
    """Each count times the chance that it isn't background, as DecontX gives."""
    rng = np.random.default_rng(0)
    share = rng.beta(1.5, 8, (len(counts), 1))
    native = (1 - share) * rng.lognormal(0, 1, counts.shape[1])
    return counts * native / (native + share)


def shared_reads(counts):
    """Two genes in five share reads with others, and salmon prints three decimals."""
    rng = np.random.default_rng(0)
    is_shared = rng.random(counts.shape[1]) < 0.4
    return (counts * np.where(is_shared, rng.gamma(5, 0.2, counts.shape), 1)).round(3)


def normalised(counts, total):
    return counts / counts.sum(axis=1, keepdims=True) * total


def per_gene(counts):
    return np.random.default_rng(0).lognormal(0.5, 0.7, counts.shape[1])


def without_background(counts, share):
    return np.maximum(counts - share * np.outer(counts.sum(1), counts.sum(0)) / counts.sum(), 0)


TRANSFORMED = {
    "normalize_total": lambda y: normalised(y, np.median(y.sum(axis=1))),
    "CPM": lambda y: normalised(y, 1e6),
    "TPM": lambda y: normalised(y / per_gene(y), 1e6),
    "FPKM at 2 decimals": lambda y: fpkm(y).round(2),
    "FPKM at 4 decimals": lambda y: fpkm(y.round()).round(4),
    "FPKM at 6 digits": lambda y: significant(fpkm(y), 6),
    "TPM at 1 decimal": lambda y: normalised(y / per_gene(y), 1e6).round(1),
    "CPM at 2 decimals": lambda y: normalised(y, 1e6).round(2),
    "log1p": np.log1p,
    "log1p of normalised": lambda y: np.log1p(normalised(y, 1e4)),
    "log2 of CPM": lambda y: np.log2(1 + normalised(y, 1e6)),
    "scale without centring": lambda y: y / (y.std(axis=0) + 1e-9),
}
ESTIMATED = {
    "as given": lambda y: y,
    "background subtracted": lambda y: without_background(y, 0.1),
    "reads split in halves": lambda y: y / np.where(per_gene(y) > 5, 2, 1),
    "a trace subtracted": lambda y: without_background(y, 0.005),
    "subtracted and rounded": lambda y: without_background(y, 0.1).round(3),
    "decontaminated": decontaminated,
    "shared reads": shared_reads,
    "background divided out": lambda y: (
        y / (1 + np.outer(np.linspace(0.01, 0.2, len(y)), per_gene(y)))
    ),
}


@pytest.fixture(scope="module", params=["shallow", "deep", *REAL])
def counts(request):
    if request.param in REAL:
        path = request.getfixturevalue("data_folder") / f"labelled/{request.param}.h5ad"
        matrix = ad.read_h5ad(path).X
    else:
        matrix = simulate(100, 3000, mean_count={"shallow": 0.5, "deep": 300}[request.param]).X
    return matrix[:: matrix.shape[0] // 100].toarray().astype(float)


def verdicts(values):
    """Judge all genes, then a subset of them."""
    subset = values[:, :: max(2, values.shape[1] // 2000)]
    return [judge(v.astype(np.float32)) for v in (values, subset)]


@pytest.mark.parametrize("name", TRANSFORMED)
def test_transformed_values_are_found(counts, name):
    assert None not in verdicts(TRANSFORMED[name](counts))


@pytest.mark.parametrize("name", ESTIMATED)
def test_estimated_counts_pass(counts, name):
    assert verdicts(ESTIMATED[name](counts)) == [None, None]


@pytest.mark.parametrize("base", [1.02, 1.1, 1.2])
def test_logarithms_of_any_base_are_found(base):
    logs = np.log1p(normalised(simulate(100, 400).X.toarray(), 1e4))[:, ::2] / np.log(base)
    assert logs.max() > 25
    assert judge(logs).cells.mean() > 0.9


@pytest.mark.parametrize("rest", ["as given", "shared reads"])
@pytest.mark.parametrize("name", ["CPM", "log1p of normalised", "log2 of CPM", "FPKM at 6 digits"])
def test_a_tenth_of_transformed_cells_is_found_among_counts(counts, name, rest):
    changed = np.arange(len(counts)) % 10 == 3
    values = np.where(changed[:, None], TRANSFORMED[name](counts), ESTIMATED[rest](counts))
    found = judge(sparse.csr_array(values.astype(np.float32)))
    assert not found.cells[~changed].any()
    assert found.cells[changed].mean() > 0.5


@pytest.mark.parametrize("name", ["background subtracted", "decontaminated", "shared reads"])
def test_droplet_estimates_pass_at_two_decimals_until_some_cells_are_logged(name):
    counts = simulate(400, 2000, mean_count=0.4).X.toarray()
    values = ESTIMATED[name](counts).round(2)
    assert judge(values) is None
    values[:20] = TRANSFORMED["log1p of normalised"](counts[:20])
    assert np.flatnonzero(judge(values).cells).tolist() == list(range(20))


def test_a_single_logged_cell_is_found():
    values = simulate(300, 200).X.toarray()
    values[7] = np.log2(1 + values[7])
    assert np.flatnonzero(judge(values).cells).tolist() == [7]


def test_a_failed_library_among_estimated_counts_passes():
    values = shared_reads(simulate(100, 2000, mean_count=300).X.toarray())
    values[5] = 0
    values[5, :30] = np.linspace(0.3, 4, 30)
    assert judge(values) is None


@pytest.mark.parametrize("values", [np.eye(5), np.full((5, 5), 4.0), np.zeros((3, 3))])
def test_whole_numbers_always_pass(values):
    assert judge(values) is None
