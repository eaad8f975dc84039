import anndata as ad
import numpy as np
import pandas as pd
import pytest
from experiments import N_GENES, OPTIONS, RESPONDERS, experiment
from scipy import sparse, stats

import scnbmf_tl as snb
from scnbmf_tl._adata import stream

KEY = "differential_expression"
UNPAIRED = [(f"{level}{donor}", level) for level in ("control", "treated") for donor in range(4)]


def run(adata, condition_key="condition", **options):
    snb.tl.differential_expression(adata, condition_key, **OPTIONS | options)
    return snb.get.differential_expression(adata)


def assert_same(table, expected):
    table, expected = (
        one.sort_values(["group", "gene"], ignore_index=True) for one in (table, expected)
    )
    pd.testing.assert_frame_equal(table, expected, rtol=1e-6)


def responders(table, group="A"):
    return table[(table["group"] == group) & table["gene"].isin(RESPONDERS)]


def stored(adata, name):
    return adata.uns[KEY][name].set_index("group")


def bulk(means, dispersion=0.05, **obs):
    counts = np.random.default_rng(0).negative_binomial(
        1 / dispersion, 1 / (1 + dispersion * means)
    )
    adata = ad.AnnData(counts)
    adata.obs = adata.obs.assign(**obs)
    return adata


def run_bulk(adata, **options):
    table = run(adata, sample_key=None, groupby=None, **options)
    return table.set_index(table["gene"].astype(int)).sort_index()


@pytest.fixture
def adata():
    return experiment()


@pytest.fixture(scope="module")
def expected():
    return run(experiment())


# What it finds


def test_finds_the_response_in_the_group_that_has_it(expected):
    found = expected[expected["p_adjusted"] < 0.05]
    assert len(responders(found)) == len(RESPONDERS) > len(found) - 5
    assert responders(found)["log2_fold_change"].mean() == pytest.approx(2, abs=0.1)
    others = expected[(expected["group"] == "A") & ~expected["gene"].isin(RESPONDERS)]
    assert abs(others["log2_fold_change"].mean()) < 0.12  # -0.4 without TMM
    for _, table in expected.groupby("group"):
        assert table["p_value"].is_monotonic_increasing
        np.testing.assert_allclose(
            table["p_adjusted"], stats.false_discovery_control(table["p_value"])
        )


@pytest.mark.parametrize(
    ("n_donors", "paired", "mean"),
    [(6, False, 50), (4, True, 15), (200, True, 15), (300, False, 9)],
)
def test_p_values_are_uniform_without_an_effect(n_donors, paired, mean):
    rng, n_genes = np.random.default_rng(1), 3000 if n_donors < 10 else 1000
    donors = np.arange(n_donors).repeat(1 + paired)
    means = mean * rng.lognormal(0, 0.5, n_genes) * rng.lognormal(0, 0.3, (len(donors), 1))
    means *= rng.lognormal(0, 0.5 * paired, (n_donors, n_genes))[donors]
    conditions = np.resize(["control", "treated"], len(donors))
    adata = bulk(means, 0.1 * rng.lognormal(0, 0.4, n_genes), donor=donors, condition=conditions)
    p_values = run(adata, groupby=None, min_cells=1)["p_value"]
    assert 0.035 < np.mean(p_values < 0.05) < 0.065
    assert stats.kstest(p_values, "uniform").statistic < 0.05


def test_more_cells_are_not_more_replicates():
    table = run(experiment(UNPAIRED, n_cells=300))
    assert np.mean(table["p_value"][table["group"] == "B"] < 0.05) < 0.1


def test_a_gene_that_is_off_in_one_condition(adata):
    counts = adata.X.toarray()
    counts[adata.obs["condition"] == "control", 50] = counts[:, 51] = 0
    counts[adata.obs["donor"] == "u", 52] = 0
    adata.X = counts
    table = run(adata).set_index(["group", "gene"]).loc["B"]
    assert 6 < table.loc["gene50", "log2_fold_change"] < 12
    assert table.loc["gene50", "p_adjusted"] < 1e-4
    assert "gene51" not in table.index
    assert table.loc["gene52", "p_adjusted"] > 0.05


def test_the_other_reference_turns_the_sign(adata, expected):
    turned = expected.assign(condition="control", reference="treated")
    turned["log2_fold_change"] *= -1
    assert_same(run(adata, reference="treated"), turned)


def test_each_of_several_levels_is_compared_with_the_reference():
    levels = ["treated", "control", "mock"]
    table = run(experiment([(donor, level) for donor in "uvw" for level in levels]))
    changes = responders(table).groupby("condition")["log2_fold_change"].mean()
    assert changes.to_dict() == pytest.approx({"treated": 2, "mock": 0}, abs=0.2)


