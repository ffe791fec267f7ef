"""Truths have the smoothness that they claim, and scores and their averages match plain references."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bhsplines as bh
from bhsplines.studies import aggregate, truths
from bhsplines.studies.baselines import least_squares_hc3
from bhsplines.studies.scenarios import Drift, Regression, WhiteNoise


@pytest.mark.parametrize("name", [*truths.SIGMAS, "holder(2)", "holder2d(1)"])
def test_sigma_is_positive_and_averages_one(name):
    truth = truths.sigma_truth(name)
    sigma = truth(*np.random.default_rng(0).random((truth.dimension, 20_000)))
    assert sigma.min() > 0.1
    assert abs(sigma.mean() - 1) <= 4 * stats.sem(sigma)


@pytest.mark.parametrize("family", ["holder", "holder2d"])
@pytest.mark.parametrize("smoothness", [0.5, 1, 2.5])
def test_differences_of_a_hoelder_curve_shrink_at_its_exponent(family, smoothness):
    truth, steps = truths.sigma_truth(f"{family}({smoothness})"), 2.0 ** -np.arange(6, 11)
    x, *rest = np.random.default_rng(0).random((truth.dimension, 1, 1000))
    sizes = [np.diff(np.log(truth(x + h * np.arange(5)[:, None], *rest)), 4, axis=0).std() for h in steps]
    assert np.polyfit(np.log(steps), np.log(sizes), 1)[0] == pytest.approx(smoothness, abs=0.05)


@pytest.mark.parametrize(("family", "basis"), [("sobolev", "cosine"), ("periodic", "fourier")])
def test_a_sobolev_curve_has_its_coefficients(family, basis):
    (x,) = truths.lattice(1, 16_384)
    coefficients = truths.signal_truth(f"{family}(1.5)")(x) @ bh.series_basis(x, 40, basis) / len(x)
    assert abs(coefficients[0]) < 1e-9
    np.testing.assert_allclose(np.abs(coefficients[1:] / coefficients[1]), (np.arange(2, 41) / 2) ** -2, 1e-5)


@pytest.mark.parametrize(
    ("errors", "law", "covariates", "spread"),
    [
        ("normal", stats.norm(), "uniform", stats.uniform()),
        ("skewed", stats.gamma(2), "skewed", stats.beta(1, 4)),
        ("heavy", stats.t(5), "bell", stats.beta(3, 3)),
    ],
)
def test_regression_data_follow_their_laws(errors, law, covariates, spread):
    scenario = Regression("additive", 5000, covariates, errors)
    data = scenario.simulate(3)["data"]
    noise = (data["y"] - (1 + 2 * data["x"] - data["z"])) / scenario.curve(data["x"], data["z"])
    assert stats.kstest(noise * law.std() + law.mean(), law.cdf).pvalue > 1e-3
    assert stats.kstest(data["z"], spread.cdf).pvalue > 1e-3
    assert scenario.points().mean().tolist() == pytest.approx([spread.mean()] * 2, abs=2e-3)


def test_paths_follow_their_equations():
    path = WhiteNoise("sine", 10**7, steps=2000).simulate(0)["path"]
    integral = np.sqrt(2) * (1 - np.cos(2 * np.pi * np.linspace(0, 1, 2001))) / (2 * np.pi)
    assert stats.kstest(np.diff(path - integral) * np.sqrt(10**7 * 2000), "norm").pvalue > 1e-3

    simulated = Drift("sine", 200).simulate(0)
    x = simulated["x"].reshape(simulated["by"].max() + 1, -1)
    noise = (np.diff(x) - 0.01 * np.sqrt(2) * np.sin(2 * np.pi * x[:, :-1])).ravel() / 0.1
    assert len(noise) == 20_000 and stats.kstest(noise, "norm").pvalue > 1e-3
    assert abs(stats.pearsonr(noise, np.sin(2 * np.pi * x[:, :-1]).ravel()).statistic) < 4 / np.sqrt(20_000)


def test_hc3_is_the_jackknife_about_the_full_estimate():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(15, 2)), rng.normal(size=15)
    estimate, se = least_squares_hc3(x, y)
    left_out = np.array([np.linalg.lstsq(np.delete(x, i, 0), np.delete(y, i))[0] for i in range(15)])
    np.testing.assert_allclose(se, np.linalg.norm(left_out - estimate, axis=0))


def test_baselines_cover_and_rank_as_theory_says():
    scenario, rmse = Regression("linear", 200), {}
    for name in ("ols", "fgls", "gls"):
        scores = pd.DataFrame(
            scenario.score_coefficients(scenario.baseline(name, i, 0.95)) for i in range(200)
        )
        assert scores["coverage[x]"].mean() == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 200))
        rmse[name] = np.sqrt(np.mean(scores["error[Intercept]"] ** 2))
    assert rmse["ols"] > 1.1 * max(rmse["fgls"], rmse["gls"])


def test_regression_scores_match_the_public_methods():
    scenario = Regression("smooth", 235)
    fit, points = bh.regress(**scenario.simulate(0)), scenario.points()
    with pytest.warns(bh.DataWarning, match="range"):
        bands, sigma, mean = fit.predict(points), fit.sigma(points), fit.mean(points)
    truth = 1 + 2 * points["x"].to_numpy(), scenario.curve(points["x"].to_numpy())
    expected = {
        "hellinger": bh.hellinger(bands["mean"], bands["sigma"], *truth),
        "posterior_hellinger": bh.hellinger(mean, sigma, *truth).mean(),
        "kl": bh.kullback_leibler(bands["mean"], bands["sigma"], *truth),
        "l2": np.sqrt(np.mean((bands["sigma"] - truth[1]) ** 2)),
        "band_coverage": np.mean((bands["sigma_lower"] <= truth[1]) & (truth[1] <= bands["sigma_upper"])),
        "band_width": np.mean(bands["sigma_upper"] - bands["sigma_lower"]),
    }
    scores = scenario.score(fit, 0.95)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=0.08)  # thinned draws


def test_averages_ratios_and_slopes_have_honest_standard_errors():
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product(
        [range(60), [100, 10_000], range(20)], names=["truth", "n", "replicate"]
    )
    first = cells.to_frame(index=False)
    first.insert(2, "prior", "first")
    first["l2"] = first["n"] ** -0.4 * rng.lognormal(-0.045, 0.3, len(first))
    first["error[x]"] = rng.normal(0, 2, len(first))
    second = first.assign(prior="second", l2=1.5 * first["l2"] * rng.lognormal(-0.005, 0.1, len(first)))
    scores = pd.concat([first, second[second["replicate"] > 0]], ignore_index=True)
    study = aggregate.averages(scores, ["truth"]).query("n == 100 and prior == 'second'").set_index("score")
    rates = aggregate.rates(scores, ["truth"], lambda truth: -0.4).query("prior == 'first'")
    found = [
        (study.loc["l2", "mean"] - 1.5 * 100**-0.4) / study.loc["l2", "se"],
        (study.loc["l2", "ratio"] - 1.5) / study.loc["l2", "ratio_se"],
        (study.loc["rmse[x]", "mean"] - 2) / study.loc["rmse[x]", "se"],
        study.loc["bias[x]", "mean"] / study.loc["bias[x]", "se"],
        (rates["slope"] - rates["minimax"]) / rates["se"],
    ]
    for z in found:
        assert len(z) == 60 and abs(z.mean()) < 0.7 and 0.7 < z.std() < 1.5
    assert (study["replicates"] == 19).all()


def test_a_study_pairs_its_priors_and_shows_adaptation(tmp_path):
    (tmp_path / "study.toml").write_text(
        'model = "white_noise"\n[simulation]\ntruths = "sobolev(1)"\n'
        "sizes = [300, 30_000]\nreplicates = 8\nsteps = 1024\n[simulation.priors]\n"
        "random = \"TruncatedSeries(basis='cosine')\"\nfixed = \"TruncatedSeries('cosine', levels=Fixed(3))\""
    )
    bh.run_config(tmp_path / "study.toml", tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert (scores.groupby("data_seed")["prior"].nunique() == 2).all() and len(scores) == 32
    rates = pd.read_csv(tmp_path / "rates.csv").query("score == 'l2'").set_index("prior")
    assert rates.loc["random", "slope"] == pytest.approx(-1 / 3, abs=4 * rates.loc["random", "se"])
    assert rates.loc["fixed", "slope"] > -0.05
