"""The blocks' sampler against brute force, and the same tests failing on wrong kernels."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import bhsplines as bh
from bhsplines.bases.design_matrix import DesignMatrix, Entries
from bhsplines.likelihoods.blocks import GaussianBlock, SquaresBlock
from bhsplines.priors.exchangeable import Exchangeable
from bhsplines.regression import joint
from bhsplines.regression.options import Options
from bhsplines.regression.pilot.caps import settle
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import MeanFit
from bhsplines.regression.problem import Problem
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks import coupling, proposal, schedule, tails, trials
from bhsplines.samplers.blocks.chains import NEVER, BlockChains
from bhsplines.samplers.blocks.columns import Columns, Space
from bhsplines.samplers.settings import Sampling
from tests.reference import cosine_features, half_cauchy_of_log, integrate_mean, solve, worst_error
from tests.test_exactness import DATA, LIMIT, NEW, A, B, N, log_sigma, residual_sd

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")
LEVELS = bh.Geometric(0.3, max_level=3)
PAIRS = list(itertools.product(range(1, 4), repeat=2))
BOUNDS = {"a": (0, 1), "b": (0, 1)}
OF_SIGMA = {"sigma": "s(a) + s(b)", "prior": bh.AdaptiveSpline(levels=LEVELS), "bounds": BOUNDS}


def pair_index(curves):
    return np.ravel_multi_index(tuple(curve.level - 1 for curve in curves), (3, 3))


@functools.cache
def sigma_answer():
    """The posterior of the tempered likelihood, given the pilot's squares."""
    squares = settle(Problem.learn("heavy ~ a", DATA, Options(**OF_SIGMA), None)[0])[1].squares
    assert squares.power < 0.9
    unit = residual_sd(DATA.heavy.to_numpy())

    def log_joint(levels, x):
        values, log_prior = log_sigma(x, levels, "ab", 1.0)
        eta = values[:, :N]
        log_likelihood = squares.power * (-eta @ squares.rows - np.exp(-2 * eta) @ squares.square / 2)
        return log_prior + log_likelihood, np.column_stack([values[:, N:] + np.log(unit), x[:, 1]])

    return solve(PAIRS, np.sum(PAIRS, 1) * np.log(0.7), lambda k: 7 + sum(k), log_joint)


def sigma_error():
    fit = bh.regress("heavy ~ a", DATA, draws=5000, **OF_SIGMA)
    shape = np.log(fit.sigma(NEW) * fit.draws.law_scale[..., None])  # without the level's own doubt
    quantities = np.concatenate([shape, np.log(fit.posterior.scale.values[..., :1])], axis=2)
    return worst_error(sigma_answer(), pair_index(fit.curves), quantities), fit.sampler


def test_sigmas_block():
    assert sigma_error()[0] < LIMIT


@pytest.mark.parametrize("needs_remedy", [0.0, 1.0])
def test_sigmas_block_after_refits(monkeypatch, needs_remedy):
    monkeypatch.setattr(trials, "GOOD", 1.0)
    monkeypatch.setattr(trials, "NEEDS_REMEDY", needs_remedy)
    error, sampler = sigma_error()
    assert error < LIMIT and sampler["outcome"].iloc[0] == "the proposal was refitted"


@pytest.mark.parametrize("is_right", [True, False])
def test_sigmas_block_with_anchors_everywhere(monkeypatch, is_right):
    skew, counts = tails.Anchors.skew, []

    def counted(anchors, *given):
        counts.append(len(anchors.rows))
        return skew(anchors, *given) * is_right

    monkeypatch.setattr(tails, "LEAST_SKEW", 0.0)
    monkeypatch.setattr(tails.Anchors, "skew", counted)
    error = sigma_error()[0]
    assert min(counts) > 2 and (error < LIMIT if is_right else error > LIMIT)


def test_sigmas_block_by_the_kernels_that_stand_by(monkeypatch):
    monkeypatch.setattr(schedule, "POOR", 1.0)
    monkeypatch.setattr("bhsplines.samplers.schedule.INDEPENDENT_RATE", 2.0)
    error, sampler = sigma_error()
    assert error < LIMIT and sampler.query("block == 'sigma'")["kernel"].iloc[-1] == "jumps and moves"
    assert list(sampler["outcome"]).count("too few proposals were accepted") == 2


