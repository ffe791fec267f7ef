"""Zhao's priors against the stored oracles, and against brute force on other data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bhsplines as bh
from benchmarks.calibration import CASES, calibrate
from tests.reference import GRID, integrate_mean, solve, splines, worst_error

ORACLES = Path(__file__).parent / "data" / "oracles"
NAMES = ["gaussian_logistic_a", "gaussian_probit_2d_a", "logspline_normal_a", "logspline_gamma_a"]


def load(name):
    return json.loads((ORACLES / f"{name}.json").read_text()), pd.read_csv(ORACLES / f"{name}.csv")


def fit(model, data, **changes):
    model, names = model | changes, ["x1", "x2"][: model["d"]]
    law, cap = model["level_prior"], model["max_level"]
    if law["family"] == "geometric":
        levels = bh.Geometric(law["p"], max_level=cap)
    else:
        levels = bh.PowerLog(law["rate"], law["power"], law["log_power"], max_level=cap)
    if model["link"] == "logspline":
        law = model["coefficient_prior"]
        coefficients = bh.Gamma(law["shape"], law["rate"]) if law["family"] == "gamma" else bh.Normal(0, 1)
        prior = bh.LogSpline(model["lower"], model["upper"], coefficients, levels)
    else:
        prior = bh.GaussianSpline(model["lower"], model["upper"], model["link"], levels)
    return bh.regress(
        f"y ~ {' + '.join(names)}",
        data,
        sigma="s(x1)" if len(names) == 1 else "te(x1, x2)",
        prior=prior,
        beta_prior=bh.Normal(0, 10),
        bounds=dict.fromkeys(names, (0, 1)),
        draws=model.get("draws", 10_000),
    )


@pytest.mark.parametrize("name", NAMES)
def test_oracle(name):
    oracle, data = load(name)
    result = fit(oracle["model"], data)
    grid = np.reshape(oracle["grid"], (-1, oracle["model"]["d"]))
    sigma = result.sigma(dict(zip(["x1", "x2"], grid.T, strict=False))).mean((0, 1))
    assert np.abs(result.levels().iloc[:, 0] - oracle["level_probabilities"]).sum() / 2 <= 0.025
    assert np.max(np.abs(result.summary()["mean"] - oracle["beta_mean"]) / oracle["beta_sd"]) <= 0.06
    assert np.max(np.abs(sigma - oracle["sigma_mean"]) / oracle["sigma_sd"]) <= 0.06
    assert result.converged and not result.notes and "scale" not in result.posterior


@pytest.mark.parametrize("name", NAMES)
def test_other_data_whose_posterior_reaches_max_level(name):
    model, rng = load(name)[0]["model"], np.random.default_rng(5)
    d, cap, levels = model["d"], model["max_level"], np.arange(1, model["max_level"] + 1)
    n = 200 if d == 1 else 260
    x, grid = rng.random((n, d)), np.column_stack([GRID, GRID[::-1]][:d])
    y = 1 - x[:, 0] + np.exp((0.9 / d) * np.sin(2.6 * d**0.5 * cap * x[:, 0]) - 0.2) * rng.standard_normal(n)
    nodes, weights = np.polynomial.legendre.leggauss(80)

    def log_joint(level, u):
        theta = stats.gamma.isf(special.ndtr(-u.clip(-8, 8)), 2) if "gamma" in name else u
        axes = [splines(column, level) for column in np.concatenate([x, grid]).T]
        basis = axes[0] if d == 1 else np.einsum("ia,ib->iab", *axes).reshape(len(axes[0]), -1)
        if model["link"] == "logspline":
            integral = np.exp(theta @ splines((nodes + 1) / 2, level).T) @ weights / 2
            shape = np.exp(theta @ basis.T) / integral[:, None]
        else:
            shape = (special.expit if model["link"] == "logistic" else special.ndtr)(theta @ basis.T)
        sigma = model["lower"] + (model["upper"] - model["lower"]) * shape
        log_likelihood, beta = integrate_mean(np.column_stack([np.ones(n), x]), y, sigma[:, :n], 10.0, rng)
        return stats.norm.logpdf(u).sum(1) + log_likelihood, np.column_stack([beta, sigma[:, n:]])

    log_prior = levels * np.log(0.7) if d == 1 else -0.05 * levels**2 * np.log(levels)
    answer = solve(levels, log_prior, lambda k: (k + 3) ** d, log_joint, size=10_000 * d**2)
    result = fit(model, {"y": y, **dict(zip(["x1", "x2"], x.T, strict=False))})
    sigma = result.sigma(dict(zip(["x1", "x2"], grid.T, strict=False)))
    assert answer.probabilities[-1] > 0.15 and answer.ess > 1500
    level = result.posterior.level.values[..., 0]
    assert worst_error(answer, level - 1, np.concatenate([result.posterior.beta, sigma], axis=2)) < 4
    assert any("presses against its cap" in note for note in result.notes)


def test_a_given_average_is_pinned_and_a_wrong_one_is_reported():
    oracle, data = load("logspline_normal_a")
    with pytest.warns(bh.DataWarning, match="press against average=0.5"):
        result = fit(oracle["model"], data, upper=0.5, draws=2000)
    x = np.linspace(0, 1, 801)
    np.testing.assert_allclose(np.trapezoid(result.sigma({"x1": x})[:, ::100], x), 0.5, rtol=1e-3)


@pytest.mark.parametrize(("changes", "word"), [({"upper": 1.0}, "upper"), ({"lower": 1.5}, "lower")])
def test_bounds_that_the_data_press_against_are_reported(changes, word):
    oracle, data = load("gaussian_logistic_a")
    with pytest.warns(bh.DataWarning, match=f"presses against the {word} bound"):
        result = fit(oracle["model"], data, draws=2000, **changes)
    assert f"{word} bound" in str(result)


@pytest.mark.parametrize("prior", [bh.GaussianSpline(), bh.LogSpline()], ids=["gaussian", "log"])
def test_defaults_follow_the_data(prior, engel_fit):
    data = bh.datasets.engel()
    result = bh.regress(
        "foodexp ~ income", data.assign(foodexp=data.foodexp * 1e6), sigma="s(income)", prior=prior
    )
    new = {"income": np.array([600.0, 1000.0, 1800.0])}
    ratio = np.median(result.sigma(new), axis=(0, 1)) / np.median(engel_fit.sigma(new), axis=(0, 1))
    assert result.converged and all("in row order" in note for note in result.notes)  # as Engel listed them
    np.testing.assert_allclose(ratio, 1e6, rtol=0.2)


@pytest.mark.parametrize("name", ["AdaptiveSpline", "GaussianSpline, logistic", "LogSpline, Gamma"])
def test_simulation_based_calibration(name):
    assert calibrate(CASES[name], replicates=60).p_value > 0.001


def test_calibration_fails_when_the_fit_uses_another_prior():
    case = CASES["GaussianSpline, logistic"]
    other = bh.GaussianSpline(0.05, 3.0, levels=bh.Poisson(30.0, max_level=10))
    assert calibrate(case, replicates=60, fitted_prior=other).p_value < 0.001


def test_the_mode_maximises_the_exact_density():
    from scipy.optimize import minimize

    _, data = load("gaussian_logistic_a")
    prior = bh.GaussianSpline(0.05, 3.0, levels=bh.Geometric(0.3, max_level=10))
    options = {"sigma": "s(x1)", "prior": prior, "beta_prior": bh.Normal(0, 10), "bounds": {"x1": (0, 1)}}
    mode = bh.posterior_mode("y ~ x1", data, **options)
    assert mode.level["s(x1)"] == 2  # the oracle's most probable level

    def sigma(p):
        return 0.05 + 2.95 * special.expit(splines(data.x1, 2) @ p[2:])

    def loss(p):
        return (
            p[2:] @ p[2:] / 2
            + p[:2] @ p[:2] / 200
            - stats.norm.logpdf(data.y, p[0] + p[1] * data.x1, sigma(p)).sum()
        )

    best = minimize(loss, np.zeros(7)).x
    np.testing.assert_allclose(mode.beta, best[:2], atol=1e-3)
    np.testing.assert_allclose(mode.sigma(data), sigma(best), rtol=1e-3)
    assert "Level of s(x1): 2" in str(mode)


@pytest.mark.parametrize("bounds", [(-10, 10), (0, 1), (0, 0.3), (100, 200)])
def test_uniform_coefficients_far_from_least_squares(bounds):
    """With a constant sigma and a flat prior on its log, beta's density is RSS^(-n/2) on the box."""
    data = bh.datasets.engel()
    options = {"sigma": "1", "errors": "normal", "beta_prior": bh.Uniform(*bounds)}
    with pytest.warns(bh.DataWarning, match="presses against beta_prior"):
        result = bh.regress("foodexp ~ income", data, **options)
    summary, cells = result.summary(), (np.arange(600) + 0.5) / 600
    ends = [
        np.clip([row["mean"] - 15 * row.sd, row["mean"] + 15 * row.sd], *bounds)
        for _, row in summary.iterrows()
    ]
    beta = np.stack(np.meshgrid(*(np.interp(cells, [0, 1], pair) for pair in ends), indexing="ij"), -1)
    columns = np.column_stack([np.ones(len(data)), data.income, -data.foodexp])
    full = np.concatenate([beta, np.ones((600, 600, 1))], -1)
    squares = np.sum(full @ (columns.T @ columns) * full, -1)
    weight = special.softmax(-len(data) / 2 * np.log(squares))
    assert result.converged
    assert np.all(
        np.abs(summary["mean"] - np.tensordot(weight, beta, 2)) < 4 * summary.sd / np.sqrt(summary.ess)
    )


def test_the_mode_reports_what_regress_does():
    _, data = load("gaussian_logistic_a")
    prior = bh.GaussianSpline(0.05, 1.0, levels=bh.Geometric(0.3, max_level=10))
    with pytest.warns(bh.DataWarning, match="upper bound"):
        mode = bh.posterior_mode("y ~ x1", data.assign(y=data.y.shift(2)), prior=prior, missing="drop")
    assert "2 rows with missing values" in str(mode)
