"""The groups of one long table, whose coefficients mean the same in each."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from bhsplines.batch.groups import names_of
from bhsplines.cli import main
from bhsplines.results.output import write_csv

TRUTH = pd.Series({"Intercept": 1.0, "x": 2.0, "g[T.b]": 10.0, "g[T.c]": 30.0})
CATEGORIES = {"all": "abc", "no reference": "bc", "no b": "ac", "only a": "a", "only c": "c"}
IDENTIFIED = {
    "all": ["Intercept", "x", "g[T.b]", "g[T.c]"],
    "no reference": ["x"],
    "no b": ["Intercept", "x", "g[T.c]"],
    "only a": ["Intercept", "x"],
    "only c": ["x"],
    "one x": ["g[T.b]", "g[T.c]"],
    "x follows g": ["g[T.c]"],
}
QUICK = {"draws": 500, "target_ess": 100}


def long_table():
    rng, parts = np.random.default_rng(0), []
    for store in IDENTIFIED:
        g = np.resize(list(CATEGORIES.get(store, "abc")), 90)
        x = {"one x": np.full(90, 0.7), "x follows g": 0.2 + 0.5 * (g == "b")}.get(store, rng.random(90))
        y = 1 + 2 * x + 10 * (g == "b") + 30 * (g == "c") + 0.3 * (1 + (g == "c")) * rng.standard_normal(90)
        parts.append(pd.DataFrame({"store": store, "g": g, "x": x, "y": y}))
    return pd.concat(parts)  # whose index repeats


@pytest.fixture(scope="module")
def fits():
    with pytest.warns(bh.DataWarning, match=r"6 of 7 groups cannot identify.*'no reference': 'Intercept'"):
        return bh.regress_many("y ~ x + g", long_table(), by="store", **QUICK)


def test_each_coefficient_is_the_whole_tables_or_is_missing(fits):
    table = fits.summary()
    assert isinstance(fits, dict) and list(fits) == list(IDENTIFIED) and not fits.failures
    assert table.index.names == ["dataset", "coefficient"]
    for store, identified in IDENTIFIED.items():
        own = table.loc[store]
        assert list(own.index) == list(TRUTH.index) and list(own.dropna().index) == identified
        assert np.abs(own["mean"] - TRUTH).max() < 0.6  # another reference would be off by 10 or more
        pd.testing.assert_frame_equal(own.drop(columns="reference"), fits[store].summary())
        assert ("cannot identify" in str(fits[store])) == (store != "all")
    assert table.loc["no b", "reference"].tolist() == ["g=a", "", "", "g=a"]
    assert fits.sigma_summary().loc["no reference", "mean"].isna().all()


def test_what_a_group_does_identify_is_named_so(fits):
    beta = fits["no reference"].posterior.beta.mean(("chain", "draw")).to_series()
    expected = {"Intercept + g[T.b]": 11, "x": 2, "g[T.c] - g[T.b]": 20}
    assert beta.to_dict() == pytest.approx(expected, abs=0.5)
    assert fits["one x"].design.mean.names[0] == "Intercept + 0.7 x"


def test_a_group_predicts_only_what_it_can_identify(fits, tmp_path):
    fits["x follows g"].save(tmp_path / "fit.nc")
    fits["only c"].save(tmp_path / "other.nc")
    assert bh.load(tmp_path / "other.nc").summary().equals(fits["only c"].summary())
    for fit in (fits["x follows g"], bh.load(tmp_path / "fit.nc")):
        assert fit.summary().dropna().index.tolist() == ["g[T.c]"]
        assert fit.predict({"x": [0.7], "g": ["b"]})["mean"].item() == pytest.approx(12.4, abs=0.3)
        with pytest.raises(bh.InputError, match=r"cannot predict row 1.*followed from the other terms"):
            fit.predict({"x": [0.7, 0.3], "g": ["b", "b"]})
    with pytest.raises(bh.InputError, match="has not seen"):
        fits["no b"].predict({"x": [0.5], "g": ["b"]})


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
def test_a_groupby_a_file_a_config_and_the_shell_agree(fits, tmp_path, capsys):
    table, expected = long_table(), fits.summary()
    table.to_csv(file := tmp_path / "long.csv", index=False)
    grouped = bh.regress_many("y ~ x + g", table.groupby("store"), **QUICK).summary()
    pd.testing.assert_frame_equal(grouped.loc[expected.index], expected)

    words = ["regress", str(file), "y ~ x + g", "--by", "store", "--draws", "500", "--target-ess", "100"]
    assert main([*words, "--out", str(tmp_path / "shell")]) == 0 and "x follows g" in capsys.readouterr().out
    (config := tmp_path / "run.toml").write_text('model = "regress"\ndata = "long.csv"\ngroup_by = "store"')
    bh.run_config(config, tmp_path / "run", formula="y ~ x + g", **QUICK)
    for folder in ("shell", "run"):
        written = pd.read_csv(tmp_path / folder / "summary.csv", index_col=[0, 1]).fillna({"reference": ""})
        pd.testing.assert_frame_equal(*(one.drop(columns="r_hat") for one in (written, expected)), rtol=1e-6)
        # R-hat ranks the distances from the median, where rounding orders the two middle draws.
        np.testing.assert_allclose(written["r_hat"], expected["r_hat"], atol=1e-4)


def test_separate_data_sets_name_their_own_references():
    parts = [part for name, part in long_table().groupby("store") if name in ("all", "no reference")]
    with pytest.warns(bh.DataWarning, match="1 of 3 data sets failed"):
        fits = bh.regress_many("y ~ x * g", [*parts, parts[0][:2]], **QUICK, sigma="1")
    table = pickle.loads(pickle.dumps(fits)).summary()
    assert isinstance(fits, list) and list(fits.failures) == [2]
    assert set(table.loc[0, "reference"]) == {"g=a"} and set(table.loc[1, "reference"]) == {"g=b"}


def test_several_columns_and_a_group_that_fails_alone():
    table = long_table().query("store == 'all'").assign(year=np.repeat([2020.0, 2021.0, np.nan], [87, 2, 1]))
    with pytest.raises(bh.InputError, match="'year' is missing in row 89"):
        bh.regress_many("y ~ x", table, by=["store", "year"])
    with pytest.warns(bh.DataWarning) as caught:
        fits = bh.regress_many("y ~ x", table, by=["store", "year"], missing="drop", **QUICK)
    assert ["no group" in str(caught[0].message), "1 of 2" in str(caught[1].message)] == [True, True]
    assert list(fits.failures) == [("all", 2021)] and fits.summary().index[0] == (("all", 2020), "Intercept")
    assert "reference" not in fits.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give `by`"),
        ({"by": "g"}, "constant in each group"),
        ({"by": 3}, "name of a column"),
        ({"by": "stor"}, "store"),
    ],
)
def test_bad_splits_are_refused_at_once(options, message):
    with pytest.raises(bh.InputError, match=message):
        bh.regress_many("y ~ x + g", long_table(), **options)


def test_local_workers_never_share_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "bhsplines.batch.cluster.find_devices", lambda device: [type("Card", (), {"platform": "gpu"})]
    )
    (config := tmp_path / "run.toml").write_text('model = "white_noise"')
    with pytest.raises(bh.InputError, match="would share one GPU"):
        bh.run_config(
            config,
            tmp_path / "out",
            workers=2,
            simulation={"truths": ["sine"], "sizes": [9], "replicates": 1},
        )


def test_the_shell_refuses_groups_that_would_share_a_name(tmp_path, capsys):
    table = long_table()[:90].assign(a=np.repeat(["p/q", "p"], 45), b=np.repeat(["r", "q/r"], 45))
    table.to_csv(file := tmp_path / "long.csv", index=False)
    assert main(["regress", str(file), "y ~ x", "--by", "a", "--by", "b"]) == 2
    assert "Two groups have one name" in capsys.readouterr().err


def test_names_that_differ_by_spaces_are_merged_with_a_warning(tmp_path, capsys):
    table = long_table()[:90].assign(store=np.repeat(["a", "a ", "b "], 30))
    table.to_csv(file := tmp_path / "long.csv", index=False)
    message = "taken as one group: 'a', 'a '. To"
    with pytest.warns(bh.DataWarning, match=message):
        assert list(bh.regress_many("y ~ x", table, by="store", sigma="1")) == ["a", "b"]
    (config := tmp_path / "run.toml").write_text(
        'model = "white_noise"\ndata = "long.csv"\ngroup_by = "store"\ncoefficients = "x"\nn = 9'
    )
    for words in (["run", config], ["regress", file, "y ~ x", "--sigma", "1", "--by", "store"]):
        assert main([*map(str, words), "--out", str(tmp_path / words[0])]) == 0
        assert message in capsys.readouterr().err


def test_no_two_names_are_written_alike():
    names = ["=a", "'=a", "''=a", "a", "'a", "-3", "'-3"]
    write_csv(pd.DataFrame({"name": names}), text := io.StringIO(), index=False)
    assert text.getvalue().split()[1:] == ["'=a", "''=a", "'''=a", "a", "'a", "-3", "'-3"]
    with pytest.raises(bh.InputError, match="control characters"):
        names_of(["a\tb", r"a\tb"])
