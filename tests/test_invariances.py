"""What must not change a result: the order of cells or genes, the container, the size of a block.

The number of devices and hosts needs processes of its own: see `tl/test_devices.py`.
"""

from functools import cache

import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl import datasets, pp, tl
from scnbmf_tl._adata import stream

ROUNDING = 1e-4
# NMF stops near its optimum, and its seeded start is laid out by position.
STOPPING = 0.03


@cache
def batched():
    return datasets.simulate(300, 200, n_comps=4, n_types=4, mean_count=3.0, n_batches=3)


@cache
def reference():
    adata = tl.nbmf(batched(), 4, batch_key="batch", copy=True)
    return tl.nmf(adata, 4, loss="kl", scale_genes=True, copy=True)


def column(name):
    return lambda adata: adata.var[name].to_numpy()


def factors(name):
    return lambda adata: np.asarray(adata.obsm[name])


def product(adata):
    """NMF's factors swap places when their totals are nearly equal, so compare what they fit."""
    return np.asarray(adata.obsm["X_nmf"]) @ np.asarray(adata.varm["nmf"]).T


CALLS = {
    "deviant_genes": (lambda a: pp.deviant_genes(a, 50, batch_key="batch"), column("deviance")),
    "dispersion": (lambda a: tl.dispersion(a, groupby="batch"), column("nb_dispersion")),
    "nbmf": (lambda a: tl.nbmf(a, 4, batch_key="batch"), factors("X_nbmf")),
    "nmf": (lambda a: tl.nmf(a, 4), product),
    "nmf kl": (lambda a: tl.nmf(a, 4, loss="kl"), product),
    "project nbmf": (lambda a: tl.project(a, reference()), factors("X_nbmf")),
    "project nmf": (lambda a: tl.project(a, reference(), key="nmf"), factors("X_nmf")),
}
FITS = ("nbmf", "nmf", "nmf kl")


def result(name, adata):
    """Make a call, and return what it found in the original order."""
    call, read = CALLS[name]
    call(adata)
    return read(adata[batched().obs_names, batched().var_names])


@cache
def expected(name):
    return result(name, batched().copy())


def change(name, adata):
    return np.linalg.norm(result(name, adata) - expected(name)) / np.linalg.norm(expected(name))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CALLS)
def test_the_order_of_cells_and_genes(name, seed):
    rng = np.random.default_rng(seed)
    shuffled = batched()[rng.permutation(300), rng.permutation(200)].copy()
    assert change(name, shuffled) < (STOPPING if name.startswith("nmf") else ROUNDING)


@pytest.mark.parametrize(
    "container",
    [np.asfortranarray, lambda values: sparse.csc_array(values.astype(np.uint16))],
    ids=["fortran", "csc uint16"],
)
@pytest.mark.parametrize("name", [name for name in CALLS if name not in FITS])
def test_the_container(name, container):
    adata = batched().copy()
    adata.X = container(adata.X.toarray())
    assert change(name, adata) < ROUNDING


@pytest.mark.parametrize("name", CALLS)
def test_the_size_of_a_block(name, monkeypatch):
    expected(name)  # from one block
    monkeypatch.setattr(stream, "MAX_CELLS", 0)
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 200 * 47)
    assert change(name, batched().copy()) < ROUNDING
