"""Any supported source of data, as typed columns."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs.cells import ColumnReader, Role
from bhsplines.inputs.files import RawTable, read_file
from bhsplines.inputs.names import Rows, locate
from bhsplines.inputs.options import ReadOptions


class Table(NamedTuple):
    """Typed copies of some columns, with what is needed to point at a row."""

    columns: dict[str, Any]
    labels: pd.Index
    rows: Rows

    def frame(self) -> pd.DataFrame:
        """Return the columns as a data frame, without copying them."""
        return pd.DataFrame(self.columns, index=self.labels, copy=False)

    def take(self, keep: np.ndarray) -> "Table":
        """Return the rows where `keep` holds, or at these positions."""
        columns = {name: column[keep] for name, column in self.columns.items()}
        return Table(columns, self.labels[keep], self.rows._replace(labels=self.rows.labels[keep]))

    def part(self, rows: slice) -> "Table":
        """Return some rows quickly, without their labels."""
        labels = pd.RangeIndex(rows.stop - rows.start)
        return Table({name: column[rows] for name, column in self.columns.items()}, labels, Rows(labels))

    def only(self, names: Collection) -> "Table":
        """Return those of the columns that are named."""
        return self._replace(columns={name: column for name, column in self.columns.items() if name in names})

    def kind(self, name: str) -> str:
        """Classify a column as "number", "date", "truth" or "text"."""
        letter = self.columns[name].dtype.kind
        return {"M": "date", "b": "truth", "O": "text"}.get(letter, "number")

    def numbers(self, name: str) -> np.ndarray:
        """Return a complete column as float64, with date-times as days since 1970 and durations as days."""
        column = self.columns[name]
        if column.dtype.kind == "M":
            column = column - np.datetime64(0, "s")
        if column.dtype.kind == "m":
            return column / np.timedelta64(1, "D")
        return np.asarray(column, dtype=np.float64)

    def complete(self, missing: str = "raise", advice: str = "", among: Collection | None = None) -> "Table":
        """Refuse missing and infinite values, `among` some columns or all; or drop their rows if told to."""
        keep = None
        for name, column in (self if among is None else self.only(among)).columns.items():
            good = np.isfinite(column) if column.dtype.kind == "f" else ~pd.isna(column)
            if good.all():
                continue
            if len(good) > 1 and not good.any():
                raise InputError(f"Column {name!r} has no values: every cell is missing or infinite.")
            if missing != "drop":
                absent = np.asarray(pd.isna(column))
                what, bad = ("missing", absent) if absent.any() else ("infinite", ~good)
                raise InputError(f"Column {name!r} is {what} in {self.rows.describe(bad)}.{advice}")
            keep = good if keep is None else keep & good
        return self if keep is None else self.take(keep)


def _series(values: Any, name: str) -> pd.Series:
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        return pd.Series(values)
    # NumPy would turn Polars' categories into plain text, and lose an Enum's order.
    if (kind := type(getattr(values, "dtype", None)).__name__) in ("Enum", "Categorical"):
        declared = values.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Series(pd.Categorical(values.to_list(), declared))
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values) if hasattr(values, "__array__") else values
        if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
            values = values[:, 0]
        if not isinstance(values, np.ndarray | list | tuple | range) or getattr(values, "ndim", 1) != 1:
            raise InputError(f"Column {name!r} must be a list or a one-dimensional array.")
    series = pd.Series(values, copy=False)
    if series.dtype == object and any(isinstance(cell, list | tuple | np.ndarray) for cell in series[:1]):
        raise InputError(f"Column {name!r} must hold one value in each row.")
    return series


def name_columns(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of a plain matrix under the names x0, x1, ..."""
    return {f"x{i}": column for i, column in enumerate(matrix.T)}


