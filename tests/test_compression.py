import jax
import numpy as np
import pytest
from scipy import stats

import bhsplines as bh
from bhsplines.bases import SplineBasis, fine_grid
from bhsplines.bases.fine_grid import FineGrid
from bhsplines.inputs import Design
from bhsplines.likelihoods import Coefficients, Parameters, compress
from bhsplines.likelihoods.points import bucket, pad
from bhsplines.likelihoods.pooled import PooledLikelihood
from bhsplines.regression import joint
from bhsplines.regression.options import Options
from bhsplines.regression.problem import Problem

N = 30_000
RNG = np.random.default_rng(0)
DATA = {
    "x": RNG.random(N),
    "z": RNG.standard_normal(N),
    "g": RNG.choice(["a", "b"], N),
    "w": RNG.uniform(1, 3, N),
}
DATA |= {"k": RNG.integers(0, 20, N), "m": RNG.integers(0, 12, N)}
DATA["y"] = 5 * DATA["x"] + DATA["z"] + np.exp(np.sin(5 * DATA["x"])) * RNG.standard_normal(N)


def problem_of(formula, sigma, rows=N, **options):
    data = {name: column[:rows] for name, column in DATA.items()}
    return Problem.build(*Design.learn(formula, data, sigma=sigma, weights="w"), Options(**options))


def random_coefficients(model, level, size):
    smooth = tuple(term.coefficients(size * RNG.standard_normal(term.size), level) for term in model.terms)
    return Coefficients(
        size * RNG.standard_normal(len(model.linear_prior.target)), smooth, np.full(len(smooth), level)
    )


@pytest.mark.parametrize(
    ("formula", "sigma", "is_exact"),
    [
        ("y ~ x + z", "s(x)", False),
        ("y ~ x + z", "s(x, by=g)", False),
        ("y ~ z + s(x)", "s(x) + g", False),
        ("y ~ x + z", "s(k) + s(m) + g", True),
        ("y ~ z + s(m)", "te(k, m)", True),
        ("y ~ x + z", "1", True),
    ],
)
def test_compressed_points_have_the_rows_likelihood(formula, sigma, is_exact):
    problem = problem_of(formula, sigma)
    compressed = compress(problem.rows, 32, problem.mean_terms > 0)
    assert compressed.is_exact == is_exact and len(compressed.points.count) <= 512
    for level in (0, 4, 10):
        coefficients = random_coefficients(problem.model, level, 0.1)
        exact, short = (
            problem.model.log_likelihood(coefficients, p) for p in (problem.rows, pad(compressed.points))
        )
        assert short == pytest.approx(exact, abs=1e-7 if is_exact else 0.01)


@pytest.mark.parametrize(
    ("formula", "sigma", "errors", "route"),
    [
        ("y ~ x + z", "s(x)", "normal", "moments"),
        ("y ~ z + s(x)", "s(x) + g", "normal", "points"),
        ("y ~ x", "te(x, z) + s(w)", "normal", "points"),
        ("y ~ s(z) + x", "s(x, by=g) + s(z)", "normal", "grids"),
        ("y ~ x", "s(x) + z", "student", "grids"),
    ],
)
def test_a_pool_has_the_likelihoods_of_its_members(formula, sigma, errors, route, x64):
    problem = problem_of(formula, sigma, rows=6000, errors=errors)
    compressed = None if errors == "student" else compress(problem.rows, 32, problem.mean_terms > 0)
    model, points = problem.model, pad(compressed.points if compressed else problem.rows)
    pooled = PooledLikelihood.plan(model, points, 1, False)
    assert route == ("grids" if pooled.grids else "points" if pooled.moments is None else "moments")
    members = [random_coefficients(model, level, 0.1) for level in (0, 9, 17, 22, 30)]
    pool = jax.tree.map(lambda *parts: np.array(parts), *members)
    np.testing.assert_allclose(
        jax.jit(PooledLikelihood.__call__)(pooled, model, pool, points),
        [model.log_likelihood(one, points) for one in members],
        rtol=0,
        atol=0.01 if route == "grids" else 1e-7,
    )


@pytest.mark.parametrize("shape", [(12,), (9, 7), (6, 5, 7)])
def test_sums_over_a_fine_grid_are_those_over_the_points(shape, x64):
    basis, x, weights = (
        SplineBasis(shape, clamped=False),
        RNG.random((len(shape), 4000)),
        RNG.random((3, 4000)),
    )
    grid, levels = FineGrid.under(basis, 4000), np.array(shape) - 4
    lumped, design = grid.lump(x, weights), basis.design(x, levels)
    gram, others = grid.sums(basis, lumped[0], lumped[1:], levels)
    for found, exact in ((gram, design * weights[0] @ design.T), (others, weights[1:] @ design.T)):
        np.testing.assert_allclose(found, exact, atol=0.003 * exact.max())


