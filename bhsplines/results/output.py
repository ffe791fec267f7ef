"""Writing results: whole or not at all, never over earlier ones unasked, and with names left inert."""

import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

import pandas as pd

from bhsplines.errors import InputError

PathLike = str | os.PathLike[str]

# What a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r\n])")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_path(path: PathLike) -> Path:
    """Check that `path` is one, and expand a leading `~`."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise InputError(f"Expected the path of a file or folder; got {path!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


def check_file(path: PathLike, overwrite: bool = False) -> None:
    """Refuse now, before any long work, a file that `atomic_file` could not or should not write."""
    path = as_path(path)
    check_folder(path.parent, [path.name], overwrite)


def check_folder(path: PathLike, names: Collection[str], overwrite: bool = False) -> None:
    """Refuse now a folder that cannot be written, or that holds any of `names`. Nothing is created."""
    folder = as_path(path)
    with _writing(folder):
        for file in (folder / name for name in names):
            if file.exists() and not file.is_file():
                raise InputError(f"Cannot write {file}: it is there already, and is not an ordinary file.")
            if file.exists() and not overwrite:
                raise InputError(
                    f"{file} already exists. Choose another name, or replace it with --overwrite "
                    "(overwrite=True in Python)."
                )
        nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists() or p.is_symlink())
        _new_stage(nearest).rmdir()


@contextmanager
def atomic_folder(path: PathLike, names: Collection[str], overwrite: bool = False) -> Iterator[Path]:
    """Give an empty folder to write in, whose files move into `path` only if the block ends well.

    `names` are all the files that the block may write. With `overwrite`, those that it did not write
    are removed from `path`, so that two runs' results never mix. Other files there are left alone.
    The files are on the disk when this returns, so a power cut cannot leave one empty.
    """
    folder = as_path(path)
    check_folder(folder, names, overwrite)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        stage = _new_stage(folder)
        try:
            yield stage
            written = {file.name for file in stage.iterdir()}
            for file in written:
                _sync(stage / file, os.O_RDWR)  # Windows syncs only what is open for writing
            check_folder(folder, names, overwrite)  # another run may have finished meanwhile
            for file in written:
                (stage / file).replace(folder / file)
            for stale in set(names) - written:
                (folder / stale).unlink(missing_ok=True)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder
        _sync(folder, os.O_RDONLY)


@contextmanager
def atomic_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write, which becomes `path` only if the block ends well."""
    path = as_path(path)
    with atomic_folder(path.parent, [path.name], overwrite) as stage:
        yield stage / path.name


def write_csv(frame: pd.DataFrame, target: Path | TextIO, index: bool = True) -> None:
    """Write UTF-8 CSV at full precision, with an apostrophe before text that a spreadsheet would run.

    Examples
    --------
    >>> write_csv(pd.DataFrame({"name": ["=1+1", "-2"], "value": [-0.5, 3.0]}), sys.stdout, index=False)
    name,value
    '=1+1,-0.5
    -2,3.0
    """
    flat = frame.reset_index(allow_duplicates=True) if index else frame
    cells = {
        i: column if column.dtype.kind in "biufmM" else column.astype(object).map(_inert, na_action="ignore")
        for i, (_, column) in enumerate(flat.reset_index(drop=True).items())
    }
    header = [_inert(name) for name in flat.columns]
    pd.DataFrame(cells).to_csv(target, header=header, index=False, lineterminator="\n")


def printable(text: str) -> str:
    r"""Spell out control characters, which could drive a terminal. Line ends stay.

    Examples
    --------
    >>> print(printable("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def to_stderr(message: str) -> None:
    """Print a message. Unlike standard output, this stream spells out what its encoding lacks."""
    print(printable(message), file=sys.stderr, flush=True)


def _inert(value: Any) -> str:
    text = str(value)
    # Text that looks marked already is marked again, or "=a" and "'=a" would be written alike.
    return "'" * bool(_FORMULA.match(text.lstrip("'"))) + printable(text)


def _new_stage(folder: Path) -> Path:
    """On Windows, `tempfile` takes a refusal for a name in use, and tries two billion others."""
    (stage := folder / f".bhsplines-{uuid4().hex[:12]}").mkdir()
    return stage


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror or error}.") from error
