"""The real jobs: analyses as users type them, read from a folder that holds `jobs` and `regression`."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd


class Job(NamedTuple):
    name: str
    formula: str
    sigma: str | None
    data: pd.DataFrame
    dependent: dict | None = None  # the arguments of `regress` that allow for dependent rows, if it has them


def read_jobs(folder: Path, only: list[str] | None = None) -> list[Job]:
    """Fixed effects become C() terms. A job of `regression` has its own sigma, and the rest the default."""
    found = []
    for job in json.loads((folder / "jobs" / "jobs.json").read_text()):
        formula = job["formula"] + "".join(f" + C({name})" for name in job.get("fixed", ()))
        own = {name: job[name] for name in ("cluster", "time") if name in job}
        absorbed = " | ".join(filter(None, [job["formula"], " + ".join(job.get("fixed", ()))]))
        found.append((job["name"], formula, None, folder / "jobs", own and own | {"formula": absorbed}))
    for case in json.loads((folder / "regression" / "cases.json").read_text()):
        found.append((case["name"], case["mean"], case["sigma"], folder / "regression", None))
    if unknown := set(only or ()) - {name for name, *_ in found}:
        raise SystemExit(f"No job is named {', '.join(sorted(unknown))}.")
    return [
        Job(name, formula, sigma, pd.read_csv(place / f"{name}.csv"), dependent or None)
        for name, formula, sigma, place, dependent in found
        if not only or name in only
    ]