def test_a_coarse_grid_is_refuted_by_the_rows_and_refined(monkeypatch, whitened):
    errors, measure = [], joint.shortcut_error
    monkeypatch.setattr(fine_grid, "CELLS_PER_INTERVAL", 1)
    monkeypatch.setattr(joint, "shortcut_error", lambda *args: errors.append(measure(*args)) or errors[-1])
    data = {name: DATA[name][:4000] for name in "xz"}
    data["y"] = np.exp(0.6 * np.sin(14 * data["x"])) * np.random.default_rng(0).standard_normal(4000)
    assert bh.regress("y ~ 1", data, sigma="s(x, max_level=9) + z", errors="normal", target_ess=100).converged
    assert errors[0] > joint.TOLERANCE >= errors[-1]


@pytest.mark.parametrize("seed", range(3))
def test_compression_does_not_flatter_curves_that_are_wild_where_rows_are_few(seed):
    rng = np.random.default_rng(seed)
    x = np.append(rng.random(1000), 1 + 2 * rng.random(8))
    data = {"x": x, "y": rng.standard_normal(len(x))}
    problem = Problem.build(*Design.learn("y ~ x", data, sigma="s(x)"), Options(bounds={"x": (0, 3)}))
    points, level = compress(problem.rows, 32).points, len(problem.model.terms[0].axis_levels) - 1
    for _ in range(20):
        wild = np.append(np.zeros(15), 5 * rng.standard_normal(20))
        coefficients = Coefficients(np.zeros(3), (wild,), np.array([level]))
        exact, short = (problem.model.log_likelihood(coefficients, p) for p in (problem.rows, points))
        assert short == pytest.approx(exact)


def test_no_dip_in_sigma_gains_from_a_node_with_a_negative_weight():
    rng = np.random.default_rng(0)
    data = {"x": rng.random(1000), "y": rng.exponential(size=1000)}
    problem = Problem.build(*Design.learn("y ~ x", data, sigma="s(x)"), Options())
    model, points = problem.model, compress(problem.rows, 32).points
    level = np.array([len(model.terms[0].axis_levels) - 1])

    def best(points):
        dips = (-depth * np.eye(35)[j] for j in range(35) for depth in (5, 20, 80))
        return max(model.log_likelihood(Coefficients(np.zeros(3), (c,), level), points) for c in dips)

    assert best(points) < best(problem.rows) + 1 < 1e10 < best(points._replace(is_node=None))


def test_two_continuous_covariates_need_the_rows():
    assert compress(problem_of("y ~ x", "s(x) + s(z)").rows, 32) is None


@pytest.mark.parametrize("errors", ["normal", "student"])
def test_the_log_density_matches_scipy_and_differentiates(errors, x64):
    problem = problem_of("y ~ x", "s(x)", rows=50, errors=errors)
    model, rows = problem.model, problem.rows
    coefficients = random_coefficients(model, 3, 0.5)
    mean, eta, log_df = model.predictors(coefficients, rows)
    law = stats.t(np.exp(log_df)) if errors == "student" else stats.norm
    sigma = np.sqrt(model.link.variance(eta))
    expected = np.sum(law.logpdf((rows.y - mean) * np.sqrt(rows.weight) / sigma) - np.log(sigma))
    assert jax.jit(model.log_likelihood)(coefficients, pad(rows)) == pytest.approx(expected)

    density = jax.jit(
        lambda v: model.logdensity(Parameters(coefficients.linear, (v,), np.array([3]), np.zeros(1)), rows)
    )
    v, direction = RNG.standard_normal((2, model.terms[0].size))
    slope = (density(v + 1e-6 * direction) - density(v - 1e-6 * direction)) / 2e-6
    assert jax.grad(density)(v) @ direction == pytest.approx(float(slope), rel=1e-5)


def test_a_coarse_compression_is_refuted_by_the_rows_and_refined(monkeypatch):
    errors, measure = [], joint.shortcut_error
    monkeypatch.setattr(joint, "_cells", lambda problem: 1)
    monkeypatch.setattr(joint, "shortcut_error", lambda *args: errors.append(measure(*args)) or errors[-1])
    fit = bh.regress("y ~ x + z", DATA, sigma="s(x, max_level=12)", errors="normal")
    assert errors[0] > joint.TOLERANCE >= errors[-1]
    x = np.linspace(0.02, 0.98, 9)
    log_sigma = np.log(fit.sigma({"x": x}))
    assert np.max(np.abs(log_sigma.mean((0, 1)) - np.sin(5 * x)) / log_sigma.std((0, 1))) < 4


def test_buckets_are_few_and_waste_little():
    sizes = np.unique(np.geomspace(1, 1e7, 5000).astype(int)).tolist()
    assert all(size <= bucket(size) <= max(256, 1.5 * size) for size in sizes)
    assert len({bucket(size) for size in sizes}) < 60


def test_a_given_scale_of_a_mean_term_is_in_the_datas_units():
    prior = bh.TruncatedSeries("cosine", alpha=0.5, scale=bh.InverseGamma(2, 1))
    problem = problem_of("y ~ 0 + s(x)", "1", rows=50, mean_prior=prior)
    sds = problem.model.terms[0].weights[-1] * problem.units.residual_sd
    np.testing.assert_allclose(sds[:3], [1, 1 / 2, 1 / 3])
