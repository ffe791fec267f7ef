"""Cutting the named columns out of a CSV, TSV, Parquet, Feather, xlsx or Stata file."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.names import Rows, fold, listing, locate, shorten
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.stata import read_stata

SEPARATORS = (",", ";", "\t", "|", " ")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNSUPPORTED = (".xls", ".ods", ".numbers", ".json", ".rds", ".sav", ".tar", ".tgz", ".zst")
HEADER_SEARCH = 500  # lines
# Before 3.1, pandas drops every digit after the 17th by default, and leading zeros count.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
_TOTALS = {"total", "totals", "grand total", "sum"}
_AVERAGES = {"mean", "average"}  # in a file of a few rows, these name a case to predict
_HEADER_LINES = 20  # that line breaks inside quoted names may spread a header over
_LAYOUT_LINES = 100  # that show whether rows have names; few measurements stay distinct so long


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
    try:
        if path.suffix.lower() != ".zip":
            return _read_by_suffix(path, columns, options)
        with tempfile.TemporaryDirectory() as folder:
            return _read_by_suffix(_unzip(path, folder), columns, options)
    except (InputError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # the parsers have no common error type for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot read {path}: {reason}") from error


def _unzip(path: Path, folder: str) -> Path:
    """Extract the archive's one file, whose own name tells its format."""
    with zipfile.ZipFile(path) as archive:
        # macOS adds its metadata to every archive.
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$|\.DS_Store$", name)]
        if len(names) != 1:
            held = f"{listing(names)}. Extract the one to read" if names else "no file"
            raise InputError(f"{path.name} holds {held}.")
        _check_size(archive.getinfo(names[0]).file_size, path)
        return Path(archive.extract(names[0], folder))


