"""Seconds for one warm `regress` call of 4 x 1,000 draws, on this host's CPU and on its GPU."""

import bhsplines as bh
from benchmarks.cases import CASES
from benchmarks.common import DRAWS, Table, machine, timed
from bhsplines.runtime.threads import cores


def main() -> None:
    print(f"{machine()}; {cores()} CPU cores", end="\n\n")
    table = Table("Work", "n", "CPU, s", "GPU, s")
    student = CASES["student-10k"]
    for case in (CASES["s-10k"], student._replace(n=1_000), student, student._replace(n=100_000)):
        frame, seconds = case.data(), []
        for device in ("cpu", "gpu"):
            options = case.options | {"draws": DRAWS, "device": device, "progress": False}
            seconds.append(min(timed(bh.regress, case.formula, frame, **options)[1] for _ in range(3)))
        table.row(case.title, f"{case.n:,}", *(f"{value:.2f}" for value in seconds))


if __name__ == "__main__":
    main()
