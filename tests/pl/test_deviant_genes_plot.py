import numpy as np
import pytest

from scnbmf_tl import pl, pp


def test_the_selected_genes_lead_the_curve(counts):
    with pytest.raises(KeyError, match=r"pp\.deviant_genes"):
        pl.deviant_genes(counts)
    pp.deviant_genes(counts, 30)
    counts.var["feature_name"] = counts.var_names.str.upper()
    panel = pl.deviant_genes(counts, n_genes=1, show=False)
    selected, others = (points.get_offsets() for points in panel.collections)
    np.testing.assert_allclose(selected[:, 1], counts.var["deviance_ratio"].nlargest(30))
    assert others[:, 0].tolist() == list(range(31, 201))
    assert panel.texts[0].get_text() == f"1  {counts.var['deviance'].idxmax().upper()}"
