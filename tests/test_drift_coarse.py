"""Coarsely sampled paths: their moments, the choice of substeps, and the sampler against exact answers."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm
from scipy.signal import lfilter
from scipy.special import softmax

import bhsplines as bh
from bhsplines.diffusion import sampling
from bhsplines.diffusion.api import DriftRun
from bhsplines.diffusion.grid import StateGrid
from bhsplines.diffusion.inputs import Steps
from bhsplines.diffusion.likelihood import moments_at
from bhsplines.diffusion.moments import Placed
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.settings import Sampling


def ornstein_uhlenbeck(steps, rate_step):
    """An exact path of dX = -X dt + dW."""
    noise = np.random.default_rng(0).standard_normal(steps + 1)
    return lfilter([np.sqrt(-np.expm1(-2 * rate_step) / 2)], [1, -np.exp(-rate_step)], noise)


def moments(grid, drift, sigma, start, duration, substeps):
    """The mean and the variance of the change over each step, as the likelihood has them."""
    placed = Placed.of(Steps(start, 0 * start, duration, 0 * start), grid, substeps)
    values = np.array([[drift(grid.middles), np.log(sigma(grid.middles))]])
    mean, log_sd = placed.matrix.dot(
        np.asarray(Backend.default().call(moments_at, placed.transitions, values))[0].T
    ).T
    return mean * duration, np.exp(2 * log_sd) * duration


def test_steps_of_any_length_have_the_moments_of_the_square_root_process():
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0.3, 2.5, 50), rng.uniform(0.01, 1.5, 50)
    grid, left = StateGrid(np.linspace(0.01, 5, 513), False), np.exp(-duration)
    mean, variance = moments(grid, lambda x: 1 - x, lambda x: 0.6 * np.sqrt(x), start, duration, 8)
    np.testing.assert_allclose(mean, (1 - start) * (1 - left), rtol=0.01)
    np.testing.assert_allclose(variance, 0.36 * (1 - left) * (start * left + (1 - left) / 2), rtol=0.015)


def test_periodic_moments_equal_those_on_the_line():
    functions = (lambda x: 1 + np.sin(x)), (lambda x: np.exp(0.3 * np.cos(x)))
    steps = np.array([-1.5, -0.1, 0.0, 2.0]), np.full(4, 0.5), 4
    circle = moments(StateGrid(np.linspace(0, 2 * np.pi, 513), True), *functions, *steps)
    line = moments(StateGrid(np.linspace(-6, 6, 513), False), *functions, *steps)
    np.testing.assert_allclose(circle, line, atol=0.003)


def first_substeps(x, t, diffusion=None, **reading):
    arguments = diffusion, None, False, None, "auto", None, False
    return DriftRun.of(Sampling(), Backend.default(), x, t, *arguments, **reading).first_substeps


@pytest.mark.parametrize(
    ("steps", "rate_step", "expected"), [(50_000, 0.01, 1), (60, 0.05, 1), (6000, 0.6, 4)]
)
def test_auto_refines_only_where_the_bias_shows(steps, rate_step, expected):
    assert first_substeps(ornstein_uhlenbeck(steps, rate_step), rate_step) == expected


@pytest.mark.parametrize("diffusion", [1.0, None])
def test_auto_sees_a_few_long_steps_that_hold_most_of_the_time(diffusion):
    rng = np.random.default_rng(0)
    h, x = np.where(rng.random(20_000) < 0.025, 1.0, 0.002), [0.0]
    for decay, noise in zip(np.exp(-h), rng.standard_normal(len(h)), strict=True):
        x.append(decay * x[-1] + np.sqrt((1 - decay**2) / 2) * noise)
    assert first_substeps(np.array(x), np.append(0, h.cumsum()), diffusion, max_gap=np.inf) > 1


# A drift of at most two Fourier terms, b = f_1 + f_2 sqrt(2) cos(2 pi x), with sigma = 1.
STEP, SHAPE, SCALE = 0.04, 2.0, 8.0
PRIOR = bh.TruncatedSeries("fourier", 1.0, bh.InverseGamma(SHAPE, SCALE), bh.Geometric(0.5, max_level=2))


@pytest.fixture(scope="module")
def path():
    def drift(x):
        return 1 + 1.2 * np.cos(2 * np.pi * x)

    return bh.simulate_paths(drift, 1.0, STEP * np.arange(151), substeps=100, seed=1)[0]


@pytest.fixture(scope="module")
@one_blas_thread()
def exact(path):
    """The moments of (f_1, f_2, J = 2) by quadrature, with the backward equation in a Fourier basis."""
    k, one = 2j * np.pi * np.arange(-7, 8), np.eye(15)
    waves = np.exp(np.outer(path[:-1], k))

    def log_likelihood(first, second):
        """E[change] and E[change^2] are periodic, and follow a linear system that starts from (1, 0, 0)."""
        b = first * one + second / np.sqrt(2) * (np.eye(15, k=1) + np.eye(15, k=-1))
        slope, zero = np.diag(k), 0 * one
        own = b @ slope + slope @ slope / 2
        system = np.block([[own, zero, zero], [b + slope, own, zero], [one, 2 * (b + slope), own]])
        _, mean, square = (waves @ expm(STEP * system)[:, 7].reshape(3, -1).T).real.T
        return stats.norm.logpdf(np.diff(path), mean, np.sqrt(square - mean**2)).sum()

    first, second = np.linspace(-1.5, 3.5, 15), np.linspace(-3, 3, 21)
    points = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)
    # With s integrated out the coefficients are Student-t.
    spread, on_axis = SCALE / SHAPE * np.array([1, 2.0**-3]), np.abs(points[:, 1]) < 1e-9
    low = np.where(on_axis, stats.t.logpdf(points[:, 0], 2 * SHAPE, scale=np.sqrt(spread[0])), -np.inf)
    high = stats.multivariate_t.logpdf(points, shape=np.diag(spread), df=2 * SHAPE)
    priors = np.array([low, high + np.log(0.5 * (second[1] - second[0]))])
    law = softmax(np.array([[log_likelihood(*p) for p in points]]) + priors)
    mean = law.sum(0) @ points
    return np.append(mean, law[1].sum()), np.sqrt(law.sum(0) @ points**2 - mean**2)


@pytest.mark.parametrize("is_right", [True, False])
def test_the_sampler_gives_the_exact_posterior_only_with_the_right_weights(
    exact, path, is_right, monkeypatch
):
    def overconfident(fit, pilot, centre, right=sampling._likelihood):
        sums = pilot.sums._replace(weight=1.5 * pilot.sums.weight, score=1.5 * pilot.sums.score)
        return right(fit, pilot._replace(sums=sums), centre)

    if not is_right:
        monkeypatch.setattr(sampling, "_likelihood", overconfident)
    fit = bh.drift(path, STEP, diffusion=1.0, period=1, substeps=8, prior=PRIOR, draws=1500)
    posterior, (mean, sd) = fit.posterior, exact
    draws = np.dstack([posterior["coefficients"], posterior["level"] == 2])
    error = 4 / np.sqrt(fit.convergence.ess.min())
    assert error < 0.09 and 0.2 < mean[2] < 0.9
    gaps = np.append((draws.mean((0, 1)) - mean) / draws.std((0, 1)), draws.std((0, 1))[:2] / sd - 1)
    assert (np.abs(gaps).max() < error) == is_right


def test_steps_that_cross_the_bounds_do_not_bias_the_drift_within():
    fit, at = (
        bh.drift(ornstein_uhlenbeck(2000, 0.4), 0.4, bounds=(-1, 1.2), target_ess=100),
        np.array([-0.8, 0, 1]),
    )
    assert fit.substeps > 1
    for draws, truth in ((fit.function(at), -at), (fit.diffusion(at), 1)):
        assert np.all(np.abs(draws.mean((0, 1)) - truth) < 3 * draws.std((0, 1)))


def test_independent_values_end_soon_with_the_cause(monkeypatch):
    monkeypatch.setattr(sampling, "PROPOSALS_PER_ESS", 1)
    monkeypatch.setattr("bhsplines.samplers.blocks.schedule.MOST_TRIES", 2)
    with pytest.warns(bh.ConvergenceWarning, match="forgets its state"):
        fit = bh.drift(ornstein_uhlenbeck(1000, 20), 1.0, substeps=4)
    assert fit.curve.level.shape[1] < 600


def test_defaults_remove_the_euler_bias():
    x = 1e-6 * ornstein_uhlenbeck(760, 0.9)
    fit, at = bh.drift(x, 0.9e4), 1e-6 * np.array([-0.7, 0.7])
    rate = -np.diff(fit.function(at))[..., 0] / np.ptp(at) * 1e4
    sigma = fit.diffusion(at).mean(2) * 1e8
    assert fit.converged and fit.substeps > 1 and fit.check().passed
    assert fit.check().residuals.std() == pytest.approx(1, abs=0.03)
    euler = -np.expm1(-0.9) / 0.9, np.sqrt(-np.expm1(-1.8) / 1.8)
    for draws, biased in zip((rate, sigma), euler, strict=True):
        assert abs(draws.mean() - 1) < 3 * draws.std() and draws.mean() - biased > 2 * draws.std()


def test_the_nino_series_reverts_to_its_mean_and_its_memory_widens_the_bands():
    fit = bh.drift("x", "t", data=bh.datasets.nino12())
    cold, warm = np.moveaxis(fit.function([-1.5, 2.0]), 2, 0)
    assert fit.converged and np.mean(cold > warm) > 0.99 and fit.reverts
    assert 1.1 < fit.widening[0] < 1.4 and "times as wide" in str(fit)


def test_the_bands_have_the_sampling_spread_of_a_series_with_memory():
    """Steps that are a moving average with coefficient 0.5: their sum has 1.8 times the variance."""
    steps = lfilter([1, 0.5], 1, np.random.default_rng(0).standard_normal(5000))
    constant = bh.TruncatedSeries(scale=bh.InverseGamma(1, 1e3), levels=bh.Fixed(1))
    fit = bh.drift(steps.cumsum(), 1.0, diffusion="constant", prior=constant, substeps=1)
    assert fit.function([0.0]).std() == pytest.approx(1.5 / np.sqrt(5000), rel=0.1)


def test_jumps_are_named_and_leave_sigma_flat():
    rng = np.random.default_rng(2)
    jumps = (rng.random(3000) < 0.015) * rng.normal(0, 1.5, 3000)
    fit = bh.drift(lfilter([1], [1, -0.995], 0.07 * rng.standard_normal(3000) + jumps), 0.01)
    bands, check = fit.bands([-1, 0, 1]), fit.check()
    assert np.all((bands["diffusion_lower"] < 1.97) & (bands["diffusion_upper"] > 1.97))
    assert bands["diffusion"].max() < 1.3 * bands["diffusion"].min()
    found = set(np.round(100 * check.jumps.index))
    assert set(np.flatnonzero(np.abs(jumps) > 0.7)) <= found <= set(np.flatnonzero(jumps))
    assert not check.passed and f"{np.abs(jumps).argmax() / 100:g} (" in str(check)
