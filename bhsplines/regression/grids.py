"""A fit's covariates, and reference grids: one column varies, and the others stay at typical values."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import Side
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.expressions import Undefined
from bhsplines.inputs.names import listing, suggestion
from bhsplines.inputs.table import load
from bhsplines.regression.draws import Estimate
from bhsplines.runtime.arrays import sample_rows

MOST_CATEGORIES = 30  # along an axis; the rarest are left out
GRID_POINTS = 200
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")


def spread(x: np.ndarray, count: int = GRID_POINTS) -> np.ndarray:
    """Points over the range of `x`: half evenly spaced, and half where the data are dense."""
    shares = np.linspace(0, 1, count // 2)
    return np.union1d(np.linspace(x.min(), x.max(), count // 2), np.quantile(x, shares, method="nearest"))


def to_numbers(column: Any) -> np.ndarray:
    """A numeric column, with date-times and durations in days."""
    values = np.asarray(column)
    values = values - _EPOCH if values.dtype.kind == "M" else values
    return values / _DAY if values.dtype.kind == "m" else values.astype(float)


def from_numbers(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Undo `to_numbers`, for a column of this type."""
    if dtype.kind not in "mM":
        return values
    durations = np.rint(values * 86_400e6).astype("timedelta64[us]")
    return _EPOCH + durations if dtype.kind == "M" else durations


@contextmanager
def blaming(values: str) -> Iterator[None]:
    """Every term is defined at the fitted rows, so where one is not, the `values` set are at fault."""
    try:
        yield
    except Undefined as error:
        raise InputError(
            f"{error.term} is undefined or infinite for {values}. Choose other values."
        ) from None