@functools.cache
def mean_answer():
    y, w, rng = DATA.wavy.to_numpy(), DATA.w.to_numpy(), np.random.default_rng(1)
    unit = residual_sd(y, np.ones((N, 1)), w) / np.sqrt(w.mean())

    def log_joint(levels, x):
        features = [
            cosine_features(np.concatenate([own, NEW[name]]), level, decay=2, centre_on=own)
            for own, name, level in zip((A, B), "ab", levels, strict=True)
        ]
        scales = np.repeat(np.exp(x.clip(-12, 6)) * unit, [f.shape[1] for f in features], axis=1)
        design = np.column_stack([np.ones(N + len(NEW)), *features])
        sigma = np.tile(unit / np.sqrt(w), (len(x), 1))
        log_likelihood, drawn = integrate_mean(design[:N], y, sigma, np.c_[np.full(len(x), 3.0), scales], rng)
        return half_cauchy_of_log(x, 1.0).sum(1) + log_likelihood, np.c_[drawn @ design[N:].T, x]

    return solve(PAIRS, np.sum(PAIRS, 1) * np.log(0.7), lambda k: 2, log_joint, size=15_000)


def mean_error():
    prior = bh.AdaptiveSpline(levels=LEVELS, scale=bh.HalfCauchy(1.0), decay=2)
    options = Options("1", None, prior, bh.Normal(0, 3), BOUNDS, weights="w")
    blocks = Blocks(Problem.learn("wavy ~ s(a) + s(b)", DATA, options, None)[0])
    problem = blocks.of_mean
    fit = MeanFit.of(blocks.mean, problem.rows.y[0], DATA.w.to_numpy(), np.zeros(2))
    proposed = proposal.Proposal.of(blocks.mean, fit.quadratic, problem.linear_prior, fit.log_scale)
    sampled = schedule.sample_block(
        proposed,
        GaussianBlock.of(*fit.quadratic, proposed.centre),
        functools.partial(joint.monitor, problem),
        Sampling(draws=2500),  # more would outdo the reference, which is thin in the scales' lower tails
        np.random.SeedSequence(0),
        Backend.default(),
        attempts=[],
    )
    mean = problem.in_data_units(sampled.draws).mean
    quantities = np.concatenate([mean(problem.design.apply(NEW).mean), sampled.draws.log_scale], axis=2)
    return worst_error(mean_answer(), pair_index(mean.curves), quantities)


@pytest.mark.parametrize("coupled", [96, 3, 0])
def test_the_means_block_however_many_directions_are_coupled(monkeypatch, coupled):
    monkeypatch.setattr(coupling, "MOST_COUPLED", coupled)
    assert mean_error() < LIMIT


@pytest.mark.parametrize("error", [mean_error, lambda: sigma_error()[0]])
@pytest.mark.parametrize("dropped", ["proposal ratio", "Jacobian"])
def test_a_wrong_kernel_is_caught(monkeypatch, error, dropped):
    class WithoutJacobian(coupling.Conditional):
        def __init__(self, *given):
            super().__init__(*given)
            self.log_jacobian *= 0.0

    if dropped == "Jacobian":
        monkeypatch.setattr(proposal, "Conditional", WithoutJacobian)
    else:
        monkeypatch.setattr(proposal, "global_logpdf", lambda *given: 0.0)
    monkeypatch.setattr(schedule, "POOR", 0.0)
    monkeypatch.setattr(schedule, "MOST_TRIES", 2)
    assert error() > 2 * LIMIT


def test_the_defensive_mixture_has_the_density_that_it_claims():
    rng = np.random.default_rng(0)
    z, precision = rng.standard_normal((200_000, 4)), np.tile([2.0, 2.0, 1.0, 2.0], (200_000, 1))
    z, log_q = tails.stretch(rng.random(len(z)), z, precision, np.ones_like(z))
    weights = np.exp(-log_q)
    moments = weights[:, None] * np.c_[np.ones(len(z)), z**2]
    assert z[:, 0].var() > 1.1 and np.all(np.abs(moments.mean(0) - 1) < LIMIT * stats.sem(moments))


