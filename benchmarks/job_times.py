"""Seconds to a converged fit of each real job, with default settings.

    python -m benchmarks.job_times FOLDER [--only NAME]

FOLDER is as in benchmarks/jobs.py. Each job has a new process with no cache, so its first call compiles.
"""

import argparse
import multiprocessing
import os
import warnings
from pathlib import Path

import bhsplines as bh
from benchmarks.common import Table, machine, timed
from benchmarks.jobs import Job, read_jobs


def measure(job: Job) -> tuple[float, float, bool]:
    """The first call, the second, and whether both converged."""
    with warnings.catch_warnings(action="ignore"):
        (one, first), (two, second) = (
            timed(bh.regress, job.formula, job.data, sigma=job.sigma, seed=seed, progress=False)
            for seed in range(2)
        )
    return first, second, one.converged and two.converged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", metavar="NAME", nargs="+")
    options = parser.parse_args()
    os.environ["BHSPLINES_CACHE"] = "off"
    print(machine(), end="\n\n")
    table = Table("Job", "Rows", "First call, s", "Second call, s", "Converged")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for job in read_jobs(options.folder, options.only):
            first, second, converged = pool.apply(measure, (job,))
            table.row(
                job.name, f"{len(job.data):,}", f"{first:.1f}", f"{second:.2f}", "yes" if converged else "no"
            )


if __name__ == "__main__":
    main()
