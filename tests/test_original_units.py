"""Predictions and scores of y itself, for a response such as log(y)."""

import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from bhsplines.inputs import Design

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
NEW = pd.DataFrame({"x": [0.1, 0.5, 0.9], "y": [2.0, 5.0, 9.0]})


def table(errors):
    x = np.random.default_rng(0).uniform(size=len(errors))
    return pd.DataFrame({"x": x, "y": np.exp(1 + x + (0.2 + 0.4 * x) * errors)})


@pytest.fixture(scope="module")
def data():
    return table(np.random.default_rng(1).normal(size=500))


@pytest.mark.parametrize(
    "response",
    [
        *(
            "y",
            "log(y)",
            "np.log10(y + 1)",
            "log1p(y)",
            "sqrt(y)",
            "cbrt(y - 3)",
            "arcsinh(y / 2)",
            "scale(y)",
        ),
        *("I(100 * log2(y))", "I(-y**0.25)", "log(200 - y)", "power(y, 1 / 3)", "center(log(y))"),
    ],
)
def test_a_response_is_undone(data, response):
    design, arrays = Design.learn(f"{response} ~ x", data)
    transform, y = design.transform(), data["y"].to_numpy()
    np.testing.assert_allclose(transform.inverse(arrays.y), y)
    slope = (transform.forward(y + 1e-7) - transform.forward(y - 1e-7)) / 2e-7
    np.testing.assert_allclose(transform.slope(y), slope, rtol=1e-4)
    assert transform.is_increasing == (slope > 0).all()


@pytest.mark.parametrize(
    "response", ["I(y**2)", "I(1 / y)", "abs(y)", "I(y + log(y))", "log(y / x)", "I(y > 3)"]
)
def test_one_that_cannot_be_is_refused(data, response):
    with pytest.raises(bh.InputError, match=r"original unit|cannot be taken back"):
        Design.learn(f"{response} ~ 1", data)[0].transform()


def test_under_normal_errors_they_are_the_log_normal_laws(data):
    fit = bh.regress("log(y) ~ x", data, sigma="x", errors="normal")
    mean, variance = fit.mean(NEW).reshape(-1, 3), fit.sigma(NEW).reshape(-1, 3) ** 2
    level, found = np.exp(mean + variance / 2), fit.predict(NEW, units="original")
    for name, draws in (("mean", level), ("sigma", level * np.sqrt(np.expm1(variance)))):
        exact = np.quantile(draws, [0.5, 0.025, 0.975], axis=0).T
        gap = found[[name, f"{name}_lower", f"{name}_upper"]] - exact
        assert (gap.abs() < 0.25 * draws.std(0)[:, None]).all(axis=None)
    np.testing.assert_allclose(found[["lower", "upper"]], np.exp(fit.predict(NEW)[["lower", "upper"]]))
    np.testing.assert_allclose(
        fit.log_predictive(NEW, units="original"), fit.log_predictive(NEW) - np.log(NEW.y)
    )
    grid = np.linspace(-1, 100, 3000)
    np.testing.assert_allclose(np.trapezoid(fit.density(NEW, grid, units="original"), grid), 1, atol=2e-3)


@pytest.mark.parametrize("errors", ["robust", "student"])
def test_heavy_tails_leave_the_mean_finite(errors):
    data = table(np.random.default_rng(2).standard_t(3, 2000) / 1.5)
    fit = bh.regress("log(y) ~ x", data, errors=errors)
    assert np.exp(fit.simulate(size=5000).clip(max=500)).mean() > 2 * data.y.mean()
    predicted = fit.predict(units="original")["mean"].mean()
    mean, sigma = fit.predict()[["mean", "sigma"]].to_numpy().T
    smeared = np.exp(mean + np.outer((np.log(data.y) - mean) / sigma, sigma)).mean()
    assert predicted == pytest.approx(smeared, rel=0.01)
    assert fit.simulate(size=1000, units="original").mean() == pytest.approx(predicted, rel=0.05)


def test_each_row_is_smeared_with_its_own_shape():
    rng, sign = np.random.default_rng(0), np.array([-1, 1])
    g = rng.integers(2, size=2000)
    data = pd.DataFrame({"g": g, "y": np.exp(0.6 * sign[g] * (rng.exponential(size=2000) - 1))})
    fit = bh.regress("log(y) ~ 1", data, sigma="1", shape="g")  # so that g acts through the shape alone
    found, exact = fit.predict({"g": [0, 1]}, units="original"), np.exp(-0.6 * sign) / (1 - 0.6 * sign)
    np.testing.assert_allclose(found["mean"], exact, rtol=0.08)
    assert found["sigma"][0] == pytest.approx(data.y[g == 0].std(), rel=0.1)
    for on, values in (("mean", found["mean"]), ("sigma", np.log(found["sigma"]))):
        effect = fit.effects(on=on, units="original").loc["g"]
        assert effect["mean"] == pytest.approx(values[1] - values[0], rel=0.05) and effect["lower"] > 0


def test_a_new_groups_sd_holds_its_unknown_effect():
    rng = np.random.default_rng(0)
    log_y = 0.6 * rng.normal(size=200).repeat(4) + 0.3 * rng.normal(size=800)
    fit = bh.regress("log(y) ~ (1 | g)", {"g": np.arange(800) // 4, "y": np.exp(log_y)})
    known, new = (row for _, row in fit.predict({"g": [0, 999]}, units="original").iterrows())
    exact = np.exp(log_y.mean() + log_y.var() / 2) * np.sqrt(np.expm1(log_y.var()))
    assert new["sigma"] == pytest.approx(exact, rel=0.05)
    assert 0.7 * exact < new["sigma_lower"] < exact < new["sigma_upper"] < 1.4 * exact
    assert known["sigma"] == pytest.approx(fit.predict({"g": [0]}, units="original")["sigma"].item())


def test_a_weighted_fit_says_why_it_needs_the_weights(data):
    fit = bh.regress("log(y) ~ x", data.assign(w=1 + data.x), sigma="1", weights="w")
    for method in (fit.predict, fit.quantiles, fit.log_predictive):
        with pytest.raises(bh.InputError, match="no column 'w' of weights"):
            method(NEW, units="original")


def test_a_scaled_and_mirrored_response_keeps_its_order(data):
    fit = bh.regress("I(3 - y / 1000) ~ x", data)
    model, found = fit.predict(NEW), fit.predict(NEW, units="original")
    np.testing.assert_allclose(
        found[["mean", "mean_lower", "lower"]], 1000 * (3 - model[["mean", "mean_upper", "upper"]])
    )
    np.testing.assert_allclose(found.filter(like="sigma"), 1000 * model.filter(like="sigma"))
    np.testing.assert_allclose(fit.quantiles(NEW, [0.025], units="original")[0.025], found["lower"])
    assert fit.effects("x", units="original")["mean"].item() == pytest.approx(
        -1000 * fit.summary()["mean"]["x"]
    )


def test_transforms_are_compared_on_y_itself(data):
    fits = {response: bh.regress(f"{response} ~ x", data) for response in ("y", "I(y / 1000)", "log(y)")}
    scores = bh.compare(fits)["elpd"]
    assert scores.index[0] == "log(y)" and scores["y"] == pytest.approx(scores["I(y / 1000)"], abs=0.5)
    assert scores["log(y)"] == pytest.approx(fits["log(y)"].loo().elpd - np.log(data.y).sum())
    with pytest.raises(bh.InputError, match="no density at 0"):
        bh.regress("sqrt(y) ~ x", data.assign(y=data.y - data.y.min())).loo(units="original")
