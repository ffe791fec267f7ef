"""Forecasts, stationary laws and first passages, against the closed forms of known processes."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats
from scipy.signal import lfilter

import bhsplines as bh
from bhsplines.cli import main
from bhsplines.diffusion.forecast import PATHS

NOISE = np.random.default_rng(0).standard_normal(20_000)
X = lfilter([0.1], [1, -0.99], NOISE)
# Processes with the drift 1 - x: sigma, the law a time t after x, and the stationary law.
PROCESSES = {
    "Ornstein-Uhlenbeck": (
        lambda x: 0.6 + 0 * x,
        lambda x, t: stats.norm(1 + (x - 1) * np.exp(-t), np.sqrt(0.18 * -np.expm1(-2 * t))),
        stats.norm(1, np.sqrt(0.18)),
    ),
    "Cox-Ingersoll-Ross": (
        lambda x: 0.6 * np.sqrt(x),
        lambda x, t: stats.ncx2(4 / 0.36, x / (0.09 * np.expm1(t)), scale=0.09 * -np.expm1(-t)),
        stats.gamma(2 / 0.36, scale=0.18),
    ),
}


def with_drift(fit, drift):
    """The fit with every draw set to this drift, which its first three terms must span."""
    x = fit.even_states(9)
    features = fit.curve.basis.features(fit.curve.maps[0](x)[:, None])[:3]
    coefficients = np.zeros_like(fit.curve.coefficients)
    coefficients[..., :3] = np.linalg.lstsq(features.T, drift(x))[0]
    curve = dataclasses.replace(
        fit.curve, coefficients=coefficients, axis_levels=0 * fit.curve.axis_levels + 3
    )
    return dataclasses.replace(fit, curve=curve, reverts=True)


@pytest.fixture(scope="module", params=PROCESSES)
def known(request):
    sigma, *laws = PROCESSES[request.param]
    is_positive = request.param.startswith("Cox")
    x = np.interp(X, [X.min(), X.max()], [0.01 if is_positive else -1.5, 5])
    fit = bh.drift(x, 0.01, diffusion=sigma, positive=is_positive, substeps=1, draws=200, target_ess=100)
    return with_drift(fit, lambda x: 1 - x), sigma, *laws


@pytest.fixture(scope="module")
def fit():
    return bh.drift(X, 0.01, diffusion=1.0)


def test_forecasts_have_the_transition_law(known):
    fit, _, after, _ = known
    times = np.array([4.0, 0.05, 0.7])
    table, law = fit.forecast(times, start=2.0), after(2.0, times)
    assert table.index.tolist() == times.tolist()
    assert np.all(np.abs(table["mean"] - law.mean()) < 4 * law.std() / np.sqrt(PATHS))
    for column, p in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        np.testing.assert_allclose(law.cdf(table[column]), p, atol=4 * np.sqrt(p * (1 - p) / PATHS))


def test_the_stationary_density(known):
    fit, *_, law = known
    x = np.array([2.5, -0.2, 0.3, 1.0, 1.0])
    np.testing.assert_allclose(fit.stationary(x)[1, 5], law.pdf(x), rtol=0.005)


@pytest.mark.parametrize(("start", "level"), [(1, 2.2), (2, 0.5), (0.4, 0.45), (1, 1)])
def test_mean_times_of_first_passage(known, start, level):
    fit, sigma, _, law = known
    behind = law.cdf if level > start else law.sf
    exact = abs(integrate.quad(lambda x: 2 * behind(x) / (sigma(x) ** 2 * law.pdf(x)), start, level)[0])
    draws = fit.first_passage(start, level)
    assert draws.shape == (4, 200) and draws[2, 3] == pytest.approx(exact, rel=0.005)


def test_a_circle_with_a_steady_flow():
    fit = bh.drift(NOISE.cumsum() / 10, 0.01, diffusion=1.0, period=2.0, substeps=1)
    steady = with_drift(fit, lambda x: 0.5 + 0 * x)
    upwards = np.expm1(-0.5) / np.expm1(-2)  # the chance to leave (0, 2) at its top, from 0.5
    assert steady.first_passage(4.5, 0)[0, 0] == pytest.approx((2 * upwards - 0.5) / 0.5, rel=1e-3)
    tilted, edges = with_drift(fit, lambda x: 0.8 + 2 * np.sin(np.pi * x)), np.linspace(0, 2, 9)
    counts = np.histogram(tilted.simulate([0, 4], paths=8000)[:, 1] % 2, edges)[0]
    shares = tilted.stationary((np.arange(80) + 0.5) / 40)[0, 0].reshape(8, 10).sum(1) / 40
    assert stats.chisquare(counts, counts.sum() * shares / shares.sum()).pvalue > 1e-3


def test_a_forecast_starts_from_the_last_value_and_counts_the_paths_that_leave(fit):
    assert fit.forecast(0).iloc[0].tolist() == pytest.approx([X[-1]] * 4 + [0])
    backwards = bh.drift(X[::-1], 0.01, diffusion=1.0, backwards=True)
    pd.testing.assert_frame_equal(backwards.forecast([1.0]), fit.forecast([1.0]), atol=1e-6)
    outside = fit.forecast([0.01, 0.1, 1], start=X.max() - 0.3)["outside"]
    assert outside.is_monotonic_increasing and outside.iloc[0] < 0.01 < 0.1 < outside.iloc[2]


def test_a_trending_series_stays_near_its_range_and_says_that_it_does_not_revert():
    x = 0.3 + np.abs((0.02 + 0.2 * NOISE[:500]).cumsum())
    fit, width = bh.drift(x, 1.0, diffusion=0.2), np.ptp(x)
    assert not fit.reverts and "does not show mean reversion" in str(fit)
    beyond = fit.function([x.min() - 0.01, x.max() + 0.01])
    assert np.all(beyond * [1, -1] > 0)
    with pytest.warns(bh.DataWarning, match="% of the paths leave"):
        paths = fit.simulate(np.linspace(0, 20_000, 50), paths=200)
    assert x.min() - width < np.quantile(paths, 0.001) and np.quantile(paths, 0.999) < x.max() + width
    with pytest.warns(bh.DataWarning) as caught:
        assert fit.forecast(20, start=0.3)["lower"].item() < 0
    assert ["reversion" in str(caught[0].message), "positive=True" in str(caught[1].message)] == [True, True]
    positive = bh.drift(x, 1.0, diffusion=0.2, positive=True)
    with pytest.warns(bh.DataWarning, match="reversion"):
        assert positive.forecast(20, start=0.3, prob=0.999)["lower"].item() > 0
        assert not positive.stationary([-0.1]).any()


def test_the_last_observation_counts_after_a_gap_and_stays_wrapped():
    fit = bh.drift([*X, np.nan, 0.25, np.nan], 0.01, diffusion=1.0)
    assert fit.forecast(0)["mean"].item() == 0.25 and fit.trace.end[-1] == pytest.approx(200.01)
    circle = bh.drift(X % 1, 0.01, diffusion=1.0, period=1, substeps=1)
    shown = circle.plot(figure=Figure()).axes[-1].lines[0].get_ydata()
    assert np.nanmin(shown) >= 0 and np.nanmax(shown) <= 1


def test_the_share_outside_is_that_of_continuous_paths(fit):
    brownian = dataclasses.replace(with_drift(fit, lambda x: 0 * x), pulls_inwards=False)
    exact = 2 * stats.norm.sf(0.3 / np.sqrt(0.1))  # by reflection
    for times in ([0.1], np.linspace(0, 0.1, 50)):
        outside = brownian.forecast(times, start=X.max() - 0.3)["outside"].iloc[-1]
        assert outside == pytest.approx(exact, abs=4 * 0.5 / np.sqrt(PATHS))


def test_a_fit_saved_without_the_pull_keeps_its_edge_values(fit):
    old = dataclasses.replace(fit, pulls_inwards=False, trace=None, steps=fit.steps._replace(end=None))
    np.testing.assert_allclose(old.function([99.0]), old.function([X.max()]))
    pd.testing.assert_frame_equal(old.forecast(0), fit.forecast(0))
    assert len(old.plot(figure=Figure()).axes) == 4


def test_dates_plots_and_the_commands(tmp_path, capsys):
    dates = pd.date_range("2001-01-01", periods=len(X), freq="h")
    fit, file = bh.drift(X, dates, diffusion=np.sqrt(0.24)), str(tmp_path / "fit.nc")
    fit.save(file)
    expected, later = fit.forecast([2.0]), dates[-1] + pd.Timedelta(days=2)
    for t in (later, pd.Timedelta(days=2)):
        pd.testing.assert_frame_equal(fit.forecast(t), expected)
    series, median = fit.plot_forecast(2, figure=Figure()).axes[0].lines
    assert series.get_xdata()[-1] == median.get_xdata()[0] and median.get_xdata()[-1] == later

    def table(*words):
        assert main([words[0], file, *words[1:]]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0)

    for t in ("2", later.isoformat()):
        np.testing.assert_allclose(table("forecast", t), expected)
    density = table("stationary", "--at", "-1", "0")["median"]
    np.testing.assert_allclose(density, np.median(fit.stationary([-1, 0]), (0, 1)), rtol=1e-3)
    time = table("first-passage", "--start", "0", "--level", "-1")["median"][-1]
    assert time == pytest.approx(np.median(fit.first_passage(0, -1)), rel=1e-3)
    assert main(["forecast", file, "2", "--out", str(tmp_path / "out")]) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"forecast.csv", "forecast.png"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.forecast(-1), "none before it"),
        (lambda fit: fit.forecast([]), "one or more"),
        (lambda fit: fit.forecast("2030-01-01"), "must hold numbers"),
        (lambda fit: fit.forecast(np.inf), "infinite"),
        (lambda fit: fit.forecast(1e12), "stationary"),
        (lambda fit: fit.forecast(1, start=[0, 1]), "one value"),
        (lambda fit: bh.drift([X, X], 0.01, diffusion=1.0).forecast(1), "several paths"),
        (lambda fit: bh.drift((1 + NOISE[:200]).cumsum(), 1, diffusion=1.0).forecast(20), "trends upwards"),
        (lambda fit: bh.drift(np.arange(50.0), 1), "straight line"),
        (lambda fit: fit.forecast(1, prob=95), "prob"),
        (lambda fit: fit.first_passage(0, np.nan), "level"),
        (lambda fit: bh.drift(X, 0.01, positive=True), "stays above zero"),
    ],
)
def test_bad_input(fit, call, message):
    with pytest.raises(bh.InputError, match=message):
        call(fit)
