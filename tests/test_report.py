import numpy as np
import pytest

from bhsplines.priors.links import Bounded
from tests.conjugate_fits import conjugate_fit
from tests.made_up_fits import made_up_fit, table

pytestmark = pytest.mark.filterwarnings("error")


def test_the_report_fits_one_screen_and_says_how_sigma_varies(engel_fit):
    text, sigma = str(engel_fit), engel_fit.predict()["sigma"]
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100
    for part in ("foodexp ~ income, sigma ~ s(income)", "235 rows", "varies: strong", "Checks", "Converged"):
        assert part in text
    assert f" {engel_fit.levels()['s(income)'].idxmax()} (" in text
    np.testing.assert_allclose(engel_fit.check().sigma_range, np.quantile(sigma, [0, 0.5, 1]), rtol=0.1)


def test_linear_effects_are_ratios_under_the_log_link_only():
    fit = made_up_fit("y ~ a", table(), sigma="s(a) + flag", student=True, weights="w")
    gamma = fit.posterior["gamma"].to_numpy()
    assert list(fit.sigma_summary().index) == ["flag[T.True]"]
    assert fit.sigma_summary()["mean"].item() == pytest.approx(gamma.mean())
    shown = float(str(fit).split("per unit: flag[T.True] ")[1].split()[0])
    assert shown == pytest.approx(np.exp(np.median(gamma)), abs=1e-3)
    assert "Student-t errors with df" in str(fit) and "weights w" in str(fit)
    assert "Ratios" not in str(made_up_fit("y ~ a", table(), sigma="s(a) + flag", link=Bounded(0.1, 5.0)))


def test_a_constant_sigma_is_shown_with_its_interval():
    fit = conjugate_fit("y ~ a", table())
    assert f"Sigma is constant: {np.median(fit.sigma()):.3g} [" in str(fit)


def test_many_coefficients_are_cut_short():
    data = table(400).assign(shop=[f"s{i % 60}" for i in range(400)])
    text = str(made_up_fit("y ~ shop", data, sigma="shop"))
    assert "36 more in summary()" in text and "47 more in sigma_summary()" in text


@pytest.mark.parametrize(
    ("formula", "sigma", "rows"),
    [
        ("y ~ 1", "1", 3),
        ("y ~ a", "s(a)", 5),
        ("y ~ 0 + s(a)", "1", 30),
        ("y ~ 0", "a", 30),
        ("y ~ te(a, b, c)", "te(a, b, c)", 20),
        ("y ~ day + wait + g * a", "s(day) + g * flag + s(k)", 120),
        ("y ~ s(a, by=g) + s(b, by=c)", "s(a, period=1) + s(b, by=g)", 120),
        ("y ~ single", "single", 40),
        ("flag ~ a", "s(a)", 40),
    ],
)
def test_odd_models_print(formula, sigma, rows):
    data = table(rows).assign(single=["alone"] + ["rest"] * (rows - 1))
    fit = made_up_fit(formula, data.set_axis([0] * rows), sigma=sigma)
    assert f"{rows} rows" in str(fit) and "nan" not in str(fit) and "Findings" in str(fit.check())
