"""Slopes and contrasts, averaged over the fitted rows. `RegressionFit.effects` documents the arguments."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import limits
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.names import listing, suggestion
from bhsplines.inputs.subset import NotIdentified
from bhsplines.regression.averages import Averages
from bhsplines.regression.draws import Estimate
from bhsplines.regression.grids import Covariates, blaming, from_numbers, to_numbers

STEP = 1e-5  # of a central difference, in sds of the covariate; about the cube root of the rounding
JUMP = 0.02  # a slope that changes by this share when the step is doubled is that of a jump, not of a curve
MOST_EFFECTS = 10_000  # their draws then take 140 MB by default


class _NoSlope(InputError):
    """A covariate acts by jumps."""


class _Rows(NamedTuple):
    """The rows to average over, in numbered groups."""

    frame: pd.DataFrame
    group: np.ndarray
    groups: int

    @property
    def share(self) -> np.ndarray:
        return 1 / np.bincount(self.group)[self.group]

    def sums(self, averages: Averages, name: str, values: Any, weight: Any = 1.0) -> np.ndarray:
        """Each group's average, with these values in one column."""
        return averages.sums(
            self.frame.assign(**{name: values}), self.share * weight, self.group, self.groups
        )


_Effect = Callable[[_Rows], np.ndarray]  # to draws (group, draw)


