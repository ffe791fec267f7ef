"""A GPU gives the CPU's posterior, and the same draws from the same seed."""

import jax
import numpy as np
import pytest

import bhsplines as bh
from benchmarks.cases import Case, probe_rows

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")]


def quantities(fit):
    return np.concatenate([fit.posterior.beta, np.log(fit.sigma(probe_rows())), fit.posterior.level], axis=2)


def assert_same_posterior(a, b):
    variance = sum(x.var((0, 1)) / bh.samplers.diagnose(x)[0] for x in (a, b))
    assert np.max(np.abs(a.mean((0, 1)) - b.mean((0, 1))) / np.sqrt(variance + 1e-300)) < 4.5
    np.testing.assert_allclose(a.std((0, 1))[:5], b.std((0, 1))[:5], rtol=0.12)


@pytest.mark.parametrize(
    "case",
    [
        Case("robust", 2_000, "s(x1) + s(x2)", smooth_mean=True),
        Case("compressed", 20_000, errors="normal"),
        Case("rows", 1_000, "te(x1, x2) + s(x3)", smooth_mean=True, errors="student"),
        Case("gamma", 500, errors="normal", prior=bh.LogSpline(coefficients=bh.Gamma(2, 1))),
    ],
    ids=lambda case: case.title,
)
def test_regressions_agree_and_repeat(case):
    cpu, gpu, again = (
        quantities(bh.regress(case.formula, case.data(), **case.options, device=device, seed=seed))
        for device, seed in (("cpu", 0), ("gpu", 1), ("gpu", 1))
    )
    assert_same_posterior(cpu, gpu)
    np.testing.assert_array_equal(gpu, again)


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_stacks_give_the_cpus_draws(errors):
    case = Case("", 400, errors=errors)
    frames = [case.data(seed)[: 390 + seed] for seed in range(6)]
    cpu = bh.regress_many(case.formula, frames, **case.options, device="cpu")
    gpu = bh.regress_many(case.formula, frames, **case.options, device="gpu", batch_size=8)
    for a, b in zip(cpu, gpu, strict=True):
        assert b.converged
        np.testing.assert_allclose(quantities(a), quantities(b), atol=1e-4)


def test_stacked_signals_give_the_cpus_draws():
    paths = [{"path": walk} for walk in np.random.default_rng(0).normal(size=(4, 300)).cumsum(1) / 500]
    cpu, gpu = (
        bh.white_noise_many(paths, n=900, **where) for where in ({"device": "cpu"}, {"batch_size": 4})
    )
    for a, b in zip(cpu, gpu, strict=True):
        np.testing.assert_allclose(a.curve.coefficients, b.curve.coefficients, atol=1e-5)


@pytest.mark.parametrize("substeps", [1, 2])
def test_drifts_agree(substeps):
    nino, x = bh.datasets.nino12()[:250], np.linspace(-1, 1, 5)
    fits = (
        bh.drift(nino.x, nino.t, substeps=substeps, device=d, draws=500, target_ess=50)
        for d in ("cpu", "gpu")
    )
    assert_same_posterior(*(np.concatenate([fit.function(x), fit.diffusion(x)], axis=2) for fit in fits))
