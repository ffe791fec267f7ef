"""The output folder of a run: whose results it holds, which of them still stand, and its record."""

import contextlib
import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bhsplines import __version__
from bhsplines.batch import tables
from bhsplines.batch.config import Config
from bhsplines.batch.engine import dataset_seed
from bhsplines.batch.jobs import Outcome
from bhsplines.batch.ledger import Ledger
from bhsplines.errors import InputError
from bhsplines.inputs.names import listing
from bhsplines.results.output import atomic_file, atomic_folder, check_folder

LEDGER, RECORD, FITS = "ledger.sqlite", "run.json", "fits"
NAMES = (*tables.FILES, RECORD, LEDGER, f"{LEDGER}-wal", FITS)
_VERSION = "the version of bhsplines"
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # not files on Windows


class Folder:
    """An output folder that this process holds."""

    def __init__(self, path: Path, ledger: Ledger, config: Config, digests: Mapping[str, str]) -> None:
        self.path, self.ledger, self.config, self.digests = path, ledger, config, digests
        self._spellings = Counter(name.lower() for name in digests) if config.save_fits else Counter()
        self._inputs = hashlib.sha256(json.dumps(digests).encode()).hexdigest()

    @classmethod
    @contextlib.contextmanager
    def claim(
        cls, path: Path, config: Config, digests: Mapping[str, str], overwrite: bool
    ) -> Iterator["Folder"]:
        """Lock the folder, refusing one that cannot be written or that holds other results."""
        check_folder(path, (*tables.FILES, RECORD), overwrite=True)
        if config.save_fits:
            check_folder(path / FITS, ())
        if not (path / LEDGER).exists():
            check_folder(path, (*tables.FILES, RECORD), overwrite)
            if config.save_fits and not overwrite and any((path / FITS).glob("*.nc")):
                raise InputError(
                    f"{path / FITS} already holds fits. Choose another folder, or use --overwrite."
                )
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write in {path}: {error.strerror}.") from None
        with Ledger.open(path / LEDGER) as ledger:
            folder = cls(path, ledger, config, digests)
            folder._adopt(overwrite)
            yield folder

    def pending(self, say: Callable[[str], None]) -> list[str]:
        """The data sets that are left to fit. Results with changed data or a lost fit are dropped."""
        fitted = self.ledger.digests()
        changed = [name for name, digest in self.digests.items() if fitted.get(name, digest) != digest]
        if changed:
            say(f"Changed since the last run, and fitted again: {listing(changed)}.")
        if gone := [name for name in fitted if name not in self.digests]:
            say(f"No longer in the data, and left out of the tables: {listing(gone)}.")
        if failed := [name for name in self.ledger.digests(failed=True) if name in self.digests]:
            say(f"Failed in the last run, and tried again: {listing(failed)}.")
        done = [name for name, digest in self.digests.items() if fitted.get(name) == digest]
        if lost := [name for name in done if (file := self._saved_fit(name)) and not file.is_file()]:
            say(f"Missing from {self.path / FITS}, and fitted again: {listing(lost)}.")
        if changed or gone or lost:
            self._withdraw_tables(unless_current=not lost)
        self._forget(changed + lost)
        standing = set(done).difference(lost)
        return [name for name in self.digests if name not in standing]

    def keep(self, name: str, outcome: Outcome) -> None:
        """Record one data set. Its saved fit is on the disk before the ledger counts it as done."""
        about = {"seed": dataset_seed(self.config.seed, name), "sha256": self.digests[name], "status": "done"}
        if outcome.saved is not None:
            about["fit"] = f"{FITS}/{self._file_name(name)}"
            with atomic_file(self.path / str(about["fit"]), overwrite=True) as file:
                file.write_bytes(outcome.saved)
        if outcome.error is None:
            rows = outcome.tables | {"datasets": [outcome.tables["datasets"][0] | about]}
        else:
            error = " ".join(outcome.error.split())
            rows = {"failures": [{"error": error}], "datasets": [about | {"status": "failed"}]}
        self.ledger.put(name, self.digests[name], rows)

    def is_current(self) -> bool:
        """Whether the tables were written, for these very data, and are all still there."""
        written = self.ledger.fact("written")
        if not written or written["inputs"] != self._inputs:
            return False
        return all((self.path / name).exists() for name in written["files"])

    def begin(self, command: Mapping[str, Any]) -> None:
        """Add to the record of the commands that made up the run."""
        self.ledger.note("written", None)
        self.ledger.note("commands", [*(self.ledger.fact("commands") or []), command])
        with atomic_file(self.path / RECORD, overwrite=True) as file:
            self._write_record(file, finished=False)

    def finish(self) -> list[str]:
        """Write the tables, and return the names of the files."""
        with atomic_folder(self.path, (*tables.FILES, RECORD), overwrite=True) as stage:
            tables.write_tables(stage, self.ledger, self.digests, self.config.grid)
            self._write_record(stage / RECORD, finished=True)
            files = sorted(file.name for file in stage.iterdir())
        self.ledger.note("written", {"inputs": self._inputs, "files": files})
        return files

    def _adopt(self, overwrite: bool) -> None:
        """Go on with the results that are here if this config made them, or else clear them if allowed."""
        # Through JSON text, so that values compare as they are stored. The order of the priors counts.
        now = json.loads(json.dumps({**self.config.table, _VERSION: __version__}, default=str))
        before = self.ledger.fact("config")
        differ = [k for k in {**now, **(before or {})} if before and repr(before.get(k)) != repr(now.get(k))]
        if differ and not overwrite and self.ledger.digests():
            raise InputError(
                f"{self.path} holds the results of another config: {', '.join(differ)} changed. "
                "Choose another folder, change it back, or replace the results with --overwrite."
            )
        # --overwrite leaves an unfinished run of this config alone, so that the same command still resumes.
        if before is None or differ or (overwrite and self.ledger.fact("written")):
            # Should this be killed half-way, the next command must not take what is left for its own.
            self.ledger.note("config", before and before | {_VERSION: None})
            self._withdraw_tables()
            self._forget(list(self.ledger.digests()))
            self.ledger.clear()
            self.ledger.note("config", now)
        for stage in (*self.path.glob(".bhsplines-*"), *self.path.glob(f"{FITS}/.bhsplines-*")):
            shutil.rmtree(stage, ignore_errors=True)  # left by a run that was killed as it wrote

    def _withdraw_tables(self, unless_current: bool = False) -> None:
        """Tables of other data must not be mistaken for this run's, should it be stopped."""
        if not (unless_current and self.is_current()):
            for name in tables.FILES:
                (self.path / name).unlink(missing_ok=True)

    def _forget(self, names: list[str]) -> None:
        files = [file for name in names if (file := self._saved_fit(name))]
        self.ledger.forget(names)
        for file in files:
            file.unlink(missing_ok=True)

    def _saved_fit(self, name: str) -> Path | None:
        """Where the ledger says that a data set's fit is, if it was saved."""
        file = self.ledger.get(name)["datasets"][0].get("fit")
        return self.path / FITS / Path(file).name if file else None

    def _file_name(self, name: str) -> str:
        """The data set's own name if it is safe on every system; or else a likeness of it, with a hash."""
        safe = re.sub(r"[^A-Za-z0-9_.=-]|^[.-]", "_", name)[:100]
        if safe == name and self._spellings[name.lower()] == 1 and not _DEVICE_NAME.match(name):
            return f"{name}.nc"
        return f"{safe.replace('.', '_')}+{dataset_seed(0, name):012x}.nc"

    def _write_record(self, path: Path, finished: bool) -> None:
        record = {
            "finished": finished,
            "config": self.config.table,
            "seed": self.config.seed,
            "datasets": len(self.digests),
            "commands": self.ledger.fact("commands"),
        }
        path.write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
