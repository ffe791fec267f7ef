"""Seconds to a converged fit of each real job with default settings, beside mgcv's point fit.

    python -m benchmarks.job_times FOLDER [--rscript RSCRIPT] [--only NAME] [--errors LAW] [--no-cold]
        [--dependent]

FOLDER is as in benchmarks/jobs.py. Each job has a new process with no cache, which first fits another,
small model. The job's first call there is a new formula in a running process, and the later calls have
other seeds. The cold times run from starting Python to a printed fit of a CSV file.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import bhsplines as bh
from benchmarks import cold
from benchmarks.common import Table, machine, timed
from benchmarks.jobs import Job, read_jobs
from benchmarks.peers import mgcv_jobs
from benchmarks.peers.scripts import NUMPYRO

SCRIPT = "import json, sys, bhsplines as bh; print(bh.regress(data=sys.argv[1], **json.loads(sys.argv[2])))"


def arguments_of(job: Job) -> dict:
    return {"formula": job.formula, "sigma": job.sigma} | (job.dependent or {})


def calls(job: Job, errors: str | None, later: int) -> tuple[list[float], int]:
    """The seconds of the first call and of the later ones, and how many converged."""
    warnings.simplefilter("ignore")
    bh.regress("y ~ 1", {"y": np.sin(np.arange(50))})
    seconds, converged = [], 0
    for seed in range(later + 1):
        fit, taken = timed(bh.regress, data=job.data, **arguments_of(job), errors=errors, seed=seed)
        seconds, converged = [*seconds, taken], converged + fit.converged
    return seconds, converged


def cold_starts(job: Job) -> list[float]:
    """With an empty cache, and then with what that process left in it."""
    with tempfile.TemporaryDirectory() as folder:
        job.data.to_csv(path := Path(folder) / "data.csv", index=False)
        command = [sys.executable, "-W", "ignore", "-c", SCRIPT, path, json.dumps(arguments_of(job))]
        environment = os.environ | {"BHSPLINES_CACHE": folder}
        return [timed(subprocess.check_output, command, env=environment)[1] for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", metavar="NAME", nargs="+")
    parser.add_argument("--rscript", help="an Rscript with mgcv")
    parser.add_argument("--errors", help="in place of the default")
    parser.add_argument("--later", type=int, default=5, help="how many later calls")
    parser.add_argument("--limit", type=float, default=120, help="seconds for all the calls of a job")
    parser.add_argument("--no-cold", action="store_true")
    parser.add_argument("--dependent", action="store_true", help="panels and series, declared as such")
    options = parser.parse_args()
    os.environ["BHSPLINES_CACHE"], has_cold = "off", not (options.no_cold or options.errors)
    print(machine(), end="\n\n")
    headings = ["Job", "Rows", "New formula", "Later call: median", "Most", "Converged"]
    table = Table(*headings, *["mgcv", "Ratio"] * bool(options.rscript), *["Cold", "Cold, cached"] * has_cold)
    ratios = []
    for job in read_jobs(options.folder, options.only):
        if not options.dependent:
            job = job._replace(dependent=None)
        elif job.dependent is None:
            continue
        cells = [job.name, f"{len(job.data):,}"]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                (first, *later), converged = pool.apply_async(
                    calls, (job, options.errors, options.later)
                ).get(options.limit)
            except multiprocessing.TimeoutError:
                table.row(*cells, f"stopped after {options.limit:.0f} s")
                ratios.append(np.inf)
                continue
        cells += [
            f"{first:.2f}",
            f"{np.median(later):.3f}",
            f"{max(later):.2f}",
            f"{converged}/{len(later) + 1}",
        ]
        if options.rscript:
            ratios.append(np.median(later) / (peer := mgcv_jobs.seconds(options.rscript, job)))
            cells += [f"{peer:.3f}", f"{ratios[-1]:.2f}"]
        table.row(*cells, *(f"{seconds:.1f}" for seconds in (cold_starts(job) if has_cold else ())))
    if options.rscript:
        print(f"\nThe geometric mean of our later call over mgcv's is {np.exp(np.log(ratios).mean()):.2f}.")
    if has_cold:
        with tempfile.TemporaryDirectory() as folder:
            seconds = np.median([cold.run(sys.executable, NUMPYRO, folder, 1000, seed) for seed in range(3)])
        print(f"The NumPyro script of benchmarks.cold takes {seconds:.1f} s.")


if __name__ == "__main__":
    main()