@dataclass(frozen=True)
class Covariates:
    """The columns that a fit's sides use."""

    fit: Estimate

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The fitted rows, or a sample of very many that keeps the extremes of every numeric column."""
        data = self.fit.data
        ends = [[c.argmin(), c.argmax()] for _, c in data.items() if c.dtype.kind in "iufmM"]
        return data.iloc[np.unique(np.concatenate([sample_rows(len(data)), *ends]))].reset_index(drop=True)

    @property
    def sides(self) -> tuple[Side, ...]:
        return tuple(self.fit.design.sides.values())

    @cached_property
    def names(self) -> list[str]:
        """The most telling first: those of smooth terms, then other numbers, then categories."""
        smooth = [name for side in self.sides for term in side.smooths for name in term.columns]
        names = dict.fromkeys([*smooth, *(name for side in self.sides for name in side.columns)])
        return sorted(names, key=self.is_discrete)

    def check(self, argument: str, name: str | None) -> None:
        if name is not None and name not in self.names:
            raise InputError(
                f"{argument} must be a covariate of the model; got {name!r}."
                f"{suggestion(str(name), self.names)} Its covariates are {listing(self.names, 20) or 'none'}."
            )

    def of_terms(self, part: str) -> list[str]:
        """The columns of one side's terms, in the formula's order. Offsets and groups are not terms."""
        side = self.fit.design.sides[part].parsed
        own = {name for one in side.expressions if one not in side.offsets for name in one.columns}
        return [
            name for name in side.columns if name in own and name not in self.sides[0].parsed.group_columns
        ]

    def check_effect(self, name: str) -> None:
        self.check("`x`", name)
        if name in self.sides[0].parsed.group_columns:
            raise InputError(f"{name!r} has absorbed or random effects. group_effects() gives those.")

    def categories(self, name: str) -> tuple[str, list] | None:
        """For a column of categories: its name in coefficients, and its values with the reference first."""
        declared = (
            (factor.label, side.levels[factor.text])
            for side in self.sides
            for factor in side.parsed.factors
            if factor.text in side.levels
            and factor.expression.is_column
            and name in factor.expression.columns
        )
        label, levels = next(declared, (name, ()))
        if not levels and self.fit.design.kinds[name] != "text":
            return None
        values = {label_of(value): value for value in self.fit.data[name].drop_duplicates().sort_values()}
        # Where the column is only tested for some categories, the reference is one of the others.
        tested = {
            pair for side in self.sides for one in side.parsed.expressions for pair in one.tested_categories
        }
        return label, [
            values[level] for level in levels or sorted(values, key=lambda text: (name, text) in tested)
        ]

    def settings(self, at: Mapping[str, Any] | None, argument: str = "`at`") -> dict[str, list]:
        """The values that an argument gives to some columns, read as those of new rows would be."""
        if not isinstance(at, Mapping | None):
            raise InputError(f"`at` must map columns to values, as in {{'age': [30, 50]}}; got {at!r:.80}.")
        found = {}
        for name, values in (at or {}).items():
            self.check("A key of `at`", name)
            given = list(values) if np.ndim(np.asarray(values, object)) else [values]
            if not given:
                raise InputError(f"{argument} gives no value for {name!r}.")
            found[name] = self._read(name, given, argument)
        return found

    def _read(self, name: str, given: list, argument: str) -> list:
        kind = self.fit.design.kinds[name]
        try:
            table = load(
                {name: given}, {name: "text" if kind in ("text", "truth") else "numeric"}, None
            ).complete()
        except InputError:
            table = None
        if table is None or (table.kind(name) == "date") != (kind == "date"):
            wanted = {"number": "finite numbers", "date": "dates"}.get(kind, "some of its categories")
            raise InputError(f"{argument} must give {name!r} {wanted}; got {listing(given)}.")
        values = table.frame()[name].tolist()
        if self.categories(name) or name in self.sides[0].parsed.group_columns:
            seen = list(map(label_of, self.fit.data[name].drop_duplicates().sort_values()))
            if unseen := [label for label in map(label_of, values) if label not in seen]:
                raise InputError(
                    f"{argument} gives {name!r} {listing(unseen)}, which the fit has not seen."
                    f"{suggestion(unseen[0], seen)} Its categories are {listing(seen, 20)}."
                )
        return values

    def warn_beyond(
        self, settings: Mapping[str, list], parts: Collection[str], argument: str = "`at`"
    ) -> None:
        """Warn of values that lie where a smooth of one of these sides has no data."""
        data, sides = self.fit.data, self.fit.design.sides
        smooths = [one for part in parts for one in sides[part].smooths if "period" not in one.options]
        if beyond := [
            name
            for name, values in settings.items()
            if any(name in smooth.columns for smooth in smooths)
            and self.fit.design.kinds[name] != "text"
            and (min(values) < data[name].min() or max(values) > data[name].max())
        ]:
            warn(
                f"{argument} is beyond the fitted range of {listing(beyond)}. Smooth terms are flat there.",
                DataWarning,
            )

    def is_discrete(self, name: str | None) -> bool:
        """Whether only the values that were seen make sense. None, for no covariate at all, is discrete."""
        if name is None or name in self._categorical or self.fit.design.kinds[name] in ("text", "truth"):
            return True
        return self.rows[name].nunique() <= 2

    def group(self, x: str | None, by: str | None, sides: tuple[Side, ...]) -> str | None:
        """The column whose values each get a curve: `by`, a smooth's by=, or the only one beside `x`."""
        self.check("`by`", by)
        if by is not None and (by == x or not self.is_discrete(by) or self.is_discrete(x)):
            raise InputError(f"`by` must be a categorical covariate, beside a numeric `x`; got {by!r}.")
        if by is not None or self.is_discrete(x):
            return by
        others = list({name for side in sides for name in side.columns} - {x})
        terms = [term for side in sides for term in side.parsed.smooths if term.by]
        of_x = [
            t.by.expression.columns[0] for t in terms if t.by and any(x in c.columns for c in t.covariates)
        ]
        for name in of_x + others * (len(others) == 1):
            if self.is_discrete(name) and self.rows[name].nunique() <= 4:
                return name
        return None

    def groups(self, by: str | None, most: int) -> list[tuple[Any, pd.DataFrame]]:
        """The commonest values of `by`, each with its rows."""
        if by is None:
            return [(None, self.rows)]
        return [(value, self.rows[self.rows[by] == value]) for value in self.commonest(by, most)]

    def held(self, rows: pd.DataFrame, *free: str | None) -> pd.DataFrame:
        """`rows` with every column but the `free` ones at its median or commonest value."""
        fixed = {name: value for name, value in self._typical.items() if name not in free}
        return rows.assign(**{name: value.repeat(len(rows)) for name, value in fixed.items()})

    def grid(
        self, rows: pd.DataFrame, x: str | None, by: str | None, count: int = GRID_POINTS
    ) -> pd.DataFrame:
        """Rows that run over the values that `x` takes in `rows`."""
        if x is None:
            return self.held(rows.iloc[:1])
        if self.is_discrete(x):
            values = self.commonest(x, MOST_CATEGORIES)
        else:
            values = from_numbers(spread(to_numbers(rows[x]), count), rows[x].dtype)
        return self.held(rows.iloc[[0] * len(values)].reset_index(drop=True), by).assign(**{x: values})

    def positions(self, rows: pd.DataFrame, x: str | None) -> np.ndarray:
        """Where rows stand along the axis of `x`: times in days, and -1 for a category left out."""
        if x is None:
            return np.zeros(len(rows))
        if self.is_discrete(x):
            return self.commonest(x, MOST_CATEGORIES).get_indexer(rows[x]).astype(float)
        return to_numbers(rows[x])

    @cached_property
    def _categorical(self) -> set[str]:
        factors = [factor for side in self.sides for factor in side.parsed.factors if factor.categorical]
        of_groups = set(self.sides[0].parsed.group_columns) - {
            n for side in self.sides for n in side.parsed.columns
        }
        return {name for factor in factors for name in factor.expression.columns} | of_groups

    @cached_property
    def _typical(self) -> dict[str, pd.api.extensions.ExtensionArray]:
        typical = {}
        for name, column in self.rows.items():
            if name in self.names and self.is_discrete(name):
                typical[name] = column.mode().array[:1]
            elif name in self.names or name == self.fit.design.weights:
                typical[name] = column.sort_values().array[len(column) // 2 :][:1]
        if (
            mean := self.fit.draws.mean
        ).groups:  # a row whose effects are typical, since its groups exist together
            codes = self.fit.design.apply(self.rows, parts=("mean",)).mean.groups  # type: ignore[union-attr]
            total = np.sum(
                [effects.average(own) for effects, own in zip(mean.groups, codes, strict=True)], axis=0
            )
            row = np.argsort(total)[len(total) // 2]
            typical |= {name: self.rows[name].array[row:][:1] for name in self.sides[0].parsed.group_columns}
        return typical

    def commonest(self, name: str, most: int) -> pd.Index:
        counts = self.rows[name].value_counts()
        return counts[counts > 0].index[:most].sort_values()
