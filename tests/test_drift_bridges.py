"""Coarsely sampled paths: the transitions, the choice of substeps, and the sampler against exact answers."""

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax

import bhsplines as bh
from bhsplines.diffusion.bridge_kernel import refresh_bridges
from bhsplines.diffusion.bridged import build_diffusion, first_terms
from bhsplines.diffusion.euler import known_term
from bhsplines.diffusion.inputs import read_paths
from bhsplines.diffusion.lamperti import Lamperti, StateGrid
from bhsplines.diffusion.likelihood import BridgedDiffusion, Intervals
from bhsplines.diffusion.problem import DriftProblem
from bhsplines.diffusion.substeps import Guess, choose_substeps
from bhsplines.likelihoods import Coefficients
from bhsplines.runtime.backend import Backend
from bhsplines.series.posterior import solve


def ornstein_uhlenbeck(steps, rate_step):
    """An exact path of dX = -X dt + dW."""
    noise = np.random.default_rng(0).standard_normal(steps + 1)
    return lfilter([np.sqrt(-np.expm1(-2 * rate_step) / 2)], [1, -np.exp(-rate_step)], noise)


def transition_density(grid, drift, sigma, start, end, duration, substeps):
    """The sampler's density of each `end`, with the bridges integrated out by Monte Carlo."""
    count, middles = 4096, grid.middles
    tables = Lamperti.of(np.diff(grid.edges), drift(middles), sigma(middles), grid.periodic)
    steps = (
        np.full(len(end) * count, start),
        np.repeat(end - start, count),
        np.full(len(end) * count, duration),
    )
    diffusion = BridgedDiffusion(None, None, None, None, Intervals.of(grid, *steps), substeps, grid.periodic)
    noise = np.random.default_rng(0).standard_normal((substeps - 1, len(end) * count))
    weights = np.exp(Backend.default().call(BridgedDiffusion.log_weights, diffusion, tables, noise))
    return weights.reshape(-1, count).mean(1) / np.sqrt(2 * np.pi * duration / substeps) / sigma(end)


def test_imputation_reaches_the_square_root_transition_law():
    end, unit = np.array([0.5, 0.9, 1.4, 2.2]), 0.36 * -np.expm1(-0.5) / 4
    grid = StateGrid(np.linspace(0.02, 5, 2049), False)
    density = transition_density(grid, lambda x: 1 - x, lambda x: 0.6 * np.sqrt(x), 1.3, end, 0.5, 4)
    exact = stats.ncx2.pdf(end / unit, 4 / 0.36, 1.3 * np.exp(-0.5) / unit) / unit
    np.testing.assert_allclose(density, exact, rtol=0.01)


def test_periodic_transitions_equal_those_on_the_line():
    functions = (lambda x: 1 + np.sin(x)), (lambda x: np.exp(0.3 * np.cos(x)))
    steps = -0.5, np.array([-1.5, -0.1, 0.4, 2.0]), 0.5, 4
    circle = transition_density(StateGrid(np.linspace(0, 2 * np.pi, 2049), True), *functions, *steps)
    line = transition_density(StateGrid(np.linspace(-7, 7, 2049), False), *functions, *steps)
    np.testing.assert_allclose(circle, line, rtol=0.003)


def always_accept(rng_key, diffusion, tables, bridges):
    return jax.random.normal(rng_key, bridges.shape)


@pytest.mark.parametrize(("kernel", "is_right"), [(refresh_bridges, True), (always_accept, False)])
def test_bridges_across_a_barrier_have_their_exact_law_only_under_the_right_kernel(kernel, is_right):
    grid, count, ends, step = StateGrid(np.linspace(-4, 4, 513), False), 4096, (-0.9, 0.6), 0.6
    tables = Lamperti.of(np.diff(grid.edges), 2 * np.sin(2 * grid.middles), np.ones(512), False)
    intervals = Intervals.of(grid, *(np.full(count, a) for a in (ends[0], ends[1] - ends[0], step)))

    def middles(diffusion, tables):
        def move(i, bridges):
            return kernel(jax.random.key(i), diffusion, tables, bridges)

        return diffusion.path(tables, jax.lax.fori_loop(0, 150, move, np.zeros((1, count))))[0][1]

    def log_transition(start, end):
        change, variance = tables.transition(start, np.full(1, step / 2))
        return stats.norm.logpdf(end, start + change, np.sqrt(variance))

    y, (first, last) = np.linspace(0.5, 7.5, 7001), tables.transform(grid.locate(np.array(ends)))[:, None]
    cdf = softmax(log_transition(first, y) + log_transition(y, last)).cumsum()
    drawn = Backend.default().call(middles, BridgedDiffusion(*[None] * 4, intervals, 2, False), tables)
    p_value = stats.kstest(np.asarray(drawn), lambda at: np.interp(at, y, cdf)).pvalue
    assert p_value > 1e-3 if is_right else p_value < 1e-9


def test_beyond_the_bounds_the_drift_has_slopes_of_its_own():
    x = ornstein_uhlenbeck(300, 0.6)
    problem = DriftProblem.build(read_paths(x, 0.6).steps, 1.0, None, (-0.5, 0.5), None)
    diffusion = build_diffusion(problem, first_terms(problem), 2)
    middles, cells = problem.grid.middles, diffusion.cells
    slope = 0.5 / cells.mean_linear[0, 0, 0] * (-0.5 - middles[0]) * 2
    line = Coefficients(np.array([slope, -slope]), (-0.5 / np.sqrt(3) * np.eye(32)[1],), np.array([1]))
    np.testing.assert_allclose(diffusion.model.predictors(line, cells)[0][0], -middles, atol=1e-12)


