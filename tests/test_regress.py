"""`regress` as users call it: defaults, seeds, units, awkward data and refusals."""

import gc
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

import bhsplines as bh
from bhsplines.regression.ties import Ties
from bhsplines.runtime.programs import compilations
from bhsplines.samplers import chains
from bhsplines.samplers.convergence import Convergence

ENGEL = bh.datasets.engel()
NEW = pd.DataFrame({"income": [400.0, 1000.0, 2500.0]})


def engel(data=ENGEL, **options):
    return bh.regress("foodexp ~ income", data, **{"sigma": "s(income)"} | options)


def simple(x, y, **options):
    """A fit with the Engel model's structure, so that nothing more is compiled."""
    fit = bh.regress("y ~ x", {"x": x, "y": y}, sigma="s(x)", **options)
    assert fit.converged
    return fit


def test_engel_converges_with_the_documented_shapes(engel_fit):
    posterior, summary = engel_fit.posterior, engel_fit.summary()
    assert engel_fit.converged and engel_fit.diagnostics().ess.min() >= 1000
    assert {"level of s(income)", "scale of s(income)", "beta[income]"} <= set(engel_fit.diagnostics().index)
    assert posterior.beta.dims == ("chain", "draw", "coefficient") and posterior.beta.dtype == np.float64
    assert posterior.level.dims == posterior.scale.dims == ("chain", "draw", "term")
    assert list(summary.columns) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert engel_fit.levels()["s(income)"].sum() == pytest.approx(1)
    # Weighted least squares with the fitted sigma is the efficient estimator that the fit should match.
    weight = np.mean(engel_fit.sigma() ** -2.0, axis=(0, 1))
    slope, intercept = np.polyfit(ENGEL.income, ENGEL.foodexp, 1, w=np.sqrt(weight))
    assert np.all(np.abs(summary["mean"] - [intercept, slope]) < 0.15 * summary["sd"])


def test_sigma_left_out_smooths_the_means_covariate(engel_fit):
    np.testing.assert_array_equal(engel(sigma=None).posterior.beta, engel_fit.posterior.beta)


def test_a_constant_sigma_gives_the_classical_posterior():
    summary = engel(sigma="1", errors="normal", draws=4000).summary()
    estimate, covariance = np.polyfit(ENGEL.income, ENGEL.foodexp, 1, cov=True)
    sd = np.sqrt(np.diag(covariance) * 233 / 231)[::-1]  # of a t law with n - 2 degrees of freedom
    assert np.all(np.abs(summary["mean"] - estimate[::-1]) < 4 * sd / np.sqrt(summary["ess"]))
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.03)


def test_linear_and_categorical_terms_of_sigma():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"year": rng.uniform(1990, 2020, 2000), "g": rng.choice(["a", "b", "c"], 2000)})
    sigma = 5 * np.exp(0.03 * (data.year - 2000) + data.g.map({"a": 0, "b": 1.0, "c": -0.5}))
    data["y"] = 2 * data.year + (data.g == "b") + sigma * rng.standard_normal(2000)
    fit = bh.regress("y ~ year * g", data, sigma="year + g")
    gamma = fit.sigma_summary()
    assert fit.converged and np.all(np.abs(gamma["mean"] - [0.03, 1.0, -0.5]) < 3.5 * gamma["sd"])
    np.testing.assert_allclose(np.median(fit.sigma(data[:20]), axis=(0, 1)), sigma[:20], rtol=0.12)


def test_the_seed_alone_fixes_the_draws(engel_fit, monkeypatch):
    monkeypatch.setattr(chains, "BLOCK_SECONDS", 0.002)  # cut into other blocks
    np.testing.assert_array_equal(engel().posterior.beta, engel_fit.posterior.beta)
    other = engel(seed=1).posterior.beta.values
    assert not np.isin(other, engel_fit.posterior.beta).any() and not np.isin(other[0], other[1]).any()


