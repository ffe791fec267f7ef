import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bhsplines as bh
from bhsplines.likelihoods.laws import NormalLaw, StudentLaw
from bhsplines.regression import chunks, mixture
from tests.conjugate_fits import conjugate_fit
from tests.made_up_fits import made_up_fit, table

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module", params=["normal", "student"])
def rich(request):
    """Every kind of term, with weights."""
    return made_up_fit(
        "y ~ a + g + s(b, by=g)",
        table(),
        sigma="te(a, c) + s(b, by=a) + flag",
        weights="w",
        student=request.param == "student",
    )


def laws(fit, new):
    """Each draw's law of each row, (draw, row), from the padded bases and SciPy."""
    arrays = fit.design.apply(new, parts=("weights", "mean", "sigma"))

    def total(predictor, data):
        values = predictor.linear @ data.linear.T
        for curve, (x, by) in zip(predictor.curves, data.smooths, strict=True):
            features = curve.basis.features(curve.to_unit_cube(x))
            for i in np.ndindex(curve.level.shape):
                term = curve.basis.evaluate(curve.coefficients[i], features, curve.axis_levels[i])
                values[i] += term * (1 if by is None else by)
        return values.reshape(-1, len(new))

    mean, sigma = total(fit.draws.mean, arrays.mean), fit.draws.to_sigma(total(fit.draws.eta, arrays.sigma))
    scale = sigma / (1 if arrays.weights is None else np.sqrt(arrays.weights))
    df = fit.draws.law.variables().get("df")
    return mean, sigma, stats.norm(mean, scale) if df is None else stats.t(df.reshape(-1, 1), mean, scale)


def test_predict_matches_brute_force(rich):
    new = table().iloc[::-7]
    mean, sigma, law = laws(rich, new)
    got = rich.predict(new, prob=0.8)
    assert list(got) == "mean mean_lower mean_upper sigma sigma_lower sigma_upper lower upper".split()  # noqa: SIM905
    assert got.index.equals(new.index) and got.attrs["outside"] == 0
    expected = [
        mean.mean(0),
        *np.quantile(mean, [0.1, 0.9], axis=0),
        *np.quantile(sigma, [0.5, 0.1, 0.9], axis=0),
    ]
    np.testing.assert_allclose(got.iloc[:, :6].T, expected, rtol=1e-11)
    np.testing.assert_allclose(law.cdf(got["lower"]).mean(0), 0.1, atol=1e-6)
    np.testing.assert_allclose(law.cdf(got["upper"]).mean(0), 0.9, atol=1e-6)
    np.testing.assert_allclose(rich.mean(new), mean.reshape(2, 40, -1), rtol=1e-11)
    np.testing.assert_allclose(rich.sigma(new), sigma.reshape(2, 40, -1), rtol=1e-11)


def test_densities_match_scipy(rich):
    _, _, law = laws(rich, table())
    pointwise = law.logpdf(table().y)
    np.testing.assert_allclose(rich.log_likelihood(), pointwise.reshape(2, 40, -1), atol=1e-10)
    np.testing.assert_allclose(rich.log_predictive(), special.logsumexp(pointwise, 0, 1 / 80), atol=1e-10)
    density = rich.density(table(), [1.0, 4.5])
    np.testing.assert_allclose(density[4.5], law.pdf(4.5).mean(0), rtol=1e-9)


def test_a_far_outlier_has_a_finite_log_density(engel_fit):
    assert -np.inf < engel_fit.log_predictive({"income": [500], "foodexp": [1e6]})[0] < -1e6


@pytest.mark.parametrize("df", [None, 0.7, 3.0, 200.0])
@pytest.mark.parametrize("spread", [0.0, 0.02, 0.5, 300.0])
def test_quantiles_of_hard_mixtures(df, spread):
    rng = np.random.default_rng(0)
    location = 1e6 + spread * rng.exponential(size=(3, 200))
    scale = np.exp(min(spread, 1.5) * rng.normal(size=(3, 200)))
    law = NormalLaw() if df is None else StudentLaw(df * np.exp(0.2 * rng.normal(size=200)))
    probs = [1e-6, 0.0213, 0.3013, 0.5013, 0.9013, 1 - 1e-6]
    got = mixture.quantiles([mixture.Quantile(p, law) for p in probs], law, location, scale) - 1e6
    for row, column in np.ndindex(got.shape):
        offset, p = location[row] - 1e6, probs[column]

        def excess(q, offset=offset, p=p, row=row):
            z = (q - offset) / scale[row]
            return law.cdf(z if p < 0.5 else -z).mean() - min(p, 1 - p)

        exact = optimize.brentq(excess, -1e30, 1e30, maxiter=500)
        assert got[row, column] == pytest.approx(exact, rel=2e-5, abs=2e-5)


