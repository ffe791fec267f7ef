"""The sampler against brute force, and the same test failing on wrong kernels."""

import dataclasses
import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bhsplines as bh
from bhsplines.likelihoods import Points, Regression
from bhsplines.priors import FlooredExp, LinearPrior
from bhsplines.regression import joint
from bhsplines.regression.one_block import OneBlock
from bhsplines.runtime.arrays import pytree
from bhsplines.runtime.backend import Backend
from bhsplines.samplers import WhitenedRegression, find_frames, schedule
from bhsplines.samplers.blocks.given_sigma import GivenSigma
from bhsplines.samplers.conditional import ConditionalRegression
from bhsplines.samplers.schedule import sample_whitened
from bhsplines.samplers.settings import Sampling
from tests.reference import (
    GRID,
    Answer,
    cosine_features,
    default_prior,
    half_cauchy_of_log,
    integrate_mean,
    solve,
    worst_error,
)

LIMIT = 4.0  # Monte Carlo standard errors
N, PARTLY = 60, 0.3
RNG = np.random.default_rng(1)
A = RNG.random(N)
B = np.clip(A + 0.25 * RNG.standard_normal(N), 0, 1)  # correlated with A, so that the terms compete
DATA = pd.DataFrame({"a": A, "b": B, "w": RNG.uniform(0.5, 6, N)})
DATA["y"] = 1 + 2 * A + np.exp(0.7 * np.sin(7 * A) + 0.4 * B) * RNG.standard_normal(N)
DATA["wavy"] = np.sin(6 * B) + np.exp(A) * RNG.standard_normal(N) / np.sqrt(DATA.w)
DATA["heavy"] = 1 + 2 * A + np.exp(A) * RNG.standard_t(2.5, N)
DATA["calm"] = 1 + 2 * A + np.exp(0.5 * (A > 0.6)) * RNG.standard_normal(N)
LINEAR = np.column_stack([np.ones(N), A])
NEW = pd.DataFrame({"a": GRID, "b": GRID[::-1]})


def fit(formula, sigma, cap, **options):
    prior = bh.AdaptiveSpline(levels=bh.Geometric(0.3, max_level=cap))
    bounds = {name: (0, 1) for name in "ab" if f"s({name})" in formula + sigma}
    options = {"beta_prior": bh.Normal(0, 3), "draws": 5000, "errors": "normal"} | options
    return bh.regress(formula, DATA, sigma=sigma, prior=prior, bounds=bounds, **options)


def residual_sd(y, design=LINEAR, w=1.0):
    root = np.sqrt(w * np.ones(N))
    return np.sqrt(np.linalg.lstsq(design * root[:, None], y * root)[1][0] / N)


def log_sigma(x, levels, columns, unit):
    """log sigma at the data and then at NEW, and the log prior, from x = (intercept, (log s, Z) per term)."""
    values, log_prior, start = np.log(unit) + x[:, :1], stats.norm.logpdf(x[:, 0], scale=10), 1
    for level, column in zip(levels, columns, strict=True):
        # Half-way between centred and non-centred, where importance sampling works best.
        log_s = x[:, start]
        z = x[:, start + 1 : start + level + 3] * np.exp(-PARTLY * log_s)[:, None]
        features = cosine_features(np.concatenate([DATA[column], NEW[column]]), level)
        values = values + np.exp(log_s.clip(max=3))[:, None] * z @ features.T
        log_prior += (
            half_cauchy_of_log(log_s, 0.5) + stats.norm.logpdf(z).sum(1) - PARTLY * (level + 2) * log_s
        )
        start += level + 3
    return values.clip(-8, 8), log_prior


@functools.cache
def normal_answer(columns, cap):
    rng = np.random.default_rng(1)

    def log_joint(levels, x):
        values, log_prior = log_sigma(x, levels, columns, residual_sd(DATA.y.to_numpy()))
        log_likelihood, beta = integrate_mean(LINEAR, DATA.y.to_numpy(), np.exp(values[:, :N]), 3.0, rng)
        return log_prior + log_likelihood, np.column_stack([beta, values[:, N:], x[:, 1]])

    levels = list(itertools.product(range(1, cap + 1), repeat=len(columns)))
    return solve(levels, np.sum(levels, 1) * np.log(0.7), lambda k: 1 + sum(k) + 3 * len(k), log_joint)


