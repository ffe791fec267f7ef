"""Observed paths, as checked steps from one observation to the next."""

import math
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs.cells import Role
from bhsplines.inputs.numbers import is_single, plain_numbers
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.table import Table, load

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800, "year": 31_557_600}
GAP_FACTOR = 5  # by default a gap is this many times longer than nine steps in ten
OWN_GAP_STEPS = 20  # a path needs this many steps to show its own usual length
TRACE_STEPS = 20_000  # evenly through the series: more than a plot can show
MIN_STEPS = 5  # a straight drift and a constant sigma take three


class Steps(NamedTuple):
    """Pairs of successive observations."""

    start: np.ndarray
    increment: np.ndarray
    duration: np.ndarray
    run: np.ndarray  # numbers the unbroken stretches
    end: Any = None  # the time of the second observation, as it was given; fits of 0.2.0 lack it

    @property
    def reach(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        both = self.start, self.start + self.increment
        return float(min(map(np.min, both))), float(max(map(np.max, both)))

    def take(self, rows: Any) -> "Steps":
        return Steps(*(field[rows] for field in self if field is not None))

    def with_times(self) -> "Steps":
        """With the times counted from zero if they are not known."""
        return self._replace(end=self.duration.cumsum()) if self.end is None else self

    def where(self, keep: np.ndarray) -> "Steps":
        """The steps at which `keep` holds. A step that is left out ends a run."""
        if keep.all():
            return self
        return self._replace(run=self.run + np.cumsum(~keep, dtype=self.run.dtype)).take(keep)


class Paths(NamedTuple):
    steps: Steps
    name: str  # of the values
    time_unit: str | None  # where the times were date-times or durations
    notes: list[str]
    cautions: list[str]  # notes that deserve a warning
    backwards: bool
    trace: Steps  # some of the steps as they were given, and then one of no length at the last observation
    is_one: bool  # whether there is one path


def elapsed(t: Any, unit: str) -> Any:
    """Date-times or durations as the number of `unit`s since the first. Numbers stay as they are."""
    times = (
        load({"t": np.reshape(t, -1) if is_single(t) else t}, {"t": "numeric"}, None).complete().columns["t"]
    )
    return (times - times[:1]) / np.timedelta64(SECONDS[unit], "s") if times.dtype.kind in "mM" else t


def time_ahead(t: Any, unit: str | None, last: Any, backwards: bool) -> np.ndarray:
    """Numbers, durations or date-times, as the number of `unit`s after the time `last`."""
    table = load({"t": np.reshape(t, -1) if np.ndim(t) == 0 else t}, {"t": "numeric"}, None).complete()
    ahead = table.columns["t"]
    if ahead.dtype.kind == "M" and isinstance(last, np.datetime64):
        ahead = last - ahead if backwards else ahead - last
    if ahead.dtype.kind == "m" and unit is not None:
        ahead = ahead / np.timedelta64(SECONDS[unit], "s")
    if ahead.dtype.kind not in "iuf":
        raise InputError("`t` must hold numbers, since the fit's own times were not date-times.")
    if not len(ahead) or ahead.min() < 0:
        raise InputError("`t` must hold one or more times ahead of the last observation, and none before it.")
    return ahead.astype(float)


def read_paths(
    x: Any,
    t: Any,
    *,
    data: Any = None,
    by: Any = None,
    time_unit: str | None = None,
    backwards: bool = False,
    max_gap: Any = None,
    period: float | None = None,
    read: ReadOptions | None = None,
) -> Paths:
    """Check one or more paths and cut them into steps. The arguments are those of `drift`.

    Examples
    --------
    >>> read_paths([0, 1, 3, None, 2, 5, 4, 6], 0.5).steps.increment
    array([ 1.,  2.,  3., -1.,  2.])
    """
    if time_unit is not None:
        checks.one_of("time_unit", time_unit, SECONDS)
    unit, step = time_unit or "day", t if is_single(t) else None
    tables, (value, time, path) = _tables(x, None if step is not None else t, data, by, read)
    parts, lasts = zip(
        *(_path_steps(table, value, time, path, step, unit, backwards) for table in tables), strict=True
    )
    steps = parts[0] if len(parts) == 1 else _join(parts)
    is_one = len(parts) == 1 and not steps.run.any()
    is_dated = (
        isinstance(step, timedelta | np.timedelta64)
        if time is None
        else tables[0].columns[time].dtype.kind in "mM"
    )
    if time_unit is not None and not is_dated:
        raise InputError("`time_unit` is for date-times and durations, but `t` holds plain numbers.")

    notes: list[str] = []
    cautions: list[str] = []
    complete = ~np.isnan(steps.increment + steps.duration)
    if missing := len(complete) - int(complete.sum()):
        notes.append(f"{missing:,} steps to or from a missing value were left out.")
    of_path, steps = steps.run[complete], _enough(steps.where(complete))
    longest: Any
    if max_gap is None:
        longest = math.inf if time is None else _default_gap(steps.duration, of_path)
    else:
        longest = math.inf if max_gap == math.inf else _length("max_gap", max_gap, unit)
    if gaps := int((steps.duration > longest).sum()):
        least = np.broadcast_to(longest, steps.duration.shape)[steps.duration > longest].min()
        notes.append(f"{gaps:,} steps longer than {least:.3g} were left out as gaps; `max_gap` sets this.")
        steps = _enough(steps.where(steps.duration <= longest))
    trace = _join(
        [steps.take(slice(None, None, 1 + len(steps.start) // TRACE_STEPS)), _join(lasts).take([-1])]
    )
    if period is not None:
        steps = _unwrapped(steps, period, cautions)
    if not steps.increment.any():
        raise InputError(f"The path {value!r} is constant, so it says nothing about a drift.")
    return Paths(steps, value, unit if is_dated else None, notes, cautions, backwards, trace, is_one)


def _default_gap(duration: np.ndarray, path: np.ndarray) -> Any:
    """The longest step that is kept. A path that is coarser than the rest is judged by its own steps."""
    usual = np.quantile(duration, 0.9)
    if path.min() < path.max():
        own = pd.Series(duration).groupby(path)
        is_long = own.transform("size") >= OWN_GAP_STEPS
        usual = np.maximum(usual, own.transform("quantile", 0.9).where(is_long, 0).to_numpy())
    return GAP_FACTOR * usual


def _length(name: str, value: Any, unit: str) -> float:
    """A positive number or duration, as a number."""
    if isinstance(value, timedelta | np.timedelta64):
        value = pd.Timedelta(value) / pd.Timedelta(seconds=SECONDS[unit])
    checks.number(name, value.item() if getattr(value, "shape", None) == () else value, 0)
    return float(value)


def _is_nested(values: Any) -> bool:
    """Whether `values` holds several paths: a list of arrays, or the rows of a matrix."""
    if isinstance(values, list | tuple):
        return len(values) > 0 and isinstance(values[0], list | tuple) | (getattr(values[0], "ndim", 0) > 0)
    return not isinstance(values, pd.DataFrame) and getattr(values, "ndim", 1) == 2 and values.shape[1] > 1


def _tables(
    x: Any, t: Any, data: Any, by: Any, read: ReadOptions | None
) -> tuple[list[Table], tuple[str, str | None, str | None]]:
    """The tables that hold the paths, and the names of their value, time and path columns."""
    given = {"x": x, "t": t, "by": by}
    kinds: dict[str, Role] = {"x": "numeric", "t": "numeric", "by": "text"}
    given = {key: value for key, value in given.items() if value is not None or key == "x"}
    if data is not None:
        if not all(isinstance(name, str) for name in given.values()) or len({*given.values()}) < len(given):
            raise InputError("With `data`, x, by and t (unless it is a step length) name different columns.")
        table = load(data, {name: kinds[key] for key, name in given.items()}, read)
        is_untimed_file = t is None and isinstance(data, str | os.PathLike)
        return [_with_gaps(table, x) if is_untimed_file else table], (x, t, by)
    if any(isinstance(value, str) for value in given.values()):
        raise InputError("Names of columns need `data=`: a DataFrame, a mapping of arrays or a path.")
    sources = [given]
    if _is_nested(x):
        if by is not None:
            raise InputError("`by` labels the rows of one long array, but x is already several paths.")
        if getattr(x, "ndim", 1) == 2 and len(x) > x.shape[1] and not _is_nested(t):
            fits_rows = t is not None and np.shape(t) == x.shape[1:]
            if not fits_rows:
                raise InputError(
                    f"x has shape {x.shape}, and each row would be one path. Pass x.T if time runs down "
                    "the columns, or list(x) if the rows are indeed short paths."
                )
        times = t if _is_nested(t) else [t] * len(x)
        if len(times) != len(x):
            raise InputError(f"x holds {len(x)} paths, and t holds the times of {len(times)}.")
        sources = [{"x": one} | ({} if t is None else {"t": at}) for one, at in zip(x, times, strict=True)]
    tables = [load(source, {key: kinds[key] for key in source}, read) for source in sources]
    return tables, ("x", None if t is None else "t", None if by is None else "by")


def _with_gaps(table: Table, name: str) -> Table:
    """Put a missing value where the file had an empty row: with no times, nothing else shows the gap."""
    skips = np.flatnonzero(np.diff(table.rows.labels) > 1)
    if not len(skips):
        return table
    table = table.take(np.insert(np.arange(len(table.labels)), skips + 1, skips))
    values = plain_numbers(table, name).copy()
    values[skips + 1 + np.arange(len(skips))] = np.nan
    return table._replace(columns=table.columns | {name: values})


def _path_steps(
    table: Table, value: str, time: str | None, path: str | None, step: Any, unit: str, backwards: bool
) -> tuple[Steps, Steps]:
    """Every pair of successive rows within a path, with NaN for what is missing; and the last observation."""
    if time is None and step is None:
        raise InputError("`t` must be the times of the observations, or one step length.")
    x, times = plain_numbers(table, value), None if time is None else table.columns[time]
    if time is not None and times is not None and times.dtype.kind not in "mM":
        times = times if times.dtype.kind == "i" else plain_numbers(table, time)  # integers keep every digit
    for name, column in ((value, x), (time, times)):
        if column is not None and column.dtype.kind == "f" and np.isinf(column).any():
            raise InputError(f"Column {name!r} is infinite in {table.rows.describe(np.isinf(column))}.")

    order, codes = np.arange(len(x)), np.zeros(len(x), np.int32)
    if path is not None:
        Table({path: table.columns[path]}, table.labels, table.rows).complete()
        codes = pd.factorize(table.columns[path])[0].astype(np.int32)
        order = np.argsort(codes, kind="stable")
        x, codes, times = x[order], codes[order], None if times is None else times[order]
    if times is None:
        duration = np.full(max(len(x) - 1, 0), _length("t", step, unit))
        times = (np.arange(len(x)) - np.searchsorted(codes, codes)) * duration[:1].sum()
    else:
        _check_order(table, str(time), times, codes, order)
        duration = np.diff(times) / (np.timedelta64(SECONDS[unit], "s") if times.dtype.kind in "mM" else 1)
        times = times / np.timedelta64(SECONDS[unit], "s") if times.dtype.kind == "m" else times
    steps = Steps(x[:-1], np.diff(x), duration, codes[1:], times[1:])
    if backwards:
        steps = Steps(x[1:], -steps.increment, duration, codes.max(initial=0) - codes[1:], times[:-1]).take(
            np.s_[::-1]
        )
        codes = codes[::-1]
    seen = np.flatnonzero(~np.isnan(x) & ~pd.isna(times))
    last = seen[:1] if backwards else seen[-1:]
    return steps.where(codes[1:] == codes[:-1]), Steps(
        x[last], 0 * x[last], 0 * x[last], 0 * last, times[last]
    )


def _check_order(table: Table, name: str, times: np.ndarray, codes: np.ndarray, order: np.ndarray) -> None:
    if not (known := ~pd.isna(times)).all():
        times, codes, order = times[known], codes[known], order[known]
    same_path = codes[1:] == codes[:-1]
    for fault, bad in (("repeat", times[1:] == times[:-1]), ("go back", times[1:] < times[:-1])):
        if (bad := bad & same_path).any():
            rows = table.rows.describe(np.isin(np.arange(len(table.labels)), order[1:][bad]))
            advice = "Sort the rows by time" if fault == "go back" else "Keep one row for each time"
            raise InputError(
                f"The times in {name!r} must be increasing, but they {fault} in {rows}. "
                f"{advice}, or tell several paths apart with `by`."
            )


def _join(parts: Sequence[Steps]) -> Steps:
    firsts = np.cumsum([0] + [part.run.max(initial=0) + 1 for part in parts[:-1]])
    parts = [part._replace(run=part.run + first) for part, first in zip(parts, firsts, strict=True)]
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))


def _enough(steps: Steps) -> Steps:
    if len(steps.start) < MIN_STEPS:
        raise InputError(
            f"Too few steps: {len(steps.start)} join two successive observations, "
            f"and at least {MIN_STEPS} are needed."
        )
    return steps


def _unwrapped(steps: Steps, period: float, cautions: list[str]) -> Steps:
    """Values that all lie within one period are wrapped, and each step goes the shorter way round."""
    if np.ptp(steps.reach) > period * (1 + 1e-3):
        return steps
    increment = steps.increment - period * np.round(steps.increment / period)
    if (share := np.mean(np.abs(increment) > 0.4 * period)) > 0.005:
        cautions.append(
            f"{share:.1%} of the wrapped steps are nearly half a period long, so some went the other way "
            "round, and the drift and diffusion are understated. Pass the unwrapped path if you have it."
        )
    return steps._replace(increment=increment)