def test_threads_fit_at_once_and_leave_data_and_jax_alone(engel_fit):
    before, data = dict(jax.config.values), ENGEL.copy()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: engel(data), range(4)))
    for fit in fits:
        np.testing.assert_array_equal(fit.posterior.beta, engel_fit.posterior.beta)
    assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == np.float32
    pd.testing.assert_frame_equal(data, ENGEL)


@pytest.mark.parametrize(
    ("y_unit", "x_unit", "x_origin"), [(1e-9, 1, 0), (1e12, 1e-6, 0), (1, 60, 1.7e9), (-3, 0.01, 2000)]
)
def test_results_do_not_depend_on_units_or_row_order(engel_fit, y_unit, x_unit, x_origin):
    def convert(frame):
        return frame.assign(income=x_origin + x_unit * frame.income)

    fit = engel(convert(ENGEL.assign(foodexp=ENGEL.foodexp * y_unit)).sample(frac=1, random_state=1))
    for ours, theirs in (
        (fit.mean(convert(NEW)) / y_unit, engel_fit.mean(NEW)),
        (fit.sigma(convert(NEW)) / abs(y_unit), engel_fit.sigma(NEW)),
    ):
        # A change of sign mirrors the chain, so only then do the draws differ by more than rounding.
        tolerance = 1e-4 if y_unit > 0 else 0.2
        assert np.all(np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < tolerance * theirs.std((0, 1)))


@pytest.mark.parametrize("seed", range(4))
def test_random_units_row_order_and_a_saved_copy_change_nothing(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x = rng.gamma(3, size=int(rng.integers(60, 250)))
    y = rng.normal() * x + np.exp(rng.normal() * np.sin(x)) * rng.standard_normal(len(x))
    (x_unit, y_unit), order = 10.0 ** rng.uniform(-12, 12, 2), rng.permutation(len(x))
    moved = x_unit * (x + rng.uniform(-1e4, 1e4))
    simple(moved[order], y_unit * y[order]).save(tmp_path / "fit.nc")
    expected, found = simple(x, y).predict(), bh.load(tmp_path / "fit.nc").predict({"x": moved}) / y_unit
    assert np.max(np.abs(found - expected).to_numpy() / expected[["sigma"]].to_numpy()) < 0.01


def test_100_fits_of_different_sizes_share_their_programs_and_keep_no_memory(engel_fit):
    before, sizes = compilations(), range(37, 236, 2)
    for n in sizes[:80]:
        assert engel(ENGEL[-n:]).converged
    tracemalloc.start()
    assert all(engel(ENGEL[-n:]).converged for n in sizes[80:])
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert compilations() - before <= 4 and kept < 3e6  # each fit holds about 1 MB


def test_a_covariate_with_no_effect_mixes_at_once_in_many_rows():
    x, y = np.random.default_rng(0).standard_normal((2, 200_000))
    fit = bh.regress("y ~ 1", {"x": x, "y": y}, sigma="s(x)", draws=500)
    assert fit.converged and fit.convergence.ess.min() > 1400 and "flat (" in str(fit)


def test_a_lone_chain_that_never_moved_has_not_converged():
    assert not Convergence.of({"beta": np.ones((1, 2000)), "level": np.ones((1, 2000))}, 1000).converged


def test_a_short_run_says_that_it_has_not_converged():
    with pytest.warns(bh.ConvergenceWarning, match="ESS is .* short of 1,000") as caught:
        fit = engel(draws=50)
    assert not fit.converged and "NOT CONVERGED" in str(fit) and fit.posterior.sizes["draw"] == 50
    assert caught[0].filename == __file__


def test_sampling_goes_on_until_the_target_is_met():
    fit = engel(target_ess=5000, chains=2)
    assert fit.converged and fit.diagnostics().ess.min() >= 5000 and fit.posterior.sizes["chain"] == 2


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), (False, False), ("auto", False)])
def test_the_progress_bar(capsys, progress, is_shown):
    engel(progress=progress)
    shown = capsys.readouterr().err
    assert ("sampling" in shown) == is_shown and "%" not in shown  # a share of a growing total would fall


