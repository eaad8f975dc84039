"""`X_nbmf`, which joins the factors with the denoised expression."""

import numpy as np
import pytest
from nb_reference import dense, log_means
from scipy import sparse, stats
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import scnbmf_tl as snb


def test_the_slots_rebuild_the_embedding(fitted):
    stored, sizes = fitted.uns["nbmf"]["embedder"], 1 / fitted.var["nbmf_dispersion"].to_numpy()
    scales = stored["depth"] / np.exp(fitted.obs[["nbmf_offset"]].to_numpy())
    means, factors = scales * np.exp(log_means(fitted)), fitted.obsm["nbmf_factors"]
    posterior = stats.gamma.mean(sizes + scales * dense(fitted.X), scale=1 / (sizes / means + 1))
    denoised = np.log1p(np.sqrt(posterior * means))
    expected = factors @ stored["factor_weights"] + denoised @ fitted.varm["nbmf_embedding"]
    np.testing.assert_allclose(fitted.obsm["X_nbmf"], expected - stored["origin"], atol=1e-3)


def test_each_column_lies_close_to_its_factor(fitted):
    embedding, factors = fitted.obsm["X_nbmf"], fitted.obsm["nbmf_factors"]
    assert stats.pearsonr(embedding, factors).statistic.min() > 0.9
    assert embedding.var(axis=0).sum() == pytest.approx(factors.var(axis=0).sum(), rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_a_type_with_one_marker_is_told_apart(seed):
    """A small panel has such types. The model takes their marker for a noisy gene."""
    adata = snb.datasets.simulate(1500, 100, n_comps=8, dispersion=2, random_state=seed)
    rng, counts = np.random.default_rng(seed), dense(adata.X)
    is_marked = rng.random(adata.n_obs) < 0.15
    counts[:, 0] = rng.poisson(np.where(is_marked, 30, 0.05))
    adata.X = sparse.csr_array(counts)
    snb.tl.nbmf(adata, 10)

    def accuracy(slot):
        vote = KNeighborsClassifier(10)
        return cross_val_score(
            vote, adata.obsm[slot], is_marked, scoring="balanced_accuracy"
        ).mean()

    assert accuracy("X_nbmf") > 0.8 > 0.6 > accuracy("nbmf_factors")


def test_genes_that_a_query_lacks_still_count_by_their_fitted_means(fitted):
    query = fitted[:, np.arange(fitted.n_vars) % 3 > 0].copy()
    with pytest.warns(UserWarning, match="lacks"):
        snb.tl.project(query, fitted, adapt=False)
    errors = query.obsm["X_nbmf"] - fitted.obsm["X_nbmf"]
    assert np.linalg.norm(errors) < 0.15 * np.linalg.norm(fitted.obsm["X_nbmf"])
