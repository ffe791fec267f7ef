"""Each smooth term of a regression on its own: a curve with bands, a surface, or slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs import Smooth
from bhsplines.priors.links import LogLink
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import spread
from bhsplines.results import style
from bhsplines.results.curve import Curve
from bhsplines.runtime.arrays import sample_rows

SURFACE_POINTS = 50  # per axis
SURFACE_DRAWS = 1000  # they give its sd to 2%
SLICES = (0.1, 0.5, 0.9)  # quantiles of a third covariate


@dataclass(frozen=True)
class _Term:
    curve: Curve
    smooth: Smooth
    x: np.ndarray  # (row, axis): the data that the term covers
    dates: list[bool]  # for each axis
    effect: str  # what its values add to


def terms(fit: Estimate, names: str | Sequence[str] | None, *, prob: float, **where: Any) -> Figure:
    checks.number("prob", prob, 0, 1)
    if not fit.draws.curves:
        raise InputError("This fit has no smooth terms. plot_data and plot_sigma show its linear ones.")
    labels = [curve.label for curve in fit.draws.curves]
    wanted = labels if names is None else [names] if isinstance(names, str) else list(names)
    for name in wanted or [""]:
        checks.one_of("A name in `names`", name, labels)
    chosen = [term for term in _terms(fit) if term.curve.label in wanted]
    figure, axes = style.panels(sum(len(term.curve.maps) for term in chosen), **where)
    first_curve = next((term for term in chosen if len(term.curve.maps) == 1), None)
    for term in chosen:
        own, axes = axes[: len(term.curve.maps)], axes[len(term.curve.maps) :]
        if len(own) == 1:
            _curve(own[0], term, prob)
            if term is first_curve:
                style.legend(own[0], loc="best")
        elif len(own) == 2:
            _surface(own, term)
        else:
            _slices(own, term)
        for ax in own:
            for axis, is_date in zip((ax.xaxis, ax.yaxis), term.dates, strict=False):
                if is_date:
                    style.date_axis(axis)
    return figure


def _terms(fit: Estimate) -> list[_Term]:
    design, found = fit.design, []
    arrays = design.apply(fit.data, parts=design.sides)
    on_sigma = "log sigma" if isinstance(fit.draws.link, LogLink) else "sigma, inside its link"
    shape = fit.draws.shape
    of_shape = {"skew": shape.skew, "tails": shape.tails} if shape else {}
    for side, predictor, data, effect in (
        (design.mean, fit.draws.mean, arrays.mean, design.response),
        (design.sigma, fit.draws.eta, arrays.sigma, on_sigma),
        *((design.sides["shape"], own, arrays.shape, f"the {name}") for name, own in of_shape.items()),
    ):
        assert data is not None
        for smooth, curve, (x, by) in zip(side.smooths, predictor.curves, data.smooths, strict=True):
            x = x if by is None else x[by != 0]
            periodic = curve.maps[0].periodic
            dates = [design.kinds.get(name) == "date" and not periodic for name in smooth.covariates]
            per = f" per unit of {smooth.by}" if smooth.by and smooth.by_level is None else ""
            x = x % curve.maps[0].upper if periodic else x
            found.append(_Term(curve, smooth, x, dates, f"effect on {effect}{per}"))
    return found


def _grid(term: _Term, axis: int, count: int) -> np.ndarray:
    to_unit, x = term.curve.maps[axis], term.x[sample_rows(len(term.x)), axis]
    return spread(np.append(x, [to_unit.lower, to_unit.upper]), count)


def _curve(ax: Axes, term: _Term, prob: float) -> None:
    grid = _grid(term, 0, 2 * style.GRID_POINTS)
    ax.axhline(0, color=style.GREY, linewidth=0.7, linestyle=":")
    style.band(ax, grid, term.curve(grid[:, None]), prob, simultaneous=True)
    style.rug(ax, term.x[:, 0])
    style.label(ax, term.smooth.covariates[0], term.effect, term.curve.label)


def _on_plane(term: _Term, *rest: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid over the first two covariates, and some of the draws (draw, *grid.shape) on it."""
    a, b = np.meshgrid(_grid(term, 0, SURFACE_POINTS), _grid(term, 1, SURFACE_POINTS))
    points = np.column_stack([a.ravel(), b.ravel(), *(np.full(a.size, value) for value in rest)])
    draws = term.curve.take(sample_rows(term.curve.level.size, SURFACE_DRAWS))(points)
    return a, b, draws.reshape(-1, *a.shape)


def _contours(
    ax: Axes, term: _Term, grid: Sequence[np.ndarray], levels: Any, colours: str, title: str, rows: np.ndarray
) -> Any:
    filled = ax.contourf(*grid, levels=levels, cmap=colours)
    ax.contour(*grid, levels=filled.levels, colors="white", linewidths=0.4, linestyles="solid")
    shown = rows[sample_rows(len(rows), 2000)]
    size = max(5 - len(shown) / 400, 2.5)
    ax.plot(*shown.T[:2], ".", color="black", markersize=size, markeredgewidth=0, alpha=0.45)
    style.label(ax, term.smooth.covariates[0], term.smooth.covariates[1], title)
    return filled


def _about_zero(values: np.ndarray) -> Any:
    reach = np.abs(values).max()
    return MaxNLocator(14, symmetric=True).tick_values(-reach, reach)


def _colour_bar(ax: Axes, filled: Any, text: str) -> None:
    ax.figure.colorbar(filled, ax=ax, label=style.inert(text)).ax.tick_params(labelsize="small")


def _surface(axes: list[Axes], term: _Term) -> None:
    a, b, draws = _on_plane(term)
    mean, title = draws.mean(0), term.curve.label
    filled = _contours(axes[0], term, (a, b, mean), _about_zero(mean), "RdBu_r", title, term.x)
    _colour_bar(axes[0], filled, term.effect)
    filled = _contours(axes[1], term, (a, b, draws.std(0)), 10, "Purples", title, term.x)
    _colour_bar(axes[1], filled, "posterior sd")


def _slices(axes: list[Axes], term: _Term) -> None:
    heights = np.quantile(term.x[:, 2], SLICES)
    planes = [(a, b, draws.mean(0)) for a, b, draws in (_on_plane(term, height) for height in heights)]
    levels = _about_zero(np.array([plane[2] for plane in planes]))
    nearest = np.abs(term.x[:, 2:] - heights).argmin(1)
    for i, (ax, plane, height) in enumerate(zip(axes, planes, heights, strict=True)):
        value = np.datetime64(round(height), "D") if term.dates[2] else f"{height:.4g}"
        title = f"{term.curve.label} at {term.smooth.covariates[2]} = {value}"
        _colour_bar(
            ax, _contours(ax, term, plane, levels, "RdBu_r", title, term.x[nearest == i]), term.effect
        )
