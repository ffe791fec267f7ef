import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bhsplines as bh

ORACLE = Path(__file__).parent / "data" / "oracles" / "white_noise_a"


@pytest.fixture(scope="module")
def y():
    return pd.read_csv(ORACLE.with_suffix(".csv"))["y"].to_numpy()


def test_the_exact_posterior(y):
    exact = json.loads(ORACLE.with_suffix(".json").read_text())
    prior = bh.TruncatedSeries("fourier", 1.0, bh.InverseGamma(2, 1), bh.Geometric(0.1, max_level=64))
    fit = bh.white_noise(n=500, coefficients=y, prior=prior, draws=10_000)
    level, scale, coefficients = (
        fit.posterior[name].to_numpy() for name in ("level", "scale", "coefficients")
    )
    assert np.abs(fit.levels()["signal"] - exact["level_probabilities"]).sum() / 2 <= 0.025
    sd = np.array(exact["coefficient_sd"])
    assert np.all(np.abs(coefficients.mean((0, 1))[:12] - exact["coefficient_mean"]) <= 0.025 * sd)
    np.testing.assert_allclose(coefficients.std((0, 1))[:12], sd, rtol=0.04)
    assert np.log(scale**2).mean() == pytest.approx(exact["log_s2_mean"], abs=0.025 * exact["log_s2_sd"])
    assert np.log(scale**2).std() == pytest.approx(exact["log_s2_sd"], rel=0.025)
    np.testing.assert_array_equal(coefficients != 0, np.arange(64)[None, None] < level[..., None])


def test_a_path_and_its_coefficients_give_one_posterior():
    t, prior = (
        (np.arange(1024) + 0.5) / 1024,
        bh.TruncatedSeries("cosine", 1, bh.InverseGamma(1, 1), bh.Fixed(20)),
    )
    increment = np.abs(t - 0.3) / 1024 + np.random.default_rng(0).standard_normal(1024) / np.sqrt(1024 * 900)
    of_path = bh.white_noise(n=900, path=5 + np.append(0, increment.cumsum()), prior=prior)
    of_terms = bh.white_noise(n=900, coefficients=increment @ bh.series_basis(t, 20, "cosine"), prior=prior)
    np.testing.assert_allclose(of_path.function(t[::100]), of_terms.function(t[::100]), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_default_prior_follows_the_units(y, unit):
    plain, scaled = (bh.white_noise(n=500 / u**2, coefficients=u * y) for u in (1, unit))
    np.testing.assert_allclose(scaled.function([0.1, 0.7]) / unit, plain.function([0.1, 0.7]), atol=1e-6)


def test_a_default_cap_grows_for_a_rough_signal():
    t = (np.arange(4096) + 0.5) / 4096
    increment = (t > 1 / 3) / 4096 + np.random.default_rng(0).standard_normal(4096) / np.sqrt(4096 * 1e6)
    fit = bh.white_noise(n=1e6, path=np.append(0, increment.cumsum()), prior=bh.TruncatedSeries("haar"))
    assert fit.curve.level.min() > 128 and not fit.notes
    np.testing.assert_allclose(fit.function([0.1, 0.9]).mean((0, 1)), [0, 1], atol=0.1)


def test_a_fit_prints_plots_and_saves(y, tmp_path):
    fit = bh.white_noise(n=500, coefficients=y)
    fit.save(tmp_path / "fit.nc")
    assert str(bh.load(tmp_path / "fit.nc")) == str(fit)
    assert fit.converged and "legendre" in str(fit)
    assert set(fit.to_arviz()["posterior"].data_vars) == {"level", "scale", "coefficients"}
    assert fit.plot(figure=Figure()).axes[0].get_ylabel() == "signal"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"coefficients": [1.0], "path": [0.0, 1.0]}, "either"),
        ({"coefficients": [1.0], "n": 0}, "n must"),
        ({"coefficients": [1.0, np.nan]}, "missing"),
        ({"coefficients": []}, "at least 1"),
        ({"coefficients": np.ones((3, 3))}, "one-dimensional"),
        ({"path": [0.0]}, "at least 2"),
        ({"coefficients": [1.0], "prior": bh.AdaptiveSpline()}, "TruncatedSeries"),
        ({"coefficients": [1.0], "prior": bh.TruncatedSeries("schauder")}, "orthonormal"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(bh.InputError, match=message):
        bh.white_noise(**{"n": 10} | arguments)
