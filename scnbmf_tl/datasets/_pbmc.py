"""Real counts that need no download."""

import numpy as np
from anndata import AnnData
from scipy import sparse

_TARGET_SUM = 1e4


def pbmc() -> AnnData:
    """Return raw UMI counts of 700 blood cells x 765 genes, with ten cell types.

    The cells and labels are from 10x Genomics' 68k PBMCs (Zheng et al. 2017, Nature Communications
    8:14049), in the cut that ships as `scanpy.datasets.pbmc68k_reduced`. scanpy keeps them
    normalised and log-transformed; undoing both gives back the whole numbers.

    Returns
    -------
    `X`
        The counts, as a CSR matrix of whole numbers.
    `obs["cell_type"]`
        The authors' labels, from each cell's correlation with sorted populations.
    `obs["n_counts"]`
        Each cell's total over all genes of the original data.
    """
    import scanpy  # slow to import, and nothing else in `datasets` needs it

    source = scanpy.datasets.pbmc68k_reduced()
    counts = sparse.csr_matrix(source.raw.X, dtype=np.float64)
    depths = source.obs["n_counts"].to_numpy().repeat(np.diff(counts.indptr))
    counts.data = np.round(np.expm1(counts.data) * depths / _TARGET_SUM)
    obs = source.obs[["bulk_labels", "n_counts"]].rename(columns={"bulk_labels": "cell_type"})
    return AnnData(counts.astype(np.float32), obs=obs, var=source.raw.var[[]])
