"""Two-way fixed effects on many rows, with one s() in sigma, beside pyfixest's least squares.

Each fit runs twice in a process of its own, and is clustered by the larger factor.
"""

import argparse
import importlib.util
import subprocess
import sys

import numpy as np
import pandas as pd

from benchmarks.common import Table, machine, peak_gigabytes, timed

FORMULA = "y ~ x + w | firm + other"


def table_of(rows, firms, others):
    rng = np.random.default_rng(0)
    firm, other, z = rng.integers(firms, size=rows), rng.integers(others, size=rows), rng.random(rows)
    effects, (x, w, errors) = (
        rng.standard_normal(firms)[firm] + rng.standard_normal(others)[other],
        rng.standard_normal((3, rows)),
    )
    x += effects / 2
    y = 0.5 * x - 0.3 * w + effects + np.exp(0.6 * np.sin(2 * np.pi * z)) * errors
    return pd.DataFrame({"y": y, "x": x, "w": w, "z": z, "firm": firm, "other": other})


def bhsplines(frame):
    import bhsplines as bh

    fit = bh.regress(FORMULA, frame, sigma="s(z)")
    assert fit.converged
    return fit.summary().loc["x", ["mean", "sd"]].tolist()


def pyfixest(frame):
    import pyfixest as pf

    fit = pf.feols(FORMULA, frame, vcov={"CRV1": "firm"})
    return fit.coef()["x"], fit.se()["x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        name, others = arguments.one
        frame = table_of(arguments.rows, arguments.rows // 10, int(others))
        (_, first), ((mean, sd), second) = (timed(globals()[name], frame) for _ in range(2))
        print(f"{first:.1f}|{second:.1f}|{peak_gigabytes():.1f}|{mean:.4f} ({sd:.4f})")
        return
    print(machine(), end="\n\n")
    table = Table(
        "Second factor's groups", "Fit", "First call, s", "Second call, s", "Peak GB", "Slope of 0.5 (sd)"
    )
    for others in (20, 20_000):
        for name in filter(importlib.util.find_spec, ("bhsplines", "pyfixest")):
            words = ["-m", "benchmarks.absorbed", "--rows", str(arguments.rows), "--one", name, str(others)]
            found = subprocess.check_output([sys.executable, *words], text=True)
            table.row(f"{others:,}", name, *found.strip().split("|"))


if __name__ == "__main__":
    main()
