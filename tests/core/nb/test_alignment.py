import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl._core.nb.embedding.alignment import align


def two_types(n_cells=2000):
    """Types lie apart along the first axis. The second has as much spread, but no gap."""
    rng = np.random.default_rng(0)
    factors = rng.normal(0, [0.1, 1], (n_cells, 2))
    factors[:, 0] += np.resize([1, -1], n_cells)
    return factors - factors.mean(axis=0)


def spread_of_each_axis(factors, batches):
    indicators = sparse.csr_array(np.eye(batches.max() + 1)[batches])
    return np.linalg.norm(align(factors, indicators).stretch, axis=1)


def test_a_gap_counts_for_more_than_an_even_spread():
    factors = two_types()
    stretch = align(factors, sparse.csr_array((len(factors), 0))).stretch
    gap, even = np.linalg.norm(stretch, axis=1)
    assert gap > 1.4 * even
    np.testing.assert_allclose((factors @ stretch).var(axis=0).sum(), factors.var(axis=0).sum())


@pytest.mark.parametrize("n_rare", [5, 50, 150])
def test_a_rare_type_keeps_its_distance(n_rare):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(5000, 20))
    factors[:, :5] += rng.normal(0, 4, (6, 5))[rng.integers(6, size=5000)]
    factors[:n_rare, 7] += 12
    stretch = align(factors - factors.mean(axis=0), sparse.csr_array((5000, 0))).stretch
    lengths = np.linalg.norm(stretch, axis=1)
    assert lengths[7] > 0.95 * lengths[8:].mean()


def test_many_batches_that_differ_only_by_chance_damp_nothing():
    factors = two_types()
    one, many = (
        spread_of_each_axis(factors, np.random.default_rng(1).integers(n, size=len(factors)))
        for n in (1, 100)
    )
    np.testing.assert_allclose(many, one, rtol=0.05)
