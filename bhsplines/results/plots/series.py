"""Plots of a signal, and of a drift with its diffusion and potential."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines.results.drift import DriftFit
from bhsplines.results.plots import style
from bhsplines.results.series import WhiteNoiseFit


def signal(fit: WhiteNoiseFit, prob: float, simultaneous: bool, **where: Any) -> Figure:
    figure, (ax,) = style.panels(1, **where)
    t = np.linspace(0, 1, max(style.GRID_POINTS, 4 * int(fit.curve.level.max())))
    style.band(ax, t, fit.function(t), prob, simultaneous=simultaneous)
    style.label(ax, "t", "signal")
    style.legend(ax)
    return figure


def drift(fit: DriftFit, prob: float, simultaneous: bool, **where: Any) -> Figure:
    figure, axes = style.panels(3, **where)
    x = fit.even_states(style.GRID_POINTS)
    rate = f"drift per {fit.time_unit}" if fit.time_unit else "drift"
    for ax, name, function in zip(
        axes, (rate, "diffusion", "potential"), (fit.function, fit.diffusion, fit.potential), strict=True
    ):
        style.band(ax, x, function(x), prob, simultaneous=simultaneous)
        style.rug(ax, fit.states)
        style.label(ax, fit.name, name)
    axes[0].axhline(0, color=style.GREY, linewidth=0.8)
    axes[1].set_ylim(0, 1.05 * axes[1].get_ylim()[1])
    style.legend(axes[0])
    return figure


def residuals(fit: DriftFit, lags: int, **where: Any) -> Figure:
    check = fit.check(lags)
    figure, (left, right) = style.panels(2, **where)
    style.points(left, fit.states, check.residuals)
    style.label(left, fit.name, "standardised residual")
    lag, (value, error) = check.table.index.to_numpy(float), check.table.to_numpy(float).T
    right.bar(lag, value, width=0.4, color=style.BLUE)
    right.fill_between(
        lag,
        -1.96 * error,
        1.96 * error,
        color=style.GREY,
        alpha=0.2,
        linewidth=0,
        label="95% under the model",
    )
    right.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.label(right, "lag, in steps", "autocorrelation")
    style.legend(right)
    for ax in (left, right):
        ax.axhline(0, color=style.GREY, linewidth=0.8)
    return figure