def error(result, answer, cap, *extra):
    draws = result.posterior
    index = np.ravel_multi_index(
        tuple(np.moveaxis(draws.level.values - 1, 2, 0)), [cap] * draws.sizes["term"]
    )
    quantities = [draws.beta.values, np.log(result.sigma(NEW)), np.log(draws.scale.values[..., :1]), *extra]
    return worst_error(answer, index, np.concatenate(quantities, axis=2))


@pytest.fixture(params=["independent proposals", "jump and moves"])
def each_kernel(request, monkeypatch, whitened):
    """Keep the sampler to one kernel, however well it mixes."""
    monkeypatch.setattr(schedule, "INDEPENDENT_RATE", 0.0 if "independent" in request.param else 2.0)
    monkeypatch.setattr(schedule, "POOR_ESS_PER_DRAW", (0.0, 0.0))


def test_one_term(each_kernel):
    assert error(fit("y ~ a", "s(a)", 5), normal_answer("a", 5), 5) < LIMIT


def test_two_terms(each_kernel):
    assert error(fit("y ~ a", "s(a) + s(b)", 3), normal_answer("ab", 3), 3) < LIMIT


@functools.cache
def default_prior_answer():
    """The prior's own draws, weighted by their likelihood: feasible for the few rows here."""
    rng, y = np.random.default_rng(0), DATA.calm.to_numpy()
    x, parts = np.concatenate([A, NEW.a]), default_prior(24)
    log_w, quantities = [], []
    for _, share, features in parts:
        functions, size = features(x), int(300_000 * share)
        intercept, s = rng.normal(0, 0.2, size), np.abs(0.5 * rng.standard_cauchy(size))
        values = s[:, None] * (rng.standard_normal((size, functions.shape[1])) @ functions.T)
        values = (np.log(residual_sd(y)) + intercept[:, None] + values).clip(-8, 8)
        log_likelihood, beta = integrate_mean(LINEAR, y, np.exp(values[:, :N]), 3.0, rng)
        ratio = stats.norm.logpdf(intercept, 0, 10) - stats.norm.logpdf(intercept, 0, 0.2)
        log_w.append(log_likelihood + ratio + np.log(share / size))
        quantities.append(np.column_stack([beta, values[:, N:], np.log(s)]))
    level = np.repeat([part[0] for part in parts], list(map(len, log_w)))
    w, quantities = special.softmax(np.concatenate(log_w)), np.concatenate(quantities)
    mean = w @ quantities
    return Answer(np.bincount(level - 1, w), mean, np.sqrt(w @ (quantities - mean) ** 2), 1 / (w @ w))


def test_the_default_prior_with_its_shapes(each_kernel):
    options = {"bounds": {"a": (0, 1)}, "beta_prior": bh.Normal(0, 3), "draws": 5000, "errors": "normal"}
    result = bh.regress("calm ~ a", DATA, sigma="s(a, max_level=24)", **options)
    assert default_prior_answer().ess > 1000 and error(result, default_prior_answer(), 24) < LIMIT
    even = bh.AdaptiveSpline(shapes=False)
    result = bh.regress("calm ~ a", DATA, sigma="s(a, max_level=24)", prior=even, **options)
    assert error(result, default_prior_answer(), 24) > 2 * LIMIT


@pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")
def test_a_dropped_jacobian_is_caught(each_kernel, monkeypatch):
    @pytree
    class NoJacobian(WhitenedRegression):
        def place(self, position):
            return *WhitenedRegression.place(self, position)[:2], np.zeros(1)

    monkeypatch.setattr(joint, "WhitenedRegression", NoJacobian)
    assert error(fit("y ~ a", "s(a)", 5), normal_answer("a", 5), 5) > 2 * LIMIT


@pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")
@pytest.mark.parametrize(("columns", "sigma", "cap"), [("a", "s(a)", 5), ("ab", "s(a) + s(b)", 3)])
def test_a_dropped_proposal_ratio_is_caught(each_kernel, monkeypatch, columns, sigma, cap):
    def flat_ratio(model, points, frames, pooled):
        proposal = frames.proposal._replace(log_prob=np.zeros(frames.proposal.log_prob.shape))
        return WhitenedRegression(model, points, frames._replace(proposal=proposal), pooled)

    monkeypatch.setattr(joint, "WhitenedRegression", flat_ratio)
    assert error(fit("y ~ a", sigma, cap), normal_answer(columns, cap), cap) > 2 * LIMIT


