"""Drifts under the Euler likelihood: their input, their results and the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.integrate import cumulative_trapezoid
from scipy.signal import lfilter

import bhsplines as bh
from bhsplines.cli import main
from bhsplines.diffusion.inputs import read_paths
from bhsplines.runtime import backend
from bhsplines.runtime.backend import Backend

ORACLE = Path(__file__).parent / "data" / "oracles" / "drift_a"
STEP, AT = 0.01, np.array([-0.8, 0.0, 0.8])
X = lfilter([np.sqrt(STEP)], [1, STEP - 1], np.random.default_rng(0).standard_normal(20_000))  # b = -x
T = STEP * np.arange(len(X))


@pytest.fixture(scope="module")
def fit():
    return bh.drift(X, STEP, diffusion=1.0)


def assert_same(one, other, at=AT):
    np.testing.assert_allclose(one.function(at), other.function(at), atol=1e-5)


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_exact_posterior(wrapped):
    exact, path = json.loads(ORACLE.with_suffix(".json").read_text()), pd.read_csv(ORACLE.with_suffix(".csv"))
    prior = bh.TruncatedSeries("fourier", 1.0, bh.InverseGamma(2, 1), bh.Geometric(0.1, max_level=32))
    x = path["x"] % 1 if wrapped else path["x"]
    fit = bh.drift(x, path["t"], diffusion=1.0, period=1.0, substeps=1, prior=prior, draws=10_000)
    draws, sd = fit.function(exact["grid"]), np.array(exact["drift_sd"])
    assert np.abs(fit.levels()["drift"] - exact["level_probabilities"]).sum() / 2 <= 0.025
    assert np.all(np.abs(draws.mean((0, 1)) - exact["drift_mean"]) <= 0.025 * sd)
    np.testing.assert_allclose(draws.std((0, 1)), sd, rtol=0.025)
    log_variance = 2 * np.log(fit.posterior["scale"])
    assert log_variance.mean() == pytest.approx(exact["log_s2_mean"], abs=0.025 * exact["log_s2_sd"])


def test_a_known_function_and_bounds_weigh_and_select_the_steps():
    def sigma(x):
        return 1 + x**2

    prior = bh.TruncatedSeries(scale=bh.InverseGamma(1, 1e6), levels=bh.Fixed(2))  # a line, nearly flat
    fit = bh.drift(X, T, diffusion=sigma, bounds=(-0.5, 1), prior=prior, substeps=1, draws=5000)
    inside = (X[:-1] >= -0.5) & (X[:-1] <= 1)
    x, velocity, at = X[:-1][inside], np.diff(X)[inside] / STEP, np.array([-0.5, 1])
    draws = fit.function(at)
    least_squares = np.polyval(np.polyfit(x, velocity, 1, w=1 / sigma(x)), at)
    assert np.all(np.abs(draws.mean((0, 1)) - least_squares) < 0.03 * draws.std((0, 1)))
    np.testing.assert_array_equal(fit.diffusion(at)[3, 7], sigma(at))
    assert fit.step_count == inside.sum() and "outside `bounds`" in str(fit)


def test_fine_steps_need_no_compilation(monkeypatch):
    monkeypatch.setattr(Backend, "call", None)
    fit = bh.drift(X, STEP, diffusion=1.0)
    assert fit.substeps == 1 and fit.converged
    assert_same(fit, bh.drift(X, STEP, diffusion=1.0, substeps=1))


def test_a_learnt_diffusion_on_fine_steps(tmp_path):
    def sigma(x):
        return 1e3 * np.sqrt(1 + 0.3 * (x / 1e3) ** 2)

    paths = bh.simulate_paths(lambda x: -x, sigma, T[:1000], paths=20, substeps=1)
    fit = bh.drift(paths, STEP)
    assert fit.substeps == 1 and fit.converged and fit.check().passed
    for draws, truth in ((fit.function(1e3 * AT), -1e3 * AT), (fit.diffusion(1e3 * AT), sigma(1e3 * AT))):
        assert np.all(np.abs(draws.mean((0, 1)) - truth) < 3.5 * draws.std((0, 1)))
    assert 500 < fit.posterior["scale"].median() < 2e4  # in the drift's units
    assert list(fit.levels()) == ["drift", "diffusion"]
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bh.load(tmp_path / "fit.nc").diffusion(AT), fit.diffusion(AT))


@pytest.mark.parametrize(("unit", "origin", "second"), [(1e-9, 0, 1e5), (1e12, 3e14, 1e-6)])
def test_units_do_not_matter(fit, unit, origin, second):
    other = bh.drift(origin + unit * X, second * (1e3 + T), diffusion=unit / np.sqrt(second))
    np.testing.assert_allclose(
        other.function(origin + unit * AT) * second / unit, fit.function(AT), atol=1e-5
    )


def test_date_times_and_durations(fit):
    stamps = pd.date_range("2024-03-30", periods=len(X), freq="36s", tz="Europe/Paris")
    for t in (stamps, stamps - stamps[0], pd.Timedelta(seconds=36), np.timedelta64(36, "s")):
        assert_same(fit, hourly := bh.drift(X, t, diffusion=1.0, time_unit="hour"))
    assert "per hour" in str(hourly)
    daily = bh.drift(X, stamps, diffusion=np.sqrt(24))
    assert "per day" in str(daily)
    np.testing.assert_allclose(daily.function(AT) / 24, fit.function(AT), atol=1e-5)


def test_gaps_missing_values_and_several_paths_are_never_joined():
    first, second = X[:9000], X[12_000:]
    both, labels = np.append(first, second), np.repeat(["a", "b"], [9000, 8000])
    apart = bh.drift([first, second], STEP, diffusion=1.0)
    assert apart.step_count == len(both) - 2
    mixed = np.argsort(np.append(T[:9000], T[:8000]), kind="stable")
    frame = pd.DataFrame({"v": both, "when": np.append(T[:9000], T[:8000]), "id": labels}).iloc[mixed]
    for x, t, more in [
        (np.concatenate([first, [np.nan], second]), STEP, {}),
        (np.concatenate([first, [0.0], second]), np.concatenate([T[:9000], [np.nan], T[9001:17_001]]), {}),
        (both, np.append(T[:9000], T[12_000:]), {}),
        ([first, second], [T[:9000], T[:8000]], {}),
        (both, STEP, {"by": labels}),
        ("v", "when", {"by": "id", "data": frame}),
        (both[::-1], STEP, {"by": labels[::-1], "backwards": True}),
    ]:
        other = bh.drift(x, t, diffusion=1.0, **more)
        assert_same(apart, other)
        assert np.flatnonzero(np.diff(other.steps.run)).tolist() == [8998]
    assert read_paths(both, np.append(T[:9000], T[12_000:]), max_gap=np.inf).steps.duration.max() > 30


def test_a_coarser_path_is_not_taken_for_gaps():
    coarse = np.append(T[:4000:20], 100.0)  # which ends in a gap of its own
    paths = read_paths([X[:5000], X[:201]], [T[:5000], coarse])
    assert len(paths.steps.start) == 4999 + 199 and "1 steps longer than 1 were" in paths.notes[0]


def test_wrapped_steps_near_half_a_turn_are_flagged():
    with pytest.warns(bh.DataWarning, match="half a period"):
        bh.drift(np.random.default_rng(0).uniform(0, 360, 200), 1.0, diffusion=100, period=360, substeps=1)


@pytest.mark.parametrize("period", [None, 2.0])
def test_the_potential_integrates_the_drift(period):
    fit = bh.drift(X, STEP, diffusion=1.0, period=period, substeps=1)
    x = np.linspace(-5, 5, 4001)
    expected, potential = (
        -cumulative_trapezoid(fit.function(x)[:1, :9], x, initial=0),
        fit.potential(x[::500])[:1, :9],
    )
    np.testing.assert_allclose(potential - potential[..., :1], expected[..., ::500], atol=1e-2)


def test_the_check_finds_measurement_noise(fit):
    noisy = X + 0.05 * np.random.default_rng(1).standard_normal(len(X))
    check = bh.drift(noisy, STEP, diffusion=1.2, substeps=1).check()
    assert fit.check().passed and not check.passed and "noise in the measurements" in str(check)
    assert check.table["autocorrelation"][1] == pytest.approx(-1 / 6, abs=0.03)


@pytest.mark.parametrize("diffusion", [0.7, 1.5])
def test_the_check_finds_a_wrong_known_diffusion(diffusion):
    check = bh.drift(X, STEP, diffusion=diffusion).check()
    assert not check.passed and check.residuals.std() == pytest.approx(1 / diffusion, rel=0.02)
    assert "times as large" in str(check) and "fits a diffusion" not in str(check)


def test_the_check_finds_a_clock_that_stops_at_weekends():
    check = bh.drift(X[:2000], pd.bdate_range("2010", periods=2000), diffusion=0.1, substeps=1).check()
    assert check.long_steps == pytest.approx(3**-0.5, rel=0.1) and "t=1" in str(check)
    assert not check.passed


def test_a_known_diffusion_must_have_the_period():
    with pytest.raises(bh.InputError, match="must have period 8"):
        bh.drift(X, STEP, period=8, diffusion=lambda x: 1 + x**2)
    fit = bh.drift(X, STEP, period=8, diffusion=lambda x: 2 + np.cos(np.pi * x / 4), substeps=1)
    np.testing.assert_allclose(fit.diffusion([-4, 8])[0, 0], [1, 3])


def test_a_dated_fit_simulates_at_dates():
    fit = bh.drift(X, pd.Timedelta(hours=STEP), time_unit="hour", diffusion=1.0)
    dates = pd.date_range("2024-03-31", periods=4, freq="90min", tz="Europe/Paris")
    np.testing.assert_array_equal(fit.simulate(dates), fit.simulate([0, 1.5, 3, 4.5]))


def test_the_device_reaches_the_backend(monkeypatch):
    asked, find = [], backend.find_devices
    monkeypatch.setattr(backend, "find_devices", lambda device: asked.append(device) or find(device))
    flags = "--time t --value x --diffusion 1.5 --substeps 1 --device cpu"
    assert not main(["drift", "example:nino12", *flags.split()]) and asked == ["cpu"]
    with pytest.raises(bh.InputError, match="device must be"):
        bh.drift(X, STEP, device="abacus")


def test_simulated_paths_have_the_right_moments(fit):
    end = bh.simulate_paths(lambda x: -x, 1.0, [0, 0.3, 1], start=2.0, paths=10_000, substeps=200)[:, -1]
    assert end.mean() == pytest.approx(2 / np.e, abs=0.027)
    assert end.var() == pytest.approx((1 - np.e**-2) / 2, abs=0.025)
    change = fit.simulate([0, 0.05], start=1.0, paths=100_000)[:, 1] - 1
    assert change.mean() / 0.05 == pytest.approx(0.975 * fit.function([1.0]).mean(), abs=0.06)
    assert change.var() == pytest.approx(-np.expm1(-0.1) / 2, rel=0.02)


def test_plots_and_saving_a_known_function(tmp_path):
    fit = bh.drift("$x_1$", STEP, data={"$x_1$": X}, diffusion=lambda x: 1.0 if x < 9 else 2.0)
    axes = fit.plot(figure=Figure(), simultaneous=True).axes
    assert [ax.get_ylabel() for ax in axes] == ["drift", "diffusion", "potential", r"\$x_1\$"]
    assert axes[0].get_xlabel() == r"\$x_1\$"
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.bands(), fit.bands())


def test_the_command_reads_an_awkward_file(tmp_path, capsys):
    nino = bh.datasets.nino12()
    dates = pd.date_range("1950-01-15", periods=len(nino), freq="30D")
    table = pd.DataFrame({" Date ": dates.strftime("%d.%m.%Y"), "SST": nino["x"].mask(nino.index == 9)})
    file, out = tmp_path / "nino.csv", tmp_path / "out"
    file.write_text("Niño 1+2\n\n" + table.to_csv(sep=";", decimal=",", index=False), encoding="cp1252")
    command = (
        f"drift {file} --time date --value sst --time-unit year --diffusion 1.5 --substeps 1 --out {out}"
    )
    assert main(command.split()) == 0
    assert "per year" in capsys.readouterr().out
    clean = bh.drift(table["SST"], dates, time_unit="year", diffusion=1.5, substeps=1)
    assert_same(bh.load(out / "fit.nc"), clean)
    assert {"summary.csv", "curves.csv", "fit.png", "residuals.png"} <= {file.name for file in out.iterdir()}
    assert main(command.split()) == 2  # earlier results stay


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"t": T[:50][::-1]}, "increasing, but they go back in rows 1, 2"),
        ({"t": T[:50].round(1)}, "repeat"),
        ({"t": T[:49]}, "differ in length"),
        ({"t": 0}, "t must be a number above 0"),
        ({"t": None}, "`t` must be"),
        ({"x": np.ones(50)}, "constant"),
        ({"x": np.append(X[:49], np.inf)}, "infinite in row 49"),
        ({"x": [*map(str, X[:49]), "oops"]}, "'oops'"),
        ({"x": X[:4]}, "Too few steps"),
        ({"x": []}, "Too few steps"),
        ({"x": np.full(50, np.nan)}, "Too few steps"),
        ({"x": X[:50].reshape(25, 2)}, "x.T"),
        ({"x": "x"}, "data="),
        ({"x": "hieght", "data": {"height": X[:50]}}, "Did you mean 'height'"),
        ({"x": [X[:9], X[:9]], "t": [T[:9]]}, "2 paths"),
        ({"diffusion": 0}, "diffusion must be a number above 0"),
        ({"diffusion": lambda x: x}, "positive"),
        ({"diffusion": lambda x: [1, 2]}, "one number for each x"),
        ({"diffusion": "spline"}, "'constant'"),
        ({"period": -1}, "period"),
        ({"period": 1, "bounds": (0, 1)}, "not both"),
        ({"bounds": (50, 60)}, "0 steps start within"),
        ({"substeps": 0}, "substeps"),
        ({"substeps": "many"}, "substeps"),
        ({"substeps": 257}, "256"),
        ({"time_unit": "day"}, "plain numbers"),
        ({"prior": bh.AdaptiveSpline()}, "TruncatedSeries"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(bh.InputError, match=message):
        bh.drift(**{"x": X[:50], "t": STEP} | arguments)


def test_an_empty_row_of_a_file_with_no_times_is_a_gap(tmp_path):
    rows = [f"{x},note" for x in np.random.default_rng(0).standard_normal(40).round(3)]
    (tmp_path / "a.csv").write_text("\n".join(["x,remark", *rows[:20], ",", *rows[20:]]))
    assert bh.drift("x", 0.1, data=tmp_path / "a.csv", diffusion=1.0, substeps=1).step_count == 38
