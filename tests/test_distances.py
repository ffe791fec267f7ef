import jax
import numpy as np
import pytest
from scipy import integrate, stats

import bhsplines as bh

RNG = np.random.default_rng(0)
MODELS = (RNG.normal(size=4), RNG.uniform(0.5, 2, 4), RNG.normal(size=4), RNG.uniform(0.5, 2, 4))


def average_integral(integrand):
    """Of integrand(log f, log f0) over y, averaged over the covariate values."""
    mean, sigma, mean0, sigma0 = MODELS
    at = lambda y: integrand(stats.norm.logpdf(y, mean, sigma), stats.norm.logpdf(y, mean0, sigma0))  # noqa: E731
    return integrate.quad_vec(at, -40, 40)[0].mean()


@pytest.mark.parametrize(
    ("measure", "power", "integrand"),
    [
        (bh.hellinger, 2, lambda f, f0: (np.exp(f / 2) - np.exp(f0 / 2)) ** 2),
        (bh.kullback_leibler, 1, lambda f, f0: np.exp(f0) * (f0 - f)),
        (bh.kl_second_moment, 1, lambda f, f0: np.exp(f0) * (f0 - f) ** 2),
    ],
)
def test_closed_forms_match_numerical_integration(measure, power, integrand):
    assert measure(*MODELS) ** power == pytest.approx(average_integral(integrand), rel=1e-7)
    assert measure(*MODELS[:2], *MODELS[:2]) == 0
    assert jax.jit(measure)(*MODELS) == pytest.approx(measure(*MODELS), rel=1e-4)


def test_d2_matches_numerical_integration():
    x = (np.arange(2000) + 0.5) / 2000
    expected = integrate.quad(lambda x: (2 * x - 1) ** 2 + (np.exp(x) - 1) ** 2, 0, 1)[0]
    assert bh.d2(2 * x, np.exp(x), 1.0, 1.0) ** 2 == pytest.approx(expected, rel=1e-5)


def test_draws_broadcast_and_tiny_distances_keep_their_digits():
    sigma = 1 + np.array([[1e-9], [2e-9]]) * np.ones(3)
    np.testing.assert_allclose(
        bh.hellinger(0.0, sigma, 0.0, 1.0), np.array([1e-9, 2e-9]) / np.sqrt(2), rtol=1e-6
    )


def test_bad_arguments_are_refused():
    with pytest.raises(bh.InputError, match="positive"):
        bh.hellinger(0, -1, 0, 1)
    with pytest.raises(bh.InputError, match="shapes"):
        bh.d2(np.ones(2), np.ones(3), 0, 1)
