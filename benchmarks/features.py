"""Seconds for everything else that users call, on a small and a large regression; first and later calls."""

import argparse
import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.common import Table, machine, timed

FORMULA, SIGMA = "spend ~ income + age + region", "s(income) + region"


def survey(n: int) -> pd.DataFrame:
    """A skewed covariate, a whole-numbered one and a category, unlike the cases of `benchmarks.speed`."""
    rng = np.random.default_rng(n)
    income, age, region = rng.lognormal(3, 0.6, n).round(2), rng.integers(18, 90, n), rng.integers(0, 4, n)
    noise = np.sqrt(income) * (1 + region / 4) * rng.standard_normal(n)
    spend = (0.4 * income + 0.05 * age + region + noise).round(2)
    return pd.DataFrame({"spend": spend, "income": income, "age": age, "region": np.array([*"NESW"])[region]})


def calls(n: int, folder: Path) -> dict[str, Callable[[], Any]]:
    frame, csv, saved = survey(n), folder / "data.csv", folder / "fit.nc"
    frame.to_csv(csv, index=False)
    bh.regress(FORMULA, frame, sigma=SIGMA).save(saved, overwrite=True)
    fit = bh.load(saved)

    def shell(*words: Any) -> Callable[[], Any]:
        return lambda: subprocess.check_output(
            [sys.executable, "-m", "bhsplines", *words], stderr=subprocess.STDOUT
        )

    def fresh() -> bh.RegressionFit:  # a fit keeps its checks and its score
        return type(fit)(fit.convergence, fit.notes, fit.design, fit.data, fit.draws)

    return {
        "`regress` on a data frame": lambda: bh.regress(FORMULA, frame, sigma=SIGMA),
        "`regress` on a CSV file": lambda: bh.regress(FORMULA, csv, sigma=SIGMA),
        "`regress`, default `sigma`": lambda: bh.regress(FORMULA, frame),
        "`posterior_mode`": lambda: bh.posterior_mode(FORMULA, frame, sigma=SIGMA),
        "`print(fit)`, with `check`": lambda: str(fresh()),
        "`predict`": fit.predict,
        "`log_predictive`": lambda: fit.log_predictive(frame),
        "`loo`": lambda: fresh().loo(),
        "`plot`, saved as PNG": lambda: fresh().plot().savefig(io.BytesIO()),
        "`plot_residuals`, saved as PNG": lambda: fresh().plot_residuals().savefig(io.BytesIO()),
        "`save`": lambda: fit.save(saved, overwrite=True),
        "`load`": lambda: bh.load(saved),
        "Shell: `--help`": shell("--help"),
        "Shell: `regress`": shell("regress", csv, FORMULA, "--sigma", SIGMA),
        "Shell: `regress --out`": shell(
            "regress", csv, FORMULA, "--sigma", SIGMA, "--out", folder / "out", "--overwrite"
        ),
        "Shell: `predict`": shell("predict", saved, csv),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[700, 50_000])
    sizes = parser.parse_args().rows
    warnings.simplefilter("ignore")
    print(machine(), end="\n\n")
    table = Table("Call", *(f"{n:,} rows: first, later" for n in sizes))
    with tempfile.TemporaryDirectory() as folder:
        by_size = [calls(n, Path(tempfile.mkdtemp(dir=folder))) for n in sizes]
        for name in by_size[0]:
            table.row(name, *(", ".join(f"{timed(each[name])[1]:.2f}" for _ in range(2)) for each in by_size))


if __name__ == "__main__":
    main()
