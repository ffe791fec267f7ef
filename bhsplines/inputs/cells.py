"""Deciding whether a column holds numbers, dates or categories, and converting its cells."""

import re
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import pyarrow

from bhsplines.errors import InputError
from bhsplines.inputs.dates import look_like_dates, matches, parse_dates
from bhsplines.inputs.files import RawTable
from bhsplines.inputs.names import shorten
from bhsplines.inputs.options import ReadOptions

Role = Literal["any", "numeric", "text"]

# "None" and "-" are common names of categories, so they are missing only among numbers and dates.
MISSING_TEXT = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
MISSING_NUMBER = r"na|n/a|n\.a\.|-?nan|nat|null|none|missing|#n/a|<na>|\\n|\.+|-+|\?|" + "\u2013|\u2014"
MOST_CODES = 50  # distinct whole numbers stored as text, up to which they are taken as categories
# With a currency or percent sign, or negative as accountants write it: (5) or 5-.
_AMOUNT = r"-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[$€£¥%-]|\([$€£¥]?[0-9][0-9., ]*\)"
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    point, group = re.escape(mark), _OTHER_MARK[mark]
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+|[0-9]+)"
    return rf"[+-]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"


def _text(column: pd.Series) -> pd.Series:
    """Return the cells as stripped text, with empty ones missing."""
    cells = column.astype("string[pyarrow]").reset_index(drop=True).str.strip()
    return cells.mask(cells.fillna("") == "")


def _spellings(cells: pd.Series) -> tuple[pd.Series, dict[str, np.ndarray]]:
    """Normalise digits and signs, and tell which cells are numbers under each decimal mark."""
    if not matches(cells.fillna(""), r"[ -~]*").all():
        cells = cells.str.replace("[\u00b2\u00b3\u00b9]", "^", regex=True).str.normalize("NFKC")
        cells = cells.str.replace("\u2212", "-").str.replace("\u2019", "'")
    return cells, {mark: matches(cells, _number_pattern(mark)) for mark in _OTHER_MARK}


def _marks_shown(valid: dict[str, np.ndarray]) -> dict[str, int]:
    """Count, for each decimal mark, the cells that are numbers under it alone."""
    counts = {mark: int((valid[mark] & ~valid[other]).sum()) for mark, other in _OTHER_MARK.items()}
    return {mark: count for mark, count in counts.items() if count}