@functools.cache
def smooth_mean_answer():
    y, w, rng = DATA.wavy.to_numpy(), DATA.w.to_numpy(), np.random.default_rng(1)
    unit = residual_sd(y, w=w)

    def log_joint(levels, x):
        values, log_prior = log_sigma(x, levels[:1], "a", unit)
        features = cosine_features(np.concatenate([B, NEW.b]), levels[1], decay=2, centre_on=B)
        scale = np.exp(x[:, -1:].clip(-12, 6)) * unit / np.sqrt(w.mean())
        prior_sd = np.column_stack([np.full((len(x), 2), 3.0), np.tile(scale, features.shape[1])])
        design = np.column_stack([LINEAR, features[:N]])
        log_likelihood, drawn = integrate_mean(design, y, np.exp(values[:, :N]) / np.sqrt(w), prior_sd, rng)
        mean = drawn @ np.column_stack([np.ones(len(NEW)), NEW.a, features[N:]]).T
        log_p = log_prior + half_cauchy_of_log(x[:, -1], 1.0) + log_likelihood
        return log_p, np.column_stack([drawn[:, :2], values[:, N:], x[:, 1], mean])

    levels = list(itertools.product(range(1, 4), repeat=2))
    return solve(levels, np.sum(levels, 1) * np.log(0.7), lambda k: k[0] + 5, log_joint, size=15_000)


@pytest.mark.parametrize("target", [WhitenedRegression, ConditionalRegression])
def test_smooth_mean_with_weights(monkeypatch, whitened, target):
    monkeypatch.setattr(joint, "WhitenedRegression", target)
    assert smooth_mean_error() < LIMIT


def smooth_mean_error():
    mean_prior = bh.AdaptiveSpline(levels=bh.Geometric(0.3, max_level=3), scale=bh.HalfCauchy(1.0), decay=2)
    # More draws would outdo the reference, whose importance sampler is thin in the scale's lower tail.
    result = fit("wavy ~ a + s(b)", "s(a)", 3, weights="w", mean_prior=mean_prior, draws=2500)
    return error(result, smooth_mean_answer(), 3, result.mean(NEW))


def test_student_errors_with_bounded_coefficients():
    y, bounds = DATA.heavy.to_numpy(), (-1.0, 1.5)  # the true slope, 2, is outside

    def log_joint(levels, x):
        values, log_prior = log_sigma(x, levels, "a", residual_sd(y))
        beta, log_df = bounds[0] + np.diff(bounds) * stats.norm.cdf(x[:, -3:-1]), x[:, -1:]
        rows = stats.t.logpdf(y, np.exp(log_df), beta @ LINEAR.T, np.exp(values[:, :N]))
        log_prior += stats.norm.logpdf(x[:, -3:-1]).sum(1) + stats.norm.logpdf(log_df[:, 0], np.log(10), 1.25)
        return log_prior + rows.sum(1), np.column_stack([beta, values[:, N:], x[:, 1], log_df])

    answer = solve([(1,), (2,), (3,)], np.arange(3) * np.log(0.7), lambda k: k[0] + 7, log_joint)
    with pytest.warns(bh.DataWarning, match="coefficient of a presses"):
        result = fit("heavy ~ a", "s(a)", 3, errors="student", beta_prior=bh.Uniform(*bounds))
    assert bounds[0] <= result.posterior.beta.min() and result.posterior.beta.max() <= bounds[1]
    assert error(result, answer, 3, np.log(result.posterior.df.values)[..., None]) < LIMIT


