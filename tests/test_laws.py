"""Every error law keeps the same promises, and the learnt one finds the truth."""

import numpy as np
import pytest
from scipy import optimize, stats

from bhsplines.likelihoods.laws import NormalLaw, StudentLaw
from bhsplines.regression import mixture
from bhsplines.regression.robust.law import learn_law

TRUTHS = {
    "gamma": stats.gamma(2),
    "t": stats.t(4),
    "log-normal": stats.lognorm(0.8),
    "uniform": stats.uniform(),
    "left-skewed": stats.gumbel_l(),
    "two modes": stats.dweibull(3),
}


def learnt(name, n=2000, seed=0):
    truth = TRUTHS[name]
    return learn_law((truth.rvs(n, random_state=seed) - truth.mean()) / truth.std(), np.ones(n))[0]


@pytest.fixture(scope="module", params=["normal", "student", *TRUTHS])
def law(request):
    return {"normal": NormalLaw(), "student": StudentLaw(np.array(3.0))}.get(request.param) or learnt(
        request.param
    )


def test_the_functions_of_a_law_agree(law):
    probs = np.array([1e-12, 1e-4, 0.03, 0.4, 0.5, 0.8, 1 - 1e-5])
    z = law.quantile(probs)
    np.testing.assert_allclose(law.cdf(z), probs, rtol=1e-6)
    np.testing.assert_allclose(law.sf(z), 1 - probs, rtol=1e-6)
    np.testing.assert_allclose(law.normal_score(z), stats.norm.ppf(probs), atol=1e-6)
    np.testing.assert_allclose(
        (law.cdf(z + 1e-7) - law.cdf(z - 1e-7)) / 2e-7, np.exp(law.logpdf(z)), rtol=1e-2
    )
    np.testing.assert_allclose(
        (law.logpdf(z + 1e-7) - law.logpdf(z - 1e-7)) / 2e-7, law.logpdf_slope(z), 1e-3, 1e-4
    )
    assert stats.kstest(law.sample(np.random.default_rng(0), (5000,)), law.cdf).pvalue > 1e-3
    assert np.isfinite(law.logpdf(np.array([-1e12, 1e12]))).all()


@pytest.mark.parametrize("spread", [0.0, 0.05, 2.0])
def test_quantiles_of_its_mixtures(law, spread):
    rng, probs = np.random.default_rng(0), [1e-4, 0.025, 0.45, 0.6, 0.999]
    location, scale = spread * rng.normal(size=(1, 200)), np.exp(spread / 3 * rng.normal(size=(1, 200)))
    law = law.map(lambda value: np.full(200, value))
    found = mixture.quantiles([mixture.Quantile(p, law) for p in probs], law, location, scale)[0]
    exact = [
        optimize.brentq(lambda q, p=p: law.cdf((q - location) / scale).mean() - p, -1e3, 1e3) for p in probs
    ]
    np.testing.assert_allclose(found, exact, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", TRUTHS)
def test_the_learnt_law_is_close_to_the_truth(name):
    truth, law = TRUTHS[name], learnt(name)
    x = truth.rvs(50_000, random_state=1)
    divergence = np.mean(truth.logpdf(x) + np.log(truth.std()) - law.logpdf((x - truth.mean()) / truth.std()))
    z = law.quantile((np.arange(20_000) + 0.5) / 20_000)
    assert divergence < (0.05 if name == "uniform" else 0.015)
    assert abs(z.mean()) < 0.07 and z.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("n", [15, 200, 20_000])
def test_normal_residuals_give_exactly_the_normal_law(n):
    samples = (stats.zscore(np.random.default_rng(seed).normal(size=n)) for seed in range(20))
    assert sum(isinstance(learn_law(z, np.ones(n))[0], NormalLaw) for z in samples) >= 18


@pytest.mark.parametrize("seed", range(10))
def test_any_residuals_give_a_law(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([10, 100, 100_000]))
    z = [rng.standard_cauchy(n), rng.integers(0, 2, n), np.arange(n) == 0, np.exp(3 * rng.normal(size=n))][
        seed % 4
    ]
    z = stats.zscore(1.0 * z)
    law, optimism = learn_law(z, rng.uniform(0.5, 1, n) + 0.25)
    assert (
        np.isfinite(law.logpdf(z) - optimism).all()
        and law.logpdf(z).mean() >= stats.norm.logpdf(z).mean() - 0.01
    )
    assert np.all(np.diff(law.quantile(np.linspace(0.001, 0.999, 50))) > 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_learnt_density_is_smooth_through_its_median(seed):
    z = np.random.default_rng(seed).standard_t(7, 20_000)
    law = learn_law(z / z.std(), np.ones(len(z)))[0]
    assert np.abs(np.diff(law.logpdf(np.linspace(-0.3, 0.3, 601)))).max() < 0.01
