"""A centile chart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from bhsplines.inputs.categories import label_of
from bhsplines.regression.centiles import centiles, fixed_values, new_groups
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import Covariates, to_numbers
from bhsplines.regression.original import transform_for
from bhsplines.regression.plots.axes import HELD, caption, coloured, label_axis
from bhsplines.regression.residuals import moved
from bhsplines.results import style

# The axis shows this share of the centiles' span on each side of them; a few far rows would flatten them.
BEYOND = 0.3
LABEL_POINTS = 8  # between labels: their height, with room for the layout to shrink the axes


def chart(
    fit: Estimate,
    x: str,
    by: str | None,
    probs: Any,
    *,
    at: Mapping[str, Any] | None,
    units: str,
    **where: Any,
) -> Figure:
    table, transform, covariates = (
        centiles(fit, x, by, probs, units, at),
        transform_for(fit, units),
        Covariates(fit),
    )
    fixed = fixed_values(covariates, at, x, by)
    free = x, by, *new_groups(covariates, by, *fixed)  # the points keep their own random effects
    groups, others = coloured(covariates, by), set(covariates.names) - set(free)
    held = [style.inert(f"{name} = {label_of(value)}") for name, value in fixed.items()]
    held += [HELD] * bool(others - set(fixed))
    figure, axes = style.panels(len(groups), **where)
    lowest, highest = table.min(axis=None), table.max(axis=None)
    curves = [table if by is None else table.xs(rows[by].iloc[0]) for _, _, rows in groups]
    for ax, (name, colour, rows), own in zip(axes, groups, curves, strict=True):
        y = transform.inverse(moved(fit, rows, covariates.held(rows, *free).assign(**fixed)))
        style.points(ax, covariates.positions(rows, x), y)
        along = to_numbers(own.index)
        for prob, curve in own.items():
            ax.plot(along, curve, color=colour, linewidth=2.0 if prob == 0.5 else 1.1)
        bottom, top = ax.get_ylim()
        ax.set_ylim(
            max(bottom, lowest - BEYOND * (highest - lowest)), min(top, highest + BEYOND * (highest - lowest))
        )
        label_axis(covariates, ax, x)
        style.label(ax, y=transform.name + ", adjusted" * bool(others), title=name and f"{by} = {name}")
        caption(ax, ", ".join(held) or None)
    shared = min(ax.get_ylim()[0] for ax in axes), max(ax.get_ylim()[1] for ax in axes)
    for ax, own in zip(axes, curves, strict=True):
        ax.set_ylim(shared)
        _label_ends(ax, own)
    return figure


def _label_ends(ax: Axes, curves: pd.DataFrame) -> None:
    """Each curve's centile beside its end. Labels that would overprint move apart, as little as they can."""
    ends, x = curves.iloc[-1].sort_values(), to_numbers(curves.index)[-1]
    per_point = np.ptp(ax.get_ylim()) / (ax.bbox.height * 72 / ax.figure.dpi)
    room = LABEL_POINTS * per_point * np.arange(len(ends))
    heights = room + isotonic_regression(ends.to_numpy() - room).x
    for prob, y in zip(ends.index, heights, strict=True):
        ax.annotate(
            f"{100 * prob:g}",
            (x, y),
            (3, 0),
            textcoords="offset points",
            va="center",
            size="x-small",
            annotation_clip=False,
        )
