import anndata as ad
import numpy as np
import pytest

from scnbmf_tl import get, tl


def planted(n_genes):
    """Three blocks of 30 genes x 12 samples; the last 14 samples are in none."""
    rng = np.random.default_rng(0)
    means = np.full((50, n_genes), 3.0)
    means[:36, :90] += 40 * np.kron(np.eye(3), np.ones((12, 30)))
    return ad.AnnData(rng.poisson(means).astype(np.float32))


def members(adata, key, kind):
    table = get.biclusters(adata, key).query("kind == @kind")
    return sorted(sorted(map(int, names)) for _, names in table.groupby("factor")["name"])


def assert_planted(found, size, strays=0):
    for block, names in enumerate(found):
        assert names[:size] == list(range(block * size, (block + 1) * size))
        assert len(names) <= size + strays
        assert all(name >= 3 * size for name in names[size:])
    assert len(found) == 3


@pytest.mark.parametrize("rule", ["kim_park", "threshold"])
@pytest.mark.parametrize("n_genes", [100, 400], ids=["mostly planted", "mostly background"])
def test_planted_biclusters_are_recovered(rule, n_genes):
    adata = planted(n_genes)
    tl.nsnmf(adata, 3, theta=0.2)
    tl.biclusters(adata, rule=rule)
    assert_planted(members(adata, "nsnmf", "gene"), 30, strays=3)
    assert_planted(members(adata, "nsnmf", "sample"), 12)


def test_carmona_saez_reaches_past_the_planted_members_to_the_first_shared_one():
    adata = planted(400)
    tl.nsnmf(adata, 3)
    tl.biclusters(adata, rule="carmona_saez")
    assert_planted(members(adata, "nsnmf", "gene"), 30, strays=60)
    assert_planted(members(adata, "nsnmf", "sample"), 12, strays=14)


def test_a_threshold_replaces_the_rule_on_its_own_side():
    adata = tl.nmf(planted(400), 3, copy=True)
    found = tl.biclusters(adata, "nmf", gene_threshold=1, copy=True)
    assert "nmf_biclusters" not in adata.obsm
    assert members(found, "nmf", "gene") == sorted([gene] for gene in adata.varm["nmf"].argmax(0))
    assert_planted(members(found, "nmf", "sample"), 12)
    assert found.uns["nmf"]["biclusters"] == {"rule": "kim_park", "gene_threshold": 1}
    weights = get.biclusters(found, "nmf").groupby(["factor", "kind"])["weight"]
    assert weights.is_monotonic_decreasing.all()


def test_runs_side_by_side_each_find_the_blocks():
    adata = tl.nmf(planted(400), 3, n_runs=2, combine="all", copy=True)
    tl.biclusters(adata, "nmf")
    for first in (0, 1):
        assert_planted(members(adata, "nmf", "gene")[first::2], 30, strays=3)


def test_empty_biclusters_are_reported():
    adata = tl.nmf(planted(100), 2, copy=True)
    adata.varm["nmf"][:] = 0.01
    with pytest.warns(UserWarning, match=r"factors \[0, 1\] have no genes"):
        tl.biclusters(adata, "nmf", rule="carmona_saez")


def test_what_is_missing_or_wrong_is_named():
    adata = planted(100)
    with pytest.raises(KeyError, match=r"tl\.nsnmf"):
        tl.biclusters(adata)
    tl.nsnmf(adata, 1)
    with pytest.raises(KeyError, match=r"tl\.biclusters"):
        get.biclusters(adata)
    with pytest.raises(ValueError, match="rule='threshold'"):
        tl.biclusters(adata)
    with pytest.raises(ValueError, match="`sample_threshold`"):
        tl.biclusters(adata, sample_threshold=2)
