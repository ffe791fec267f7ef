"""Plots of draws from a prior."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines.results import style

CURVES, SURFACES = 15, 3


def draws(name: str, x: np.ndarray, sigmas: np.ndarray, drawn_levels: np.ndarray, **where: Any) -> Figure:
    """Curves of sigma with a band for one covariate, or a few surfaces for more; and the law of the level."""
    if x.shape[1] == 1:
        figure, (left, levels) = style.panels(2, **where)
        order = np.argsort(x[:, 0])
        left.plot(x[order, 0], sigmas[:CURVES, order].T, color=style.BLUE, linewidth=1, alpha=0.7)
        lower, _, upper = style.quantiles(sigmas[:, order], 0.8)
        left.fill_between(
            x[order, 0], lower, upper, color=style.BLUE, alpha=0.15, linewidth=0, label="80% of draws"
        )
        left.set_yscale("log" if np.ptp(np.log(sigmas[:CURVES])) > 4 else "linear")
        style.label(left, "x", "sigma", f"Draws from {name}")
        style.legend(left)
    else:
        figure, (*surfaces, levels) = style.panels(min(SURFACES, len(sigmas)) + 1, **where)
        # With three covariates, the slice through the middle of the third.
        shown = np.all(x[:, 2:] == np.sort(x[:, 2:], axis=0)[len(x) // 2], axis=1)
        for ax, sigma, level in zip(surfaces, sigmas, drawn_levels, strict=False):
            figure.colorbar(ax.tricontourf(x[shown, 0], x[shown, 1], sigma[shown], 12), ax=ax, label="sigma")
            style.label(ax, "x1", "x2", f"{name}, level {level}")
    shares = np.bincount(drawn_levels)[1:] / len(drawn_levels)
    levels.bar(np.arange(1, len(shares) + 1), shares, color=style.BLUE)
    levels.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.label(levels, "level", "share of draws", "Level")
    return figure