def test_intervals_match_the_conjugate_answer():
    data = table(12)
    fit = conjugate_fit("y ~ a", data, draws=20_000)
    x, at = np.c_[np.ones(12), data.a], np.array([1.0, 6.0])
    estimate, (squares,), *_ = np.linalg.lstsq(x, data.y)
    exact = stats.t(10, at @ estimate, np.sqrt(squares / 10 * (1 + at @ np.linalg.solve(x.T @ x, at))))
    got = fit.quantiles({"a": [6.0]}, [0.025, 0.5, 0.9]).iloc[0]
    np.testing.assert_allclose(exact.cdf(got), got.index, atol=4 * 0.5 / np.sqrt(40_000))


def test_simulations_follow_the_mixture_and_the_seed(rich):
    new = table().head(3)
    simulated = rich.simulate(new, size=4000, seed=1)
    assert simulated.shape == (4000, 3)
    for prob, limit in rich.quantiles(new, [0.05, 0.5, 0.99]).items():
        share = (simulated < limit.to_numpy()).mean(0)
        np.testing.assert_allclose(share, prob, atol=4 * np.sqrt(prob * (1 - prob) / 4000))
    assert np.array_equal(simulated, rich.simulate(new, size=4000, seed=1))
    assert not np.array_equal(simulated, rich.simulate(new, size=4000, seed=2))


def test_the_rows_of_a_replicate_share_a_draw():
    fit = conjugate_fit("y ~ a", table(12))
    simulated = fit.simulate({"a": [50.0, 50.0]}, size=300)  # so far out that the slope's error dominates
    assert 0.9 < np.corrcoef(simulated.T)[0, 1] < 1


def test_a_row_does_not_depend_on_the_others(rich, monkeypatch):
    whole = rich.predict()
    pd.testing.assert_frame_equal(whole, rich.predict(table()), check_exact=True)
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 80 * 17)
    monkeypatch.setattr(chunks, "BLOCK_CELLS", 80 * 5)
    np.testing.assert_allclose(rich.predict(), whole, atol=1e-5)
    np.testing.assert_allclose(rich.predict(table().iloc[[77]]), whole.iloc[[77]], atol=1e-5)


