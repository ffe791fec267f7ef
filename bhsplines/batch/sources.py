"""The data sets of a run: files, the groups of one table, or the replicates of a grid."""

import glob
import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bhsplines.batch.config import Config
from bhsplines.batch.groups import Groups, names_of
from bhsplines.errors import InputError
from bhsplines.inputs.names import listing


class Source(NamedTuple):
    """Data sets by name, in the order of the output."""

    digests: dict[str, str]  # each changes when the data set does
    content: Callable[[str], Any]  # a path, a data frame or a `Replicate`, made when it is wanted


def find_source(config: Config, results: Collection[Path]) -> Source:
    """The config's data sets. A pattern never matches `results`, or what is inside them."""
    if config.grid is not None:
        replicates = {replicate.name: replicate for replicate in config.grid}
        return Source(dict.fromkeys(replicates, ""), replicates.__getitem__)
    files = _matches(config, {path.resolve() for path in results})
    if config.group_by:
        if len(files) > 1:
            raise InputError(f"`group_by` splits one table, but `data` matches {listing(files)}.")
        return _groups(config, config.folder / files[0])
    stems = Counter(Path(file).stem for file in files)
    paths = {Path(file).stem if stems[Path(file).stem] == 1 else file: config.folder / file for file in files}
    if len(paths) < len(files):
        raise InputError(
            "A file's name, with its extension, is the stem of another file. Rename one of them."
        )
    return Source({name: file_digest(path) for name, path in paths.items()}, paths.__getitem__)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file; empty if it cannot be read, which its fit will report."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return ""


def _matches(config: Config, results: set[Path]) -> list[str]:
    """The files that the patterns match, relative to the config unless the pattern is absolute."""

    def is_data(name: str) -> bool:
        path = Path(os.path.realpath(config.folder / name))
        try:
            return results.isdisjoint([path, *path.parents]) and stat.S_ISREG(path.stat().st_mode)
        except OSError:  # such as a broken link, which is reported as a failure
            return True

    files: set[str] = set()
    for pattern in map(os.path.expanduser, config.patterns):
        found = [pattern]  # the name of a file may hold brackets
        if not os.path.lexists(config.folder / pattern):  # Path.glob takes no absolute pattern
            found = glob.glob(pattern, root_dir=config.folder, recursive=True)  # noqa: PTH207
        if not (found := list(filter(is_data, found))):
            raise InputError(
                f"data = {pattern!r} matches no file. It is relative to the config's folder, "
                f'{config.folder}, and names files, as "stores/*.csv" does.'
            )
        files.update(Path(name).as_posix() for name in found)
    return sorted(files)


def _groups(config: Config, path: Path) -> Source:
    groups = Groups.by(config.group_by, path, config.model, config.arguments)
    keys = names_of(groups.rows)
    hashes = pd.util.hash_pandas_object(groups.frame, index=False).to_numpy()
    shared = repr(groups.categories).encode() if groups.categories else b""  # they name the coefficients
    return Source(
        {
            name: hashlib.sha256(hashes[groups.rows[key]].tobytes() + shared).hexdigest()
            for name, key in keys.items()
        },
        lambda name: groups.data(keys[name]),
    )
