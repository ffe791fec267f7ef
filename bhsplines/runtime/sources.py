"""A digest of the package's source as it was imported, which keys the cache of compiled programs."""

import functools
import hashlib
from pathlib import Path


def _stamps() -> list[tuple[Path, int, int]]:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [(file, (status := file.stat()).st_ctime_ns, status.st_mtime_ns) for file in files]


_AT_IMPORT = _stamps()


def digest() -> str | None:
    """None once a file has changed: modules load on first use, so the process may hold old and new code."""
    try:
        found = _digest()
        return found if _stamps() == _AT_IMPORT else None
    except OSError:  # a file has gone
        return None


@functools.cache
def _digest() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file, *_ in _AT_IMPORT)).hexdigest()
