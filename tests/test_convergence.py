"""What counts as converged, and the record of what the sampler did."""

import dataclasses

import numpy as np
import pytest
from arviz_stats.base import array_stats

import bhsplines as bh
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.diagnostics import diagnose_with_tails
from bhsplines.samplers.independent import Stats
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling


def test_tail_ess_is_arvizs():
    draws = np.cumsum(np.random.default_rng(0).normal(size=(4, 400, 3)), axis=1) % [3, 8, 30]
    expected = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(diagnose_with_tails(draws)[2], expected, rtol=0.01)


def test_chains_that_stick_in_a_tail_have_not_converged():
    draws = np.random.default_rng(0).normal(size=(4, 800)).clip(-1.8)
    draws[:, 100:125] = draws[:, 600:625] = -2.5
    found = Convergence.of({"x": draws}, 400)
    assert found.ess.min() > 400 and not dataclasses.replace(found, target_ess=found.ess.min()).converged
    assert "tail ESS" in str(dataclasses.replace(found, target_ess=found.ess.min()))


def test_one_heavy_proposal_at_the_end_cannot_pass_unseen():
    rng = np.random.default_rng(0)

    def run(count):
        log_weights = np.zeros((4, count, 1))
        log_weights[0, -1] = 12.0  # the chain has had no time to stick there
        return rng.normal(size=(4, count)), Stats(
            np.ones((4, count)), log_weights[..., 0], 2 * log_weights[..., 0]
        )

    found = (
        Sampled(run, lambda x: {"x": x}, Sampling(draws=1000), Attempt("", 1.0), [])
        .until_converged(1)
        .convergence
    )
    assert found.ess.min() > 1000 and not found.converged and "proposals' weights" in str(found)


@pytest.mark.parametrize(
    ("fit", "kernels"),
    [
        (lambda: bh.regress("foodexp ~ income", bh.datasets.engel()), ["independent jumps", "exact draws"]),
        (lambda: bh.regress("foodexp ~ income", bh.datasets.engel(), errors="normal"), ["independent jumps"]),
        (lambda: bh.white_noise(n=100, coefficients=[1.0, 0.0]), ["exact draws"]),
    ],
)
def test_the_sampler_is_on_record(fit, kernels):
    fit = fit()
    record, stats = fit.sampler, fit.to_arviz(False)["sample_stats"]
    assert list(record["kernel"]) == kernels and (record["outcome"] == "kept").all()
    assert (record["draws"] == fit.posterior.sizes["draw"]).all() and fit.diagnostics()[
        "tail_ess"
    ].min() >= 400
    assert stats["acceptance_rate"].dims == ("chain", "draw")
    assert float(stats["acceptance_rate"].mean()) == pytest.approx(record["acceptance"].min())
