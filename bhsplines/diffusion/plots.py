"""Plots of a drift with its diffusion, potential and series, of a forecast, and of the residuals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines.diffusion.check import DriftCheck
from bhsplines.diffusion.inputs import Steps
from bhsplines.results import style

# A fan is shown after this many of its own lengths of the series, or it could be too thin to see.
PAST, FEWEST_STEPS = 10, 50


def overview(
    x: np.ndarray,
    functions: dict[str, np.ndarray],
    trace: Steps,
    name: str,
    states: np.ndarray,
    prob: float,
    simultaneous: bool,
    **where: Any,
) -> Figure:
    """`functions` are the draws at `x` of the drift, the diffusion and the potential, by their labels."""
    has_series = where.get("ax") is None or np.size(where["ax"]) != len(functions)
    figure, axes = style.panels(len(functions) + has_series, **where)
    for ax, (label, draws) in zip(axes, functions.items(), strict=False):
        style.band(ax, x, draws, prob, simultaneous=simultaneous)
        style.rug(ax, states)
        style.label(ax, name, label)
    axes[0].axhline(0, color=style.GREY, linewidth=0.8)
    axes[1].set_ylim(0, 1.05 * axes[1].get_ylim()[1])
    style.legend(axes[0])
    if has_series:
        _series(axes[-1], trace, name)
    return figure


def fan(trace: Steps, name: str, times: np.ndarray, table: pd.DataFrame, ends: Any, **where: Any) -> Figure:
    """`table` starts with five quantiles at `times`, and `ends` are those of the fitted range."""
    figure, (ax,) = style.panels(1, size=(7.2, 3.9), **where)
    is_recent = np.abs(trace.end - times[0]) <= PAST * abs(times[-1] - times[0])
    _series(ax, trace.take(is_recent | (np.arange(len(is_recent))[::-1] < FEWEST_STEPS)), name)
    for lower, upper, alpha in ((0, 4, 0.18), (1, 3, 0.3)):
        text = style.percent(round(table.columns[upper] - table.columns[lower], 9))
        ax.fill_between(
            times,
            table.iloc[:, lower],
            table.iloc[:, upper],
            color=style.BLUE,
            alpha=alpha,
            linewidth=0,
            label=text,
        )
    ax.plot(times, table.iloc[:, 2], color=style.BLUE, label="median")
    if (share := table["outside"].iloc[-1]) >= 0.005:
        text = f"fitted range, which {share:.0%} of the paths leave"
        ax.hlines(ends, times[0], times[-1], color=style.GREY, linewidth=0.8, linestyle=":", label=text)
    style.legend(ax, **style.ABOVE | {"ncols": 4})
    return figure


def _series(ax: Axes, trace: Steps, name: str) -> None:
    """A line for each unbroken stretch."""
    breaks = np.flatnonzero(np.diff(trace.run)) + 1
    times, values = (
        np.insert(trace.end, breaks, trace.end[breaks]),
        np.insert(trace.start + trace.increment, breaks, np.nan),
    )
    ax.plot(times, values, color=style.GREY, linewidth=0.6)
    ax.xaxis.set_inverted(np.mean(trace.end[1:] < trace.end[:-1]) > 0.5)  # ages run from left to right
    if times.dtype.kind == "M":
        style.date_axis(ax.xaxis)
    style.label(ax, "time", name)


def residuals(check: DriftCheck, name: str, states: np.ndarray, **where: Any) -> Figure:
    figure, (left, right) = style.panels(2, **where)
    style.points(left, states, check.residuals)
    style.label(left, name, "standardised residual")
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
