"""Skew and tails that change with covariates, and the centiles and z-scores that follow."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bhsplines as bh
from bhsplines.cli import main
from bhsplines.likelihoods.laws import NormalLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")


def table(n, seed):
    """The errors are skew-normal, and turn from left-skewed to right-skewed along x."""
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(size=n), rng.choice(list("abcde"), n)
    law = stats.skewnorm(5 * np.cos(np.pi * x))
    return pd.DataFrame(
        {"x": x, "g": g, "y": x + (1 + x) * (law.rvs(random_state=rng) - law.mean()) / law.std()}
    )


@pytest.fixture(scope="module")
def fits():
    return [bh.regress("y ~ x", table(3000, 0), shape=shape) for shape in (None, "s(x) + shrink(g)")]


@pytest.mark.parametrize(("skew", "tails"), [(0.0, 0.0), (2.0, -3.0), (-1.0, 0.7)])
def test_the_law_is_johnsons_with_mean_zero_and_variance_one(skew, tails):
    law, z = ShapedLaw.of(NormalLaw(), np.array(skew), np.array(tails)), np.linspace(-1, 4, 9)
    plain = stats.johnsonsu(-law.epsilon / law.tau, 1 / law.tau)
    exact = stats.johnsonsu(*plain.args, -plain.mean() / plain.std(), 1 / plain.std())
    np.testing.assert_allclose(law.logpdf(z), exact.logpdf(z))
    np.testing.assert_allclose(law.quantile([0.01, 0.7]), exact.ppf([0.01, 0.7]))
    np.testing.assert_allclose(law.logpdf_slope(z), (law.logpdf(z + 1e-7) - law.logpdf(z)) / 1e-7, 1e-4, 1e-5)


def test_held_out_centiles_hold_their_shares_only_with_a_shape(fits):
    new = table(6000, 1)

    def worst(fit):
        below = pd.DataFrame(fit.cdf(new)[:, None] < (probs := np.array([0.03, 0.5, 0.97])))
        shares = below.groupby(np.floor(3 * new.x)).mean()
        return np.abs((shares - probs) / np.sqrt(probs * (1 - probs) * (1 / 2000 + 1 / 1000))).max(axis=None)

    assert worst(fits[1]) < 3 < worst(fits[0])
    gain = fits[1].log_predictive(new).mean() - fits[0].log_predictive(new).mean()
    assert gain > 0.03 and (fits[1].loo().elpd - fits[0].loo().elpd) / 3000 == pytest.approx(gain, abs=0.02)


def test_the_coefficients_stay_and_the_check_asks_for_it_once(fits):
    draws = [fit.posterior["beta"][:, :438] for fit in fits]
    np.testing.assert_array_equal(*draws)
    assert fits[1].converged and {"skew: s(x)", "tails: s(x)"} <= set(fits[1].levels())
    assert ['shape="s(x)"' in " ".join(fit.check().findings) for fit in fits] == [True, False]
    rng = np.random.default_rng(0)
    for errors in (rng.normal(size=3000), rng.gamma(2, size=3000) - 2, rng.standard_t(4, 3000)):
        one_shape = table(3000, 2).assign(y=lambda t, errors=errors: t.x + (1 + t.x) * errors)
        assert "shape=" not in " ".join(bh.regress("y ~ x", one_shape).check().findings)


@pytest.mark.parametrize("which", [0, 1])
def test_cdf_quantiles_z_scores_and_simulations_agree(fits, which):
    fit, new = fits[which], table(50, 3)
    for prob, values in fit.quantiles(new, [0.001, 0.5, 0.97]).items():
        np.testing.assert_allclose(
            stats.norm.ppf(fit.cdf(new.assign(y=values))), stats.norm.ppf(prob), atol=0.02
        )
    np.testing.assert_allclose(stats.norm.cdf(fit.residuals(new)), fit.cdf(new), atol=0.005)
    np.testing.assert_allclose(fit.residuals(fit.data), fit.residuals())
    shares = np.mean(fit.simulate(new, 4000) <= new.y.to_numpy(), axis=0)
    np.testing.assert_allclose(shares, fit.cdf(new), atol=4 * 0.5 / np.sqrt(4000))


def test_many_rows_are_summarised_with_their_own_laws():
    fit, new = bh.regress("y ~ x", table(20_000, 4), shape="s(x)"), table(20, 5)
    exact = np.log(np.exp(fit.log_likelihood(new)).mean((0, 1)))
    np.testing.assert_allclose(fit.log_predictive(new), exact, atol=2e-3)
    limits = fit.predict({"x": [0.02, 0.98]})
    assert np.sign(limits["upper"] + limits["lower"] - 2 * limits["mean"]).tolist() == [1, -1]


def test_a_new_groups_z_score_allows_for_its_unknown_effect():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(1200) // 4, "y": 3 * rng.normal(size=300).repeat(4) + rng.normal(size=1200)}
    )
    assert bh.regress("y ~ (1 | g)", data[:600]).residuals(data[600:]).std() == pytest.approx(1, abs=0.25)


def test_a_saved_fit_gives_its_chart_and_z_scores_from_the_shell(fits, tmp_path, capsys):
    fit, file = fits[1], str(tmp_path / "fit.nc")
    fit.save(file)
    table(5, 6).to_csv(tmp_path / "new.csv", index=False)
    assert main(["centiles", file, "x", "--by", "g", "--probs", "0.1", "--out", str(tmp_path / "chart")]) == 0
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "chart/centiles.csv")["q0.1"], fit.centiles("x", "g", [0.1])[0.1]
    )
    assert (tmp_path / "chart/centiles.png").exists()
    assert main(["predict", file, str(tmp_path / "new.csv"), "--z-scores"]) == 0
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(capsys.readouterr().out))["z"], fit.residuals(table(5, 6))
    )


def test_other_errors_have_one_shape():
    with pytest.raises(bh.InputError, match='shape needs errors="robust"'):
        bh.regress("y ~ x", table(50, 0), shape="x", errors="student")
