import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import kl_div
from threadpoolctl import threadpool_limits

from scnbmf_tl._core.nmf.dense_block import DenseBlock
from scnbmf_tl._core.nmf.host import for_host, open_host
from scnbmf_tl._core.nmf.sparse_block import SparseBlock, sparse_block
from scnbmf_tl._core.nmf.updates import CELLS, GENES

BLOCKS = {
    "dense": DenseBlock,
    "interleaved": lambda values: BLOCKS["sparse"](values)._replace(interleave=True),
    "uncompiled": lambda values: BLOCKS["sparse"](values)._replace(in_scipy=True),
    "sparse": lambda values: sparse_block(sparse.csr_array(values), slice(0, len(values))),
}


def assert_products_are_right(products, values, rank, rng):
    usages, loadings = (rng.random((9, rank, n), dtype=np.float32) + 0.01 for n in values.shape)
    fitted = usages.mT.astype(float) @ loadings
    for found, expected in [
        (products.cross(CELLS, loadings), loadings @ values.T),
        (products.cross(GENES, usages), usages @ values),
        (products.ratio_cross(CELLS, usages, loadings), loadings @ (values / fitted).mT),
        (products.ratio_cross(GENES, usages, loadings), usages @ (values / fitted)),
        (products.loss("kl", usages, loadings), kl_div(values, fitted).sum((1, 2))),
        (products.loss("frobenius", usages, loadings), ((values - fitted) ** 2).sum((1, 2)) / 2),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", BLOCKS)
@given(n_cells=st.integers(1, 20), n_genes=st.integers(1, 140), rank=st.integers(1, 12))
def test_every_kind_of_block_follows_the_formulas(kind, n_cells, n_genes, rank):
    rng = np.random.default_rng([n_cells, n_genes])
    values = rng.poisson(0.5, (n_cells, n_genes)).astype(np.float32)
    assert_products_are_right(BLOCKS[kind](values), values, rank, rng)


@pytest.mark.parametrize(
    ("rate", "n_runs", "kind"), [(0.3, 3, SparseBlock), (3, 3, DenseBlock), (0.3, 1, DenseBlock)]
)
@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_blocks_follow_the_work_and_add_up_to_the_matrix(rate, n_runs, kind, container, n_threads):
    rng = np.random.default_rng(0)
    values = rng.poisson(rate, (1601, 1000)).astype(np.float32)
    with (
        threadpool_limits(n_threads),
        open_host(for_host(container(values), n_runs), 3, n_runs, "kl") as host,
    ):
        assert len(host.shares) == host.pool._max_workers <= n_threads
        assert all(isinstance(block, kind) for share in host.shares for _, block in share)
        assert_products_are_right(host, values, 3, rng)
