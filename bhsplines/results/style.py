"""What every plot shares: panels, colours, bands, points and labels. Global settings are left alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.results.output import printable
from bhsplines.runtime.arrays import sample_rows

# Okabe and Ito's colours, which stay apart in print and under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BLUE = COLOURS[0]
GREY = "#4D4D4D"
ABOVE: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 3,
    "columnspacing": 1.0,
    "borderaxespad": 0.1,
}
GRID_POINTS = 200


def panels(
    count: int = 1,
    ax: Axes | Sequence[Axes] | None = None,
    figure: Figure | None = None,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """`count` axes: the caller's `ax`, or new ones of `size` inches on `figure` or a new pyplot figure."""
    if ax is not None:
        given = list(np.ravel(np.array(ax, object)))
        if len(given) != count or not all(isinstance(one, Axes) for one in given):
            raise InputError(f"This plot has {count} panel(s), so `ax` must hold {count} Matplotlib Axes.")
        return given[0].figure, given
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    width, height = size or ((5.6, 3.9) if count == 1 else (4.2, 3.3))
    figure.set_size_inches(width * columns, height * rows)
    figure.set_layout_engine("constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(labelsize="small")
    return figure, axes


def inert(text: object, longest: int = 60) -> str:
    r"""A name from the data as a label that shows as it is spelt: no mathtext, no control characters.

    Examples
    --------
    >>> print(inert("US$ per k$"))
    US\$ per k\$
    """
    plain = printable(str(text)).replace("\n", " ")
    plain = plain if len(plain) <= longest else plain[: longest - 3] + "..."
    return " " * plain.startswith("_") + plain.replace("$", r"\$")  # legends skip labels that start with _


def label(ax: Axes, x: object = None, y: object = None, title: object = None) -> None:
    """Set the axis labels and the title, each made inert."""
    if x is not None:
        ax.set_xlabel(inert(x))
    if y is not None:
        ax.set_ylabel(inert(y))
    if title is not None:
        ax.set_title(inert(title), loc="left", fontsize="medium")


def legend(ax: Axes, title: object = None, **options: Any) -> None:
    """A small legend, which veils what lies under it. Pass `**ABOVE` to put it clear of the panel."""
    heading = None if title is None else inert(title)
    sizes: dict[str, Any] = {
        "fontsize": "small",
        "title_fontsize": "small",
        "handlelength": 1.3,
        "handletextpad": 0.5,
    }
    ax.legend(title=heading, edgecolor="none", alignment="left", **sizes, **options)


def percent(prob: float) -> str:
    """A probability as legends spell it."""
    return f"{100 * prob:g}%"


def date_axis(axis: Any) -> None:
    """Label with dates an axis whose values are date-times, or days since 1970."""
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def quantiles(draws: np.ndarray, prob: float) -> np.ndarray:
    """The lower end, median and upper end (3, point) of draws (..., point), at each point separately."""
    checks.number("prob", prob, 0, 1)
    return np.quantile(draws.reshape(-1, draws.shape[-1]), [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=0)


def simultaneous_band(draws: np.ndarray, prob: float) -> np.ndarray:
    """The ends (2, point) of a band that holds `prob` of the curves (..., point) along their whole length.

    It is the pointwise band, stretched about the median by one factor.
    """
    lower, median, upper = quantiles(draws, prob)
    away = draws.reshape(-1, draws.shape[-1]) - median
    room = np.where(away > 0, upper - median, lower - median)
    stretch = np.divide(away, room, out=np.zeros_like(away), where=room != 0).max(1)
    return median + max(np.quantile(stretch, prob), 1.0) * (np.array([lower, upper]) - median)


def band(
    ax: Axes,
    x: np.ndarray,
    draws: np.ndarray,
    prob: float = 0.95,
    *,
    simultaneous: bool = False,
    colour: str = BLUE,
    name: object = None,
) -> None:
    """The median of draws (..., point) along `x`, with its pointwise and perhaps simultaneous band.

    For `legend`, a `name` labels the line alone; without one, the line and the bands say what they are.
    """
    lower, median, upper = quantiles(draws, prob)
    ax.plot(x, median, color=colour, linewidth=1.8, label="median" if name is None else inert(name))
    bands = [("pointwise", (lower, upper), 0.28 if name is None else 0.18)]
    if simultaneous:
        bands.append(("simultaneous", tuple(simultaneous_band(draws, prob)), 0.12))
    for kind, ends, alpha in bands:
        text = f"{percent(prob)} {kind}" if name is None else None
        ax.fill_between(x, *ends, color=colour, alpha=alpha, linewidth=0, label=text)


def whiskers(
    ax: Axes, x: np.ndarray, draws: np.ndarray, prob: float = 0.95, *, colour: str = BLUE, name: object = None
) -> None:
    """As `band`, for categories."""
    lower, median, upper = quantiles(draws, prob)
    text = f"median and {percent(prob)} interval" if name is None else inert(name)
    ax.errorbar(x, median, np.stack([median - lower, upper - median]), fmt="o", color=colour, label=text)


def points(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = GREY) -> None:
    """A scatter whose marks shrink and fade as they grow in number."""
    shown = np.union1d(sample_rows(len(x)), [x.argmin(), x.argmax(), y.argmin(), y.argmax()])
    fade = float(np.clip(300 / len(shown), 0.02, 1.0))
    ax.plot(
        x[shown],
        y[shown],
        "o",
        color=colour,
        markersize=3.6 * fade**0.25,
        markeredgewidth=0,
        alpha=0.65 * fade**0.25,
        zorder=1.5,
        rasterized=len(shown) > 2000,
    )


def rug(ax: Axes, x: np.ndarray) -> None:
    """Ticks along the bottom that show where the data are."""
    shown = np.unique(np.concatenate([x[sample_rows(len(x), 500)], [x.min(), x.max()]]))
    ax.plot(shown, np.full(len(shown), 0.012), "|", color=GREY, alpha=0.4, transform=ax.get_xaxis_transform())
