"""Seconds from starting Python to a printed fit of about 1,000 rows, beside a plain script for each peer."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.common import Table, machine, spread, timed
from benchmarks.peers import launch
from benchmarks.peers.scripts import BAMLSS, LIESEL, NUMPYRO, NUTPIE

OURS = """
import sys, bhsplines as bh
print(bh.regress("y ~ x1 + x2 + x3 + x4", sys.argv[1], sigma="s(x1)", draws=1000))
"""
SCRIPTS = {"newest_jax": NUMPYRO, "nutpie": NUTPIE, "liesel": LIESEL, "rscript": BAMLSS}


def run(interpreter: str, script: str, folder: str, n: int, seed: int) -> float:
    """The seconds of one process, with all its compilation caches in `folder`."""
    Case("", n).data(seed + n).to_csv(data := Path(folder) / "data.csv", index=False)
    (program := Path(folder) / "script").write_text(script)
    caches = {"BHSPLINES_CACHE": folder, "NUMBA_CACHE_DIR": folder}
    environment = os.environ | caches | {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return timed(subprocess.check_output, [interpreter, program, data], env=environment)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the other peers run once")
    launch.add_options(parser)
    arguments = parser.parse_args()
    seconds: dict[str, list[float]] = {
        "NumPyro script": [],
        "bhsplines, empty cache": [],
        "bhsplines, later process": [],
    }
    for repeat in range(arguments.repeats):
        with tempfile.TemporaryDirectory() as folder:
            runs = zip(seconds.values(), (NUMPYRO, OURS, OURS), (1000, 1000, 930), strict=True)
            for times, script, n in runs:
                times.append(run(sys.executable, script, folder, n, repeat))
    for peer, interpreter in launch.named(arguments, *launch.SAMPLERS).items():
        with tempfile.TemporaryDirectory() as folder:
            seconds[peer.name] = [run(interpreter, SCRIPTS[peer.option], folder, 1000, 0)]
    print(machine(), end="\n\n")
    table = Table("Process", "Seconds", "Times as fast as NumPyro")
    for name, times in seconds.items():
        table.row(
            name, spread(times, ".1f"), f"{np.median(seconds['NumPyro script']) / np.median(times):.1f}"
        )


if __name__ == "__main__":
    main()
