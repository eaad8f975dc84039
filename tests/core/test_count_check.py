import anndata as ad
import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl._core.count_check import find_transformation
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
    return [find_transformation(v.astype(np.float32)) for v in (values, subset)]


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
    assert "logarithms" in find_transformation(logs)


def test_one_normalised_batch_among_raw_ones_is_found():
    values = simulate(300, 200).X.toarray()
    values[200:] = normalised(values[200:], 1e4)
    assert find_transformation(sparse.csr_array(values))


@pytest.mark.parametrize("values", [np.eye(5), np.full((5, 5), 4.0), np.zeros((3, 3))])
def test_whole_numbers_always_pass(values):
    assert find_transformation(values) is None
