import numpy as np
import pytest
from scipy import integrate, stats

import bhsplines as bh
from tests.reference import cosine_features, default_prior

K = np.arange(1, 13)


@pytest.mark.parametrize(
    ("law", "weights"),
    [
        (bh.Geometric(0.3), stats.geom.pmf(K, 0.3)),
        (bh.Poisson(4.5), stats.poisson.pmf(K - 1, 4.5)),
        (bh.NegativeBinomial(2.5, 0.4), stats.nbinom.pmf(K - 1, 2.5, 0.4)),
        (bh.PowerLog(0.05, 2, 1), np.exp(-0.05 * K**2 * np.log(K))),
        (bh.PowerLog(0.3, 1, 0), np.exp(-0.3 * K)),
    ],
)
def test_level_laws(law, weights):
    np.testing.assert_allclose(np.exp(law.log_pmf(12)), weights / weights.sum())


def test_scale_laws(x64):
    t = np.linspace(-3, 3, 7)
    np.testing.assert_allclose(
        bh.HalfCauchy(0.5).log_scale_logpdf(t), stats.halfcauchy.logpdf(np.exp(t), scale=0.5) + t
    )
    expected = stats.invgamma.logpdf(np.exp(2 * t), 2.5, scale=1.5) + 2 * t + np.log(2)
    np.testing.assert_allclose(bh.InverseGamma(2.5, 1.5).log_scale_logpdf(t), expected)


def features(term, level, x):
    """The function that each parameter multiplies: (parameters, points)."""
    coefficients = np.array([term.coefficients(v, level) for v in np.eye(term.size)])
    return coefficients @ term.basis.design(term.basis.features(x), term.axis_levels[level])


def test_the_adaptive_term_follows_its_formula():
    x, term = np.linspace(0, 1, 9), bh.AdaptiveSpline(shapes=False).term((8,))
    for level in (1, 5, 8):
        np.testing.assert_allclose(
            features(term, level - 1, x[:, None])[1 : level + 3].T, cosine_features(x, level), atol=1e-5
        )
    np.testing.assert_allclose(np.diff(term.log_level_prior), -0.1)


def test_the_shapes_follow_their_formula():
    x, term = np.linspace(0, 1, 9), bh.AdaptiveSpline().term((24,))
    parts = default_prior(24)
    parts = parts[26:] + parts[24:26] + parts[:24]
    np.testing.assert_allclose(np.exp(term.log_level_prior), [part[1] for part in parts])
    for i, (level, _, expected) in enumerate(parts):
        ours = features(term, i, x[:, None])
        assert term.axis_levels[i] == level
        np.testing.assert_allclose(ours.T @ ours, expected(x) @ expected(x).T, atol=1e-3)
    assert bh.AdaptiveSpline().table_size((24,)) == term.modes[0].size
    for row, neighbours in enumerate(term.neighbours()):
        assert all(row in term.neighbours()[other] for other in neighbours)


@pytest.mark.parametrize(("caps", "periodic"), [((3, 4), False), ((2, 1, 2), False), ((9,), True)])
def test_adaptive_terms_are_centred_with_unit_average_variance(caps, periodic):
    term, count = bh.AdaptiveSpline().term(caps, periodic), {1: 500, 2: 100, 3: 30}[len(caps)]
    x = np.stack(np.meshgrid(*[(np.arange(count) + 0.5) / count] * len(caps)), -1).reshape(-1, len(caps))
    for level in (0, len(term.axis_levels) - 1):
        values = features(term, level, x)
        np.testing.assert_allclose(values.mean(1), 0, atol=2e-3)
        assert (values**2).mean(1).sum() == pytest.approx(1, abs=0.01)


def test_a_periodic_term_joins_smoothly_and_uses_every_wave():
    term = bh.AdaptiveSpline().term((9,), periodic=True)
    for level, (intervals,) in enumerate(term.axis_levels):
        ends = features(term, level, np.array([[0.0], [1e-4], [1.0], [1 + 1e-4]]))
        np.testing.assert_allclose(ends[:, :2], ends[:, 2:], atol=1e-8)
        assert np.linalg.matrix_rank(features(term, level, np.linspace(0, 1, 50)[:, None])) == intervals - 1


@pytest.mark.parametrize(
    "law", [bh.Normal(3, 1.5), bh.Normal(0, 5), bh.Gamma(2, 1), bh.Exponential(1), bh.Dirichlet(0.5)]
)
def test_log_spline_draws_have_exactly_the_given_average(law):
    drawn = bh.sample_prior(bh.LogSpline(0.2, 2.0, law), np.linspace(0, 1, 20_001), draws=30)
    np.testing.assert_allclose(integrate.simpson(drawn.sigma, x=drawn.x[:, 0]), 2.0, rtol=1e-4)
    assert drawn.sigma.min() >= 0.2 and np.all(drawn.sigma.max(1) > 2.0)


def test_the_log_spline_normaliser_covers_the_whole_square():
    drawn = bh.sample_prior(bh.LogSpline(0.0, 1.0, levels=bh.Fixed(2)), dimensions=2, draws=5)
    np.testing.assert_allclose(
        integrate.simpson(integrate.simpson(drawn.sigma.reshape(5, 41, 41))) / 40**2, 1, rtol=1e-4
    )


@pytest.mark.parametrize(("link", "cdf"), [("logistic", stats.logistic.cdf), ("probit", stats.norm.cdf)])
def test_gaussian_spline_draws(link, cdf):
    drawn = bh.sample_prior(
        bh.GaussianSpline(1.0, 5.0, link, bh.Geometric(0.3, max_level=6)), [0.0, 1.0], draws=3000
    )
    np.testing.assert_allclose(drawn.sigma, 1 + 4 * cdf(drawn.function))
    assert (
        stats.kstest(drawn.function.ravel(), "norm").pvalue > 1e-3
    )  # a clamped spline ends on one coefficient
    expected = 3000 * np.exp(bh.Geometric(0.3).log_pmf(6))
    assert stats.chisquare(np.bincount(drawn.level)[1:], expected).pvalue > 1e-3


def test_the_prior_plot_shows_the_draws():
    figure = bh.plot_prior(bh.GaussianSpline(1.0, 5.0), draws=50)
    curves = np.array([line.get_ydata() for line in figure.axes[0].lines])
    assert len(curves) >= 10 and curves.min() > 1 and curves.max() < 5
    assert len(bh.plot_prior(bh.LogSpline(), draws=20, dimensions=2).axes) >= 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bh.Geometric(1.5), "p must be a number above 0 and below 1"),
        (lambda: bh.Poisson(3, max_level=0), "max_level"),
        (lambda: bh.Fixed(2.5), "whole number"),
        (lambda: bh.Normal(0, float("nan")), "sd"),
        (lambda: bh.Uniform(2, 1), "upper"),
        (lambda: bh.GaussianSpline(lower=2, upper=1), "upper must be a number above 2"),
        (lambda: bh.GaussianSpline(link="log"), "'logistic', 'probit'"),
        (lambda: bh.LogSpline(coefficients=bh.Uniform(0, 1)), "coefficients"),
        (lambda: bh.AdaptiveSpline(levels=5), "levels"),
        (lambda: bh.AdaptiveSpline(order=0), "order"),
        (lambda: bh.sample_prior(x=[0.5, 2.0]), "unit cube"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(bh.InputError, match=message):
        make()
