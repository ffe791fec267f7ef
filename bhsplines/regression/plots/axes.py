"""A covariate along an axis, and a category as colours."""

import pandas as pd
from matplotlib.axes import Axes

from bhsplines.inputs.categories import label_of
from bhsplines.regression.grids import MOST_CATEGORIES, Covariates
from bhsplines.results import style

HELD = "others at typical values"


def coloured(covariates: Covariates, by: str | None) -> list[tuple[str | None, str, pd.DataFrame]]:
    """The name, colour and rows of each of the commonest values of `by`."""
    groups = covariates.groups(by, len(style.COLOURS))
    return [
        (None if by is None else label_of(value), colour, rows)
        for (value, rows), colour in zip(groups, style.COLOURS, strict=False)
    ]


def label_axis(covariates: Covariates, ax: Axes, x: str | None) -> None:
    if covariates.is_discrete(x):
        values = ["all rows"] if x is None else covariates.commonest(x, MOST_CATEGORIES)
        names = [style.inert(label_of(value), 20) for value in values]
        crowded = len(names) * max(map(len, names)) > 45
        ax.set_xticks(range(len(names)), names, rotation=60 * crowded, ha="right" if crowded else "center")
        ax.set_xlim(-0.6, len(names) - 0.4)
    elif covariates.fit.design.kinds[str(x)] == "date":
        style.date_axis(ax.xaxis)
    style.label(ax, x)


def caption(ax: Axes, text: str | None) -> None:
    if text is not None:
        ax.set_xlabel(f"{ax.get_xlabel()} ({text})")
