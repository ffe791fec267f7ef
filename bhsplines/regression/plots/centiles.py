"""A centile chart."""

from typing import Any

from matplotlib.figure import Figure

from bhsplines.regression.centiles import CENTILES, centiles
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import Covariates, to_numbers
from bhsplines.regression.original import transform_for
from bhsplines.regression.plots.axes import HELD, caption, coloured, label_axis
from bhsplines.regression.residuals import moved
from bhsplines.results import style

BEYOND = (
    0.3  # of the span of the centiles, that the axis shows on each side; a few far rows would flatten them
)


def chart(
    fit: Estimate, x: str, by: str | None = None, probs: Any = CENTILES, *, units: str = "model", **where: Any
) -> Figure:
    """Centiles against the column `x` over the data, with a panel for each value of `by`.

    Other covariates are held at typical values, and each point is moved there, keeping its centile.
    """
    table, transform, covariates = (
        centiles(fit, x, by, probs, units),
        transform_for(fit, units),
        Covariates(fit),
    )
    groups, is_held = coloured(covariates, by), bool(set(covariates.names) - {x, by})
    figure, axes = style.panels(len(groups), **where)
    lowest, highest = table.min(axis=None), table.max(axis=None)
    for ax, (name, colour, rows) in zip(axes, groups, strict=True):
        own = table if by is None else table.xs(rows[by].iloc[0])
        y = transform.inverse(moved(fit, rows, covariates.held(rows, x, by)))
        style.points(ax, covariates.positions(rows, x), y)
        along = to_numbers(own.index)
        for prob, curve in own.items():
            ax.plot(along, curve, color=colour, linewidth=2.0 if prob == 0.5 else 1.1)
            place = (along[-1], curve.iloc[-1])
            ax.annotate(
                f"{100 * prob:g}", place, (3, 0), textcoords="offset points", va="center", size="x-small"
            )
        bottom, top = ax.get_ylim()
        ax.set_ylim(
            max(bottom, lowest - BEYOND * (highest - lowest)), min(top, highest + BEYOND * (highest - lowest))
        )
        label_axis(covariates, ax, x)
        style.label(ax, y=transform.name + ", adjusted" * is_held, title=name and f"{by} = {name}")
        caption(ax, HELD if is_held else None)
    shared = min(ax.get_ylim()[0] for ax in axes), max(ax.get_ylim()[1] for ax in axes)
    for ax in axes:
        ax.set_ylim(shared)
    return figure
