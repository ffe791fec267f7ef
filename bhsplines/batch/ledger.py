"""The finished data sets of a run, in an SQLite file that survives a kill and keeps a second run out."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bhsplines.errors import InputError

# An exclusive lock lasts until the connection closes or its process dies. Under it the write-ahead log
# needs no shared memory, and a commit needs no sync: a power cut can lose the last few, but tears none.
_OPEN = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS results (name TEXT PRIMARY KEY, digest TEXT NOT NULL, failed INTEGER, tables TEXT);
COMMIT;
"""


class Ledger:
    """Each data set's rows of the output tables, and some facts about the run. Every change is atomic.

    Names are stored as JSON, which can spell a file name that is not valid Unicode.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: Path) -> Iterator["Ledger"]:
        """Create or open the ledger, and hold it for this process alone."""
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=0.2)) as connection:
                connection.executescript(_OPEN)
                yield cls(connection)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                message = f"Another run is using {path.parent}. Wait for it, or choose another folder."
                raise InputError(message) from None
            advice = "" if isinstance(error, sqlite3.OperationalError) else " Delete it to start afresh."
            raise InputError(f"Cannot use {path}: {error}.{advice}") from None

    def fact(self, key: str) -> Any:
        """What `note` stored, or None."""
        row = self._db.execute("SELECT value FROM facts WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def note(self, key: str, value: Any) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", [key, json.dumps(value)])

    def digests(self, failed: bool = False) -> dict[str, str]:
        """The data sets that were fitted, or else those that failed, each with the digest of its data."""
        rows = self._db.execute("SELECT name, digest FROM results WHERE failed = ?", [failed])
        return {json.loads(name): digest for name, digest in rows}

    def put(self, name: str, digest: str, tables: dict[str, list[dict[str, Any]]]) -> None:
        """Record one data set. It has failed if it has a row in the table "failures"."""
        with self._db:
            row = [json.dumps(name), digest, "failures" in tables, json.dumps(tables)]
            self._db.execute("REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    def get(self, name: str) -> dict[str, list[dict[str, Any]]]:
        query = self._db.execute("SELECT tables FROM results WHERE name = ?", [json.dumps(name)])
        return json.loads(query.fetchone()[0])

    def forget(self, names: Iterable[str]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM results WHERE name = ?", ([json.dumps(n)] for n in names))

    def clear(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM results")
            self._db.execute("DELETE FROM facts")