def test_memory_does_not_grow_with_rows_times_draws(engel_fit, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_THREADS", 2)
    new = {"income": np.linspace(400, 4000, 20_000)}  # all its draws would take 400 MB a side
    tracemalloc.start()
    engel_fit.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_too_many_draws_are_refused(engel_fit):
    with pytest.raises(bh.InputError, match=r"limit is 250,000,000.*predict"):
        engel_fit.sigma({"income": np.full(200_000, 500.0)})


def test_rows_beyond_the_range_keep_the_edge_value_and_are_reported(engel_fit):
    top = engel_fit.data["income"].max()
    with pytest.warns(bh.DataWarning, match="2 of 3 rows .* 'income'") as caught:
        got = engel_fit.predict({"income": [top, 2 * top, 1e3 * top]})
    assert caught[0].filename == __file__ and got.attrs["outside"] == 2
    np.testing.assert_allclose(got["sigma"], got["sigma"][0])
    assert got["mean"].is_monotonic_increasing and (got["upper"] > got["mean"]).all()


def test_without_the_weights_only_the_last_two_columns_are_missing(rich, tmp_path):
    table().drop(columns="w").to_csv(path := tmp_path / "new.csv", index=False)
    with pytest.warns(bh.DataWarning, match="need the weights"):
        got = rich.predict(path)
    np.testing.assert_allclose(got.iloc[:, :6], rich.predict().iloc[:, :6], rtol=1e-9)
    assert got[["lower", "upper"]].isna().all(axis=None)
    for bad in (-1.0, np.nan, "heavy", ["heavy", *["1.5"] * 119]):
        with pytest.raises(bh.InputError, match="'w'"):
            rich.predict(table().assign(w=bad))


def test_no_rows(rich):
    assert rich.predict(table().head(0)).shape == (0, 8)
    assert rich.sigma(table().head(0)).shape == (2, 40, 0)


def test_residuals_are_normal_scores(rich):
    mean, sigma, _ = laws(rich, table())
    z = (table().y - mean.mean(0)) / np.exp(np.log(sigma).mean(0)) * np.sqrt(table().w)
    if "df" in rich.posterior:
        z = np.sign(z) * stats.norm.isf(stats.t.sf(abs(z), np.median(rich.posterior.df)))
    np.testing.assert_allclose(rich.residuals(), z, rtol=1e-3)  # the floor bends the log link a little


def test_the_average_of_a_curve_is_interpolated_closely(engel_fit):
    curve, x = engel_fit.curves[0], np.linspace(300, 5000, 9000)[:, None]
    np.testing.assert_allclose(curve.average(x)[::90], curve(x[::90]).mean((0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(prob=95), "prob"),
        (lambda fit: fit.predict({"wage": [1]}), "income"),
        (lambda fit: fit.predict({"income": [500, np.nan]}), "missing"),
        (lambda fit: fit.log_predictive({"income": [500]}), "foodexp"),
        (lambda fit: fit.quantiles(None, [0.5, 1]), "probs"),
        (lambda fit: fit.quantiles(None, "median"), "probs"),
        (lambda fit: fit.density(None, [np.nan]), "y_grid"),
        (lambda fit: fit.simulate(size=0), "size"),
        (lambda fit: fit.simulate(size=10**8), "limit"),
    ],
)
def test_bad_input(engel_fit, call, message):
    with pytest.raises(bh.InputError, match=message):
        call(engel_fit)


@pytest.mark.parametrize("errors", ["robust", "student"])
def test_a_large_fit_is_summarised_as_its_draws_would_be(errors, tmp_path):
    rng, n = np.random.default_rng(0), chunks.ROWS_FOR_MOMENTS
    data = pd.DataFrame({"x": rng.random(n), "t": 1.7e9 + rng.random(n), "w": rng.uniform(1, 3, n)})
    data["g"] = np.where(np.arange(n) < 12, "rare", "common")  # whose posterior is too wide for moments
    sd = np.exp(np.abs(data.x - 0.4)) / np.sqrt(data.w)
    data["y"] = np.sin(5 * data.x) + sd * rng.standard_t(7, n)
    fit = bh.regress(
        "y ~ s(x) + t + g", data, sigma="s(x) + g", weights="w", errors=errors, draws=500, target_ess=400
    )
    exact = dataclasses.replace(fit, draws=dataclasses.replace(fit.draws, by_moments=False))
    new = data[:1500]
    found, expected = fit.predict(new), exact.predict(new)
    pd.testing.assert_frame_equal(found[:12], expected[:12], rtol=1e-6)
    pd.testing.assert_frame_equal(fit.predict(new[700:703]), found[700:703], rtol=1e-6)
    assert not found.equals(expected)
    np.testing.assert_allclose(
        found[["mean", "lower", "upper"]], expected[["mean", "lower", "upper"]], atol=1e-3
    )
    for side in ("mean", "sigma"):  # a 2.5% quantile of 1,500 effective draws has an error of 0.07 sds
        limits = [side, f"{side}_lower", f"{side}_upper"]
        gaps = (found[limits] - expected[limits]).div(np.ptp(expected[limits], axis=1) / 3.92, axis=0)
        assert np.abs(gaps).max(axis=None) < 0.3
    np.testing.assert_allclose(fit.quantiles(new), exact.quantiles(new), atol=1e-3)
    np.testing.assert_allclose(fit.log_predictive(new), exact.log_predictive(new), atol=0.01)
    assert fit.loo().elpd == pytest.approx(exact.loo().elpd, abs=1.0)
    assert fit.loo().p == pytest.approx(exact.loo().p, rel=0.05)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bh.load(tmp_path / "fit.nc").predict(new), found)
