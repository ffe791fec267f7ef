"""Effects against finite differences of the fit's own draws, tests of equations, and tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bhsplines as bh
from bhsplines.regression.hypotheses import judge, p_values

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "x": rng.uniform(0.5, 3, n),
            "z": rng.normal(size=n),
            "g": rng.choice(list("abc"), n),
            "treated": rng.integers(2, size=n),
            "firm": rng.integers(12, size=n),
        }
    )
    mean = (
        np.sin(2 * table.x) * (table.g == "b") + np.log(table.x) * table.z / 3 + table.treated * table.x / 4
    )
    return table.assign(y=np.exp(mean + 0.2 * np.sqrt(table.x) * rng.normal(size=n)))


@pytest.fixture(scope="module")
def fit(data):
    formula = "log(y) ~ s(x, by=g) + log(x):z + treated + treated:x + poly(z, 2)"
    return bh.regress(formula, data, sigma="s(x) + g")


def flat(draws):
    return draws.reshape(-1, draws.shape[-1])


def difference(fit, on, one, other):
    at = fit.mean if on == "mean" else lambda rows: np.log(fit.sigma(rows))
    return flat(at(one) - at(other))


@pytest.mark.parametrize(("name", "on"), [("x", "mean"), ("z", "mean"), ("x", "sigma")])
def test_slopes_are_finite_differences_draw_by_draw(fit, data, name, on):
    x = data[name]
    low, high = ((x + step).clip(x.min(), x.max()) for step in (-1e-4, 1e-4))
    slopes = (
        difference(fit, on, data.assign(**{name: high}), data.assign(**{name: low})) / (high - low).to_numpy()
    )
    found = fit.effect_draws(name, on, by="g")
    for group in "abc":
        exact = slopes[:, data.g == group].mean(1)
        assert np.abs(found.loc[name, group] - exact).max() < 0.02 * exact.std()
    table = fit.effects(name, on)
    assert list(table) == ["mean", "sd", "lower", "upper"] and table.index.tolist() == [name]
    assert table["upper"].item() == pytest.approx(np.quantile(slopes.mean(1), 0.975), abs=1e-3)


def test_contrasts_at_values_and_between_values(fit, data):
    def exact(one, other, **at):
        return difference(fit, "mean", data.assign(**one, **at), data.assign(**other, **at)).mean(1)

    found = fit.effect_draws("g", at={"x": [1, 2], "z": 0})
    assert found.index.tolist() == [("g[T.b]", 1), ("g[T.b]", 2), ("g[T.c]", 1), ("g[T.c]", 2)]
    np.testing.assert_allclose(found.loc["g[T.c]", 2], exact({"g": "c"}, {"g": "a"}, x=2, z=0), atol=1e-3)
    np.testing.assert_allclose(fit.effect_draws("treated").iloc[0], exact({"treated": 1}, {"treated": 0}))
    np.testing.assert_allclose(
        fit.effect_draws("x", between=(1, 2)).iloc[0], exact({"x": 2}, {"x": 1}), atol=1e-3
    )
    assert (fit.effects("z", on="sigma") == 0).all(axis=None)


def test_effects_on_y_itself_are_those_of_the_log_normal_law(data):
    fit = bh.regress("log(y) ~ x + treated * z", data, sigma="x + treated", errors="normal")

    def moments(rows):
        mean, variance = flat(fit.mean(rows)), flat(fit.sigma(rows)) ** 2
        level = mean + variance / 2
        return {"mean": np.exp(level).mean(1), "sigma": (level + np.log(np.expm1(variance)) / 2).mean(1)}

    pairs = {"treated": ({"treated": 1}, {"treated": 0}, 1), "x": ({"x": data.x + 1e-5}, {}, 1e-5)}
    for name, (one, other, step) in pairs.items():
        for on in ("mean", "sigma"):
            exact = (moments(data.assign(**one))[on] - moments(data.assign(**other))[on]) / step
            found = fit.effect_draws(name, on, units="original").iloc[0]
            assert np.sqrt(np.mean((found - exact) ** 2)) < 0.1 * exact.std()


def test_absorbed_effects_move_with_the_slopes(data):
    far = data.assign(x=data.x + 1000)  # if they did not, the level of y would be in wild doubt
    sds = [
        bh.regress("log(y) ~ x | firm", d).effects("x", units="original")["sd"].item() for d in (data, far)
    ]
    assert sds[1] == pytest.approx(sds[0], rel=0.1)


def test_a_link_of_the_papers_meets_every_draw(data):
    fit = bh.regress("log(y) ~ x", data, sigma="s(x)", prior=bh.AdaptiveSpline(floor=0.3))
    exact = difference(fit, "sigma", {"x": [2.5]}, {"x": [1.0]})[:, 0]
    np.testing.assert_allclose(fit.effect_draws("x", "sigma", between=(1, 2.5)).iloc[0], exact, atol=1e-9)


def test_dates_offsets_and_lags():
    rng, day = np.random.default_rng(1), pd.date_range("2020-01-01", periods=200)
    table = pd.DataFrame({"day": day, "x": rng.normal(size=200), "y": rng.normal(size=200)})
    fit = bh.regress("y ~ day + x + lag(x) + offset(2 * x)", table, time="day", sigma="1")
    expected = fit.summary()["mean"].iloc[1:] + np.array([0, 2, 0])
    np.testing.assert_allclose(fit.effects()["mean"], expected, rtol=1e-5)


@pytest.mark.parametrize("term", ["I(k > 2)", "k + I(k >= 2)", "sqrt(k)"])
def test_a_jump_has_no_slope(data, term):
    fit = bh.regress(f"log(y) ~ z + {term}", data.assign(k=data.firm // 2), sigma="1")
    with pytest.raises(bh.InputError, match="between="):
        fit.effects("k")
    assert fit.effects("k", between=(1, 4)).index.tolist() == ["k: 1 to 4"]
    assert fit.plot(figure=Figure()).axes
    with pytest.warns(bh.DataWarning, match="'k' has no slope") as caught:
        assert fit.effects()["mean"].isna().to_dict() == {"z": False, "k": True}
    assert len(caught) == 1


def test_values_beyond_the_data_matter_only_to_the_smooths_in_use(data):
    fit = bh.regress("log(y) ~ x + z", data, sigma="s(x)")
    for name, options in (("at", {"at": {"x": 9}}), ("between", {"between": (1, 9)})):
        with warnings.catch_warnings(action="error"):
            fit.effects("x", **options)
        for more in ({"on": "sigma"}, {"units": "original"}):
            with pytest.warns(bh.DataWarning, match=f"`{name}` is beyond"):
                fit.effects("x", **options, **more)


def test_an_empty_cell_leaves_only_its_own_effects_missing(data):
    fit = bh.regress("log(y) ~ g * C(treated)", data.query("g != 'c' or treated == 0"), sigma="1")
    with pytest.warns(bh.DataWarning, match="no row has"):
        table = fit.effects("treated", by="g")
    assert table["mean"].isna().tolist() == [False, False, True]
    assert table["mean"].iloc[0] == pytest.approx(fit.summary().loc["C(treated)[T.1]", "mean"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "X"}, "Did you mean 'x'"),
        ({"x": "x", "by": "firm"}, "column that the fit used"),
        ({"x": "x", "at": {"g": "d"}}, "`at` gives 'g' 'd', which the fit has not seen"),
        ({"x": "g", "between": ("a", "B")}, "`between` gives 'g' 'B'.*mean 'b'"),
        ({"x": "x", "at": {"z": "high"}}, "`at` must give 'z' finite numbers; got 'high'"),
        ({"x": "x", "at": {"z": "2020-01-01"}}, "`at` must give 'z' finite numbers"),
        ({"x": "x", "between": (1, np.nan)}, "`between` must give 'x' finite numbers"),
        ({"x": "x", "between": (0, 1)}, r"log\(x\) is undefined or infinite for the effect 'x: 0 to 1'"),
        ({"x": "z", "at": {"x": -1}}, "undefined or infinite for the effect 'z' with at={'x': -1}"),
        ({"x": "x", "at": {"z": []}}, "no value"),
        ({"x": "x", "on": "scale"}, "on"),
        ({"between": (1, 2)}, "one covariate"),
        ({"x": "x", "by": "z", "at": {"x": range(1, 30)}}, "Too many effects"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(bh.InputError, match=message):
        fit.effects(**options)


def test_equations_are_of_the_coefficients_draws(fit):
    beta = fit.posterior["beta"].stack(sample=("chain", "draw")).to_pandas()
    texts = ["treated = 2 * `g[T.b]` - 1", "log(x):z", "treated:x / g[T.b] == 0"]
    exact = [
        beta.loc["treated"] - 2 * beta.loc["g[T.b]"] + 1,
        beta.loc["log(x):z"],
        beta.loc["treated:x"] / beta.loc["g[T.b]"],
    ]
    table = fit.hypothesis(texts)
    assert table.index.tolist() == texts and table.attrs["joint_p"] < 1e-6
    np.testing.assert_allclose(table["lower"], np.quantile(exact, 0.025, axis=1))
    assert fit.hypothesis("g[T.b] = 0", on="sigma")["mean"].item() == pytest.approx(
        fit.sigma_summary()["mean"].iloc[0]
    )
    for text, message in [
        ("treatd = 0", "mean 'treated'"),
        ("z > 0", "write = for >"),
        ("treated = 0 = 1", "one equation"),
        ("1 = 1", "no column"),
    ]:
        with pytest.raises(bh.InputError, match=message):
            fit.hypothesis(text)


def test_a_call_may_be_spelt_in_any_way():
    names, draws = ["I(x**2)", "I(g == 'a'):x", "x"], np.random.default_rng(0).normal(size=(100, 3))
    texts = ["I(x ** 2) = 0", "`I( x^2 )`", 'I(g=="a"):x', "x"]
    np.testing.assert_allclose(judge(texts, names, draws, np.inf, 0.95)["mean"], draws.mean(0)[[0, 0, 1, 2]])


def test_a_factor_is_tested_as_a_whole(fit):
    for on in ("mean", "sigma"):
        found, exact = (fit.hypothesis(one, on=on) for one in ("g", ["g[T.b] = 0", "g[T.c] = 0"]))
        assert found.equals(exact) and found.attrs == exact.attrs


@pytest.mark.parametrize("df", [np.inf, 5])
def test_p_values_are_those_of_the_t_law(df):
    t = np.array([0.3, -2.0, 3.0, -6.0])
    draws = t[:, None] + stats.t.ppf(np.linspace(0, 1, 2002)[1:-1], df)
    np.testing.assert_allclose(np.log(p_values(draws, df)), np.log(2 * stats.t.sf(abs(t), df)), rtol=0.05)


def test_the_joint_test_is_hotellings_and_ignores_a_redundant_equation():
    rng, centre, df = np.random.default_rng(0), np.array([2.0, -1.5, 1.0]), 9
    draws = centre + rng.normal(size=(40_000, 3)) / np.sqrt(rng.chisquare(df, (40_000, 1)) / df)
    found = judge(["a", "b", "c", "a = b"], "abc", draws, df, 0.95).attrs["joint_p"]
    assert found == pytest.approx(stats.f.sf(centre @ centre * (df - 2) / (3 * df), 3, df - 2), rel=0.07)


def test_fits_stand_in_a_table(data):
    import maketables

    fits = [
        bh.regress("log(y) ~ x + I(x**2) | firm", data),
        *bh.regress_many("log(y) ~ x", [data], sigma="1"),
        bh.regress("log(y) ~ x + (1 | firm)", data, sigma="x"),
    ]
    table = maketables.ETable(fits, coef_fmt="b:.5f", model_stats=["N", "se_type", "sigma"]).df.droplevel(0)
    assert table.loc["x"].astype(float).tolist() == [round(f.summary().loc["x", "mean"], 5) for f in fits]
    assert table.loc["firm"].tolist() == ["x", "-", "-"] and "I(x ** 2)" in table.index
    assert table.loc["firm (random)"].tolist() == ["-", "-", "x"]
    assert table.loc["Sigma model"].tolist() == ["s(x)", "constant", "x"]
    assert table.loc["S.E. type"].tolist() == ["by: firm", "hetero", "hetero"]
    assert table.loc["Observations"].tolist() == ["600"] * 3


def test_the_main_plot_leads_with_the_effects(fit):
    ax = fit.plot(figure=Figure()).axes[0]
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert sorted(names) == ["g[T.b]", "g[T.c]", "treated", "x (1 sd)", "z (1 sd)"]
    assert ax.lines[-1].get_xdata()[names.index("treated")] == pytest.approx(
        fit.effects("treated")["mean"].item()
    )
    x, effect = fit.plot_effects("treated", along="x", figure=Figure()).axes[0].lines[1].get_data()
    np.testing.assert_allclose(effect, x / 4, atol=0.12)
    ax = fit.plot_effects("x", along="g", by="treated", figure=Figure()).axes[0]
    assert len(ax.containers) == 2 and ax.get_legend().get_title().get_text() == "treated"


def test_centiles_at_given_values_have_labels_that_stay_apart(fit):
    at, probs = {"z": 1, "g": "b", "treated": 0}, [0.49, 0.5, 0.51]
    table = fit.centiles("x", probs=probs, at=at)
    np.testing.assert_allclose(table, fit.quantiles(pd.DataFrame({"x": table.index, **at}), probs))
    (figure := fit.plot_centiles("x", probs=probs, at=at, figure=Figure())).draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 3 and boxes[1].count_overlaps(boxes) == 1
    with pytest.raises(bh.InputError, match="one value each"):
        fit.centiles("x", at={"z": [0, 1]})
