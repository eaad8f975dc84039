"""Calls that read any kind of fit, from its AnnData or from a saved model."""

import numpy as np
import pytest

from scnbmf_tl import get, io, pl, tl


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"loss": "kl"}, "depth"),
        ({}, "fitted total"),
        ({"loss": "kl", "mask_var": np.arange(200) < 99}, "fitted total"),
    ],
)
def test_a_total_is_called_depth_only_if_it_is(counts, options, name):
    tl.nmf(counts, 4, **options)
    assert pl.factor_association(counts, show=False).get_yticklabels()[0].get_text() == name
    totals = counts.obsm["X_nmf"] @ counts.varm["nmf"].sum(axis=0)
    assert np.allclose(totals, counts.to_df().sum(axis=1), rtol=0.01) == (name == "depth")


def test_a_saved_model_has_no_cells_to_describe(fitted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tl.nmf(fitted, 2)
    with pytest.raises(FileNotFoundError, match="folder that exists"):
        io.write_model(fitted, "~/absent/model.h5ad")
    io.write_model(fitted, "~/model.h5ad")
    model = io.read_model("~/model.h5ad")
    for call in (get.expression, pl.factor_association, lambda data: tl.biclusters(data, "nmf")):
        with pytest.raises(ValueError, match=r"saved model, run `scnbmf_tl\.tl\.project`"):
            call(model)
