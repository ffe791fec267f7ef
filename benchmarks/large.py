"""Default fits of large models. Each line is a new process with no cache, whose peak counts the data.

python -m benchmarks.large [--only NAME]
"""

import argparse
import multiprocessing
import os
import warnings

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.common import Table, machine, peak_gigabytes, timed

# The rows, the number of groups, the formula and sigma.
CASES = {
    "five": (100_000, 1, "y ~ a + b + c + d + e", None),
    "five, a million": (1_000_000, 1, "y ~ a + b + c + d + e", None),
    "factor": (20_000, 1000, "y ~ a + g", None),
    "by, in the mean": (10_000, 20, "y ~ s(a, by=g)", None),
    "by, in sigma": (10_000, 20, "y ~ a + g", "s(a, by=g)"),
    "by, in both": (10_000, 20, "y ~ s(a, by=g)", "s(a, by=g)"),
}


def table_for(name: str) -> pd.DataFrame:
    """The mean and log sigma vary in every term that the model gives them."""
    (n, groups, formula, sigma), rng = CASES[name], np.random.default_rng(0)
    (a, b, c, d, _), g = (x := rng.random((5, n))), rng.integers(groups, size=n)
    if groups == 1:
        mean, log_sigma = x.sum(0), np.sin(6 * a) / 2 + b + 0.4 * np.cos(4 * c) + np.abs(d - 0.5)
    else:
        mean = np.sin(4 * a + g) if "s(" in formula else a + rng.normal(size=groups)[g]
        log_sigma = np.sin(3 * a + g * bool(sigma)) / 2
    columns = dict(zip("abcde", x, strict=True)) | {"g": pd.Categorical(g)}
    return pd.DataFrame(columns | {"y": mean + np.exp(log_sigma) * rng.standard_normal(n)})


def measure(name: str) -> list[str]:
    warnings.simplefilter("ignore")
    data, (_, _, formula, sigma) = table_for(name), CASES[name]
    first = timed(lambda: bh.regress(formula, data, sigma=sigma).converged)
    fit, later = timed(bh.regress, formula, data, sigma=sigma, seed=1)
    assert first[0] and fit.converged
    figures = first[1], later, peak_gigabytes(), timed(fit.predict)[1], timed(fit.loo)[1]
    return [f"`{formula}`", f"`{sigma}`" if sigma else "default", *(f"{value:.1f}" for value in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES), metavar="NAME")
    names, os.environ["BHSPLINES_CACHE"] = parser.parse_args().only, "off"
    print(machine(), end="\n\n")
    headings = "First call, s", "Later call, s", "Peak, GB", "`predict`, s", "`loo`, s"
    table = Table("Rows", "Groups", "Formula", "`sigma`", *headings)
    for name in names:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            table.row(*(f"{count:,}" for count in CASES[name][:2]), *pool.apply(measure, (name,)))


if __name__ == "__main__":
    main()
