"""Stacks of data sets: against brute force, against single fits, and the same in NumPy and compiled."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from benchmarks.cases import Case
from bhsplines.batch import stacking
from bhsplines.regression.stacked import pending
from bhsplines.regression.stacked.pending import PendingFit
from bhsplines.samplers.blocks import stacked
from tests.test_blocks import sigma_error
from tests.test_exactness import LIMIT, ONE_BLOCK_ERRORS
from tests.test_white_noise import ORACLE

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
ERRORS = {name: error for name, error in ONE_BLOCK_ERRORS.items() if name != "student"}
ERRORS["sigma's block"] = lambda: sigma_error()[0]


@pytest.fixture
def in_a_stack(monkeypatch):
    """Have `regress` fit its data set as one lane of a stack."""
    regress_many = bh.regress_many
    monkeypatch.setattr("bhsplines.regression.stacked.members.MOST_VALUES", 200_000_000)  # for many draws

    def regress(formula, data, **options):
        fit = regress_many(formula, [data], **options)[0]
        assert isinstance(fit, PendingFit)
        return fit

    monkeypatch.setattr(bh, "regress", regress)


@pytest.fixture
def plans(monkeypatch):
    """The plan of each data set of each stack that is run."""
    seen, run = [], stacking.Stacker.run

    def noted(stacker, members, is_compiled):
        seen.extend(member.plan for member in members)
        return run(stacker, members, is_compiled)

    monkeypatch.setattr(stacking.Stacker, "run", noted)
    return seen


def worst_gap(a, b):
    """Between the means of two sets of (chain, draw, quantity) draws, in Monte Carlo errors."""
    variance = sum(x.var((0, 1)) / bh.samplers.diagnose(x)[0] for x in (a, b))
    return np.max(np.abs(a.mean((0, 1)) - b.mean((0, 1))) / np.sqrt(variance + 1e-20), initial=0.0)


def assert_same_law(a, b):
    centre = np.concatenate([a, b], axis=1).mean((0, 1))
    assert worst_gap(a, b) < 4.5 and worst_gap(np.abs(a - centre), np.abs(b - centre)) < 4.5


@pytest.mark.parametrize("model", ERRORS)
def test_the_exact_posterior(in_a_stack, model):
    assert ERRORS[model]() < LIMIT


@pytest.mark.filterwarnings("ignore::bhsplines.ConvergenceWarning")
@pytest.mark.parametrize("fault", ["no proposal ratio", "no defensive density", "every proposal accepted"])
def test_a_wrong_kernel_is_caught(in_a_stack, monkeypatch, fault):
    stretch = stacked.stretch
    if fault == "no proposal ratio":
        monkeypatch.setattr(stacked, "global_logpdf", lambda *given: 0.0)
    elif fault == "no defensive density":
        monkeypatch.setattr(stacked, "stretch", lambda u, *rest: (stretch(0 * u, *rest)[0], 0.0))
    else:
        monkeypatch.setattr(stacked, "compiled", lambda _, w, __: np.indices(w.shape)[1])
    monkeypatch.setattr("bhsplines.regression.stacked.verdicts.tries_for", lambda moving: 1)
    assert ERRORS["two terms"]() > LIMIT


def awkward(seed=0, n=240):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.lognormal(size=n), "w": rng.uniform(0.3, 3, n)})
    data["g"], data["h"] = rng.choice(list("ab"), n), rng.choice(list("pqrst"), n)
    data["when"], data["k"] = 1.7e9 + 1e4 * data.x, rng.integers(0, 5, n)
    noise = np.exp(data.x + 0.4 * (data.g == "b")) * (rng.gamma(3, size=n) - 3) / 2
    data["y"] = 1e3 + 2 * data.x + np.sin(6 * data.x) * 2 + noise
    return data.assign(
        count=np.maximum(data.y - 1e3, 0).round(), event=1 * (rng.random(n) < 0.1 + 0.2 * data.x)
    )


MODELS = {
    "default": ("y ~ x + z + g + h", {}),
    "constant": ("y ~ when + g", {"sigma": "1"}),
    "heaps": ("count ~ x", {"sigma": "s(x) + g"}),
    "binary": ("event ~ x", {}),
    "few values": ("y ~ x", {"sigma": "s(k) + shrink(h)"}),
    "weights": ("y ~ 0 + g + x", {"sigma": "z", "weights": "w", "beta_prior": bh.Normal(2, 900)}),
    "smooth mean": ("y ~ s(x, by=g) + z", {"sigma": "s(x, period=1)"}),
    "normal": ("y ~ s(x) + g", {"sigma": "s(x) + shrink(h)", "errors": "normal", "weights": "w"}),
    "series": ("y ~ s(x)", {"sigma": "1", "mean_prior": bh.TruncatedSeries(scale=bh.InverseGamma(2, 9))}),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_stacked_fit_agrees_with_a_single_one(model):
    (formula, options), data = MODELS[model], awkward()
    fit, alone = (
        bh.regress_many(formula, [awkward(1), data], **options)[1],
        bh.regress(formula, data, **options),
    )
    assert isinstance(fit, PendingFit) and fit.converged
    tables = fit.summary(0.9), fit.sigma_summary(0.9)
    assert_same_law(
        *(np.concatenate([f.mean(data[:8]), np.log(f.sigma(data[:8]))], axis=2) for f in (fit, alone))
    )
    assert_same_law(fit.draws.mean.linear, alone.draws.mean.linear)
    assert type(fit) is type(alone) and fit.converged and fit.design == alone.design
    assert sorted(fit.convergence.names) == sorted(alone.convergence.names)
    assert set(fit.convergence.stats) == set(alone.convergence.stats)
    if fit.left_out is not None:  # the pilot is the same code, and has no random numbers
        assert fit.left_out.power == pytest.approx(alone.left_out.power, rel=0.01)
        np.testing.assert_allclose(fit.left_out.leverage, alone.left_out.leverage, atol=0.01)
        assert fit.draws.law.describe()[:12] == alone.draws.law.describe()[:12]
    for before, after in zip(tables, (fit.summary(0.9), fit.sigma_summary(0.9)), strict=True):
        pd.testing.assert_frame_equal(before, after, rtol=1e-4)
    for curve in fit.curves:  # each diagnosis stands under its own name
        expected = bh.samplers.diagnose(curve.scale[..., None])[0][0]
        assert fit.diagnostics().loc[f"scale of {curve.label}", "ess"] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["heaps", "normal"])
def test_compiled_stacks_give_numpys_draws(model):
    (formula, options), frames = MODELS[model], [awkward(seed, 200 + seed) for seed in range(3)]
    options = options | {"draws": 60, "target_ess": 1, "chains": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bhsplines.regression.stacked.verdicts.tries_for", lambda moving: 1)
        patch.setattr("bhsplines.batch.many.warn", lambda *given: None)
        host, compiled = (bh.regress_many(formula, frames, batch_size=size, **options) for size in (None, 4))
    for a, b in zip(host, compiled, strict=True):
        np.testing.assert_allclose(a.sigma(frames[0][:5]), b.sigma(frames[0][:5]), rtol=1e-5)
        np.testing.assert_allclose(a.posterior.beta, b.posterior.beta, rtol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_draws_do_not_depend_on_the_rest_of_the_batch_by_one_bit(model, monkeypatch):
    """A resumed run promises the very files of an unbroken one."""
    monkeypatch.setattr(stacking, "cores", lambda: 1)  # so that they share one stack
    (formula, options), own = MODELS[model], awkward(3)
    others = {
        i: own.assign(y=own.y.round(i) + own.x * (i > 0), count=own["count"] + i * own.x) for i in range(3)
    }
    others["bad"] = own.assign(y=np.nan, count=np.nan, event=np.nan)
    alone, among = (bh.regress_many(formula, rest | {"own": own}, **options) for rest in ({}, others))
    assert set(among.failures) == {"bad"}
    pd.testing.assert_frame_equal(alone["own"].summary(), among["own"].summary(), check_exact=True)
    np.testing.assert_array_equal(alone["own"].sigma(own[:5]), among["own"].sigma(own[:5]))
    assert alone["own"].diagnostics().equals(among["own"].diagnostics())


def test_a_summary_builds_no_fit_and_draws_that_were_let_go_come_back(monkeypatch, tmp_path):
    frames = [Case("", 200).data(seed) for seed in range(5)]
    kept = bh.regress_many("y ~ x1", frames)
    monkeypatch.setattr(stacking, "KEPT_BYTES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(pending, "whole_fit", None)
        fits = bh.regress_many("y ~ x1", frames)
        table = fits.summary(0.5)
        assert all(fit.converged and isinstance(fit, bh.RegressionFit) for fit in fits)
    original = frames[0].copy()
    frames[0].iloc[:, :] = 0.0  # a fit has its own copy of the rows
    pd.testing.assert_frame_equal(fits[0].data, original[["y", "x1"]])
    fits[1].save(tmp_path / "fit.nc")
    whole = fits[0], bh.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fits[2])), copy.deepcopy(fits[3])
    for i, fit in enumerate(whole):
        assert type(fit) is bh.RegressionFit and str(fit) == str(kept[i])
        pd.testing.assert_frame_equal(fit.summary(0.5), table.loc[i], rtol=1e-4)


def test_those_that_need_more_regroup_and_those_that_are_unusual_go_alone(plans):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 500)
    plain = pd.DataFrame({"x": x, "y": x + rng.standard_normal(500)})
    wild = plain.assign(y=np.where(np.arange(500) == 7, 9999.0, plain.y))
    frames = {"plain": plain, "cycle": plain.assign(y=plain.y + 3 * np.sin(130 * x)), "wild": wild}
    fits = bh.regress_many("y ~ s(x)", frames, sigma="1")
    assert [isinstance(fit, PendingFit) for fit in fits.values()] == [True, True, False]
    assert [fits[name].curves[0].caps[0] > 32 for name in ("plain", "cycle")] == [False, True]
    assert fits["wild"].left_out.is_wild.nonzero()[0].tolist() == [7]

    plans.clear()
    fit = bh.regress_many("y ~ x", [plain[::25]], sigma="s(x)", errors="normal")[0]
    assert fit.converged and plans[0].tries < plans[-1].tries


def test_data_sets_that_are_read_together_are_read_as_if_alone():
    table = pd.concat([awkward(seed, 120).assign(group=seed) for seed in range(6)], ignore_index=True)
    table.loc[5, "x"], table.loc[130, "z"] = np.nan, -1.0
    table = table[(table.group != 2) | (table.h != "p")]
    for formula, options in (("y ~ x + log(z) + h", {}), ("y ~ center(x) + poly(w, 2)", {"sigma": "g"})):
        options = options | {"missing": "drop", "draws": 300, "target_ess": 10}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("bhsplines.batch.many.warn", lambda *given: None)
            together = bh.regress_many(formula, table, by="group", **options)
            patch.setattr("bhsplines.batch.reading.prepared", lambda request: None)
            apart = bh.regress_many(formula, table, by="group", **options)
        pd.testing.assert_frame_equal(together.summary(), apart.summary(), rtol=1e-4)
        assert str(together.failures) == str(apart.failures) and ("log(z)" in formula) == (
            1 in apart.failures
        )
        assert together[0].notes[0] == "1 rows with missing values were dropped."


def test_the_exact_posterior_of_a_stacked_signal(plans):
    y, exact = (
        pd.read_csv(ORACLE.with_suffix(".csv"))["y"],
        json.loads(ORACLE.with_suffix(".json").read_text()),
    )
    prior = bh.TruncatedSeries("fourier", 1.0, bh.InverseGamma(2, 1), bh.Geometric(0.1, max_level=64))
    fit = bh.white_noise_many([y], n=500, prior=prior, draws=10_000)[0]
    assert (
        len(plans) == 1 and np.abs(fit.levels()["signal"] - exact["level_probabilities"]).sum() / 2 <= 0.025
    )
    found = np.concatenate([fit.curve.coefficients[..., :12], 2 * np.log(fit.curve.scale)[..., None]], axis=2)
    mean, sd = ([*exact[f"coefficient_{name}"], exact[f"log_s2_{name}"]] for name in ("mean", "sd"))
    assert np.max(np.abs(found.mean((0, 1)) - mean) / sd) < 5 / np.sqrt(40_000)
    np.testing.assert_allclose(found.std((0, 1)), sd, rtol=0.04)


def path(seed, steps=600):
    rng, x = np.random.default_rng(seed), np.zeros(steps)
    for i in range(1, steps):
        x[i] = 0.99 * x[i - 1] + 0.1 * rng.standard_normal()
    return 40 + 7 * x, 0.01 * np.arange(steps)


@pytest.mark.parametrize("diffusion", [7.0, "constant", None])
def test_a_stacked_drift_agrees_with_a_single_one(plans, diffusion):
    fit, alone = (
        bh.drift_many([path(0), path(1)], diffusion=diffusion)[1],
        bh.drift(*path(1), diffusion=diffusion),
    )
    x = np.quantile(path(1)[0], [0.1, 0.5, 0.9])
    assert len(plans) >= 2 and fit.converged and fit.substeps == alone.substeps == 1
    assert sorted(fit.convergence.names) == sorted(alone.convergence.names)
    assert_same_law(
        *(
            np.concatenate([f.function(x), f.diffusion(x), np.log(f.curve.scale)[..., None]], axis=2)
            for f in (fit, alone)
        )
    )


def test_compiled_series_give_numpys_draws_and_a_cap_grows_in_both():
    t, rng = (np.arange(256) + 0.5) / 256, np.random.default_rng(0)
    sets = [{"coefficients": rng.normal(size=9)}]
    sets += [
        {"path": np.append(0, ((t > cut) / 256 + rng.normal(size=256) / 16e3).cumsum())} for cut in (1 / 3, 2)
    ]
    options = {"n": 1e6, "prior": bh.TruncatedSeries("haar"), "draws": 300, "target_ess": 100}
    host, compiled = (bh.white_noise_many(sets, batch_size=size, **options) for size in (None, 2))
    assert [fit.curve.caps[0] for fit in host] == [9, 256, 128]
    for a, b in zip(host, compiled, strict=True):
        np.testing.assert_allclose(a.curve.coefficients, b.curve.coefficients, atol=1e-7)


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_degenerate_data_sets_fail_alone_with_a_single_fits_message(errors):
    good = awkward()[["x", "y"]]
    bad = [good[:0], good[:2], good.assign(y=good.y * 1e-200), good.assign(y=2 * good.x), good.assign(x=1.0)]
    fits = bh.regress_many("y ~ x", [good, *bad, good], errors=errors)
    assert isinstance(fits[0], PendingFit) and isinstance(fits[-1], PendingFit)
    for data, failed in zip(bad, fits[1:], strict=False):
        with pytest.raises(bh.InputError) as caught:
            bh.regress("y ~ x", data, errors=errors)
        assert str(failed.error) == str(caught.value)


def test_a_smooth_mean_is_centred_on_all_its_rows():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=4000)
    data = pd.DataFrame({"x": x, "y": 5 * np.sqrt(x) + x + 0.02 * rng.standard_normal(4000)})
    options = {"sigma": "1"}
    for fit in (
        bh.regress("y ~ s(x, max_level=32)", data, **options),
        bh.regress_many("y ~ s(x, max_level=32)", [data], **options)[0],
    ):
        intercept = fit.posterior.beta.values[..., 0]
        assert np.abs(intercept - fit.mean().mean(2)).max() < 0.1 * intercept.std()
