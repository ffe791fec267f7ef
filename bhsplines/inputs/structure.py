"""How a table's rows depend on each other: their clusters, their order in time, and the units of a panel."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.groupings import Grouping, groups_of
from bhsplines.inputs.table import Table

UNEVEN = 1.25  # steps within this factor are one period, as are months of 28 and 31 days
FEWEST = 3  # clusters; with two, the intervals would be a Cauchy law's


class Structure(NamedTuple):
    """What `cluster`, `time` and a formula's groups come to."""

    ways: tuple[tuple[str, ...], ...] = ()  # the columns of each way of clustering
    time: str | None = None
    unit: tuple[str, ...] = ()  # the columns that tell a panel's series apart
    period: float = 1.0  # the shortest step of `time`, in days for dates
    is_default: bool = False  # `cluster` did not name the ways

    @classmethod
    def learn(
        cls, table: Table, cluster: Sequence[str], time: str | None, groupings: Sequence[Grouping]
    ) -> "Structure":
        """For columns with no missing values."""
        ways, fixed = (
            tuple((name,) for name in cluster),
            [one.columns for one in groupings if not one.is_random],
        )
        if time is None:
            return cls(ways or tuple(fixed[:1]), is_default=not ways)
        times = np.unique(table.numbers(time))
        if len(times) < 2:
            raise InputError(f"The time {time!r} is the same in every row.")
        steps = np.diff(times)
        found = cls(ways, time, (), float(np.median(steps[steps < UNEVEN * steps.min()])), not ways)
        # The unit is the first of these in which no time is repeated.
        candidates = [one for one in (*ways, (), *(g.columns for g in groupings)) if time not in one]
        repeats = [
            pd.Index(found._replace(unit=one).keys(table)).duplicated(keep=False) for one in candidates
        ]
        found = found._replace(unit=candidates[best := int(np.argmin(np.sum(repeats, axis=1)))])
        if repeats[best].any():
            found.refuse_repeats(table)
        if not ways and found.unit:
            # Clustering by unit and projecting over time both allow for serial correlation. The one with more
            # degrees of freedom is taken, which for a short panel is the first.
            units = len(groups_of(table.columns, found.unit)[1])
            if units - 1 >= projections(len(times)) or Grouping(found.unit, True) in groupings:
                return found._replace(ways=(found.unit,))
        return found

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Structure":
        return cls(
            tuple(map(tuple, saved["ways"])),
            saved["time"],
            tuple(saved["unit"]),
            float(saved["period"]),
            saved["is_default"],
        )

    @property
    def is_dependent(self) -> bool:
        return bool(self.ways or self.time)

    def keys(self, table: Table) -> np.ndarray:
        """A number for each row's unit and period, which is one less for the period before."""
        assert self.time is not None
        codes, times = pd.factorize(table.numbers(self.time), sort=True)
        # Rounded step by step, so that months and years of unequal lengths count as one each.
        periods = np.append(
            0, np.cumsum(np.rint(np.diff(times) / self.period).clip(1, 2**10), dtype=np.int64)
        )
        unit = groups_of(table.columns, self.unit)[0] if self.unit else 0
        return periods[codes] + unit * (periods[-1] + 2**11)

    def refuse_repeats(self, table: Table) -> None:
        if (is_repeated := pd.Index(keys := self.keys(table)).duplicated(keep=False)).any():
            first = int(is_repeated.argmax())
            cells = [
                f"{name} = {label_of(table.columns[name][first])}" for name in (*self.unit, str(self.time))
            ]
            advice = "" if self.unit else " In a panel, name its units with cluster=, or as effects after |."
            rows = table.rows.describe(keys == keys[first])
            raise InputError(f"A time is repeated: {rows} have {' and '.join(cells)}.{advice}")


def projections(periods: int) -> int:
    """How many cosines estimate a long-run variance (Lazarus, Lewis, Stock and Watson, 2018)."""
    return round(0.4 * periods ** (2 / 3))
