"""Panels and series through every interface: formulas, lags, refusals, saving, batches and the shell."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bhsplines as bh
from bhsplines.cli import main
from bhsplines.inputs import Design
from tests.test_dependent import panel

TABLE = panel()
QUICK = {"draws": 200, "target_ess": 50}
pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")


def test_lags_stay_within_a_unit_and_skip_gaps():
    design, arrays = Design.learn(
        "diff(y) ~ lag(x, 2) + lag(diff(log(z))) | firm", TABLE, sigma="1", time="year"
    )
    full = TABLE.set_index(["firm", "year"]).unstack("firm").reindex(range(2000, 2007))
    expected = {"y": full.y.diff(), "x": full.x.shift(2), "z": np.log(full.z).diff().shift()}
    expected = pd.concat({name: wide.unstack() for name, wide in expected.items()}, axis=1)
    expected = expected.loc[pd.MultiIndex.from_frame(TABLE[["firm", "year"]])].set_axis(TABLE.index).dropna()
    assert list(arrays.frame.index) == list(expected.index) and arrays.first_rows == len(TABLE) - len(
        expected
    )
    np.testing.assert_allclose(np.c_[arrays.y, arrays.mean.linear], expected)
    assert design.mean.names == ("lag(x, 2)", "lag(diff(log(z)))") and design.structure.ways == (("firm",),)


@pytest.mark.parametrize("step", ["MS", "QE", "YS", "7D"])
def test_calendar_steps_count_as_one_period(step):
    dates = pd.date_range("2000-01-01", periods=60, freq=step)
    table = pd.DataFrame({"t": dates, "y": np.random.default_rng(0).standard_normal(60)}).drop(30)[::-1]
    arrays = Design.learn("y ~ lag(y)", table, time="t")[1]
    assert arrays.first_rows == 2 and arrays.mean.linear[0, 1] == table.y[58]


def test_a_period_is_the_shortest_step():
    years = np.r_[1990:1996, 1997:2014:2]
    arrays = Design.learn("diff(y) ~ 1", {"t": years, "y": years + np.sin(years) / 100}, time="t")[1]
    np.testing.assert_allclose(arrays.y, [1] * 5, atol=0.02)
    with pytest.raises(bh.InputError, match=r"lag\(y, 9\).*a step of 1 in 't'"):
        Design.learn("y ~ lag(y, 9)", {"t": years[4:], "y": np.sin(years[4:])}, time="t")


def test_the_order_of_the_rows_does_not_matter():
    series = TABLE.assign(t=np.random.default_rng(0).permutation(400)[: len(TABLE)])
    one, two = (
        bh.regress("y ~ x", rows, time="t", sigma="1").summary() for rows in (series, series.sort_values("t"))
    )
    pd.testing.assert_frame_equal(one, two, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"time": "year"}, r"A time is repeated: rows .* have year = 20.*cluster="),
        ("y ~ x", {"time": "year", "cluster": "state"}, r"have state = \d and year = 20"),
        ("y ~ lag(x)", {}, "time="),
        ("y ~ lag(x, 0)", {"time": "year"}, "k from 1"),
        ("y ~ lag(center(x))", {"time": "year"}, r"center\(\) outside"),
        ("y ~ x + state + s(year) | firm + year", {}, r"firm \+ year absorb 'state', 's\(year\)'"),
        ("y ~ x | z", {}, "each group has one row"),
        ("y ~ x + (1 | z)", {}, "some with several rows"),
        ("y ~ x | log(z)", {}, "plain columns"),
        ("y ~ x | firm + firm", {}, "twice"),
        ("y ~ x + (x | firm)", {}, r"\(1 \| group\)"),
        ("y ~ x", {"sigma": "x | firm"}, "shrink"),
        ("y ~ x | firm", {"errors": "normal"}, 'need errors="robust"'),
        ("y ~ x", {"cluster": "firm", "errors": "student"}, 'need errors="robust"'),
        ("y ~ x", {"cluster": ["firm", "year", "state"]}, "a list of two"),
        ("y ~ x", {"cluster": "frm"}, "firm"),
        ("y ~ x + (1 | firm)", {"cluster": ["firm", "year"]}, "two ways"),
        ("y ~ x", {"cluster": "half"}, "'half' has 2, and at least 3"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, message):
    with pytest.raises(bh.InputError, match=message):
        bh.regress(formula, TABLE.assign(half=TABLE.firm % 2), **options)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + s(z) | name + year", {"weights": "w"}),
        ("y ~ lag(y) + x + (1 | state/name)", {"time": "year"}),
        ("y ~ 1 | name", {}),
        ("y ~ x + (1 | name) | year", {"cluster": "state", "beta_prior": bh.Normal(0, 1)}),
        ("y ~ x | state:year", {"cluster": ["name", "year"], "prior": bh.LogSpline(), "errors": "robust"}),
    ],
)
def test_everything_after_the_fit_works(formula, options, tmp_path):
    table = TABLE.assign(name="f" + TABLE.firm.astype(str), w=1 + TABLE.z)
    fit = bh.regress(formula, table, **options, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert (
        str(loaded) == str(fit)
        and str(loaded.check()) == str(fit.check())
        and loaded.loo().elpd == fit.loo().elpd
    )
    predicted = loaded.predict(table)
    pd.testing.assert_frame_equal(predicted, fit.predict())
    assert table.y[predicted.index].between(predicted.lower, predicted.upper).mean() > 0.9
    np.testing.assert_allclose(fit.mean(fit.data[5:7]), fit.mean()[..., 5:7])
    assert fit.simulate(size=3).shape == (3, len(fit.data)) and np.isfinite(fit.log_predictive()).all()
    assert fit.plot(figure=Figure()).axes and fit.plot_residuals(figure=Figure()).axes
    assert ("group_sd" in fit.to_arviz()["posterior"]) == ("(1" in formula)
    for effects in fit.draws.mean.groups:
        assert (fit.group_effects(effects.label)["sd"] > 0).all()


def test_new_rows():
    fit = bh.regress("y ~ lag(x) | firm", TABLE, time="year", **QUICK)
    with pytest.raises(bh.InputError, match=r"'firm' has '77' in row 1.*\(1 \| firm\)"):
        fit.predict({"lag(x)": [0, 0], "firm": [3, 77]})
    with pytest.warns(bh.DataWarning, match=r"1 row lacks the earlier periods.*'lag\(x\)'"):
        found = fit.predict({"x": [0.4, 9.0], "firm": ["3", "3"], "year": [2030, 2031]})
    assert found.loc[1].equals(fit.predict({"lag(x)": [0.4], "firm": [3.0]}).loc[0].rename(1))
    with pytest.raises(bh.InputError, match="those are 'firm'"):
        fit.group_effects("year")
    with pytest.raises(bh.InputError, match="different clusters"):
        bh.compare({"a": fit, "b": bh.regress("y ~ 1", fit.data, **QUICK)})


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
def test_batches_configs_and_the_shell_agree(tmp_path, capsys):
    formula, table = "y ~ x + lag(z) | firm", pd.concat([panel(seed).assign(set=seed) for seed in range(2)])
    table.to_csv(file := tmp_path / "long.csv", index=False)
    options = {"time": "year", "cluster": ["firm", "year"], "sigma": "1", **QUICK}
    expected = bh.regress_many(formula, table, by="set", **options).summary()
    assert np.abs(expected.xs("x", level=1)["mean"] - 0.7).max() < 0.4

    words = [str(file), formula, "--time", "year", "--cluster", "firm", "--cluster", "year", "--sigma", "1"]
    words += ["--draws", "200", "--target-ess", "50"]
    assert main(["regress", *words, "--by", "set", "--out", str(tmp_path / "shell")]) == 0
    (config := tmp_path / "run.toml").write_text('model = "regress"\ndata = "long.csv"\ngroup_by = "set"')
    bh.run_config(config, tmp_path / "run", formula=formula, **options)
    for folder in ("shell", "run"):
        written = pd.read_csv(tmp_path / folder / "summary.csv", index_col=[0, 1])
        np.testing.assert_allclose(written[["mean", "sd"]], expected[["mean", "sd"]], rtol=1e-6)

    table[table.set == 0].to_csv(file, index=False)
    assert main(["regress", *words, "--out", str(tmp_path / "one")]) == 0
    assert "Clustered by firm (40) and year (6)" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "one" / "group_effects.csv")) == 40
    assert (
        main(
            ["predict", str(tmp_path / "one"), str(file), "--keep", "firm", "--out", str(tmp_path / "p.csv")]
        )
        == 0
    )
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted.firm) == list(map(int, bh.load(tmp_path / "one" / "fit.nc").data.firm))


def visits(seed, unequal=0.0):
    rng, child = np.random.default_rng(seed), np.arange(600) // 15
    age, (level, own) = rng.uniform(0, 10, 600), rng.normal(size=(2, 100))[:, child]
    noise = np.exp(unequal * own) * rng.normal(size=600)
    return pd.DataFrame({"child": child, "age": age, "arm": child % 2, "y": age + 2 * level + noise})


@pytest.mark.parametrize("label", [lambda k: k, "c{}".format, lambda k: pd.Timestamp(2020 + k, 1, 1)])
def test_centiles_with_random_intercepts_are_the_populations(label):
    data = visits(0).assign(child=lambda table: table["child"].map(label))
    fit = bh.regress("y ~ age + (1 | child)", data, sigma="1")
    for at, sd in (None, np.std(data.y - data.age)), ({"child": label(3)}, 1.03):
        table = fit.centiles("age", at=at)
        np.testing.assert_allclose(table[0.97] - table[0.03], 2 * 1.881 * sd, rtol=0.12)
    points = fit.plot_centiles("age").axes[0].lines[0]
    np.testing.assert_allclose(points.get_ydata(), data.y, atol=1e-3)


def test_sigmas_intervals_allow_for_random_groups_that_differ_in_spread():
    fits = (bh.regress("y ~ age + (1 | child)", visits(i, 0.35), sigma="arm") for i in range(30))
    z = np.array([(row := fit.sigma_summary().iloc[0])["mean"] / row["sd"] for fit in fits])
    assert np.sqrt(np.mean(z**2)) < 1 + 4 / np.sqrt(2 * 30)
