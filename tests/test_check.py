import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bhsplines as bh
from bhsplines.bases import bspline_basis
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.smooths import SmoothTerm
from tests.conjugate_fits import conjugate_fit
from tests.made_up_fits import made_up_fit, table


def simulated(seed, mean=lambda x: 1 + 2 * x, sigma=lambda x: 1.0, errors="standard_normal", n=200):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    noise = rng.standard_t(3, n) if errors == "t" else getattr(rng, errors)(size=n)
    other, g = x + 0.3 * rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    return pd.DataFrame({"x": x, "other": other, "g": g, "y": mean(x) + sigma(x) * noise})


def sampled(data):
    return bh.regress("y ~ x", data, sigma="s(x)", target_ess=400)


def hc3(x, y, weights):
    x, y = x * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    solver = np.linalg.pinv(x)
    residual = (y - x @ solver @ y) / (1 - np.diag(x @ solver))
    return solver @ y, np.sqrt(np.diag(solver @ np.diag(residual**2) @ solver.T))


def test_least_squares_matches_dense_algebra(engel_fit):
    data, got = bh.datasets.engel(), engel_fit.check().coefficients
    expected = hc3(np.c_[np.ones(235), data.income], data.foodexp.to_numpy(), np.ones(235))
    np.testing.assert_allclose(got[["least_squares", "hc3"]].T, expected, rtol=1e-9)
    np.testing.assert_allclose(got["gain"], expected[1] / engel_fit.summary()["sd"])
    assert engel_fit.check() is engel_fit.check()


def test_least_squares_respects_weights_and_partials_out_smooths():
    data = table()
    fit = made_up_fit("y ~ a + flag + s(b)", data, sigma="s(a)", weights="w")
    basis = bspline_basis(fit.draws.mean.curves[0].maps[0](data.b.to_numpy()), 2)
    x = np.c_[np.ones(120), data.a, data.flag, (basis - basis.mean(0))[:, 1:]]
    expected = np.array(hc3(x, data.y.to_numpy(), data.w.to_numpy()))[:, :3]
    np.testing.assert_allclose(fit.check().coefficients[["least_squares", "hc3"]].T, expected, rtol=1e-8)


def test_least_squares_keeps_its_digits_beside_a_large_offset():
    near, far = (made_up_fit("y ~ a", table().assign(a=table().a + shift)).check() for shift in (0, 1e8))
    columns = ["least_squares", "hc3"]
    np.testing.assert_allclose(
        far.coefficients.loc["a", columns].tolist(), near.coefficients.loc["a", columns].tolist(), rtol=1e-5
    )


def test_a_column_that_a_smooth_spans_has_no_least_squares():
    got = made_up_fit("y ~ flag + a + s(a) + b", table()).check().coefficients["least_squares"]
    assert list(got.index[got.isna()]) == ["Intercept", "a"]


@pytest.mark.parametrize("errors", ["standard_normal", "t", "exponential"])
def test_false_alarms_of_heteroskedasticity_are_rare_whatever_the_errors(errors):
    fits = (
        conjugate_fit("y ~ x", simulated(i, errors=errors), sigma="s(x) + g", draws=20) for i in range(100)
    )
    checks = [fit.check() for fit in fits]
    p = np.array(
        [[*c.heteroskedasticity["p_value"], c.constant_p_value, c.left_over_p_value] for c in checks]
    )
    assert ((p < 0.05).sum(0) <= stats.binom.isf(0.002, 100, 0.05)).all()
    assert stats.kstest(p[:, 0], "uniform").pvalue > 1e-3  # a linear term has one test, so no slack
    if errors == "standard_normal":
        assert np.mean([bool(c.findings) for c in checks]) < 0.12
    else:
        word = {"t": 'errors="student"', "exponential": "skewed to the right"}[errors]
        assert np.mean([word in repr(c) for c in checks]) > 0.7