def test_a_number_is_a_slope_in_its_own_units_unless_it_has_a_reference():
    doses, means = np.repeat([0, 1, 2, 4], 3), np.full((12, 300), 200.0)
    means[:, :20] *= 2 ** (0.5 * doses[:, None])
    adata = bulk(means, condition=doses)
    slopes = run_bulk(adata, reference=None)
    assert slopes["log2_fold_change"][:20].mean() == pytest.approx(0.5, abs=0.03)
    levels = run_bulk(adata, reference=0.0).loc[:19].groupby("condition")["log2_fold_change"]
    assert levels.mean().to_dict() == pytest.approx({"1": 0.5, "2": 1, "4": 2}, abs=0.15)
    adata.obs["condition"] = np.float32(0.1 * doses)
    assert set(run_bulk(adata, reference=0.1)["condition"]) == {"0", "0.2", "0.4"}
    adata.obs["condition"] = 2e9 + 1000 * doses
    rescaled = run_bulk(adata, reference=None)
    np.testing.assert_allclose(1000 * rescaled["log2_fold_change"], slopes["log2_fold_change"])
    np.testing.assert_allclose(rescaled["p_value"], slopes["p_value"])


@pytest.mark.parametrize("spell", [float, str])
def test_a_covariate_removes_a_false_effect(spell):
    batches, means = np.array([0] * 5 + [1, 0] + [1] * 5), np.full((12, 300), 200.0)
    means[batches == 1, :20] *= 4
    adata = bulk(means, condition=np.repeat([False, True], 6), batch=list(map(spell, batches)))
    assert run_bulk(adata, reference=False)["log2_fold_change"][:20].mean() > 0.8
    adjusted = run_bulk(adata, reference=False, covariate_keys="batch")
    assert abs(adjusted["log2_fold_change"][:20].mean()) < 0.15


def test_size_factors_reveal_a_change_in_most_genes():
    means = np.outer([100, 100, 100, 400, 400, 400], np.ones(100))
    adata = bulk(means, condition=np.repeat(["control", "treated"], 3), spikes=0.01)
    changes = run_bulk(adata, size_factor_key="spikes")["log2_fold_change"]
    assert changes.mean() == pytest.approx(2, abs=0.1)


# Samples and pairs


def test_every_way_to_say_paired_agrees(adata, expected):
    assert_same(run(adata), expected)
    assert set(stored(adata, "comparisons")["formula"]) == {"~ donor + condition"}
    assert_same(run(adata, covariate_keys="donor"), expected)
    assert_same(run(adata, sample_key="sample", covariate_keys="donor"), expected)
    adata.obs["sex"] = adata.obs["donor"].isin(["u", "v"])
    assert_same(run(adata, covariate_keys=["sex", "type"]), expected)
    adata.obs["donor"] = adata.obs["donor"].map(ord)
    assert_same(run(adata, covariate_keys="donor"), expected)
    with pytest.warns(UserWarning, match="fitted as a slope"):
        run(adata, sample_key="sample", covariate_keys="donor")


def test_sums_made_beforehand_agree(adata, expected):
    keys = [adata.obs[key] for key in ("type", "donor", "condition")]
    sums = adata.to_df().groupby(keys).sum()
    summed = ad.AnnData(sums.to_numpy(), var=adata.var)
    summed.obs = sums.index.to_frame().set_axis(summed.obs_names)
    summed.obs_names = ["one name"] * len(sums)
    assert_same(run(summed, sample_key=None, covariate_keys="donor"), expected)


def test_a_lone_pair_among_unpaired_samples_counts_once():
    adata = experiment([*UNPAIRED[:-1], ("control0", "treated"), ("control4", "control")])
    assert (responders(run(adata))["p_adjusted"] < 0.05).mean() > 0.8
    unused = stored(adata, "samples").query("~used")
    assert unused[["sample", "condition"]].to_numpy().tolist() == [["control0", "control"]] * 2


def test_a_sample_with_few_cells_is_left_out_of_that_group_only(adata, expected):
    cells = adata.obs.query("type == 'A' and sample == 0").index
    adata = adata[~adata.obs_names.isin(cells[:3])].copy()
    table = run(adata)
    assert stored(adata, "comparisons")["n_samples"].to_dict() == {"A": 7, "B": 8}
    assert stored(adata, "samples").query("~used")["n_cells"].tolist() == [9]
    assert_same(table.query("group == 'B'"), expected.query("group == 'B'"))
    run(adata, min_cells=9)
    assert stored(adata, "samples")["used"].all()


def test_an_empty_sample_is_no_replicate(adata):
    is_empty = (adata.obs["sample"] == 0).to_numpy()
    without = run(adata[~is_empty].copy())
    adata.X = adata.X.toarray() * ~is_empty[:, None]
    assert_same(run(adata), without)


