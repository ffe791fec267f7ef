"""The groups of one long table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.batch import arguments
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import ReadOptions
from bhsplines.inputs.cells import ColumnReader, Role
from bhsplines.inputs.groups import Group, shared_categories
from bhsplines.inputs.names import listing
from bhsplines.inputs.table import Table, _raw, load
from bhsplines.results.output import printable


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
        raw = _raw(data, used | roles, given.get("read"))
        reader = ColumnReader(raw, given.get("read") or ReadOptions())
        columns = {name: reader.read(name, role) for name, role in (used | roles).items()}
        table = Table(columns, raw.labels, raw.rows)
        for name in roles:
            _warn_of_merged(name, raw.columns[name], columns[name])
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
    if len(set(map(printable, names))) < len(names):
        raise InputError("Two groups have one name once control characters are spelt out. Rename one.")
    return names


def _warn_of_merged(name: str, stored: pd.Series, read: Any) -> None:
    """Text is read without the spaces around it, so two spellings can become one group."""
    if isinstance(read, pd.Categorical):
        pairs = pd.DataFrame({"stored": stored.astype("string[pyarrow]").array, "read": read})
        pairs = pairs.dropna().drop_duplicates()
        merged = pairs[pairs.duplicated("read", keep=False)].sort_values(["read", "stored"])
        if len(merged):
            warn(
                f"Names in {name!r} that differ only by spaces around them are taken as one group: "
                f"{listing(merged['stored'])}. To fit them apart, rename them.",
                DataWarning,
            )


def _name_of(key: Any) -> str:
    """A group's key as text."""
    return "/".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _plain(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    key = key.item() if isinstance(key, np.number | np.bool_) else key
    return int(key) if isinstance(key, float) and key.is_integer() else key  # as when a cell was missing
