"""Time and peak memory of `regress` as rows and coefficients grow. Each line is a new process.

The first call includes compilation, with no cache. The peak counts the interpreter and the data.
"""

import argparse
import json
import os
import subprocess
import sys

import numpy as np

import bhsplines as bh
from benchmarks.cases import Case
from benchmarks.common import Table, machine, peak_gigabytes, timed

SIZES = [(100_000, 5), (1_000_000, 5), (10_000_000, 5), (100_000, 20), (1_000_000, 20), (100_000, 200)]


def measure(n: int, coefficients: int) -> dict:
    case = Case("", n, coefficients=coefficients)
    frame = case.data()

    def fit() -> float:
        result = bh.regress(case.formula, frame, **case.options, draws=1000, progress=False)
        assert result.converged
        return result.convergence.ess.min()

    first, (ess, later), peak = timed(fit)[1], timed(fit), peak_gigabytes()
    x = frame.assign(y=1.0).to_numpy()
    least_squares = min(timed(np.linalg.lstsq, x, frame.y.to_numpy())[1] for _ in range(3))
    return {"first": first, "later": later, "ess": ess, "peak": peak, "least_squares": least_squares}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=2, type=int, metavar=("ROWS", "COEFFICIENTS"))
    if size := parser.parse_args().one:
        print(json.dumps(measure(*size)))
        return
    print(machine(), end="\n\n")
    table = Table(
        "Rows", "Coefficients", "First call, s", "Later call, s", "In `lstsq` fits", "ESS", "Peak, GB"
    )
    for n, p in SIZES:
        command = [sys.executable, "-m", "benchmarks.scale", "--one", str(n), str(p)]
        r = json.loads(subprocess.check_output(command, env=os.environ | {"BHSPLINES_CACHE": "off"}))
        cost = f"{r['later'] / r['least_squares']:.0f}"
        table.row(
            f"{n:,}",
            p,
            f"{r['first']:.1f}",
            f"{r['later']:.2f}",
            cost,
            f"{r['ess']:,.0f}",
            f"{r['peak']:.2f}",
        )


if __name__ == "__main__":
    main()
