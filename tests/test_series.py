"""Series bases, their prior, the Girsanov statistics and the conjugate sampler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import eval_legendre

import bhsplines as bh
from bhsplines.bases.series import KINDS, SeriesBasis
from bhsplines.likelihoods.girsanov import Information, girsanov
from bhsplines.runtime.arrays import pytree
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.reversible_jump import build_proposal
from bhsplines.samplers.schedule import sample_whitened
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.term_frames import log_posterior_table, scale_grid, term_frame
from bhsplines.series.conjugate import ConjugateSeries

MIDDLES = (np.arange(2**14) + 0.5) / 2**14


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_bases_are_orthonormal(kind):
    design = bh.series_basis(MIDDLES, 13, kind)
    np.testing.assert_allclose(design.T @ design / len(MIDDLES), np.eye(13), atol=1e-4)


def test_bases_match_their_formulas():
    x, j = np.array([0.0, 0.3, 1.0]), np.arange(40)[None]
    expected = np.sqrt(2 * j + 1) * eval_legendre(j, 2 * x[:, None] - 1)
    np.testing.assert_allclose(bh.series_basis(x, 40), expected, atol=1e-11)
    waves = np.sqrt(2) * np.array([np.cos(2 * np.pi * x), np.sin(2 * np.pi * x), np.cos(4 * np.pi * x)])
    np.testing.assert_allclose(bh.series_basis(x, 4, "fourier")[:, 1:], waves.T, atol=1e-14)
    np.testing.assert_allclose(bh.series_basis([1.0], 4, "haar"), [[1, -1, 0, -np.sqrt(2)]])
    ends = bh.series_basis([0.0, 1.0], 9, "schauder", periodic=True)
    np.testing.assert_array_equal(ends[0], ends[1])


@pytest.mark.parametrize("kind", KINDS)
def test_bases_agree_on_numpy_and_jax(kind, x64):
    traced = jax.jit(lambda x: bh.series_basis(x, 6, kind))(MIDDLES[::999])
    np.testing.assert_allclose(traced, bh.series_basis(MIDDLES[::999], 6, kind), atol=1e-13)
    assert bh.series_basis([0.2], 1, kind).tolist() == [[1.0]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [5, 64])
def test_statistics_through_cells_equal_the_dense_sums(kind, size):
    rng = np.random.default_rng(0)
    x = np.append(rng.beta(0.5, 0.5, 20_000), [0.0, 0.5, 1.0])
    increment, duration = rng.standard_normal(len(x)), rng.exponential(size=len(x))
    design, (score, gram) = (
        bh.series_basis(x, size, kind),
        girsanov(SeriesBasis(size, kind), x, increment, duration),
    )
    np.testing.assert_allclose(score, increment @ design, atol=1e-8)
    np.testing.assert_allclose(gram, design.T @ (design * duration[:, None]), atol=1e-9 * gram.max())


def test_prior_draws_have_the_papers_variances():
    prior = bh.TruncatedSeries("cosine", 0.7, bh.InverseGamma(3, 2), bh.Poisson(4, max_level=12))
    level, scale, coefficients = prior.term((12,)).draw(np.random.default_rng(0), 4000)
    used = np.arange(12) <= level[:, None]
    z = (coefficients / scale[:, None] * np.arange(1, 13) ** 1.2)[used]
    assert not coefficients[~used].any()
    assert z.var() == pytest.approx(1, abs=4 * np.sqrt(2 / len(z)))
    assert level.mean() == pytest.approx(4, abs=4 * 2 / np.sqrt(4000))


def test_centring_removes_the_average():
    x = np.random.default_rng(0).beta(2, 5, (50, 1))
    term = bh.TruncatedSeries().term((6,)).centred_on(x)
    values = term.coefficients(np.arange(1.0, 7), 3) @ term.basis.features(x)
    assert abs(values.mean()) < 1e-12 < values.std()


@pytest.mark.parametrize(
    "arguments",
    [{"basis": "wavelet"}, {"alpha": 0}, {"scale": 1.0}, {"scale": bh.HalfCauchy(1)}, {"levels": 5}],
)
def test_bad_prior_arguments_are_named(arguments):
    with pytest.raises(bh.InputError, match=next(iter(arguments))):
        bh.TruncatedSeries(**arguments)


@pytree
class Quadratic:
    """A Gaussian likelihood as a target of the generic sampler."""

    term: object
    information: Information
    frames: object
    proposal: object

    @classmethod
    def of(cls, term, information):
        levels = jnp.arange(len(term.axis_levels))
        # Frames from the wrong curvature, so that the jump has something to correct.
        frames = jax.lax.map(
            lambda k: term_frame(term, k, 0.8 * information.gram, 0.8 * information.score), levels
        )
        lowest, width, middles = scale_grid(term, jnp.zeros(()))
        proposal = build_proposal([log_posterior_table(term, frames, middles)], lowest[None], width[None])
        return cls(term, information, frames, proposal)

    @property
    def size(self):
        return self.term.size

    def place(self, position):
        (level,), (log_scale,) = position.level, position.log_scale
        v, log_jacobian = self.frames.at(level).place(position.z, log_scale)
        log_prior = self.term.log_prior(v, level, log_scale) + self.term.log_hyperprior(level, log_scale)
        return self.term.coefficients(v, level), log_prior + log_jacobian

    def logdensity(self, position):
        f, rest = self.place(position)
        return f @ (self.information.score - self.information.gram @ f / 2) + rest

    def draw(self, position):
        return position.level[0], position.log_scale[0], self.place(position)[0]

    def weigh(self, pool):
        return jax.vmap(self.logdensity)(pool), jax.vmap(self.draw)(pool)


def test_generic_jump_and_conjugate_draws_agree():
    rng = np.random.default_rng(1)
    x, term = rng.beta(2, 3, 150), bh.TruncatedSeries("cosine", 0.5, bh.InverseGamma(2, 1)).term((8,))
    information = girsanov(term.basis, x, np.sin(7 * x) + rng.standard_normal(150), np.ones(150))
    exact, backend = ConjugateSeries(term, information), Backend.default()
    sampled = sample_whitened(
        backend.call(Quadratic.of, term, information),
        lambda kept: dict(zip("abc", kept, strict=True)),
        Sampling(draws=5000),
        backend,
    )
    (level, log_scale, coefficients), convergence = sampled.draws, sampled.convergence
    error, independent = 4.5 / np.sqrt(convergence.ess.min()), exact.draw(rng, (100_000,))
    assert error < 0.07
    shares, law = np.bincount(level.ravel(), minlength=8) / level.size, exact.level_probabilities
    assert np.all(np.abs(shares - law) <= error * np.sqrt(law) + 1e-4)
    for ours, theirs in ((log_scale, independent.log_scale), (coefficients, independent.coefficients)):
        assert np.all(np.abs(ours.mean((0, 1)) - theirs.mean(0)) < error * theirs.std(0))


@pytest.fixture(scope="module")
def wavy():
    rng = np.random.default_rng(2)
    x = rng.uniform(size=250)
    return {"x": x, "y": 50 + 30 * np.sin(5 * x) + 4 * np.exp(x) * rng.standard_normal(250)}


@pytest.mark.parametrize("scale", [None, bh.InverseGamma(2, 2)])
def test_series_prior_serves_sigma_and_the_mean(wavy, scale):
    prior, levels = bh.TruncatedSeries(scale=scale, levels=bh.Geometric(0.2, max_level=8)), bh.Fixed(8)
    fit = bh.regress(
        "y ~ s(x)", wavy, sigma="s(x)", prior=prior, mean_prior=bh.TruncatedSeries(levels=levels)
    )
    x = np.linspace(0.1, 0.9, 5)
    assert fit.converged
    for draws, truth in ((fit.sigma({"x": x}), 4 * np.exp(x)), (fit.mean({"x": x}), 50 + 30 * np.sin(5 * x))):
        assert np.all(np.abs(draws.mean((0, 1)) - truth) < 4 * draws.std((0, 1)))
    if scale is not None:  # literally log sigma
        np.testing.assert_allclose(fit.curves[0](x[:, None]), np.log(fit.sigma({"x": x})))


def test_a_tensor_term_refuses_a_series():
    with pytest.raises(bh.InputError, match="one covariate"):
        bh.TruncatedSeries().term((4, 4))