class ColumnReader:
    """Converts the columns of one table, which share its spelling of numbers."""

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table = table
        self.options = options

    def read(self, name: str, role: Role) -> Any:
        """Return a new array of the column's numbers, date-times, truth values or categories."""
        column = self.table.columns[name]
        if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "extension_name"):
            column = pyarrow.array(column).to_pandas()  # as text, the period 2020-01 would be its ordinal
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            if role != "numeric":
                return column.array.copy()
        elif dtype.kind == "c":
            raise InputError(f"Column {name!r} holds complex numbers. Use its real part or its modulus.")
        elif dtype.kind in "biuf":
            if dtype.kind == "f" or (column.hasnans and dtype.kind != "b"):
                return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
            return column.array.copy() if column.hasnans else column.to_numpy(copy=True)
        elif isinstance(dtype, pd.PeriodDtype):
            return column.dt.to_timestamp().to_numpy(copy=True)
        elif dtype.kind == "M":
            return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy(copy=True)
        elif dtype.kind == "m":
            return column.astype("timedelta64[ns]").to_numpy(copy=True)
        try:
            cells = _text(column)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InputError(f"Column {name!r} holds neither numbers, dates nor text: {error}") from error
        return self._from_text(name, cells, role)

    def _from_text(self, name: str, cells: pd.Series, role: Role) -> Any:
        if self.options.na_values is not None:
            cells = labels = cells.mask(cells.isin(self.options.na_values))
        else:
            labels = cells if self.table.typed else cells.mask(cells.isin(MISSING_TEXT))
        distinct = pd.Series(cells.dropna().unique())
        if role == "text" or (role == "any" and self._are_labels(name, distinct)):
            return pd.Categorical(labels)
        if self.options.na_values is None:
            cells = cells.mask(matches(cells, MISSING_NUMBER))
        present = cells.notna().to_numpy()
        if present.any() and (matches(cells, "true|false") == present).all():
            return pd.arrays.BooleanArray(matches(cells, "true"), ~present)
        plain, valid = _spellings(cells)
        numbers = (valid["."] | valid[","]).sum()
        if 2 * numbers < present.sum() and 2 * look_like_dates(plain).sum() >= present.sum():
            dates = parse_dates(plain, name, self.table.rows, self.options.dayfirst)
            if (stray := present & dates.isna().to_numpy()).any():
                self._refuse(name, cells, stray, "a date", role)
            return dates.to_numpy()
        # Prices and percentages are numbers to correct, not categories.
        if role == "any" and 2 * (numbers + matches(plain, _AMOUNT).sum()) < present.sum():
            return pd.Categorical(labels)
        mark = self._decimal_mark(name, plain, valid)
        if (stray := present & ~valid[mark]).any():
            under_other = valid[_OTHER_MARK[mark]][stray.argmax()]
            expected = f"a number with {mark!r} as the decimal mark" if under_other else "a number"
            self._refuse(name, cells, stray, expected, role)
        plain = plain.str.replace(f"[{_OTHER_MARK[mark]} ']", "", regex=True).str.replace(",", ".")
        values = plain.to_numpy(dtype=object, na_value=np.nan).astype(np.float64)
        if mark == ",":  # a workbook's cells that are stored as numbers have no mark to interpret
            stored = self._stored_numbers(name)
            values[stored] = self.table.columns[name].to_numpy()[stored]
        return values

    def _stored_numbers(self, name: str) -> np.ndarray:
        column = self.table.columns[name]
        if column.dtype != object:
            return np.zeros(len(column), dtype=bool)
        return np.array([isinstance(cell, float) for cell in column], dtype=bool)

    def _are_labels(self, name: str, distinct: pd.Series) -> bool:
        """Tell from the distinct cells alone that a column is categorical."""
        if distinct.empty or len(distinct) > 20 * MOST_CODES:
            return False
        if matches(distinct, rf"\D*|{MISSING_NUMBER}").all():
            return not matches(distinct, f"true|false|{MISSING_NUMBER}").all()
        # Whole numbers that are stored as text, and repeat or have leading zeros, are codes.
        column = self.table.columns[name]
        if not (self.table.typed and matches(distinct, r"\d+").all()):
            return False
        repeat = len(distinct) <= min(MOST_CODES, len(column) // 2)
        return pd.api.types.infer_dtype(column) == "string" and bool(
            repeat or matches(distinct, r"0\d+").any()
        )

    def _decimal_mark(self, name: str, cells: pd.Series, valid: dict[str, np.ndarray]) -> str:
        """Take the mark from the options, else from this column, else from the others."""
        stored = self._stored_numbers(name)
        shown = _marks_shown({mark: mask & ~stored for mark, mask in valid.items()})
        mark = self.options.decimal_mark or max(shown, key=shown.__getitem__, default=None)
        unsettled = matches(cells, r".*[.,].*") & valid["."] & ~stored
        for mask in valid.values():
            mask |= stored & cells.notna().to_numpy()
        if mark or not unsettled.any():
            return mark or "."
        elsewhere: set[str] = set()
        for column in self.table.columns.values():
            if column.dtype.kind == "O":
                elsewhere.update(_marks_shown(_spellings(_text(column))[1]))
            elif column.dtype.kind == "f" and not self.table.typed and (column % 1 > 0).any():
                elsewhere.add(".")
        if len(elsewhere) == 1:
            return elsewhere.pop()
        if not elsewhere and self.table.sep != ";" and not matches(cells, ".*,.*").any():
            return "."
        at = unsettled.argmax()
        where = self.table.rows.describe(np.arange(len(cells)) == at)
        raise InputError(
            f"Column {name!r} has {cells.iloc[at]!r} in {where}"
            ", where the mark could be a decimal mark or separate thousands. "
            "Set the read option decimal to '.' or ','."
        )

    def _refuse(self, name: str, cells: pd.Series, stray: np.ndarray, expected: str, role: Role) -> NoReturn:
        at, others = stray.argmax(), int(stray.sum()) - 1
        where = self.table.rows.describe(np.arange(len(cells)) == at)
        message = f"Column {name!r} has {shorten(cells.iloc[at])!r} in {where}, which is not {expected}"
        message += f"; nor are {others:,} more of its cells." if others else "."
        if others + 1 == cells.notna().sum():
            raise InputError(
                f"{message} This column must hold numbers; categories can only be linear terms or by=."
            )
        message += " Correct it, or list it in the read option na_values if it stands for a missing value."
        if role == "any":
            message += " If the column holds categories, put it in C()."
        raise InputError(message)
