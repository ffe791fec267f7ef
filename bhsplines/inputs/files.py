"""Cutting the named columns out of a CSV, TSV, Parquet, xlsx or Stata file."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.names import Rows, fold, listing, locate
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.stata import read_stata

SEPARATORS = (",", ";", "\t", "|", " ")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
HEADER_SEARCH = 500  # lines
# Before 3.1, pandas drops every digit after the 17th by default, and leading zeros count.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
_TOTALS = {"total", "totals", "grand total", "sum"}
_AVERAGES = {"mean", "average"}  # in a file of a few rows, these name a case to predict
_HEADER_LINES = 20  # that line breaks inside quoted names may spread a header over


class RawTable(NamedTuple):
    """Columns as they were stored, before their cells are interpreted."""

    columns: dict[str, pd.Series]
    labels: pd.Index  # the index of the finished table
    rows: Rows
    header: Sequence[object]  # all the names in the source
    typed: bool = True  # whether the source tells text from numbers
    sep: str | None = None


def read_file(path: Path, columns: Mapping[str, str], options: ReadOptions) -> RawTable:
    """Read `columns` from a file. Those whose role is "text" stay as they are spelt."""
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".rds", ".sav"):
        raise InputError(
            f"{path.name} is not a CSV, TSV, Parquet, xlsx or Stata file. Save it as one of those."
        )
    text, numeric = ([name for name in columns if columns[name] == role] for role in ("text", "numeric"))
    try:
        if suffix == ".dta":
            found, header, count = read_stata(path, columns, numeric, text, options.na_values or ())
            return RawTable(
                found, pd.RangeIndex(count), Rows(pd.RangeIndex(1, count + 1), "row", path.name), header
            )
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, columns)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, columns, options)
        return _read_delimited(path, columns, text, options)
    except (InputError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # the parsers have no common error type for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot read {path}: {reason}") from error


def _read_parquet(path: Path, columns: Collection[str]) -> RawTable:
    import pyarrow.parquet

    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        header = file.schema_arrow.names
        stored = {name: header[i] for name, i in locate(columns, header, path.name).items()}
        frame = file.read(columns=list(set(stored.values()))).to_pandas(ignore_metadata=True)
        count = file.metadata.num_rows
    rows = Rows(pd.RangeIndex(1, count + 1), "row", path.name)
    return RawTable(
        {name: frame[label] for name, label in stored.items()}, pd.RangeIndex(count), rows, header
    )


def _read_workbook(path: Path, columns: Collection[str], options: ReadOptions) -> RawTable:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets, chosen = book.sheet_names, options.sheet
        if chosen is not None:
            by_position = {str(i): name for i, name in enumerate(sheets)}
            if str(chosen) not in (*sheets, *by_position):
                raise InputError(f"{path.name} has no sheet {chosen!r}. Its sheets are {listing(sheets)}.")
            sheets = [chosen if chosen in sheets else by_position.get(str(chosen), str(chosen))]
        grids = pd.read_excel(book, sheets, header=None, dtype=object, keep_default_na=False, na_values=[""])
    wanted = {fold(name) for name in columns}
    headers = {}
    for sheet, grid in grids.items():
        top = grid.head(HEADER_SEARCH).to_numpy(dtype=object, na_value="").tolist() or [[]]
        scores = [(_matches(row, wanted), sum(cell != "" for cell in row)) for row in top]
        line = scores.index(max(scores))
        headers[sheet] = (scores[line][0], line, top[line])
    complete = [sheet for sheet, (found, _, _) in headers.items() if found == len(wanted)]
    if len(complete) > 1:
        raise InputError(
            f"The sheets {listing(complete)} of {path.name} all have these columns. "
            "Choose one with the read option sheet."
        )
    sheet = max(headers, key=lambda name: headers[name][0])
    _, line, header = headers[sheet]
    positions = locate(columns, header, path.name)
    return _cut(grids[sheet].iloc[line + 1 :], header, positions, Rows(line + 2, "row", path.name), None)


def _decode(path: Path, encoding: str | None) -> str:
    """Return the file's text, with every line end made a line feed."""
    from bs4 import UnicodeDammit

    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        content = b"".join(
            itertools.islice(iter(lambda: file.handle.read(2**20), b""), limits.TEXT_MEGABYTES + 1)
        )
    limits.check_limit(
        -(-len(content) // 2**20), limits.TEXT_MEGABYTES, f"megabytes of text in {path.name}", "Use Parquet."
    )
    if encoding:
        text = content.decode(encoding)
    else:
        # A byte-order mark decides, then these in order. Statistical detectors misjudge short UTF-8.
        text = (
            UnicodeDammit(content or b" ", user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
        )
    if "\0" in text:
        raise InputError(
            f"{path.name} is not text in {encoding or 'UTF-8, UTF-16 or cp1252'}. "
            "Name its encoding with the read option encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _matches(cells: Sequence[object], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, cells)))


def _record(lines: Sequence[str], sep: str) -> tuple[list[str], int]:
    """The fields of the first record, and how many of `lines` it takes."""
    ended = ((line.strip() if sep == " " else line) + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=sep, skipinitialspace=True)
    return next(reader), reader.line_num


def _header_candidates(lines: list[str], separators: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read a header: its last line, its separator and its names."""
    for number, line in enumerate(lines):
        for sep in separators:
            if sep == " " and len(separators) > 1 and re.search(r"[,;\t|]", line):
                continue
            cells, count = _record(lines[number : number + _HEADER_LINES], sep)
            yield number + count - 1, sep, cells
            if line.startswith("#"):  # as numpy.savetxt writes a header
                yield number, sep, _record([line.lstrip("# ")], sep)[0]


def _find_header(lines: list[str], columns: Collection[str], sep: str | None) -> tuple[int, str, list[str]]:
    """Find the line, and the separator, that give the most of the wanted names."""
    wanted = {fold(name) for name in columns}
    separators = [sep] if sep else SEPARATORS
    body = [line for line in lines if line.strip() and not line.startswith(("#", "```"))] or [""]
    widths = {mark: len(_record([body[len(body) * 3 // 4]], mark)[0]) for mark in separators}
    best, best_score = (0, ",", [""]), (-1, False, False, False)
    for number, mark, cells in _header_candidates(lines, separators):
        like_body = len(cells) == widths[mark] > 1
        score = (_matches(cells, wanted), not lines[number].startswith("#"), like_body, any(cells))
        if score > best_score:
            best, best_score = (number, mark, cells), score
        if score == (len(wanted), True, True, True):
            break
    return best


def _read_delimited(
    path: Path, columns: Collection[str], text: Collection[str], options: ReadOptions
) -> RawTable:
    lines = _decode(path, options.encoding).split("\n", HEADER_SEARCH)
    line, sep, header = _find_header(lines[:HEADER_SEARCH], columns, options.sep)
    positions = locate(columns, header, path.name)
    width = len(header)
    if width == 1 and not options.sep:
        sep = "\x1f"  # a lone column has no separator, so that 1,5 is one cell
    # Blank lines stand in for the header and titles, so that pandas counts lines as editors do.
    body = "\n" * (line + 1) + "\n".join(lines[line + 1 :])
    del lines
    if "#" in body or "```" in body:
        # "#N/A,3" and "#12,3" are data, as is "####,3" from a spreadsheet's narrow column.
        mark = re.escape(sep)
        narrow = "" if sep == " " else rf"(?!#+{mark}.*\d)"
        body = re.sub(rf"(?m)^ *{narrow}(#[ #].*|#[^{mark}\n]*|```)$", "", body)
    # pandas may convert only where a point can be nothing but a decimal mark.
    convert = sep != ";" and options.decimal_mark != "," and not options.na_values
    convert = convert and (sep == "," or "," not in body)
    as_text = [i for name, i in positions.items() if name in text or not convert]
    grid = pd.read_csv(
        io.BytesIO(body.encode()),
        sep=r"\s+" if sep == " " else sep,
        names=range(width + 1),  # the spare column catches rows that are too long
        dtype=dict.fromkeys(as_text, "string[pyarrow]"),
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        **_EXACT,
    ).iloc[line + 1 :]
    rows = Rows(pd.RangeIndex(line + 2, line + 2 + len(grid)), "line", path.name)
    uneven = ~_blank(grid[width])
    if sep == " ":  # blanks cannot show which cell is the empty one
        uneven |= _blank(grid[width - 1]) & ~_blank(grid[0])
    if uneven.any():
        raise InputError(
            f"The header has {width} fields, unlike {rows.describe(uneven)}. Put quotes around cells "
            f"that contain {sep!r}, or name the separator with the read option sep."
            + " If R wrote the file, write it with row.names = FALSE."
            * (sep in " \t")
        )
    return _cut(grid.iloc[:, :width], header, positions, rows._replace(labels=line + 2), sep)


def _blank(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return np.array(column.isna())
    return column.astype("string[pyarrow]").fillna("").str.strip().eq("").to_numpy(dtype=bool, copy=True)


def _cut(
    grid: pd.DataFrame, header: Sequence[object], positions: Mapping[str, int], start: Rows, sep: str | None
) -> RawTable:
    """Drop the empty rows of `grid`, whose first row has the number `start.labels`, and pick its columns."""
    empty = np.ones(len(grid), dtype=bool)
    for label in grid:
        if empty.any():
            empty &= _blank(grid[label])
    kept = np.flatnonzero(~empty)
    if kept.size and all(pd.isna(cell) or re.fullmatch(r"[-= ]*", str(cell)) for cell in grid.iloc[kept[0]]):
        kept = kept[1:]  # dashes under the header: a rule, or "no unit"
    if grid.shape[1] == 1 and kept.size:  # in a lone column, an empty row is a missing value
        kept = np.arange(kept[0], kept[-1] + 1)
    rows = start._replace(labels=kept + start.labels)
    summaries = _TOTALS | _AVERAGES if kept.size > 20 else _TOTALS
    for row in kept[1:][-3:]:
        # A category that other rows share is data; a lone "Total" at the foot would spoil the fit.
        for column, cell in grid.iloc[row].items():
            if fold(cell).rstrip(":") in summaries and (grid[column] == cell).sum() == 1:
                raise InputError(
                    f"The row labelled {cell!r} ({rows.describe(kept == row)}) looks like a summary of the "
                    "others. Delete it, or change its label if it is data."
                )
    columns = {name: grid[i].iloc[kept] for name, i in positions.items()}
    return RawTable(columns, pd.RangeIndex(kept.size), rows, header, typed=False, sep=sep)
