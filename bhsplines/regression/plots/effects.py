"""Average effects: side by side, or one of them along a covariate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bhsplines import checks
from bhsplines.errors import InputError, quietly
from bhsplines.inputs.categories import label_of
from bhsplines.regression.draws import Estimate
from bhsplines.regression.effects import effect_draws
from bhsplines.regression.grids import Covariates, to_numbers
from bhsplines.regression.original import transform_for
from bhsplines.regression.plots.axes import label_axis
from bhsplines.results import style
from bhsplines.results.marginals import intervals
from bhsplines.runtime.arrays import sample_rows

MOST_LINES = 16  # in the main plot
ALONG_POINTS, ALONG_ROWS = 40, 2000  # each point averages over so many rows


def effects(
    fit: Estimate,
    x: str | Sequence[str] | None,
    along: str | None,
    *,
    on: str,
    by: str | None,
    units: str,
    prob: float,
    **where: Any,
) -> Figure:
    checks.number("prob", prob, 0, 1)
    covariates, options = Covariates(fit), {"on": on, "by": by, "units": units}
    covariates.check("`along`", along)
    name = transform_for(fit, units).name
    title = f"average effect on {name if on == 'mean' else f'log sigma of {name}'}"
    if along is None:
        draws = effect_draws(fit, x, rows=covariates.rows, **options)  # type: ignore[arg-type]
        figure, (ax,) = style.panels(1, size=(5.6, 1.2 + 0.26 * min(max(len(draws), 5), 100)), **where)
        _side_by_side(ax, covariates, draws, prob, title, per_sd=not isinstance(x, str))
        return figure
    if not isinstance(x, str):
        raise InputError("With `along`, name the one covariate whose effect is to be drawn.")
    values = covariates.grid(covariates.rows, along, None, ALONG_POINTS)[[along]]
    rows = covariates.rows.iloc[sample_rows(len(covariates.rows), ALONG_ROWS)]
    draws = effect_draws(fit, x, at={along: values[along]}, rows=rows, **options)  # type: ignore[arg-type]
    lines = draws.index.droplevel(-1)
    if (count := lines.nunique()) > len(style.COLOURS):
        raise InputError(
            f"That is {count} curves, and a plot tells {len(style.COLOURS)} apart. Use effects()."
        )
    figure, (ax,) = style.panels(1, **where)
    positions, is_one_effect = (
        covariates.positions(values, along),
        draws.index.get_level_values(0).nunique() == 1,
    )
    ax.axhline(0, color=style.GREY, linewidth=0.7, linestyle=":")
    for i, (line, colour) in enumerate(zip(lines.unique(), style.COLOURS, strict=False)):
        own = draws[lines.isin([line])].to_numpy().T
        text = _text(line[1:] if is_one_effect and by else line) if count > 1 else None
        if covariates.is_discrete(along):
            style.whiskers(ax, positions + 0.1 * (i - (count - 1) / 2), own, prob, colour=colour, name=text)
        else:
            style.band(ax, positions, own, prob, colour=colour, name=text)
    if not covariates.is_discrete(along):
        style.rug(ax, covariates.positions(covariates.rows, along))
    label_axis(covariates, ax, along)
    style.label(ax, y=title.replace("effect", f"effect of {draws.index[0][0] if is_one_effect else x}", 1))
    style.legend(ax, by and _text(tuple(lines.names[is_one_effect:])), **style.ABOVE)
    return figure


def of_the_mean(covariates: Covariates) -> pd.DataFrame | None:
    """Draws for the main plot: of the covariates in order, as far as their effects fit and are defined."""
    found, room = [], MOST_LINES
    for name in covariates.of_terms("mean"):
        categories = covariates.categories(name)
        if (lines := len(categories[1]) - 1 if categories else 1) <= room:
            try:
                with quietly():
                    found.append(effect_draws(covariates.fit, name, rows=covariates.rows).dropna())
            except InputError:  # a covariate that acts only in steps has no slope
                continue
            room -= lines
    return pd.concat(found) if any(map(len, found)) else None


def overview_panel(ax: Axes, covariates: Covariates, draws: pd.DataFrame, prob: float) -> None:
    _side_by_side(ax, covariates, draws, prob, f"average effect on {covariates.fit.design.response}", True)


def _side_by_side(
    ax: Axes, covariates: Covariates, draws: pd.DataFrame, prob: float, title: str, per_sd: bool
) -> None:
    """With `per_sd`, each slope is for one sd of its covariate, so that all share the response's unit."""
    names = draws.index.get_level_values(0)
    is_slope = [per_sd and name in covariates.names and not covariates.is_discrete(name) for name in names]
    sds = [
        to_numbers(covariates.rows[name]).std() if own else 1.0
        for name, own in zip(names, is_slope, strict=True)
    ]
    table, places = intervals(draws.to_numpy() * np.c_[sds], draws.index, prob), np.arange(len(draws))
    ax.axvline(0, color=style.GREY, linewidth=0.7, linestyle=":")
    ax.hlines(places, table["lower"], table["upper"], color=style.BLUE)
    ax.plot(table["mean"], places, "o", color=style.BLUE, markersize=4)
    texts = [
        style.inert(name, 32) + " (1 sd)" * own + _subgroup(draws.index, i)
        for i, (name, own) in enumerate(zip(names, is_slope, strict=True))
    ]
    ax.set_yticks(places, texts)
    ax.set_ylim(len(draws) - 0.4, -0.6)
    style.label(ax, f"{title}, {style.percent(prob)} interval")


def _subgroup(index: pd.Index, row: int) -> str:
    """Such as ", sex = Male", for each level of `by`."""
    levels = (f"{index.names[i]} = {label_of(index[row][i])}" for i in range(1, index.nlevels))
    return "".join(f", {style.inert(level, 32)}" for level in levels)


def _text(key: Any) -> str:
    return ", ".join(map(label_of, key)) if isinstance(key, tuple) else str(key)