@pytest.mark.parametrize(
    ("steps", "rate_step", "expected"), [(50_000, 0.01, 1), (60, 0.05, 1), (6000, 0.6, 2)]
)
def test_auto_refines_only_where_the_bias_shows(steps, rate_step, expected):
    path = read_paths(ornstein_uhlenbeck(steps, rate_step), rate_step)
    problem = DriftProblem.build(path.steps, None, None, None, None)
    assert choose_substeps(problem, Guess.rough(problem), 16) == expected


@pytest.mark.parametrize("diffusion", [1.0, None])
def test_auto_sees_a_few_long_steps_that_hold_most_of_the_time(diffusion):
    rng = np.random.default_rng(0)
    h, x = np.where(rng.random(20_000) < 0.025, 1.0, 0.002), [0.0]
    for decay, noise in zip(np.exp(-h), rng.standard_normal(len(h)), strict=True):
        x.append(decay * x[-1] + np.sqrt((1 - decay**2) / 2) * noise)
    steps = read_paths(np.array(x), np.append(0, h.cumsum()), max_gap=np.inf).steps
    problem = DriftProblem.build(steps, diffusion, None, None, None)
    estimate = Guess.of_known(problem, *solve(*known_term(problem))) if diffusion else Guess.rough(problem)
    assert choose_substeps(problem, estimate, 16) > 1


# A drift of at most two Fourier terms, b = f_1 + f_2 sqrt(2) cos(2 pi x), with a learnt constant sigma.
STEP, SHAPE, SCALE = 0.03, 2.0, 8.0
PRIOR = bh.TruncatedSeries("fourier", 1.0, bh.InverseGamma(SHAPE, SCALE), bh.Geometric(0.5, max_level=2))


@pytest.fixture(scope="module")
def path():
    def drift(x):
        return 1 + 1.2 * np.cos(2 * np.pi * x)

    return bh.simulate_paths(drift, 1.0, STEP * np.arange(151), substeps=100, seed=1)[0]


@pytest.fixture(scope="module")
def exact(path):
    """P(J = 2) and the moments of (f_1, f_2, log sigma), by quadrature over them and the imputed point."""

    def log_transition(f, sigma, start, end, h):
        below, above = (
            f[0] + f[1] * np.sqrt(2) * np.cos(2 * np.pi * (start + side * sigma * np.sqrt(h / 2)))
            for side in (-1, 1)
        )
        slope = (above - below) / (sigma * np.sqrt(2 * h)) + 1e-12
        mean = start + (above + below) / 2 * np.expm1(slope * h) / slope
        variance = sigma**2 * np.expm1(2 * slope * h) / (2 * slope)
        return -0.5 * ((end - mean) ** 2 / variance + np.log(variance))

    first, second, log_sigma = np.linspace(-1.5, 3.5, 17), np.linspace(-3, 3, 21), np.linspace(-0.3, 0.3, 15)
    start, end = path[:-1, None], path[1:, None]
    between = (start + end) / 2 + np.sqrt(STEP) * np.linspace(-2.7, 2.7, 15)[None]
    points = np.stack(np.meshgrid(first, second, log_sigma, indexing="ij"), axis=-1).reshape(-1, 3)
    log_likelihood = np.array(
        [
            logsumexp(
                log_transition(p, np.exp(p[2]), start, between, STEP / 2)
                + log_transition(p, np.exp(p[2]), between, end, STEP / 2),
                axis=1,
            ).sum()
            for p in points
        ]
    )
    # With s integrated out the coefficients are Student-t. The prior of log sigma is flat in effect.
    spread, on_axis = SCALE / SHAPE * np.array([1, 2.0**-3]), np.abs(points[:, 1]) < 1e-9
    one = np.where(on_axis, stats.t.logpdf(points[:, 0], 2 * SHAPE, scale=np.sqrt(spread[0])), -np.inf)
    two = stats.multivariate_t.logpdf(points[:, :2], shape=np.diag(spread), df=2 * SHAPE)
    law = softmax(log_likelihood[None] + np.array([one, two + np.log(0.5 * (second[1] - second[0]))]))
    mean = law.sum(0) @ points
    return np.append(mean, law[1].sum()), np.sqrt(law.sum(0) @ points**2 - mean**2)


def test_the_sampler_gives_the_exact_posterior(exact, path):
    fit = bh.drift(path, STEP, diffusion="constant", period=1, substeps=2, prior=PRIOR, draws=2500)
    posterior, (mean, sd) = fit.posterior, exact
    draws = np.dstack([posterior["coefficients"], np.log(posterior["diffusion"]), posterior["level"] == 2])
    error = 4 / np.sqrt(fit.convergence.ess.min())
    assert error < 0.09 and 0.2 < mean[3] < 0.9
    assert np.all(np.abs(draws.mean((0, 1)) - mean) < error * draws.std((0, 1)))
    np.testing.assert_allclose(draws.std((0, 1))[:3], sd, rtol=error)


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


def test_the_nino_series_reverts_to_its_mean():
    fit = bh.drift("x", "t", data=bh.datasets.nino12())
    cold, warm = np.moveaxis(fit.function([-1.5, 2.0]), 2, 0)
    assert fit.converged and np.mean(cold > warm) > 0.99
