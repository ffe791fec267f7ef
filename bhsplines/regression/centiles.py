"""The table behind a centile chart."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bhsplines.errors import InputError, quietly
from bhsplines.inputs import limits
from bhsplines.inputs.categories import label_of
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import Covariates, blaming
from bhsplines.regression.prediction import quantiles

CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
MOST_GROUPS = 100  # each has 200 rows of the table


def fixed_values(covariates: Covariates, at: Mapping[str, Any] | None, *free: str | None) -> dict[str, Any]:
    """The one value that `at` gives each of its columns, which cannot be the `free` ones."""
    settings = covariates.settings(at)
    for name, values in settings.items():
        if name in free or len(values) > 1:
            raise InputError(
                f"`at` gives one value each to covariates other than `x` and `by`, unlike for {name!r}."
            )
    return {name: value for name, (value,) in settings.items()}


def new_groups(covariates: Covariates, *taken: str | None) -> dict[str, Any]:
    """A value that the fit has not seen, for each other column that only names random groups.

    Centiles describe a population, so they hold the spread between its groups.
    """
    fit, groupings = covariates.fit, covariates.sides[0].parsed.groupings
    used = {name for side in covariates.sides for one in side.parsed.expressions for name in one.columns}
    used |= {name for one in groupings if not one.is_random for name in one.columns}
    return {
        name: fit.data[name].max() + pd.Timedelta(days=1)
        if fit.design.kinds[name] == "date"
        else max(map(label_of, fit.data[name].unique()), key=len) + "*"
        for name in {name for one in groupings for name in one.columns} - used - set(taken)
    }


def centiles(
    fit: Estimate, x: str, by: str | None, probs: Any, units: str, at: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Quantiles along `x` for each value of `by`, with the other covariates `at` given or typical values."""
    covariates = Covariates(fit)
    covariates.check("`x`", x)
    if covariates.is_discrete(x):
        raise InputError(
            f"Centile curves run along a numeric covariate, unlike {x!r}. Use quantiles() for groups."
        )
    if by is not None:
        covariates.group(x, by, ())
        limits.check_limit(fit.data[by].nunique(), MOST_GROUPS, f"values of {by!r}", "Use quantiles().")
    grids = [covariates.grid(rows, x, by) for _, rows in covariates.groups(by, MOST_GROUPS)]
    fixed = fixed_values(covariates, at, x, by)
    covariates.warn_beyond({name: [value] for name, value in fixed.items()}, fit.design.sides)
    grid = pd.concat(grids, ignore_index=True).assign(**fixed, **new_groups(covariates, by, *fixed))
    with (
        quietly(),
        blaming(f"the centiles with at={fixed}"),
    ):  # a typical value may lie beyond the range of one group's smooth
        table = quantiles(fit, grid, probs, units, None)
    return table.set_axis(grid.set_index([x] if by is None else [by, x]).index)
