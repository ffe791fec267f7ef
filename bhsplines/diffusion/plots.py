"""Plots of a drift with its diffusion and potential, and of its residuals."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines.diffusion.check import DriftCheck
from bhsplines.results import style


def drift(
    x: np.ndarray,
    functions: dict[str, np.ndarray],
    name: str,
    states: np.ndarray,
    prob: float,
    simultaneous: bool,
    **where: Any,
) -> Figure:
    """`functions` are the draws at `x` of the drift, the diffusion and the potential, by their labels."""
    figure, axes = style.panels(3, **where)
    for ax, (label, draws) in zip(axes, functions.items(), strict=True):
        style.band(ax, x, draws, prob, simultaneous=simultaneous)
        style.rug(ax, states)
        style.label(ax, name, label)
    axes[0].axhline(0, color=style.GREY, linewidth=0.8)
    axes[1].set_ylim(0, 1.05 * axes[1].get_ylim()[1])
    style.legend(axes[0])
    return figure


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