def test_with_no_data_the_sampler_returns_the_prior(each_kernel):
    levels = bh.Poisson(2.0, max_level=5)
    priors = [
        (bh.AdaptiveSpline(levels=levels), (3, 2)),
        (bh.LogSpline(coefficients=bh.Exponential(2.0), levels=levels), (5,)),
        (bh.LogSpline(coefficients=bh.Dirichlet(0.8), levels=levels), (4,)),
    ]
    terms = tuple(prior.term(caps) for prior, caps in priors)
    model = Regression(terms, LinearPrior(np.eye(1) / 2, np.ones(1)), FlooredExp(0.5))
    nothing = np.zeros((1, 4))
    features = tuple(np.zeros((len(caps), 4)) for _, caps in priors)
    # A multiplier of zero keeps a heavy-tailed scale from overflowing where nothing is observed.
    points = Points(
        nothing, nothing, nothing[None], None, nothing[0], nothing[:0], features, (nothing[0],) * 3
    )
    backend = Backend.default()
    frames, _ = backend.call(find_frames, model, points, np.zeros(3, int))
    monitor = lambda draw: {"level": draw.coefficients.level}  # noqa: E731
    draw = sample_whitened(
        WhitenedRegression(model, points, frames), monitor, Sampling(draws=4000), backend
    ).draws

    def assert_same_law(sampled, exact):
        edges = np.unique(np.quantile(exact, [0.1, 0.3, 0.5, 0.7, 0.9], method="lower"))
        below = sampled[..., None] <= edges
        p = np.mean(exact[:, None] <= edges, axis=0)
        variance = (p * (1 - p) + 1e-4) * (1 / bh.samplers.diagnose(1.0 * below)[0] + 1 / len(exact))
        assert np.max(np.abs(below.mean((0, 1)) - p) / np.sqrt(variance)) < LIMIT

    rng = np.random.default_rng(0)
    assert_same_law(draw.coefficients.linear[..., 0], rng.normal(2, 2, 50_000))
    assert_same_law(
        np.exp(draw.log_scale[..., 0]), stats.halfcauchy.rvs(scale=0.5, size=50_000, random_state=rng)
    )
    for i, term in enumerate(terms):
        assert_same_law(
            draw.coefficients.level[..., i],
            rng.choice(len(term.axis_levels), 50_000, p=np.exp(term.log_level_prior)),
        )
        assert_same_law(draw.coefficients.smooth[i][..., 1], term.draw(rng, 6000)[2][:, 1])


def test_vmapped_chains_match_threaded_chains(monkeypatch, whitened):
    """The path that a GPU takes, run on the CPU."""
    threaded = fit("y ~ a", "s(a)", 5, draws=700, target_ess=100)
    vectorised = dataclasses.replace(Backend.default(), vectorise=True)
    monkeypatch.setattr(Backend, "default", lambda *options: vectorised)
    vmapped = fit("y ~ a", "s(a)", 5, draws=700, target_ess=100)
    np.testing.assert_allclose(vmapped.posterior.beta[:, :50], threaded.posterior.beta[:, :50], rtol=1e-6)
    assert error(vmapped, normal_answer("a", 5), 5) < LIMIT


@functools.cache
def student_answer():
    y = DATA.heavy.to_numpy()

    def log_joint(levels, x):
        values, log_prior = log_sigma(x, levels, "a", residual_sd(y))
        beta, log_df = x[:, -3:-1], x[:, -1:]
        rows = stats.t.logpdf(y, np.exp(log_df), beta @ LINEAR.T, np.exp(values[:, :N]))
        log_prior += stats.norm.logpdf(beta, 0, 3).sum(1) + stats.norm.logpdf(log_df[:, 0], np.log(10), 1.25)
        return log_prior + rows.sum(1), np.column_stack([beta, values[:, N:], x[:, 1], log_df])

    return solve([(1,), (2,), (3,)], np.arange(3) * np.log(0.7), lambda k: k[0] + 7, log_joint)


def student_error():
    result = fit("heavy ~ a", "s(a)", 3, errors="student")
    return error(result, student_answer(), 3, np.log(result.posterior.df.values)[..., None])


def shapes_error():
    options = {"bounds": {"a": (0, 1)}, "beta_prior": bh.Normal(0, 3), "draws": 5000, "errors": "normal"}
    return error(
        bh.regress("calm ~ a", DATA, sigma="s(a, max_level=24)", **options), default_prior_answer(), 24
    )


ONE_BLOCK_ERRORS = {
    "one term": lambda: error(fit("y ~ a", "s(a)", 5), normal_answer("a", 5), 5),
    "two terms": lambda: error(fit("y ~ a", "s(a) + s(b)", 3), normal_answer("ab", 3), 3),
    "shapes": shapes_error,
    "smooth mean": smooth_mean_error,
    "student": student_error,
}