def _from_memory(data: Any, columns: Collection[str]) -> RawTable:
    if isinstance(data, np.ndarray) and data.ndim == 2:
        data = name_columns(np.asarray(data) if isinstance(data, np.matrix) else data)
    if isinstance(data, pd.DataFrame):
        header = data.columns.tolist()
        # A named index serves as a column, as the time of a series often is.
        levels = [name for name in data.index.names if name in columns and name not in header]
        found = {
            name: data.iloc[:, i] if i < len(header) else pd.Series(data.index.get_level_values(name))
            for name, i in locate(columns, header + levels, "the data").items()
        }
        return RawTable(found, data.index, Rows(data.index), header)
    if isinstance(data, Mapping):
        header = list(data)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        header = list(data.dtype.names)
    elif hasattr(data, "get_column"):  # Polars
        header = list(data.columns)
    else:
        raise InputError(
            f"The data must be a DataFrame, a mapping of arrays or a path, not {type(data).__name__}."
        )
    positions = locate(columns, header, "the data")
    if not positions and header:  # the number of rows is still needed
        positions = {str(header[0]): 0}
    found = {name: _series(data[header[i]], name) for name, i in positions.items()}
    lengths = {name: len(column) for name, column in found.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns differ in length: {lengths}.")
    indexes = [found[name].index for name, i in positions.items() if isinstance(data[header[i]], pd.Series)]
    if any(not index.equals(indexes[0]) for index in indexes[1:]):
        raise InputError("The columns are Series with different indexes. Join them in a DataFrame first.")
    index = indexes[0] if indexes else pd.RangeIndex(max(lengths.values(), default=0))
    return RawTable(found, index, Rows(index), header)


def _raw(data: Any, roles: Mapping[str, Role], options: ReadOptions | None) -> RawTable:
    if not isinstance(options, ReadOptions | None):
        raise InputError(f"Read options must be given as ReadOptions(...), not as {type(options).__name__}.")
    if isinstance(data, str | os.PathLike):
        path = Path(os.path.expanduser(data))  # noqa: PTH111 (never raises)
        return read_file(path, roles, options or ReadOptions())
    return _from_memory(data, roles)


def header_of(data: Any, known: Collection[str], options: ReadOptions | None) -> list[str]:
    """The names of all the columns. In a file, those that are `known` show where the header is."""
    return [str(name) for name in _raw(data, dict.fromkeys(known, "text"), options).header]


def load(data: Any, roles: Mapping[str, Role], options: ReadOptions | None) -> Table:
    """Read the columns that `roles` names, each as its role requires."""
    reader = ColumnReader(raw := _raw(data, roles, options), options or ReadOptions())
    return Table({name: reader.read(name, role) for name, role in roles.items()}, raw.labels, raw.rows)


def read_table(
    data: Any,
    columns: Iterable[str],
    *,
    numeric: Collection[str] = (),
    text: Collection[str] = (),
    options: ReadOptions | None = None,
) -> pd.DataFrame:
    """Read some columns of a table, as numbers, date-times or categories.

    Parameters
    ----------
    data
        A pandas or Polars data frame, a mapping of arrays, or the path of a CSV, TSV, Parquet, Feather,
        xlsx or Stata file.
    columns
        The names to look for. Case and stray spaces in the table's header do not matter.
    numeric
        Those of `columns` that must hold numbers or date-times.
    text
        Those of `columns` whose text is kept as it is spelt, such as the identifier ``007``.
    options
        What an ambiguous file does not show.

    Returns
    -------
    pandas.DataFrame
        A copy of the columns under the requested names, in the source's row order and on a data frame's own
        index. Missing values are NaN or NaT, date-times are in UTC without a zone, and text is categorical.

    Examples
    --------
    >>> read_table({"Price ": ["1,5", "n/a"]}, ["price"])["price"].tolist()
    [1.5, nan]
    """
    roles: dict[str, Role] = {}
    for name in columns:
        if not isinstance(name, str):
            raise InputError(f"A column is named by text, not by {type(name).__name__}.")
        roles[name] = "numeric" if name in numeric else "text" if name in text else "any"
    return load(data, roles, options).frame()
