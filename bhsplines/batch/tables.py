"""The tables of a run, written from its ledger in the data sets' own order."""

import io
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bhsplines.batch.ledger import Ledger
from bhsplines.results.output import write_csv
from bhsplines.studies import aggregate
from bhsplines.studies.grid import Grid

_SUMMARY = ("dataset", "coefficient", "mean", "sd", "lower", "upper", "ess", "r_hat", "reference")
COLUMNS = {
    "summary": _SUMMARY,
    "failures": ("dataset", "error"),
    "datasets": ("dataset", "status", "converged", "min_ess", "max_r_hat", "notes", "seed", "sha256", "fit"),
    "sigma_summary": _SUMMARY,
    "timings": ("dataset", "seconds", "device"),  # apart, since all the others repeat to the byte
}
FILES = (*(f"{stem}.csv" for stem in (*COLUMNS, "scores", "study", "rates")), "study.png")
_BLOCK = 500  # data sets in memory at once


class Tally(NamedTuple):
    failures: dict[str, str]
    unconverged: list[str]


def write_tables(folder: Path, ledger: Ledger, names: Collection[str], grid: Grid | None) -> None:
    """Write those of `FILES` that the run has, in an empty folder."""
    scores = []
    for block in _blocks(ledger, names):
        for stem, columns in COLUMNS.items():
            path = folder / f"{stem}.csv"
            if block.get(stem) or (stem in ("summary", "failures") and not path.exists()):
                _append(pd.DataFrame(block.get(stem, []), columns=columns), path)
        if "scores" in block:
            scores.append(pd.DataFrame(block["scores"]))
    if grid is not None and scores:
        _write_study(folder, pd.concat(scores, ignore_index=True), grid)


def tally(ledger: Ledger, names: Collection[str]) -> Tally:
    """What went wrong, over all the commands that made up the run."""
    found = Tally({}, [])
    for block in _blocks(ledger, names):
        found.failures.update((row["dataset"], row["error"]) for row in block.get("failures", ()))
        found.unconverged.extend(row["dataset"] for row in block["datasets"] if row.get("converged") is False)
    return found


def _blocks(ledger: Ledger, names: Collection[str]) -> Iterator[dict[str, list[dict[str, Any]]]]:
    remaining = iter(names)
    while some := list(itertools.islice(remaining, _BLOCK)):
        block: dict[str, list[dict[str, Any]]] = {}
        for name in some:
            for stem, rows in ledger.get(name).items():
                block.setdefault(stem, []).extend({"dataset": name} | _rounded(row) for row in rows)
        yield block


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    """NumPy's very last digit can differ between processes, and the tables should not."""
    return {key: float(f"{value:.12g}") if isinstance(value, float) else value for key, value in row.items()}


def _append(frame: pd.DataFrame, path: Path) -> None:
    write_csv(frame, text := io.StringIO(), index=False)
    with path.open("a", encoding="utf-8", newline="") as stream:
        stream.write(text.getvalue().partition("\n")[2] if stream.tell() else text.getvalue())


def _write_study(folder: Path, scores: pd.DataFrame, grid: Grid) -> None:
    write_csv(scores, folder / "scores.csv", index=False)
    write_csv(study := aggregate.averages(scores, grid.axes), folder / "study.csv", index=False)
    if len(rates := aggregate.rates(scores, grid.axes, grid.rate)):
        write_csv(rates, folder / "rates.csv", index=False)
    if (study["score"] == grid.plot).any():
        aggregate.plot(study, grid.axes, grid.plot).savefig(folder / "study.png", dpi=150)