@pytest.fixture(params=[False, True], ids=["one law for the mean", "the mean given sigma"])
def one_block(request, monkeypatch):
    """Keep the sampler to one block, with or without its remedy."""
    proposal = OneBlock.proposal
    monkeypatch.setattr(joint, "sample", None)
    monkeypatch.setattr("bhsplines.samplers.blocks.trials.NEEDS_REMEDY", 0.0)
    if request.param:
        monkeypatch.setattr(
            OneBlock,
            "proposal",
            lambda block, *given: block.with_mean_given_sigma(proposal(block, *given), None, None),
        )
    return request.param


@pytest.mark.parametrize("model", ONE_BLOCK_ERRORS)
def test_one_block(one_block, model):
    assert ONE_BLOCK_ERRORS[model]() < LIMIT


@pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")
def test_a_wrong_kernel_of_one_block_is_caught(one_block, monkeypatch):
    redraw = GivenSigma.redraw
    if one_block:
        monkeypatch.setattr(GivenSigma, "redraw", lambda *given: 0 * redraw(*given))
    else:
        monkeypatch.setattr("bhsplines.samplers.blocks.proposal.global_logpdf", lambda *given: 0.0)
    assert ONE_BLOCK_ERRORS["one term"]() > 2 * LIMIT


HANDOVERS = [
    "independent jumps",  # of one block
    "independent jumps",  # in whitened coordinates
    "independent jumps",  # with more tries
    "jumps and moves",
    "independent jumps, wider",
    "independent jumps, wider",
    "jumps and moves, wider",
]


@pytest.mark.parametrize("failures", range(1, len(HANDOVERS)))
def test_each_kernel_hands_over_to_the_next_and_its_draws_are_dropped(monkeypatch, failures):
    until_converged, left = schedule.Sampled.until_converged, iter(range(failures))

    def failing(sampled, size, *options):
        if next(left, None) is None:
            return until_converged(sampled, size, *options)
        sampled.settings = Sampling(draws=50)
        return until_converged(sampled, size, lambda ess, count: True)

    monkeypatch.setattr(schedule.Sampled, "until_converged", failing)
    result = fit("y ~ a", "s(a)", 5, draws=2000)
    assert result.sampler["kernel"].tolist() == HANDOVERS[: failures + 1]
    assert result.sampler["outcome"].tolist() == ["it mixed poorly"] * failures + ["kept"]
    assert result.posterior.sizes["draw"] == 2000 and error(result, normal_answer("a", 5), 5) < LIMIT


def test_a_likelihood_that_fails_its_check_is_refined(monkeypatch, whitened):
    errors, rows = iter([1.0, 0.0]), pd.concat([DATA] * 20, ignore_index=True)
    rows["a"] += np.random.default_rng(0).uniform(0, 0.01, len(rows))
    monkeypatch.setattr(joint, "shortcut_error", lambda *given: next(errors))
    result = bh.regress("y ~ a", rows, sigma="s(a, max_level=4)", errors="student")
    assert result.converged and result.sampler["outcome"].iloc[0] == "the likelihood's grid was refined"


@pytest.mark.parametrize("sampler", ["sigma's block", "one block", "whitened"])
def test_draws_that_press_on_a_cap_are_dropped_for_a_higher_one(monkeypatch, request, sampler):
    level_shares, first = joint.level_shares, iter([True])

    def at_the_cap(*given):
        shares = level_shares(*given)
        return [np.eye(len(law))[-1] for law in shares] if next(first, False) else shares

    if sampler == "whitened":
        request.getfixturevalue("whitened")
    monkeypatch.setattr(joint, "level_shares", at_the_cap)
    data = DATA.sample(100, replace=True, random_state=0).assign(a=np.linspace(0, 1, 100))
    errors = "robust" if sampler == "sigma's block" else "normal"
    result = bh.regress("y ~ a", data, sigma="s(a)", errors=errors, prior=bh.AdaptiveSpline(shapes=False))
    assert result.converged and result.curves[0].caps == (64,)
    assert result.sampler["outcome"].iloc[0] == "a cap was raised"
