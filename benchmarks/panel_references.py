"""The jobs with dependent rows, under sigma="1" and by default, beside least squares' robust errors."""

import argparse
import json
import warnings
from pathlib import Path

import bhsplines as bh
from benchmarks.common import Table
from benchmarks.jobs import read_jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    listed = {job["name"]: job for job in json.loads((folder / "jobs" / "jobs.json").read_text())}
    table = Table("Job", "Coefficient", "Least squares (se)", '`sigma="1"` (sd)', "Default (sd)")
    warnings.simplefilter("ignore", bh.DataWarning)
    for job in read_jobs(folder):
        if not job.dependent:
            continue
        fits = [bh.regress(data=job.data, sigma=sigma, **job.dependent).summary() for sigma in ("1", None)]
        for name, known in listed[job.name]["least_squares"].items():
            pairs = [(known["estimate"], known["se"]), *(fit.loc[name, ["mean", "sd"]] for fit in fits)]
            table.row(job.name, f"`{name}`", *(f"{value:.4g} ({sd:.3g})" for value, sd in pairs))


if __name__ == "__main__":
    main()
