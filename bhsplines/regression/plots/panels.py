"""The data, sigma and the residuals of a regression. `RegressionPlots` documents the arguments."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bhsplines import checks
from bhsplines.errors import DataWarning
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import Covariates
from bhsplines.regression.plots.axes import HELD, caption, coloured, label_axis
from bhsplines.regression.plots.effects import of_the_mean, overview_panel
from bhsplines.regression.prediction import predict
from bhsplines.regression.residuals import Fitted, moved
from bhsplines.results import style

MOST_PANELS = 12
QQ_POINTS = 1000  # in each tail and between them


def overview(fit: Estimate, x: str | None, *, by: str | None, prob: float, **where: Any) -> Figure:
    covariates = _covariates(fit, x, by, prob)
    has_others = x is None and set(covariates.of_terms("mean")) - {_first(covariates)}
    draws = of_the_mean(covariates) if has_others else None
    along = _sigma_axes(covariates, x)[: 5 - (draws is not None)]
    figure, axes = style.panels(1 + (draws is not None) + len(along), **where)
    if draws is not None:
        overview_panel(axes.pop(0), covariates, draws, prob)
    _data(axes[0], covariates, x, by, prob)
    for ax, name in zip(axes[1:], along, strict=True):
        _sigma(ax, covariates, name, None if covariates.is_discrete(name) else by, prob)
    return figure


def data(fit: Estimate, x: str | None, *, by: str | None, prob: float, **where: Any) -> Figure:
    covariates = _covariates(fit, x, by, prob)
    figure, (ax,) = style.panels(1, **where)
    _data(ax, covariates, x, by, prob)
    return figure


def sigma(fit: Estimate, x: str | None, *, by: str | None, prob: float, **where: Any) -> Figure:
    covariates = _covariates(fit, x, by, prob)
    along = _sigma_axes(covariates, x)[:MOST_PANELS]
    figure, axes = style.panels(len(along), **where)
    for ax, name in zip(axes, along, strict=True):
        _sigma(ax, covariates, name, None if covariates.is_discrete(name) else by, prob)
    return figure


def residuals(fit: Estimate, *, prob: float, **where: Any) -> Figure:
    checks.number("prob", prob, 0, 1)
    fitted = Fitted.of(fit)
    z, count = fitted.quantile_residual, len(fitted.y)
    figure, (qq, scatter) = style.panels(2, **where)

    tail = np.arange(min(count, QQ_POINTS))
    ranks = np.unique([tail, np.linspace(0, count - 1, len(tail)).astype(int), count - 1 - tail])
    # The k-th smallest of n uniform values has the law Beta(k, n + 1 - k).
    levels = np.array([[(1 - prob) / 2], [0.5], [(1 + prob) / 2]])
    lower, expected, upper = special.ndtri(special.betaincinv(ranks + 1, count - ranks, levels))
    text = f"{style.percent(prob)} pointwise, if the model is right"
    qq.fill_between(expected, lower, upper, color=style.BLUE, alpha=0.2, linewidth=0, label=text)
    qq.plot(expected, expected, color=style.BLUE, linewidth=1)
    qq.plot(expected, np.sort(z)[ranks], "o", color=style.GREY, markersize=3, markeredgewidth=0, alpha=0.8)
    style.label(qq, "normal quantile", "quantile residual")
    style.legend(qq, loc="upper left")

    style.points(scatter, fitted.mean, z)
    for height, dashes in zip(special.ndtri(levels[:, 0]), ("--", "-", "--"), strict=True):
        scatter.axhline(height, color=style.BLUE, linewidth=1, linestyle=dashes)
    style.label(scatter, f"fitted mean of {fit.design.response}", "quantile residual")
    return figure


def _covariates(fit: Estimate, x: str | None, by: str | None, prob: float) -> Covariates:
    checks.number("prob", prob, 0, 1)
    covariates = Covariates(fit)
    covariates.check("`x`", x)
    covariates.check("`by`", by)
    return covariates


def _first(covariates: Covariates) -> str | None:
    """The most telling covariate, of the mean if it has a numeric one."""
    of_mean = [name for name in covariates.names if name in covariates.fit.design.mean.columns]
    return min(of_mean + covariates.names, key=covariates.is_discrete, default=None)


def _sigma_axes(covariates: Covariates, x: str | None) -> list[str | None]:
    if x is not None:
        return [x]
    own: list[str | None] = [n for n in covariates.names if n in covariates.fit.design.sigma.columns]
    return own or [_first(covariates)]


def _data(ax: Axes, covariates: Covariates, x: str | None, by: str | None, prob: float) -> None:
    fit, share = covariates.fit, style.percent(prob)
    x = _first(covariates) if x is None else x
    by = covariates.group(x, by, covariates.sides)
    for name, colour, rows in coloured(covariates, by):
        at, y = covariates.positions(rows, x), moved(fit, rows, covariates.held(rows, x, by))
        grid = covariates.grid(rows, x, by)
        along, table = covariates.positions(grid, x), _predict(fit, grid, prob)
        new, mean = table[["lower", "upper"]].T.to_numpy(), table[["mean_lower", "mean_upper"]].T.to_numpy()
        labels = ("mean", f"{share} for mean", f"{share} for new row")
        line, inner, outer = labels if name is None else (style.inert(name), None, None)
        if covariates.is_discrete(x):
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(at))
            style.points(ax, (at + jitter)[at >= 0], y[at >= 0])
            ax.hlines(table["mean"], along - 0.35, along + 0.35, color=colour, linewidth=1.8, label=line)
            for ends, alpha, text in ((mean, 0.35, inner), (new, 0.14, outer)):
                bars = ax.bar(along, ends[1] - ends[0], 0.7, ends[0], color=colour, alpha=alpha, label=text)
                for bar in bars:
                    bar.sticky_edges.y.clear()
        else:
            style.points(ax, at, y, style.GREY if name is None else colour)
            ax.plot(along, table["mean"], color=colour, linewidth=1.8, label=line)
            ax.fill_between(along, *mean, color=colour, alpha=0.35, linewidth=0, label=inner)
            if name is None:
                ax.fill_between(along, *new, color=colour, alpha=0.14, linewidth=0, label=outer)
            else:  # several wide bands would hide each other
                ax.plot(along, new.T, color=colour, linewidth=0.9, linestyle="--")
    if by is not None:
        ax.plot([], [], color=style.GREY, linewidth=0.9, linestyle="--", label=f"{share} for new row")
    held = bool(set(covariates.names) - {x, by})
    label_axis(covariates, ax, x)
    style.label(ax, y=fit.design.response + ", adjusted" * (held or fit.design.weights is not None))
    caption(ax, HELD if held else "at the median weight" if fit.design.weights else None)
    style.legend(ax, by, **style.ABOVE)


def _sigma(ax: Axes, covariates: Covariates, x: str | None, by: str | None, prob: float) -> None:
    fit, design = covariates.fit, covariates.fit.design
    by = covariates.group(x, by, (design.sigma,))
    for name, colour, rows in coloured(covariates, by):
        grid = covariates.grid(rows, x, by)
        arrays = design.apply(grid, parts=("sigma",)).sigma
        assert arrays is not None
        along, draws = covariates.positions(grid, x), fit.draws.sigma(arrays)
        if covariates.is_discrete(x):
            style.whiskers(ax, along, draws, prob, colour=colour)
        else:
            style.band(ax, along, draws, prob, colour=colour, name=name)
    if not covariates.is_discrete(x):
        style.rug(ax, covariates.positions(covariates.rows, x))
    label_axis(covariates, ax, x)
    ax.set_ylim(0, ax.get_ylim()[1] * 1.05)
    style.label(ax, y=f"{'sigma' if fit.draws.law.scale_is_sd else 'scale'} of {design.response}")
    caption(ax, HELD if set(design.sigma.columns) - {x, by} else None)
    style.legend(ax, by, **style.ABOVE)


def _predict(fit: Estimate, grid: pd.DataFrame, prob: float) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        # A typical value may lie beyond the range of one group's smooth.
        return predict(fit, grid, prob, "model", None)