def test_a_default_cap_grows_until_it_does_not_bind():
    rng = np.random.default_rng(0)
    x = rng.random(6000)
    fit = simple(x, x + np.exp(np.sin(90 * x)) * rng.standard_normal(6000))
    grid = np.linspace(0.01, 0.99, 200)
    assert fit.curves[0].caps[0] > 32 and not fit.notes
    assert np.std(np.log(fit.sigma({"x": grid})).mean((0, 1)) - np.sin(90 * grid)) < 0.12


def test_sigma_does_not_collapse_on_a_row_that_the_mean_can_fit():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(80), 1e4)
    sigma = np.median(simple(x, 2 * x + rng.standard_normal(81)).sigma({"x": [0.1, 0.9, 1e4]}), axis=(0, 1))
    np.testing.assert_allclose(sigma, 1, rtol=0.4)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
@pytest.mark.parametrize("errors", ["robust", "normal"])
@pytest.mark.parametrize(("rows", "value"), [([0], 1e9), ([0, 1, 2], 1e7)])
def test_wild_covariate_values_do_not_capture_the_mean(engel_fit, rows, value, errors):
    fit = engel(ENGEL.assign(income=ENGEL.income.mask(ENGEL.index.isin(rows), value)), errors=errors)
    gap = (fit.summary()["mean"] - engel_fit.summary()["mean"]) / engel_fit.summary()["sd"]
    assert fit.converged and gap.abs().max() < 1


@pytest.mark.parametrize("rounded", [True, False])
def test_sigma_does_not_collapse_on_tied_responses(rounded):
    rng = np.random.default_rng(0)
    x = rng.random(250)
    y = np.where((x > 0.5) & (rng.random(250) < 0.7), rng.gamma(2, 5, 250), 0.0)
    fit = simple(x, y.round() if rounded else y)
    assert fit.sigma().min() > 0.03 * y.std() and np.isfinite(fit.log_predictive()).all()


def test_the_floor_is_negligible_without_ties():
    y = np.random.default_rng(0).standard_normal(500)
    assert Ties.of(y).floor < 1e-6 and Ties.of(y.round(3)).floor < 0.005


def test_sigma_may_span_orders_of_magnitude():
    rng = np.random.default_rng(0)
    x, grid = rng.random(250), np.array([0.1, 0.5, 0.9])
    fit = simple(x, 1 + x + 1e4**x * rng.standard_normal(250))
    np.testing.assert_allclose(np.median(fit.sigma({"x": grid}), axis=(0, 1)), 1e4**grid, rtol=0.35)


def test_a_smooth_of_three_distinct_values():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, 240)
    fit = simple(x, x + np.array([1.0, 3.0, 0.5])[x] * rng.standard_normal(240))
    np.testing.assert_allclose(np.median(fit.sigma({"x": [0, 1, 2]}), axis=(0, 1)), [1, 3, 0.5], rtol=0.25)


def test_periodic_and_by_terms_with_their_own_priors():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"hour": rng.uniform(0, 72, 1000), "g": rng.choice(["a", "b"], 1000), "x": rng.random(1000)}
    )
    mean = np.where(data.g == "a", np.sin(6 * data.x), 3 * data.x**2)
    data["y"] = mean + 0.3 * np.exp(0.7 * np.cos(2 * np.pi * data.hour / 24)) * rng.standard_normal(1000)
    prior = {"s(hour)": bh.AdaptiveSpline(levels=bh.Fixed(6))}
    fit = bh.regress("y ~ s(x, by=g, max_level=12)", data, sigma="s(hour, period=24)", prior=prior)
    sigma = fit.sigma({"hour": [0.0, 240.0, 12.0]})
    assert fit.converged and fit.levels()["s(hour)"][6] == 1
    np.testing.assert_allclose(sigma[..., 0], sigma[..., 1])
    np.testing.assert_allclose(np.median(sigma, axis=(0, 1)), 0.3 * np.exp([0.7, 0.7, -0.7]), rtol=0.15)
    assert np.std(fit.mean().mean((0, 1)) - mean) < 0.06


