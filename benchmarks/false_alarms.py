"""How often each finding is raised on right models, and how often shuffled experiments show an effect.

    python -m benchmarks.false_alarms [--replicates 300] [--only CASE] [--data FOLDER]

With FOLDER (see benchmarks/jobs.py), the treatments of `jtrain2` and `k401k` are shuffled instead.
"""

import argparse
import functools
import multiprocessing
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.common import Table
from benchmarks.error_laws import CONTINUOUS
from benchmarks.jobs import read_jobs
from bhsplines.runtime.threads import cores

# Words that tell the findings apart.
FINDINGS = {
    "least squares": "Least squares disagrees",
    "sigma misses": "sigma misses",
    "limits": "limits are off",
    "heap": "of the responses equal",
    "wild": "Wild rows",
    "influential": "Influential rows",
    "outlying": "most outlying",
    "alone": "alone decide",
    "far": "grows to cover",
    "cap": "against its cap",
    "heavy tails": "Heavy tails",
    "light tails": "Light tails",
    "skew": "are skewed",
}
# The formula, the errors, the rows, the number of groups, and what y is rounded to.
CASES = {
    "normal": ("y ~ x", "normal", 500, 1, 0),
    "40 rows": ("y ~ x", "normal", 40, 1, 0),
    "smooth mean": ("y ~ s(x)", "normal", 300, 1, 0),
    "gamma(2)": ("y ~ x", "gamma(2)", 500, 1, 0),
    "t(5)": ("y ~ x", "t(5)", 500, 1, 0),
    "log-normal": ("y ~ x", "log-normal", 500, 1, 0),
    "two groups only": ("y ~ g", "normal", 600, 2, 0),
    "six groups only, skewed": ("y ~ g", "gamma(2)", 300, 6, 0),
    "60 groups of five, skewed": ("y ~ x + g", "gamma(2)", 300, 60, 0),
    "one-row categories": ("y ~ x + g", "normal", 300, 120, 0),
    "ties": ("y ~ x", "normal", 1000, 1, 1.0),
    "ties in groups only": ("y ~ g", "normal", 1000, 3, 1.0),
}
TREATMENTS = {"jtrain2": "train", "k401k": "e401k"}


def right_model(case: str, seed: int) -> tuple[str, pd.DataFrame]:
    formula, law, n, groups, step = CASES[case]
    rng = np.random.default_rng(seed)
    x, g = rng.random(n), np.arange(n) % groups
    if "s(" in formula:  # with thin ends, where a smooth could bend to one row
        x = rng.beta(6, 6, n)
    if case == "one-row categories":
        g = np.where(np.arange(n) < 100, np.arange(n) + 20, g % 20)
    mean = ("x" in formula) * (3 * np.sin(12 * x) if "s(" in formula else 2 * x) + rng.normal(size=groups)[g]
    sd = 1 + x if "x" in formula else 1 + g / groups
    y = mean + sd * CONTINUOUS[law](rng, x)
    return formula, pd.DataFrame(
        {"x": x, "g": [f"g{i}" for i in g], "y": step * np.round(y / step) if step else y}
    )


def raised(seed: int, case: str, **options) -> list[str]:
    """The findings of one fit. A category of one row is a fact that the checks name, and no alarm."""
    with warnings.catch_warnings(action="ignore"):
        findings = bh.regress(*right_model(case, seed), seed=seed, **options).check().findings
    return [name for name, words in FINDINGS.items() if any(words in text for text in findings)]


def shuffled(seed: int, formula: str, data: pd.DataFrame, treatment: str, **options) -> list[bool]:
    """Whether the mean, the ratio of sigmas and the test of heteroskedasticity each show an effect at 5%."""
    data = data.assign(**{treatment: np.random.default_rng(seed).permutation(data[treatment])})
    with warnings.catch_warnings(action="ignore"):
        fit = bh.regress(formula, data, seed=seed, **options)
    rows = [
        table[table.index.str.startswith(treatment)].iloc[0] for table in (fit.summary(), fit.sigma_summary())
    ]
    p_value = fit.check().heteroskedasticity.loc[treatment, "p_value"]
    return [*(not row["lower"] < 0 < row["upper"] for row in rows), p_value < 0.05]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--only", choices=CASES, nargs="+")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--errors")
    given = parser.parse_args()
    seeds, options = range(given.replicates), {"errors": given.errors}
    with multiprocessing.get_context("spawn").Pool(cores()) as pool:
        if given.data:
            table = Table("Job", "Formula", "Mean", "Ratio of sigmas", "Test of heteroskedasticity")
            for job in read_jobs(given.data, list(TREATMENTS)):
                treatment = TREATMENTS[job.name]
                for formula in (job.formula, f"{job.formula.split()[0]} ~ {treatment}"):
                    one = functools.partial(
                        shuffled, formula=formula, data=job.data, treatment=treatment, **options
                    )
                    shares = (f"{share:.1%}" for share in np.mean(pool.map(one, seeds), axis=0))
                    table.row(job.name, "whole" if formula == job.formula else "treatment alone", *shares)
            return
        table = Table("Right model", "Any finding", "Each finding that was raised")
        for case in given.only or CASES:
            found = pool.map(functools.partial(raised, case=case, **options), seeds)
            counts = Counter(name for names in found for name in names).most_common()
            each = ", ".join(f"{name} {count / len(seeds):.1%}" for name, count in counts)
            table.row(case, f"{np.mean(list(map(bool, found))):.1%}", each)


if __name__ == "__main__":
    main()