@pytest.mark.parametrize("missing", [None, ""])
@pytest.mark.parametrize("column", ["donor", "condition", "type", "sex"])
def test_cells_with_a_missing_value_are_left_out(adata, column, missing):
    adata.obs["sex"] = "female"
    without = run(adata[5:].copy())
    adata.obs.loc[adata.obs_names[:5], column] = missing
    with pytest.warns(UserWarning, match=rf"Left out 5 of 192 rows.*{column}"):
        assert_same(run(adata, covariate_keys="sex"), without)


# What can't be tested


@pytest.mark.parametrize(
    ("dropped", "reason"),
    [
        ("condition == 'treated'", "no replicates: 0 in 'treated' and 4 in 'control'"),
        ("condition == 'control' and donor != 'u'", "3 in 'treated' and 1 in 'control'"),
        ("row % 3 > 0", "0 in 'treated' and 0 in 'control'.*min_cells=10"),
    ],
)
def test_a_group_without_replicates_is_skipped(adata, expected, dropped, reason):
    obs = adata.obs.assign(row=adata.obs.groupby(["type", "sample"]).cumcount())
    adata = adata[~obs.eval(f"type == 'B' and {dropped}")].copy()
    with pytest.warns(UserWarning, match=f"Skipped 1 of 2 comparisons.\n- B, treated: .*{reason}"):
        assert_same(run(adata), expected.query("group == 'A'"))
    with pytest.raises(ValueError, match=reason):
        snb.get.differential_expression(adata, "B")


def test_a_group_without_enough_counts_is_skipped(adata, expected):
    counts = adata.X.toarray()
    counts[adata.obs["type"] == "B", 5:] = 0
    adata.X = counts
    with pytest.warns(UserWarning, match="B, treated: too few genes"):
        assert_same(run(adata), expected.query("group == 'A'"))


def test_only_the_confounded_level_is_skipped():
    adata = experiment([*UNPAIRED, ("y", "late"), ("z", "late")])
    adata.obs["batch"] = adata.obs["condition"] == "late"
    with pytest.warns(UserWarning, match=r"A, late: confounded with \['batch'\]"):
        assert set(run(adata, covariate_keys="batch")["condition"]) == {"treated"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reference": None}, ValueError, r"one of \['control', 'treated'\], not None"),
        ({"reference": "Control"}, ValueError, "not 'Control'"),
        ({"sample_key": "condition"}, ValueError, "no replicates: 1 in 'treated'"),
        ({"groupby": "condition"}, ValueError, "no replicates"),
        ({"sample_key": "barcode"}, ValueError, "min_cells=10"),
        ({"covariate_keys": "donor"}, ValueError, r"confounded with \['donor'\]"),
        ({"covariate_keys": "dose"}, ValueError, r"confounded with \['dose'\]"),
        ({"covariate_keys": "batch"}, ValueError, "one sample decides"),
        ({"condition_key": "outlier", "reference": None}, ValueError, "one sample decides"),
        ({"covariate_keys": "depth"}, ValueError, "varies among the cells of sample"),
        ({"covariate_keys": "condition"}, ValueError, "is the condition"),
        ({"condition_key": "depth", "reference": None}, ValueError, "describes cells"),
        ({"condition_key": "barcode"}, ValueError, "the limit is 50"),
        ({"condition_key": "tissue"}, ValueError, "'blood' throughout"),
        ({"covariate_keys": "blank"}, ValueError, "Every cell lacks"),
        ({"sample_key": "Donor"}, KeyError, "no column 'Donor'"),
        ({"sample_key": ["donor", "type"]}, TypeError, "one column"),
        ({"min_cells": 0}, ValueError, "min_cells"),
        ({"min_count": 1e9}, ValueError, "too few genes"),
        ({"layer": "logs"}, ValueError, "doesn't hold raw counts"),
    ],
)
def test_refuses_and_writes_nothing(options, error, message):
    adata = experiment(UNPAIRED, n_cells=30)
    adata.layers["logs"] = adata.X.log1p()
    adata.obs = adata.obs.assign(
        barcode=adata.obs_names,
        dose=10.0 * (adata.obs["condition"] == "treated"),
        batch=adata.obs["sample"] < 5,
        outlier=1.0 * (adata.obs["sample"] == 0),
        depth=np.arange(adata.n_obs),
        tissue="blood",
        blank=np.nan,
    )
    with pytest.raises(error, match=message):
        run(adata, **options)
    assert not adata.uns


