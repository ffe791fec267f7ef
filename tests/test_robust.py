"""The default on errors that are not normal. The long studies are in benchmarks/coverage.py."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bhsplines as bh
from benchmarks import coverage, false_alarms
from benchmarks.error_laws import CONTINUOUS, LAWS, simulate
from bhsplines.regression.pilot.squares import Squares
from bhsplines.regression.ties import Ties
from tests.test_check import hc3

QUICK = {"chains": 1, "draws": 200}
ENGEL = bh.datasets.engel()


def quick(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return bh.regress(*arguments, **QUICK | options)


@pytest.mark.parametrize("law", LAWS)
def test_intervals_and_bands_cover(law):
    found = np.array([coverage.replicate(seed, law, 400, **QUICK) for seed in range(36)])
    covered, error, best, (bands, _, _) = *np.moveaxis(found, 1, 0)[:3], found[:, 3].T
    assert (1 - covered).sum(0).max() <= stats.binom.isf(1e-3, 36, 0.06)
    assert bands.mean() > 0.92 - 3 * stats.sem(bands)
    assert np.sum(error**2) < 1.3**2 * np.sum(best**2)


def test_a_rows_own_pull_on_sigma_would_bias_the_mean(monkeypatch):
    def gaps():
        found = np.array([coverage.replicate(3 * seed, "gamma(2)", 120, **QUICK) for seed in range(50)])
        return (found[:, 1] - found[:, 2])[:, 0] + (found[:, 1] - found[:, 2])[:, 1:].sum(1) / 2

    left_out = gaps()
    assert abs(left_out.mean()) < 3 * stats.sem(left_out)
    monkeypatch.setattr(Squares, "pull", lambda self, variance, spread: 0 * spread)
    change = gaps() - left_out
    assert change.mean() < -4 * stats.sem(change)


def test_shuffled_treatments_of_a_skewed_response_with_zeros_show_no_effect():
    data = simulate("zero-heavy", 400, 0).data.assign(t=np.arange(400) % 5 < 2)
    data["t"] = 1 * data["t"]

    def alarms(**options):
        return np.sum(
            [false_alarms.shuffled(i, "y ~ t + x", data, "t", **QUICK | options) for i in range(50)], 0
        )

    assert alarms().max() <= stats.binom.isf(1e-3, 50, 0.05) < alarms(errors="normal", sigma="t")[1]


@pytest.mark.parametrize("case", false_alarms.CASES)
def test_checks_are_quiet_on_right_models(case):
    found = [false_alarms.raised(seed, case, **QUICK) for seed in range(12)]
    assert sum(map(bool, found)) <= 2, found


def test_a_constant_sigma_gives_least_squares_with_hc3():
    rng = np.random.default_rng(0)
    x, w = rng.random(2000), rng.uniform(1, 3, 2000)
    y = x + np.exp(3 * x) * rng.exponential(size=2000)
    with warnings.catch_warnings(action="error"):
        summary = bh.regress("y ~ x", {"x": x, "y": y, "w": w}, sigma="1", weights="w", draws=5000).summary()
    estimate, error = hc3(np.c_[np.ones(2000), x], y, w)
    assert np.all(np.abs(summary["mean"] - estimate) < 0.1 * error)
    np.testing.assert_allclose(summary["sd"], error, rtol=0.03)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
@pytest.mark.parametrize("prior", [bh.Normal(0, 20), bh.Uniform(0, 50), bh.Uniform(0.6, 70)])
def test_a_beta_prior_multiplies_the_sandwich_likelihood(prior):
    flat = bh.regress("foodexp ~ income", ENGEL, draws=20_000).posterior.beta.values.reshape(-1, 2)
    summary = bh.regress("foodexp ~ income", ENGEL, beta_prior=prior, draws=2000).summary()
    if isinstance(prior, bh.Normal):
        weights = stats.norm.pdf(flat, 0, 20).prod(1)
    else:
        weights = np.all((prior.lower < flat) & (flat < prior.upper), axis=1)
    weights = weights / weights.sum()
    mean = weights @ flat
    error = summary["sd"] * np.sqrt(
        1 / summary["ess"] + weights @ weights + 0.02**2
    )  # the weights differ too
    assert np.all(np.abs(summary["mean"] - mean) < 4 * error)
    np.testing.assert_allclose(summary["sd"], np.sqrt(weights @ (flat - mean) ** 2), rtol=0.08)


@pytest.mark.parametrize("law", ["normal", "gamma(2)", "t(5)", "log-normal"])
def test_held_out_tails_hold_their_shares(law):
    fit = quick("y ~ x + z", simulate(law, 3000, 0).data)
    new = simulate(law, 20_000, 1).data
    limits = fit.quantiles(
        new.assign(x=new.x.clip(0.01, 0.99), z=new.z.clip(0.01, 0.99)), [0.025, 0.5, 0.975]
    )
    np.testing.assert_allclose(
        limits.ge(new.y, axis=0).mean(), limits.columns, atol=0.02 if law == "log-normal" else 0.01, rtol=0.02
    )
    assert ("Learnt for predictions: normal errors" in str(fit)) == (law == "normal")
    assert ("right-skewed" in str(fit)) == (law in ("gamma(2)", "log-normal"))
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    z = (fit.data.y - fit.predict()["mean"]) / fit.predict()["sigma"]
    assert fit.check().skew == pytest.approx(stats.skew(z), rel=0.05, abs=0.01)
    simulated = fit.simulate(new[:1], size=100_000)
    ((mean, sigma),) = fit.predict(new[:1])[["mean", "sigma"]].to_numpy()
    assert abs(simulated.mean() - mean) < 0.04 * sigma and simulated.std() == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize("law", ["normal", "gamma(2)"])
def test_loo_agrees_with_refitting(law):
    data = simulate(law, 60, 3).data
    fit = bh.regress("y ~ x + z", data, sigma="s(x)")
    with warnings.catch_warnings(action="ignore"):
        refitted = [
            quick("y ~ x + z", data.drop(i), sigma="s(x)", draws=400).log_predictive(data[i : i + 1])[0]
            for i in data.index
        ]
    loo, in_sample = fit.loo(), fit.log_predictive().sum()
    assert abs(loo.elpd - np.sum(refitted)) < 0.4 * (in_sample - np.sum(refitted))
    assert np.corrcoef(loo.pointwise["elpd"], refitted)[0, 1] > 0.97


@pytest.mark.parametrize("errors", ["robust", "normal"])
@pytest.mark.parametrize("cycles", [10, 25])
def test_a_fast_cycle_in_the_mean_is_found(cycles, errors):
    rng = np.random.default_rng(0)
    x = rng.random(500)
    mean = np.sin(2 * np.pi * cycles * x)
    table = quick(
        "y ~ s(x)", {"x": x, "y": mean + 0.3 * rng.normal(size=500)}, sigma="1", errors=errors
    ).predict()
    assert np.std(table["mean"] - mean) < 0.15 and table["sigma"][0] == pytest.approx(0.3, rel=0.15)


def test_a_fast_cycle_in_sigma_is_found():
    rng = np.random.default_rng(0)
    x = rng.random(8000)
    fit = quick("y ~ 1", {"x": x, "y": np.exp(0.5 * np.sin(190 * x)) * rng.normal(size=8000)}, sigma="s(x)")
    assert np.std(np.log(fit.sigma({"x": x[:300]})).mean((0, 1)) - 0.5 * np.sin(190 * x[:300])) < 0.15


def one_wild_value(rows, value):
    rng = np.random.default_rng(0)
    x = rng.random(500)
    y = 1 + 2 * x + (0.2 + x) * rng.normal(size=500)
    y[rows] = value
    return pd.DataFrame({"x": x, "y": y}, range(1000, 1500))


@pytest.mark.parametrize(
    ("rows", "value"),
    [([400], 9999), ([400], -1e9), ([400, 3, 77], 999), ([400, *range(400 + 1, 420)], -999)],
)
def test_wild_values_are_named_and_leave_the_fit_alone(rows, value):
    data = one_wild_value(rows, value)
    with pytest.warns(bh.DataWarning, match="Wild rows.*1400"):
        fit = bh.regress("y ~ x", data)
    clean, new = bh.regress("y ~ x", data.drop(data.index[rows])), {"x": [0.1, 0.5, 0.9]}
    assert fit.converged and str(fit).count("Wild rows") == 1 and len(fit.check().findings) == 1
    assert np.all(
        np.abs(fit.predict(new) - clean.predict(new)).to_numpy()
        < 0.15 * clean.predict(new)[["sigma"]].to_numpy()
    )


@pytest.mark.parametrize("value", [12, 20])
def test_a_lesser_outlier_counts_in_the_mean_but_does_not_bend_sigma(value):
    fit = bh.regress("y ~ x", one_wild_value([400], value))
    sigma = fit.predict({"x": [0.1, 0.9]})["sigma"]
    assert fit.notes == () and sigma[1] / sigma[0] == pytest.approx(1.1 / 0.3, rel=0.3)
    assert "most outlying rows: 1400," in " ".join(fit.check().findings)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_a_wild_value_in_a_tiny_category_is_told_from_the_others(size):
    data = one_wild_value([0], 9999).assign(g=np.where(np.arange(500) < size, "b", "a"))
    fit = quick("y ~ x + g", data)
    assert list(np.flatnonzero(fit.left_out.is_wild)) == [0] and fit.summary().loc["x", "sd"] < 0.15


def t_factor(fit, rows):
    """By which the doubt about sigma widens a mean's sd, as in a t law."""
    return np.sqrt(1 + 4 * np.log(fit.sigma(rows) * fit.draws.law_scale[..., None]).var((0, 1)))


