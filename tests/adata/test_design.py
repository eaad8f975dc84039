import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scnbmf_tl as snb
from scnbmf_tl._adata.design import choose_cells, encode, find_terms


def with_obs(**columns):
    return ad.AnnData(obs=pd.DataFrame(columns).rename(index=str))


def test_a_dose_is_the_same_batch_in_any_type():
    doses = np.array([0.1, 2, 0.1, 0.7])
    forms = doses, np.float32(doses), pd.Categorical(np.float32(doses)), ["0.1", "2", "0.1", "0.7"]
    for fitted in forms:
        terms = find_terms(with_obs(dose=fitted), {"batch_key": "dose"}, np.ones(4, bool))
        assert terms["level"].tolist() == ["0.1", "0.7", "2"]
        for query in forms:
            design = encode(with_obs(dose=query), terms, None)
            assert design.levels[design.batches, 0].tolist() == [0, 2, 0, 1]


def test_small_batches_are_filled_up_from_all_over():
    batches, is_first_half = np.arange(20_000) // 500, np.arange(20_000) % 500 < 250
    params = {"max_cells": 400, "random_state": 0, "batch_key": "batch", "covariate_keys": []}
    wanted = choose_cells(with_obs(batch=batches), params)
    assert np.bincount(batches[wanted]).tolist() == [50] * 40
    assert is_first_half[wanted].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        (snb.pp.deviant_genes, "batch_key"),
        (snb.tl.dispersion, "groupby"),
        (snb.tl.nbmf, "batch_key"),
        (snb.tl.select_rank, "batch_key"),
    ],
)
def test_too_many_categories_are_refused_before_the_values_are_read(call, keyword):
    adata = ad.AnnData(np.full((10_002, 3), np.nan), with_obs(pair=np.arange(10_002) // 2).obs)
    with pytest.raises(ValueError, match=r"5,001 categories.* limit is 5,000"):
        call(adata, **{keyword: "pair"})