def test_sampled_fits_find_a_changing_sigma_and_rarely_blame_a_right_mean():
    checks = [sampled(simulated(i, sigma=lambda x: np.exp(np.sin(6 * x)))).check() for i in range(12)]
    assert all(check.heteroskedasticity.loc["s(x)", "p_value"] < 1e-4 for check in checks)
    assert sum(check.coefficients["disagrees"].any() for check in checks) <= 1
    assert sum(check.left_over_p_value < 0.01 for check in checks) <= 1
    ratios = [check.heteroskedasticity.loc["s(x)", "ratio"] for check in checks]
    assert np.median(ratios) == pytest.approx(np.exp(2), rel=0.2)


def test_a_term_is_not_credited_with_its_neighbours_effect():
    data = simulated(0, sigma=lambda x: np.exp(1.5 * x), n=2000)
    p = conjugate_fit("y ~ x", data, sigma="s(x) + s(other)").check().heteroskedasticity["p_value"]
    assert p["s(x)"] < 1e-6 and p["s(other)"] > 0.01


def test_a_constant_sigma_that_should_vary_is_found():
    check = conjugate_fit("foodexp ~ income", bh.datasets.engel()).check()
    assert check.heteroskedasticity.empty and "sigma misses" in " ".join(check.findings)


def test_a_wrong_mean_is_flagged():
    check = sampled(simulated(0, mean=lambda x: 6 * x**2, sigma=lambda x: 0.2 * np.exp(2 * x))).check()
    assert check.coefficients.loc["x", "disagrees"] and "wrong mean" in check.findings[0]


def test_tails_skew_and_kurtosis_are_those_of_the_residuals(engel_fit):
    z, check = engel_fit.residuals(), engel_fit.check()
    assert (check.skew, check.kurtosis) == pytest.approx((stats.skew(z), stats.kurtosis(z, fisher=False)))
    counts = [(z < -2.5758).sum(), (z < -1.96).sum(), (z > 1.96).sum(), (z > 2.5758).sum()]
    assert check.tails["rows"].tolist() == counts


def test_influential_and_outlying_rows_are_named():
    data = simulated(0).set_axis(range(1000, 1200))
    data.loc[1003, ["x", "y"]], data.loc[1009, "y"] = (5.0, 8.0), 9.0
    check = conjugate_fit("y ~ x", data, draws=2000).check()
    assert check.influential["outlier"].to_dict() == {1003: False, 1009: True}
    with_it, without = (np.polyfit(rows.x, rows.y, 1)[0] for rows in (data, data.drop(1003)))
    exact = abs(with_it - without) / check.coefficients.loc["x", "sd"]
    assert check.influential.loc[1003, "shift"] == pytest.approx(exact, rel=0.35)
    assert "Influential rows: 1003" in repr(check) and "outlying rows: 1009" in repr(check)


def test_a_heap_of_tied_responses_is_found():
    data = simulated(0, mean=lambda x: x - 1)
    check = conjugate_fit("y ~ x", data.assign(y=data.y.clip(lower=0))).check()
    assert f"{(data.y < 0).mean():.0%} of the responses equal 0" in " ".join(check.findings)


def test_a_binding_cap_is_a_finding_and_is_printed_once(engel_fit):
    curve = engel_fit.curves[0]
    capped = dataclasses.replace(curve, axis_levels=np.full_like(curve.axis_levels, curve.caps[0]))
    term = SmoothTerm(
        curve.label, bh.AdaptiveSpline(), curve.maps, np.zeros((1, 0)), None, curve.caps, False, False
    )
    (note,) = cap_notes([term], [capped])
    fit = dataclasses.replace(engel_fit, notes=("3 rows were dropped.", note))
    assert fit.check().findings[-1] == note and "dropped" not in repr(fit.check())
    assert repr(fit).count("against its cap") == 1


@pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning", "ignore::bhsplines.DataWarning")
@pytest.mark.parametrize(
    ("column", "sigma", "finding"),
    [("income", "1", "alone decide"), ("foodexp", "s(income, max_level=32)", "grows to cover")],
)
def test_a_wild_value_that_the_fit_bends_to_is_named(column, sigma, finding):
    data = bh.datasets.engel()
    data.loc[0, column] = 1e7
    fit = bh.regress("foodexp ~ income", data, sigma=sigma, errors="normal", draws=300)
    assert any(finding in text and ": 0." in text for text in fit.check().findings)