def test_a_far_category_is_not_wild_and_wild_rows_can_be_kept():
    data = one_wild_value([0, 1, 2], [9999, 9998, 9999.5]).assign(g=np.arange(500) < 3)
    assert not quick("y ~ x + g", data).left_out.is_wild.any()
    fit = bh.regress("y ~ 1", data, wild="keep")
    kept = fit.summary().iloc[0]
    assert abs(kept["mean"] - data.y.mean()) < 0.1 * kept["sd"]
    assert kept["sd"] == pytest.approx(data.y.sem() * t_factor(fit, data[:1])[0], rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_saturated_mean_gives_the_cell_means_and_their_errors(seed):
    data = pd.DataFrame({"g": np.arange(500) < 30, "y": np.random.default_rng(seed).lognormal(size=500)})
    fit, cells = bh.regress("y ~ 0 + g", data, draws=2000), data.groupby("g").y
    summary = fit.summary()
    assert np.all(np.abs(summary["mean"].to_numpy() - cells.mean()) < 0.06 * summary["sd"].to_numpy())
    np.testing.assert_allclose(summary["sd"], cells.sem() * t_factor(fit, {"g": [False, True]}), rtol=0.1)


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_a_lone_row_in_a_covariates_tail_does_not_decide_a_smooth(errors):
    rng = np.random.default_rng(0)
    for x in rng.normal(size=(3, 250)):
        fit = quick(
            "y ~ s(x)", {"x": x, "y": np.sin(2 * x) + 0.3 * rng.normal(size=250)}, sigma="1", errors=errors
        )
        assert "alone decide" not in str(fit)


def test_the_exact_model_also_fits_a_wild_value():
    assert (
        abs(quick("y ~ x", one_wild_value([400], 9999), errors="normal").summary().loc["x", "mean"] - 2) < 1
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_covariate_and_sigma_that_span_orders_of_magnitude(seed):
    rng = np.random.default_rng(seed)
    x = np.exp(3 * rng.normal(size=500))
    fit = bh.regress("y ~ x", {"x": x, "y": 1 + 2 * x + 0.3 * x * rng.normal(size=500)})
    slope = fit.summary().loc["x"]
    assert fit.converged and abs(slope["mean"] - 2) < 3 * slope["sd"] < 0.1 and not fit.left_out.is_wild.any()


def test_rare_events():
    rng = np.random.default_rng(0)
    x = rng.random(500)
    slope = bh.regress("y ~ x", {"x": x, "y": 1.0 * (rng.random(500) < 0.02 + 0.2 * x)}).summary().loc["x"]
    assert 0.05 < slope["lower"] < 0.2 < slope["upper"]


def test_a_group_without_events_is_not_certain():
    data = {"g": np.repeat(["a", "b"], 100), "y": np.r_[np.zeros(100), np.arange(100) % 4 == 0]}
    assert 0.005 < bh.regress("y ~ 0 + g", data).summary()["sd"].iloc[0] < 0.02  # about one event in 100


def test_squares_beside_a_heap_keep_their_expectation():
    y = 1.0 * np.random.default_rng(0).poisson(0.3, 200_000)
    squares = Ties.of(y).squares(y - 0.3, 0.0)
    assert abs(squares.mean() - 0.3) < 4 * stats.sem(squares) and squares.var() < np.var((y - 0.3) ** 2)
    assert squares.min() >= 0


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_a_rare_category_is_shrunk_and_its_factor_stays(errors):
    rng = np.random.default_rng(0)
    g = np.array(["c", "c", *["a", "b"] * 249])
    fit = bh.regress("y ~ g", {"g": g, "y": np.where(g == "b", 10, 1) * rng.normal(size=500)}, errors=errors)
    assert fit.design.sigma.text == "shrink(g)" and list(fit.sigma_summary().index) == ["g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(fit.predict({"g": ["a", "b"]})["sigma"], [1, 10], rtol=0.15)
    assert fit.converged and "scale of g" in fit.diagnostics().index


def test_categories_with_one_sigma_are_drawn_together():
    rng = np.random.default_rng(0)
    data = {"g": np.arange(400) % 40, "y": rng.normal(size=400)}
    shrunk, plain = (
        quick("y ~ 1", data, sigma=sigma).predict()["sigma"].std() for sigma in ("shrink(g)", "C(g)")
    )
    assert shrunk < 0.3 * plain


def test_the_default_sigma_follows_a_covariate_with_few_values():
    rng = np.random.default_rng(0)
    k, sigma = rng.integers(0, 4, 1200), np.array([1.0, 4.0, 0.5, 2.0])
    fit = bh.regress("y ~ k", {"k": k, "y": k + sigma[k] * rng.normal(size=1200)})
    np.testing.assert_allclose(fit.predict({"k": range(4)})["sigma"], sigma, rtol=0.15)


def test_categories_of_one_row_are_named_and_are_no_tails():
    rng = np.random.default_rng(0)
    group, x = np.r_[np.arange(200) % 40, 40 + np.arange(100)], rng.random(300)
    data = {"g": group, "x": x, "y": rng.normal(size=140)[group] + x + (1 + x) * rng.normal(size=300)}
    for errors in ("robust", "normal"):
        (finding,) = quick("y ~ x + C(g)", data, errors=errors).check().findings
        assert finding.startswith("Categories of one row (100)")


def test_least_squares_is_shown_and_a_disagreement_warns():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    with pytest.warns(bh.DataWarning, match="Least squares disagrees") as caught:
        fit = bh.regress("y ~ x", {"x": x, "y": 6 * x**2 + 0.2 * np.exp(2 * x) * rng.normal(size=300)})
    row = next(line for line in str(fit).splitlines() if line.startswith("x "))
    assert float(row.split()[-1]) == pytest.approx(np.polyfit(x, fit.data.y, 1)[0], rel=0.01)
    assert (
        caught[0].filename == __file__
        and "no problem" not in str(fit)
        and "least_squares" in fit._repr_html_()
    )


@pytest.mark.parametrize(
    ("options", "blocks"),
    [
        ({}, {"sigma", "mean"}),
        ({"prior": bh.AdaptiveSpline(floor=5.0)}, {"sigma", "mean"}),
        ({"prior": bh.GaussianSpline()}, {"joint"}),
        ({"prior": bh.GaussianSpline(), "errors": "robust"}, {"sigma", "mean"}),
        ({"prior": bh.TruncatedSeries(), "errors": "robust"}, {"sigma", "mean"}),
    ],
)
def test_the_papers_priors_are_taken_literally_unless_asked(options, blocks, engel_fit):
    fit = bh.regress("foodexp ~ income", ENGEL, **options)
    assert set(fit.sampler["block"]) == blocks and fit.converged
    new = {"income": [500, 1000, 1500]}
    np.testing.assert_allclose(fit.predict(new), engel_fit.predict(new), rtol=0.2)


@pytest.mark.parametrize(
    ("formula", "rows"), [("y ~ 0", 50), ("y ~ 1", 3), ("y ~ 0 + s(x)", 5), ("y ~ x + s(x)", 50)]
)
def test_odd_models(formula, rows):
    fit = quick(formula, simulate("gamma(2)", rows, 0).data)
    assert (
        np.isfinite(fit.predict().to_numpy()).all() and np.isfinite(fit.loo().elpd) and "nan" not in str(fit)
    )


@pytest.mark.parametrize("law", CONTINUOUS)
def test_a_saved_fit_keeps_its_law(law, tmp_path):
    fit = quick("y ~ x + z", simulate(law, 300, 0).data)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit) and loaded.predict().equals(fit.predict())
    assert loaded.sampler.equals(fit.sampler) and loaded.loo().elpd == fit.loo().elpd