def _check_size(size: int, path: Path) -> None:
    megabytes = -(-size // 2**20)
    limits.check_limit(megabytes, limits.TEXT_MEGABYTES, f"megabytes in {path.name}", "Use Parquet.")


def _read_by_suffix(path: Path, columns: Mapping[str, str], options: ReadOptions) -> RawTable:
    suffix = (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
    if suffix in _UNSUPPORTED:
        raise InputError(
            f"{path.name} is not a CSV, TSV, Parquet, Feather, xlsx or Stata file. Save it as one of those."
        )
    text, numeric = ([name for name in columns if columns[name] == role] for role in ("text", "numeric"))
    if suffix == ".dta":
        return _typed(path, *read_stata(path, columns, numeric, text, options.na_values or ()))
    if suffix in (".parquet", ".pq", ".feather", ".arrow"):
        return _read_arrow(path, columns, is_parquet=suffix in (".parquet", ".pq"))
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, columns, options)
    return _read_delimited(path, columns, text, options)


def _typed(path: Path, columns: dict[str, pd.Series], header: Sequence[str], count: int) -> RawTable:
    rows = Rows(pd.RangeIndex(1, count + 1), "row", path.name)
    return RawTable(columns, pd.RangeIndex(count), rows, header)


def _read_arrow(path: Path, columns: Collection[str], is_parquet: bool) -> RawTable:
    import pyarrow.ipc
    import pyarrow.parquet

    # pandas registers its periods and intervals with Arrow when it first converts one. Until then Arrow
    # reads what is stored, so that 2020-01 is 600.
    pyarrow.array(pd.array([], dtype="period[M]"))
    with path.open("rb") as stream:
        file = pyarrow.parquet.ParquetFile(stream) if is_parquet else pyarrow.ipc.open_file(stream)
        header = (file.schema_arrow if is_parquet else file.schema).names
        positions = locate(columns, header, path.name)
        used = sorted(set(positions.values())) or [0]  # the number of rows is always needed
        if is_parquet:
            table = file.read(columns=[header[i] for i in used])
        else:
            only_used = pyarrow.ipc.IpcReadOptions(included_fields=used)
            table = pyarrow.ipc.open_file(stream, options=only_used).read_all()
    frame = table.to_pandas(ignore_metadata=True)  # so a stored index is a column like any other
    return _typed(path, {name: frame[header[i]] for name, i in positions.items()}, header, len(frame))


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

    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        content = b"".join(itertools.islice(iter(lambda: file.read(2**20), b""), limits.TEXT_MEGABYTES + 1))
    _check_size(len(content), path)
    if encoding:
        text = content.decode(encoding)
    else:
        # A byte-order mark decides, then these in order. Statistical detectors misjudge short UTF-8.
        text = (
            UnicodeDammit(content or b" ", user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path.name} has a NUL character in line {line}, so it is damaged or is not text in "
            f"{encoding or 'UTF-8, UTF-16 or cp1252'}. Name its encoding with the read option encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _matches(cells: Sequence[object], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, cells)))


def _record(lines: Sequence[str], sep: str, runs: bool = True) -> tuple[list[str], int]:
    """The fields of the first record, and how many of `lines` it takes.

    With `runs`, a space as `sep` stands for any run of spaces.
    """
    ended = ((line.strip() if sep == " " and runs else line) + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=sep, skipinitialspace=runs or sep != " ")
    try:
        return next(reader), reader.line_num
    except csv.Error:  # a field of over 131,072 characters, as a wide row is under the wrong separator
        return [], 1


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
        unnamed = (0, 1) if lines[number].startswith('"') else (0,)  # R's header omits the row names
        like_body = len(cells) > 1 and widths[mark] - len(cells) in unnamed
        score = (_matches(cells, wanted), not lines[number].startswith("#"), like_body, any(cells))
        if score > best_score:
            best, best_score = (number, mark, cells), score
        if score == (len(wanted), True, True, True):
            break
    return best


def _longer_rows(lines: list[str], sep: str, width: int) -> list[tuple[str, list[str]]]:
    """The line and fields of each of the first rows, if all have one field more than the header's `width`."""
    rows, at = [], 0
    while at < min(len(lines), _LAYOUT_LINES):
        line = lines[at]
        if line.startswith(("#", "```")):
            at += 1
            continue
        cells, count = _record(lines[at : at + _HEADER_LINES], sep, runs=False)
        at += count
        if any(cell.strip("-= ") for cell in cells):
            if len(cells) != width + 1:
                return []
            rows.append((line, cells))
    return rows


def _start_with_names(rows: list[tuple[str, list[str]]], sep: str, is_header_quoted: bool, file: str) -> bool:
    """Tell whether the field that these rows have beyond the header's is a name in front, as R writes it."""
    names = [cells[0].strip() for _, cells in rows]
    if not rows or "" in names or len(set(names)) < len(names):
        return False
    # By default R quotes the header and the row names, and no numbers.
    is_quoted = is_header_quoted and all(line.startswith('"') for line, _ in rows)
    if is_quoted and any(re.search(rf"{re.escape(sep)}-?\d", line) for line, _ in rows):
        return True
    if any(cells[-1].strip() for _, cells in rows):
        # Otherwise the extra field may come from a cell that holds the separator, such as 1,5.
        is_numbered = names == [str(i + 1) for i in range(len(names))]
        return is_quoted or sep == "\t" or (is_numbered and sep != ",")
    if any(re.fullmatch(r"0|-[\d.,]+|\d*[.,]\d+", name) for name in names):
        return False  # measurements, in rows that end with a separator
    raise InputError(
        f"The rows of {file} have one field more than its header, and the last is empty. Either they start "
        f"with R's row names, such as {shorten(names[0])!r}, or they end with a spare {sep!r}. "
        "Set the read option row_names to True or False."
    )


def _read_delimited(
    path: Path, columns: Collection[str], text: Collection[str], options: ReadOptions
) -> RawTable:
    searched = HEADER_SEARCH + _LAYOUT_LINES + _HEADER_LINES
    lines = _decode(path, options.encoding).split("\n", searched)
    line, sep, header = _find_header(lines[:HEADER_SEARCH], columns, options.sep)
    below, is_quoted = lines[line + 1 : searched], lines[line].endswith('"')
    if len(header) == 1 and not options.sep:
        # A lone column has no separator, so that 1,5 is one cell, unless one follows a quoted row name.
        after_name = re.match(r'"[^"]*"([,;\t| ])', below[0]) if is_quoted and below else None
        sep = after_name[1] if after_name else "\x1f"
    longer, row_names = _longer_rows(below, sep, len(header)), options.row_names
    if row_names is None:
        row_names = _start_with_names(longer, sep, is_quoted, path.name)
    header = ["", *header] if row_names else header
    positions, width = locate(columns, header, path.name), len(header)
    runs = sep == " " and not (row_names and longer)  # between R's single spaces, a cell may be empty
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
        sep=r"\s+" if runs else sep,
        names=range(width + 1),  # the spare column catches rows that are too long
        dtype=dict.fromkeys(as_text, "string[pyarrow]"),
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=sep != " " and ' "' in body,  # only before quotes, as " a" and "a" may be two groups
        low_memory=False,
        **_EXACT,
    ).iloc[line + 1 :]
    rows = Rows(pd.RangeIndex(line + 2, line + 2 + len(grid)), "line", path.name)
    uneven = ~_blank(grid[width])
    if runs:  # blanks cannot show which cell is the empty one
        uneven |= _blank(grid[width - 1]) & ~_blank(grid[0])
    if uneven.any():
        raise InputError(
            f"The header has {width - row_names} fields, unlike {rows.describe(uneven)}. Put quotes around "
            f"cells that contain {sep!r}, or name the separator with the read option sep."
            + " If each row starts with a name, as in R, set the read option row_names to True."
            * (not row_names)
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
