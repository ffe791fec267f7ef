import io

import matplotlib
import numpy as np
import pytest
from made_up_fits import made_up_fit, table
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import bhsplines as bh
from bhsplines.results import style

pytestmark = pytest.mark.filterwarnings("error")


def marks(ax):
    return next(line.get_xydata() for line in ax.lines if line.get_marker() == "o")


def line(ax, label):
    return next(line.get_xydata() for line in ax.lines if line.get_label() == label)


def test_the_overview_draws_the_data_and_the_fit_and_changes_no_setting(engel_fit):
    matplotlib.get_backend()
    before = dict(matplotlib.rcParams)
    figure = engel_fit.plot(prob=0.8)
    figure.savefig(io.BytesIO(), format="pdf")
    pyplot.close(figure)
    assert dict(matplotlib.rcParams) == before

    left, right = figure.axes
    np.testing.assert_allclose(marks(left), engel_fit.data[["income", "foodexp"]])
    income, mean = line(left, "mean").T
    expected = engel_fit.predict({"income": income}, 0.8)
    np.testing.assert_allclose(mean, expected["mean"])
    np.testing.assert_allclose(line(right, "median")[:, 1], expected["sigma"])
    band = next(c for c in left.collections if c.get_label() == "80% for new row").get_paths()[0].vertices
    assert np.isin(expected[["lower", "upper"]], band[:, 1]).all()


def test_adjusted_points_keep_their_residuals():
    fit = made_up_fit("y ~ a + b + g", table(121), sigma="s(a) + s(b) + g", weights="w")
    (ax,) = fit.plot_data("a", figure=Figure()).axes
    held = fit.data.assign(b=fit.data.b.median(), w=fit.data.w.median(), g=fit.data.g.mode()[0])
    at = fit.predict(held)
    z = (marks(ax)[:, 1] - at["mean"]) / at["sigma"] * np.sqrt(held.w)
    np.testing.assert_allclose(z, fit.residuals(), rtol=0.1)  # sigma's median is not exp(mean log sigma)
    assert ax.get_ylabel() == "y, adjusted"


def test_a_simultaneous_band_is_sidaks_for_independent_points():
    draws = np.random.default_rng(0).normal(size=(40_000, 10))
    lower, upper = style.simultaneous_band(draws, 0.9)
    assert ((lower <= draws) & (draws <= upper)).all(1).mean() == pytest.approx(0.9, abs=1e-3)
    np.testing.assert_allclose([-lower, upper], stats.norm.ppf((1 + 0.9**0.1) / 2), atol=0.08)


def test_levels_traces_and_residuals_show_the_fits_own_numbers(engel_fit):
    (ax,) = engel_fit.plot_levels(figure=Figure()).axes
    assert [bar.get_height() for bar in ax.patches] == engel_fit.levels().iloc[: len(ax.patches), 0].tolist()
    along, _ = engel_fit.plot_trace("beta[income]", figure=Figure()).axes
    chain, draws = along.lines[2].get_xydata().T, engel_fit.posterior["beta"][2, :, 1].to_numpy()
    assert (chain[1] == draws[chain[0].astype(int)]).all()
    qq, _ = engel_fit.plot_residuals(figure=Figure()).axes
    np.testing.assert_allclose(marks(qq), np.transpose(stats.probplot(engel_fit.residuals())[0]), atol=0.01)


@pytest.mark.parametrize(
    ("formula", "sigma", "overview", "terms"),
    [
        ("y ~ 1", "1", 2, 0),
        ("y ~ g + C(k)", "flag", 3, 0),
        ("y ~ s(a, by=g)", "s(log(a)) + g", 4, 4),
        ("y ~ s(day) + wait", "te(day, b) + s(wait, by=w)", 6, 4),
        ("y ~ C(a > 2) + b", "te(a, b, day) + s(c, period=0.5)", 6, 4),
    ],
)
def test_every_kind_of_term_has_its_panels(formula, sigma, overview, terms):
    fit = made_up_fit(formula, table(), sigma=sigma, student=True)
    axes = fit.plot(figure=Figure()).axes
    assert len(axes) == overview
    assert all(np.isfinite(ax.dataLim.get_points()).all() for ax in axes)
    if terms:
        assert sum(bool(ax.get_title("left")) for ax in fit.plot_terms(figure=Figure()).axes) == terms
    else:
        for plot in (fit.plot_terms, fit.plot_levels):
            with pytest.raises(bh.InputError, match="no smooth terms"):
                plot()


def test_many_rows_are_sampled_with_their_extremes():
    fit = made_up_fit("y ~ a", table(60_000), sigma="s(a)")
    shown = marks(fit.plot_data(figure=Figure()).axes[0])
    assert len(shown) <= 20_004
    assert shown.max(0).tolist() == pytest.approx(fit.data[["a", "y"]].max().tolist())


def test_names_from_the_data_are_inert():
    x, y, tag = r"$\frac$ x", "US$ to_{ A$", "<script>alert(1)</script>"
    data = table().rename(columns={"a": x, "y": y})
    data["g"] = data["g"].replace({"north": r"$\bad$", "south": "_hidden", "west": tag})
    fit = made_up_fit(f"`{y}` ~ `{x}` + g", data, sigma=f"s(`{x}`) + g")
    for plot in (fit.plot_terms, fit.plot_levels, fit.plot_residuals, fit.plot_trace, fit.plot):
        figure = plot(figure=Figure())
        figure.draw_without_rendering()  # mathtext would fail on any of these names
    assert {r"\$\frac\$ x", r"\$\bad\$", " _hidden"} <= {text.get_text() for text in figure.findobj(Text)}
    page = fit._repr_html_()
    assert "<table" in page and "<script>" not in page and "&lt;script&gt;" in page


def test_plots_take_your_axes_and_refuse_bad_arguments(engel_fit):
    figure = Figure()
    assert engel_fit.plot_sigma(ax=figure.subplots()) is figure
    for call, message in [
        (lambda: engel_fit.plot(ax=figure.axes[0]), "2 panel"),
        (lambda: engel_fit.plot_data("incme"), "Did you mean 'income'"),
        (lambda: engel_fit.plot_data(by="income", figure=Figure()), "categorical"),
        (lambda: engel_fit.plot_terms(names="s(x)"), r"s\(income\)"),
        (lambda: engel_fit.plot_trace("alpha"), "beta"),
        (lambda: engel_fit.plot(prob=95), "prob"),
    ]:
        with pytest.raises(bh.InputError, match=message):
            call()
