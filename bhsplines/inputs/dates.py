"""Dates written as text."""

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs.names import Rows

_TIME = r"(?:[T ,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_MONTH = r"(\d{4})[-/mM](0[1-9]|1[0-2])"
_MONTH_YEAR = r"(0?[1-9]|1[0-2])/(\d{4})"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|{_YEAR_MONTH}|\d{{4}}-?q[1-4]"
_YEAR_LAST = rf"(\d{{1,2}})[-/.] ?(\d{{1,2}})[-/.] ?(\d{{4}}|\d\d)({_TIME})"
_NAMED = (
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- ]?{_MONTH},?[- ]?(?:\d{{4}}|\d\d)|{_MONTH} {_DAY},? \d{{4}}){_TIME}"
    rf"|{_MONTH}[- ]\d{{4}}"
)
_BEFORE_YEAR = rf"(?:[a-z]{{3,9}},? )?{_DAY}[- ]?{_MONTH},?[- ]?|\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?"


def matches(cells: pd.Series, pattern: str) -> np.ndarray:
    """Tell which of the text `cells` match `pattern` from end to end, in any case."""
    return cells.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(dtype=bool, na_value=False)


def look_like_dates(cells: pd.Series) -> np.ndarray:
    """Tell which of the text `cells` are spelt like a date."""
    if (pairs := matches(cells, r"\d{4}[-/]\d\d")).any():
        distinct = cells[pairs].unique()
        if len(distinct) > 1 and all((int(cell[:4]) + 1) % 100 == int(cell[5:]) for cell in distinct):
            cells = cells.mask(pairs)  # seasons or fiscal years, such as 2004/05
    return matches(cells, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_YEAR}|{_NAMED}")


def _with_centuries(cells: pd.Series, name: str, rows: Rows) -> pd.Series:
    """Spell out short years, which the parser would place by today's date."""
    if (unclear := matches(cells, rf"(?:{_BEFORE_YEAR})(?:[45]\d|6[0-8]){_TIME}")).any():
        at = unclear.argmax()
        raise InputError(
            f"Column {name!r} has the date {cells.iloc[at]!r} in "
            f"{rows.describe(np.arange(len(cells)) == at)}, which does not show its century. "
            "Save the years with four digits."
        )
    for century, years in (("19", r"[6-9]\d"), ("20", r"[0-3]\d")):
        pattern = rf"(?i)^({_BEFORE_YEAR})({years}{_TIME})$"
        cells = cells.str.replace(pattern, rf"\g<1>{century}\2", regex=True)
    return cells


def parse_dates(cells: pd.Series, name: str, rows: Rows, dayfirst: bool | None) -> pd.Series:
    """Convert text to date-times in UTC, with NaT where a cell is not a date."""
    cells = cells.where(look_like_dates(cells))
    cells = cells.str.replace(f"^{_YEAR_MONTH}$", r"\1-\2", regex=True)
    cells = cells.str.replace(f"^{_MONTH_YEAR}$", r"\2-\1", regex=True)
    for quarter, month in enumerate(("01", "04", "07", "10"), 1):  # the parser has deprecated quarters
        cells = cells.str.replace(rf"^(\d{{4}})-?[qQ]{quarter}$", rf"\1-{month}", regex=True)
    # The parser would read GMT+1 as POSIX does, an hour behind.
    cells = cells.str.replace(r"(?i) ?(?:GMT|UTC) ?([+-]\d)", r" \1", regex=True)
    spelt_out = _with_centuries(cells, name, rows)
    year_last = matches(cells, _YEAR_LAST)
    if year_last.any():
        parts = spelt_out[year_last].str.extract(f"^{_YEAR_LAST}$")
        first, second, year = (parts[i].astype(int).to_numpy() for i in range(3))
        if dayfirst is None:
            # With a short year, 24-01-15 could also be the year first.
            unsettled = (cells != spelt_out)[year_last].to_numpy(dtype=bool, copy=True)
            if (first > 12).any() == (second > 12).any():
                unsettled |= first != second
            if unsettled.any():
                at = np.flatnonzero(year_last)[unsettled.argmax()]
                raise InputError(
                    f"Column {name!r} has the date {cells.iloc[at]!r} in "
                    f"{rows.describe(np.arange(len(cells)) == at)}, and does not show whether the day or the "
                    "month is first. Set the read option dayfirst to True or False."
                )
            dayfirst = bool((first > 12).any())
        day, month = (first, second) if dayfirst else (second, first)
        stamps = zip(year, month, day, parts[3].fillna("").str.lstrip("T ,"), strict=True)
        spelt_out.iloc[year_last] = [f"{y:04}-{m:02}-{d:02} {time}".strip() for y, m, d, time in stamps]
    cells = spelt_out
    dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    if (dates.isna() & cells.notna()).any():
        # The slower parser would swap an impossible month with the day.
        cells = cells.mask(matches(cells, r"\d{4}[-/.](?:1[3-9]|[2-9]\d)[-/.].*"))
        dates = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
    return dates.dt.tz_localize(None)