@pytest.mark.parametrize("errors", ["robust", "normal"])
def test_float32_matches_float64(errors):
    single = engel(precision="float32", errors=errors, draws=4000)
    assert single.to_arviz(False)["sample_stats"].data_vars and "float32" not in str(single.sampler)
    draws = [
        np.concatenate([f.posterior.beta, np.log(f.sigma(NEW)), f.posterior.level], 2)
        for f in (single, engel(errors=errors, draws=4000, seed=1))
    ]
    error = np.sqrt(sum(x.var((0, 1)) / bh.samplers.diagnose(x)[0] for x in draws))
    assert np.all(np.abs(draws[0].mean((0, 1)) - draws[1].mean((0, 1))) < 4 * error)


@pytest.mark.parametrize(
    ("errors", "module"),
    [
        ("robust", "samplers.blocks.schedule"),
        ("normal", "samplers.blocks.schedule"),
        ("normal", "regression.joint"),
    ],
)
def test_float32_is_dropped_where_it_does_not_match(monkeypatch, request, errors, module):
    if module == "regression.joint":
        request.getfixturevalue("whitened")
    monkeypatch.setattr(f"bhsplines.{module}.TOLERANCE", 1e-9)
    single = engel(precision="float32", errors=errors)
    assert single.sampler["outcome"][0] == "float32 was not precise enough"
    np.testing.assert_array_equal(single.posterior.beta, engel(errors=errors).posterior.beta)


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_small_tables_give_a_finite_fit_or_an_input_error(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([4, 6, 12, 40]))
    columns = [
        rng.standard_cauchy(n),
        rng.integers(0, 3, n),
        rng.random(n) < 0.2,
        np.exp(8 * rng.random(n)),
        np.arange(n),
    ]
    x, y = (columns[i] * 10.0 ** rng.integers(-30, 30) for i in rng.choice(5, 2, replace=False))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.ConvergenceWarning)
        try:
            fit = bh.regress("y ~ x", {"x": x, "y": y}, sigma="s(x)", draws=200)
        except bh.InputError as error:
            assert any(cause in str(error) for cause in ("'x'", "'y'", "fit", "Too few rows"))
            return
    assert np.isfinite(fit.predict().to_numpy()).all() and np.isfinite(fit.summary().to_numpy()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be"),
        ({"draws": 10**9}, "more than the limit"),
        ({"seed": -1}, "seed"),
        ({"errors": "cauchy"}, "'robust', 'normal', 'student'"),
        ({"sigma": "shrink(log(income))"}, r"write shrink\(column\)"),
        ({"sigma": "shrink(income):foodexp"}, "interaction"),
        ({"device": "tpu"}, "'cpu', 'gpu'"),
        ({"precision": "float16"}, "precision"),
        ({"prior": bh.Normal(0, 1)}, "must be a prior such as"),
        ({"prior": {"s(age)": bh.LogSpline()}}, r"s\(income\)"),
        ({"prior": bh.LogSpline(), "sigma": "1"}, "has none"),
        ({"prior": bh.LogSpline(average=50.0), "sigma": "s(income) + log(income)"}, "Leave `average` out"),
        ({"prior": bh.LogSpline(levels=bh.Fixed(8)), "sigma": "s(income, max_level=3)"}, "fixed level"),
        ({"data": ENGEL.assign(income=ENGEL.income.mask(ENGEL.index == 4, 1e13))}, "Row 5 of the data"),
        ({"beta_prior": bh.Gamma(1, 1)}, "beta_prior"),
        ({"bounds": {"income": (0, 1000)}}, "'income': 8. rows are not in"),
        ({"bounds": {"incme": (0, 1)}}, "'incme'"),
        ({"bounds": {"income": (5, 5)}}, "upper end"),
        ({"sigma": "s(income, max_level=1000)"}, "Lower `max_level`"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, message):
    with pytest.raises(bh.InputError, match=message):
        engel(**options)


@pytest.mark.parametrize("sigma", ["1", "income"])
def test_student_errors_need_no_smooth_term(sigma):
    fit = bh.regress("foodexp ~ income", bh.datasets.engel(), sigma=sigma, errors="student")
    assert fit.converged and fit.summary().loc["income", "mean"] == pytest.approx(0.56, abs=0.06)
