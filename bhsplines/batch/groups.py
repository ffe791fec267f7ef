"""The groups of one long table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.batch import arguments
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs.cells import Role
from bhsplines.inputs.groups import Group, shared_categories
from bhsplines.inputs.table import Table, load


class Groups(NamedTuple):
    """A table that is read once, and where each group's rows are, in the order of their first."""

    frame: pd.DataFrame  # the columns that the model uses
    table: Table  # the same
    rows: dict[Any, np.ndarray]
    categories: dict[str, list[str]] | None  # a regression's, of the whole table
    formula: str | None  # its own, with any `.` spelt out

    @classmethod
    def by(cls, by: Sequence[str], data: Any, model: str, given: Mapping[str, Any]) -> "Groups":
        """Split by these columns, for a model with the arguments `given`. With several, keys are tuples."""
        given = arguments.for_table(given, data, by)
        used = arguments.columns(model, given)
        if both := [name for name in by if name in used]:
            raise InputError(f"The model uses {both[0]!r}, which is constant in each group.")
        roles: dict[str, Role] = dict.fromkeys(by, "text")
        table = load(data, used | roles, given.get("read"))
        advice = ' Each row needs its group. If "NA" is a name, set the read option na_values to [].'
        keys = Table(
            {name: table.columns[name] for name in roles}, pd.RangeIndex(len(table.labels)), table.rows
        )
        keys = keys.complete(given.get("missing", "raise"), advice)
        if dropped := len(table.labels) - len(keys.labels):
            warn(f"{dropped:,} rows with no group were dropped.", DataWarning)
        found = keys.frame().groupby(list(roles), observed=True, sort=False).indices
        positions = keys.labels.to_numpy()
        rows = {key: positions[at] for key, at in sorted(found.items(), key=lambda group: group[1][0])}
        return cls._of(
            table._replace(columns={name: table.columns[name] for name in used}), rows, model, given
        )

    @classmethod
    def of_groupby(cls, grouped: Any, model: str, given: Mapping[str, Any]) -> "Groups":
        keys = grouped.keys if isinstance(grouped.keys, list) else [grouped.keys]
        given = arguments.for_table(given, grouped.obj, [key for key in keys if isinstance(key, str)])
        table = load(grouped.obj, arguments.columns(model, given), given.get("read"))
        return cls._of(table, {key: at for key, at in grouped.indices.items() if len(at)}, model, given)

    @classmethod
    def _of(cls, table: Table, rows: dict[Any, np.ndarray], model: str, given: Mapping[str, Any]) -> "Groups":
        if not rows:
            raise InputError("The table has no rows.")
        categories = None
        if model == "regress":
            in_a_group = np.bincount(np.concatenate(list(rows.values())), minlength=len(table.labels)) > 0
            categories = shared_categories(arguments.sides(given), table.take(in_a_group))
        # On a file's own line numbers, a message about a group's row points at the right place.
        frame = table._replace(labels=pd.Index(table.rows.labels)).frame()
        return cls(
            frame, table, {_plain(key): at for key, at in rows.items()}, categories, given.get("formula")
        )

    def data(self, key: Any) -> Any:
        """One group, as the model's function takes it."""
        part = self.frame.iloc[self.rows[key]]
        # A saved fit names the table's coefficients, but needs no other group's labels in its data.
        part = part.assign(
            **{c: part[c].cat.remove_unused_categories() for c in part.select_dtypes("category")}
        )
        return part if self.categories is None else Group(part, self.categories)


def names_of(keys: Collection[Any]) -> dict[str, Any]:
    """Each group's key, by its name."""
    if len(names := {_name_of(key): key for key in keys}) < len(keys):
        raise InputError("Two groups have one name, since '/' joins their columns. Make one column of names.")
    return names


def _name_of(key: Any) -> str:
    """A group's key as text."""
    return "/".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _plain(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    key = key.item() if isinstance(key, np.number | np.bool_) else key
    return int(key) if isinstance(key, float) and key.is_integer() else key  # as when a cell was missing
