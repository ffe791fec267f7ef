"""Seconds from starting Python to the summary of a real grouped table, with the default sigma.

The table is a CSV file of flights with the columns `air_time`, `distance`, `origin` and `tailnum`.
"""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks.common import Table, machine, spread, timed

SCRIPT = """
import sys, warnings, bhsplines as bh
warnings.simplefilter("ignore", bh.DataWarning)  # some planes never left from some airports
fits = bh.regress_many("air_time ~ distance + origin", sys.argv[1], by="tailnum")
fits.summary()
print(f"{sum(fit.converged for fit in fits.values())} of {len(fits)}")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    path = parser.parse_args().table
    seconds: dict[str, list[float]] = {"Empty cache": [], "Later process": []}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            for times in seconds.values():
                command, environment = (
                    [sys.executable, "-c", SCRIPT, path],
                    os.environ | {"BHSPLINES_CACHE": folder},
                )
                converged, taken = timed(subprocess.check_output, command, env=environment, text=True)
                times.append(taken)
    print(machine(), end="\n\n")
    table = Table("Process", "Seconds", "Converged")
    for name, times in seconds.items():
        table.row(name, spread(times, ".1f"), converged.strip())


if __name__ == "__main__":
    main()
