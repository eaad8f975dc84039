import numpy as np
import pytest

from scnbmf_tl._core.nb.embedding.orientation import rounding_axes


def two_types(n_cells=2000):
    """Types lie apart along the first axis. The second has as much spread, but no gap."""
    rng = np.random.default_rng(0)
    factors = rng.normal(0, [0.1, 1], (n_cells, 2))
    factors[:, 0] += np.resize([1, -1], n_cells)
    return factors - factors.mean(axis=0)


def test_a_gap_counts_for_more_than_an_even_spread():
    factors = two_types()
    stretch = rounding_axes(factors)
    gap, even = np.linalg.norm(stretch, axis=1)
    assert gap > 1.4 * even
    assert (factors @ stretch).var(axis=0).sum() == pytest.approx(factors.var(axis=0).sum(), 1e-4)


@pytest.mark.parametrize("n_rare", [5, 50, 150])
def test_a_rare_type_keeps_its_distance(n_rare):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(5000, 20))
    factors[:, :5] += rng.normal(0, 4, (6, 5))[rng.integers(6, size=5000)]
    factors[:n_rare, 7] += 12
    stretch = rounding_axes(factors - factors.mean(axis=0))
    lengths = np.linalg.norm(stretch, axis=1)
    assert lengths[7] > 0.95 * lengths[8:].mean()