@pytest.mark.parametrize(
    ("prior", "caps", "tolerance"),
    [
        (bh.AdaptiveSpline(decay=2, shapes=False), (32,), 1e-4),
        (bh.AdaptiveSpline(), (32,), 3e-3),
        (bh.AdaptiveSpline(), (8, 5), 1e-10),
        (bh.AdaptiveSpline(), (3, 3, 3), 1e-10),
        (bh.AdaptiveSpline(order=1), (32,), 1e-10),
        (bh.AdaptiveSpline(order=2), (32,), 1e-10),
        (bh.AdaptiveSpline(order=6, shapes=False), (20,), 1e-3),
        (bh.TruncatedSeries("haar"), (16,), 1e-10),
        (Exchangeable(), (7,), 1e-10),
    ],
)
def test_the_common_basis_holds_every_level(prior, caps, tolerance):
    rng, term = np.random.default_rng(0), prior.term(caps)
    x, by, space = (
        np.c_[rng.random((len(caps), 300)), np.eye(len(caps), 2)],
        rng.normal(size=302),
        Space(term),
    )
    columns = Columns.of(DesignMatrix.of(np.ones((302, 1))), [space], [x], [by]).matrix
    for level, matrix in enumerate(term.matrices):
        v = rng.standard_normal(term.size)
        coefficients = term.coefficients(v, level)
        np.testing.assert_allclose(matrix @ v[term.weights[level] != 0], coefficients, atol=1e-12)
        exact = term.basis.evaluate(coefficients, term.basis.features(x.T), term.axis_levels[level])
        theta = np.append(2.0, space.lift(np.array([level]), coefficients[None]))
        assert np.std((columns @ theta - 2) / by - exact) <= tolerance
    dense = columns @ np.eye(columns.width)
    np.testing.assert_allclose(columns.gram(by**2), dense.T * by**2 @ dense, atol=1e-10)
    np.testing.assert_allclose(columns.sums(by), by @ dense, atol=1e-10)


@pytest.mark.parametrize(
    ("points", "columns", "entries"), [(5, 3, 0), (300, 3, 4), (700, 20, 9), (130, 1, 70)]
)
def test_the_pooled_likelihood_of_squares_matches_dense_algebra(points, columns, entries):
    rng = np.random.default_rng(0)
    linear, values = rng.normal(size=(points, columns)), 0.3 * rng.normal(size=(points, entries))
    index, (count, square) = rng.integers(0, 20, (points, entries), np.int32), rng.random((2, points))
    centre, steps = 0.1 * rng.normal(size=columns + 20), 0.1 * rng.normal(size=(64, columns + 20))
    block = SquaresBlock.of(DesignMatrix.of(linear, Entries(index, values, 20)), count, square, centre)
    theta = np.vstack([centre, centre + steps]).T
    eta = linear @ theta[:columns] + np.einsum("ik,ikp->ip", values, theta[columns:][index])
    exact = -count @ eta - square @ np.exp(-2 * eta) / 2
    found = Backend.default().call(SquaresBlock.__call__, block.density, block.steps(centre + steps, 64).T)
    np.testing.assert_allclose(found, exact[1:] - exact[0], atol=1e-9)


def test_a_shrunk_factors_skew_has_the_density_that_it_claims():
    rng = np.random.default_rng(0)
    categories = tails.Categories(stats.ortho_group.rvs(3, random_state=1), np.array([4.0, 10.0, 40.0]))
    z = rng.standard_normal((400_000, 3))
    log_weights = np.vecdot(z, z) / 2 + categories.skew(z, np.ones(len(z))) - np.vecdot(z, z) / 2 / 0.7**2
    moments = np.exp(log_weights)[:, None] / 0.7**3 * np.c_[np.ones(len(z)), z + 1, (z / 0.7) ** 2]
    assert stats.skew(z @ categories.rotation)[0] > 0.5
    assert np.all(np.abs(moments.mean(0) - 1) < LIMIT * stats.sem(moments))


def test_proposals_that_cannot_be_evaluated_do_not_let_others_pass():
    chains = BlockChains(SimpleNamespace(work=1), None, 1, np.random.SeedSequence(0), Backend.default())
    assert chains._choose(np.array([[0, -500, -900, *[NEVER] * 4, 1]])).tolist() == [[0] * 7 + [7]]


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_jumps_of_several_terms_that_cannot_converge_give_way_to_moves(monkeypatch, errors):
    def stuck(self, offered):
        return np.minimum(np.arange(offered.shape[1]), 1) * (offered[:, :1] == NEVER)

    monkeypatch.setattr(BlockChains, "_choose", stuck)
    fit = bh.regress("heavy ~ a", DATA, errors=errors, target_ess=200, **OF_SIGMA)
    assert fit.converged and "it mixed poorly" in list(fit.sampler["outcome"])
