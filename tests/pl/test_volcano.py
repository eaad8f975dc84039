import matplotlib.pyplot as plt
import numpy as np
import pytest
from experiments import OPTIONS, RESPONDERS, experiment

import scnbmf_tl as snb


@pytest.fixture(scope="module")
def tested():
    adata = experiment()
    adata.var["symbol"] = [f"${name}^$" for name in adata.var_names]
    return snb.tl.differential_expression(adata, "condition", **OPTIONS, copy=True)


def test_each_group_has_a_panel_with_its_genes(tested):
    for panel, group in zip(snb.pl.volcano(tested, show=False), "AB", strict=True):
        table = snb.get.differential_expression(tested, group)
        points = np.column_stack([table["log2_fold_change"], -np.log10(table["p_value"])])
        is_found, is_up = table["p_adjusted"] < 0.05, table["log2_fold_change"] > 0
        kinds = ~is_found, is_found & ~is_up, is_found & is_up
        for drawn, kind in zip(panel.collections, kinds, strict=True):
            np.testing.assert_allclose(drawn.get_offsets(), points[kind])
        assert panel.get_title().startswith(f"{group}\n{kinds[1].sum()} down, {kinds[2].sum()} up")
        assert "treated over control" in panel.get_xlabel()


def test_names_point_at_the_top_genes(tested):
    panel = snb.pl.volcano(tested, group="A", n_genes=3, fdr=1e-4, ax=plt.subplots()[1])
    top = snb.get.differential_expression(tested, "A").head(3)
    assert [text.get_text() for text in panel.texts] == top["gene"].tolist()
    assert [text.xy[0] for text in panel.texts] == top["log2_fold_change"].tolist()
    assert set(top["gene"]) < set(RESPONDERS)


def test_symbols_are_not_read_as_mathematics(tested):
    figure = snb.pl.volcano(tested, gene_symbols="symbol", return_fig=True)
    figure.canvas.draw()
    assert figure.axes[0].texts[0].get_text().startswith(r"\$gene")


def test_one_axes_holds_one_comparison(tested):
    with pytest.raises(ValueError, match=r"2 comparisons.*`group`"):
        snb.pl.volcano(tested, ax=plt.subplots()[1])