def effect_draws(
    fit: Estimate,
    x: str | Sequence[str] | None = None,
    on: str = "mean",
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    units: str = "model",
    between: Sequence[Any] | None = None,
    rows: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A row for each effect, and a column for each draw. `rows` are some of the fitted ones, to save time."""
    averages, covariates, frame = (
        Averages(fit, on, units),
        Covariates(fit),
        fit.data if rows is None else rows,
    )
    every = list(dict.fromkeys(name for part in averages.sides for name in covariates.of_terms(part)))
    names, by = every if x is None else _names("x", x), _names("by", () if by is None else by)
    for name in names:
        covariates.check_effect(name)
    if not names:
        raise InputError(f"The {on} has no covariates, so there is no effect on it.")
    if between is not None and len(names) > 1:
        raise InputError("`between` gives two values of one covariate. Name that one.")
    if between is not None and np.shape(np.asarray(between, object)) != (2,):
        raise InputError(f"`between` must be two values of {names[0]!r}; got {between!r:.80}.")
    ends = covariates.settings(None if between is None else {names[0]: between}, "`between`")
    effects = [one for name in names for one in _effects_of(name, ends.get(name), covariates, averages)]
    (subgroups, keys), settings = _subgroups(frame, by), covariates.settings(at)
    count = len(effects) * len(keys) * math.prod(map(len, settings.values()))
    limits.check_limit(count, MOST_EFFECTS, "effects", "Give `by` or `at` fewer values.")
    shown = [name for name in settings if np.ndim(at[name])]  # type: ignore[index]
    found, index, in_steps = [], [], {}
    for label, effect in effects:
        for values in itertools.product(*settings.values()):
            fixed = dict(zip(settings, values, strict=True))
            try:
                with blaming(f"the effect {label!r}" + f" with at={fixed}" * bool(fixed)):
                    found.append(_where_identified(effect, subgroups._replace(frame=frame.assign(**fixed))))
            except _NoSlope as error:
                if x is not None and len(names) == 1:
                    raise
                found.append(np.full((1, 1), np.nan))
                in_steps[label] = f"{error} Its effect is left missing."
            index += [(label, *key, *(fixed[name] for name in shown)) for key in keys]
    labels = pd.MultiIndex.from_tuples(
        index, names=["effect", *by, *(f"at {n}" if n in by else n for n in shown)]
    )
    draws = np.concatenate([np.broadcast_to(one, (len(keys), fit.draws.count)) for one in found])
    table = pd.DataFrame(draws, labels if labels.nlevels > 1 else labels.get_level_values(0))
    for message in in_steps.values():
        warn(message, DataWarning)
    if len(missing := table.index[table[0].isna() & ~labels.isin(list(in_steps), level=0)]):
        warn(
            f"The effects {listing(missing)} are missing: they need a combination of covariates that "
            "no row has. With `by` or `at`, the others can still be had.",
            DataWarning,
        )
    covariates.warn_beyond(settings, averages.sides)
    covariates.warn_beyond(ends, averages.sides, "`between`")
    return table.rename_axis(columns="draw")


def _effects_of(
    name: str, between: Sequence[Any] | None, covariates: Covariates, averages: Averages
) -> Iterator[tuple[str, _Effect]]:
    def contrast(low: Any, high: Any, gap: float = 1.0) -> _Effect:
        return lambda rows: (
            averages.difference(*(rows.sums(averages, name, one) for one in (high, low))) / gap
        )

    if between is not None:
        low, high = between
        yield f"{name}: {label_of(low)} to {label_of(high)}", contrast(low, high)
    elif categories := covariates.categories(name):
        label, (reference, *others) = categories
        for value in others:
            yield f"{label}[T.{label_of(value)}]", contrast(reference, value)
    elif covariates.is_discrete(name):  # of two values, so only the step between them is known
        low, high = ends = covariates.fit.data[name].agg(["min", "max"])
        yield name, contrast(low, high, float(np.ptp(to_numbers(ends))))
    else:
        yield name, lambda rows: _slope(name, to_numbers(covariates.fit.data[name]), averages, rows)


def _slope(name: str, fitted: np.ndarray, averages: Averages, rows: _Rows) -> np.ndarray:
    column = rows.frame[name]
    x, sd = to_numbers(column), fitted.std()
    # A step is small beside x itself, for log(x). At an end of the range it goes inwards, where a smooth is.
    step = STEP * np.where(x == 0, sd, np.abs(x).clip(1e-4 * sd * (fitted.min() < 0), sd))
    ends = np.where(x < fitted.min(), -np.inf, fitted.min()), np.where(x > fitted.max(), np.inf, fitted.max())

    def over(step: np.ndarray) -> np.ndarray:
        low, high = (from_numbers(values.clip(*ends), column.dtype) for values in (x - step, x + step))
        per_unit = 1 / (to_numbers(high) - to_numbers(low))
        return rows.sums(averages, name, high, per_unit) - rows.sums(averages, name, low, per_unit)

    draws, wider = over(step), over(2 * step)
    size = np.abs(draws).mean(1)
    sides = (averages.fit.design.sides[part].parsed for part in averages.sides)
    in_steps = next((side.is_step_in(name) for side in sides if name in side.columns), False)
    if in_steps or np.any(np.abs(draws - wider).mean(1) > JUMP * size + 1e-7 * size.max()):
        raise _NoSlope(
            f"{name!r} has no slope to average: a term jumps in it, or is infinitely steep at some rows. "
            f"Compare two of its values, with between=(low, high)."
        )
    return draws


def _where_identified(effect: _Effect, rows: _Rows) -> np.ndarray:
    """The effect, with NaN for a group that needs an empty cell of an interaction."""
    try:
        return effect(rows)
    except NotIdentified:
        if rows.groups == 1:
            return np.full((1, 1), np.nan)
    parts = [rows.frame[rows.group == i] for i in range(rows.groups)]
    found = [_where_identified(effect, _Rows(part, np.zeros(len(part), int), 1)) for part in parts]
    return np.concatenate(np.broadcast_arrays(*found))


def _names(argument: str, names: Any) -> list[str]:
    found = [names] if isinstance(names, str) else names
    if not isinstance(found, list | tuple) or not all(isinstance(name, str) for name in found):
        raise InputError(f"`{argument}` must be the name of a column, or a list of them; got {names!r:.80}.")
    return list(dict.fromkeys(found))


def _subgroups(frame: pd.DataFrame, by: list[str]) -> tuple[_Rows, list[tuple]]:
    if not by:
        return _Rows(frame, np.zeros(len(frame), int), 1), [()]
    for name in by:
        if name not in frame.columns:
            raise InputError(
                f"`by` must be a column that the fit used; got {name!r}.{suggestion(name, frame.columns)} "
                f"Those are {listing(frame.columns, 20)}."
            )
    grouped = frame.reset_index(drop=True).groupby(by, observed=True)
    keys = grouped.size().index.to_frame().itertuples(index=False, name=None)
    return _Rows(frame, grouped.ngroup().to_numpy(), grouped.ngroups), list(keys)
