import numpy as np
import scanpy as sc

from scnbmf_tl.datasets import pbmc


def test_counts_give_back_scanpys_values():
    adata, source = pbmc(), sc.datasets.pbmc68k_reduced()
    counts = adata.X.toarray()
    assert adata.var_names.equals(source.var_names)
    assert adata.obs["cell_type"].nunique() == 10
    np.testing.assert_array_equal(counts, counts.round())
    logs = np.log1p(counts / adata.obs[["n_counts"]].to_numpy() * 1e4)
    np.testing.assert_allclose(logs, source.raw.X.toarray(), atol=1e-3)