@pytest.mark.parametrize(("n_cells", "depth"), [(10, 0.05), (30, 0.5)])
def test_cells_are_not_taken_for_bulk_samples(n_cells, depth):
    adata = experiment(n_cells=n_cells)
    adata.X.data = np.random.default_rng(0).binomial(adata.X.data.astype(int), depth) * 1.0
    adata.obs["barcode"] = adata.obs_names
    for options in ({"sample_key": None}, {"sample_key": "barcode", "min_cells": 1}):
        with pytest.raises(ValueError, match=r"look like single cells.*sample_key"):
            run(adata, **options)
    assert len(run(adata, sample_key=None, check_values=False, min_count=0))


# Where counts and results are


@pytest.mark.parametrize("convert", [sparse.csc_array, lambda X: X.toarray().astype(np.uint8)])
def test_any_matrix_and_order_of_cells_agrees(adata, expected, convert):
    adata = adata[::-1, ::-1].copy()
    adata.layers["counts"], adata.X = convert(adata.X), adata.X.log1p()
    adata.var["highly_variable"] = np.arange(N_GENES) < 50
    assert_same(run(adata, layer="counts"), expected)


@pytest.mark.parametrize("mode", ["backed", "dense", "lazy"])
def test_data_on_disk_agrees(adata, expected, mode, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_ENTRIES_PER_BLOCK", 50 * N_GENES)
    adata.write_h5ad(path := tmp_path / "cells.h5ad", as_dense=["X"] * (mode == "dense"))
    on_disk = ad.experimental.read_lazy(path) if mode == "lazy" else ad.read_h5ad(path, backed="r")
    assert_same(run(on_disk), expected)


def test_raw_is_tested_whole_and_named_by_its_symbols(adata, expected):
    adata.var["symbol"] = adata.var_names.str.upper()
    adata.raw = adata
    adata = adata[:, 100:].copy()
    adata.X = adata.X.log1p()
    assert_same(run(adata, use_raw=True), expected)
    named = snb.get.differential_expression(adata, gene_symbols="symbol")
    assert named["gene"].tolist() == named["var_name"].str.upper().tolist()


def test_a_mask_changes_only_the_multiple_testing(adata, expected):
    table = run(adata, mask_var=adata.var_names.isin(RESPONDERS))
    among_all = expected[expected["gene"].isin(RESPONDERS)]
    assert_same(table.drop(columns="p_adjusted"), among_all.drop(columns="p_adjusted"))
    own = table.groupby("group")["p_value"].transform(stats.false_discovery_control)
    np.testing.assert_allclose(table["p_adjusted"], own)


@pytest.mark.parametrize("read", [ad.read_h5ad, ad.experimental.read_lazy])
@pytest.mark.parametrize("options", [{}, {"condition_key": "dose", "reference": None}])
def test_results_survive_a_file(adata, options, read, tmp_path):
    adata.obs["type"] = adata.obs["type"].map({"A": "CD4/CD8", "B": "NA"})
    adata.obs.loc["cell0", "type"] = "rare"
    adata.obs["dose"] = 1.5 * (adata.obs["condition"] == "treated")
    with pytest.warns(UserWarning, match="rare"):
        table = run(adata, **options)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    back = read(tmp_path / "cells.h5ad")
    pd.testing.assert_frame_equal(snb.get.differential_expression(back), table)
    with pytest.raises(ValueError, match=r"rare.*no replicates"):
        snb.get.differential_expression(back, "rare")


def test_copy_key_and_choosing_groups(adata, expected):
    adata.obs["type"] = adata.obs["type"].map({"A": 10, "B": 9})
    copied = snb.tl.differential_expression(adata, "condition", **OPTIONS, key_added="x", copy=True)
    assert not adata.uns
    subset = copied[:3, :3].copy()
    assert snb.get.differential_expression(subset, key="x")["group"].unique().tolist() == [
        "9",
        "10",
    ]
    table = snb.get.differential_expression(subset, 10, condition=["treated"], key="x")
    assert_same(table, expected.query("group == 'A'").assign(group="10"))
    with pytest.raises(KeyError, match=r"among \['9', '10'\]"):
        snb.get.differential_expression(copied, "A", key="x")
    with pytest.raises(KeyError, match=r"tl.differential_expression.*\['x'\]"):
        snb.get.differential_expression(copied)


def test_interferon_response_in_every_cell_type(data_folder):
    adata = ad.read_h5ad(data_folder / "labelled/kang_ifnb.h5ad")
    adata.obs["donor"] = pd.read_csv(data_folder / "labelled/kang_donors.csv", index_col=0)["donor"]
    with pytest.warns(UserWarning, match="Left out 35"):
        table = run(adata, "batch", reference="CTRL", groupby="cell_type")
    known = table[table["gene"].isin(["ISG15", "MX1", "IFIT1"])]
    assert len(known) == 3 * adata.obs["cell_type"].nunique()
    assert (known["log2_fold_change"] > 3).all()
    assert (known["p_adjusted"] < 1e-5).all()
