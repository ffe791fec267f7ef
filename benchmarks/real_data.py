"""Convergence and cross-validated scores on the real jobs, with default settings.

    python -m benchmarks.real_data FOLDER [--gamlss SCORES] [--errors student] [--only NAME] [--plot FILE]

FOLDER holds `jobs` and `regression` (see benchmarks/jobs.py). Their files have the column `fold`, and the
latter's also `peer_log_density`, the best Gaussian peer's held-out log density. SCORES is the folder that
benchmarks.gamlss_scores wrote. The exit status is 1 if any fit has not converged.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.common import Table
from benchmarks.jobs import Job, read_jobs


def cross_validate(job: Job, errors: str | None) -> tuple[pd.DataFrame, int]:
    """Each row's held-out `score` and whether it is `below` or `above` its limits; and how many converged.

    A row whose category is in no other fold cannot be predicted, and is left missing.
    """
    rows, converged = pd.DataFrame(np.nan, job.data.index, ["score", "below", "above"]), 0
    for _, new in job.data.groupby("fold"):
        fit = bh.regress(
            job.formula, job.data.drop(new.index), sigma=job.sigma, errors=errors, progress=False
        )
        for factor in fit.design.mean.parsed.factors:
            if factor.text in fit.design.mean.levels:
                new = new[new[name := factor.expression.columns[0]].isin(fit.data[name])]
        y, limits = fit.design.apply(new, parts=("y",)).y, fit.quantiles(new, [0.025, 0.975]).to_numpy().T
        rows.loc[new.index] = np.column_stack([fit.log_predictive(new), y < limits[0], y > limits[1]])
        converged += fit.converged
    return rows, converged


def gap(ours: pd.Series, theirs: pd.Series) -> tuple[float, float]:
    """The mean difference and its paired standard error, over the rows that both have."""
    return (ours - theirs).mean(), (ours - theirs).sem()


def plot(gaps: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 1 + 0.35 * len(gaps)), layout="constrained")
    ax = figure.add_subplot()
    ax.axvline(0, color="#999999")
    means, errors = np.transpose(list(gaps.values()))
    ax.errorbar(means, list(gaps), xerr=errors, fmt="o", color="#0072B2")
    ax.set_xscale("symlog", linthresh=0.01)
    ax.set_xlabel("held-out log score less the best Gaussian peer's, with one standard error")
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gamlss", type=Path, metavar="SCORES")
    parser.add_argument("--errors")
    parser.add_argument("--only", metavar="NAME", nargs="+")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    # The table shows convergence, and held-out rows beyond the fitted range are expected.
    warnings.simplefilter("ignore", bh.ConvergenceWarning)
    warnings.simplefilter("ignore", bh.DataWarning)

    table = Table(
        "Job",
        "Rows",
        "Converged",
        "Log score",
        "`loo`",
        "Less Gaussian peer (se)",
        "Less gamlss (se)",
        "Tails, %",
    )
    is_converged, gaps = True, {}
    for job in read_jobs(options.folder, options.only):
        rows, converged = cross_validate(job, options.errors)
        whole = bh.regress(job.formula, job.data, sigma=job.sigma, errors=options.errors, progress=False)
        is_converged &= converged + whole.converged == 6
        gaussian = gamlss = ""
        if "peer_log_density" in job.data:
            gaps[job.name] = gap(rows["score"], job.data["peer_log_density"])
            gaussian = "{:+.4f} ({:.4f})".format(*gaps[job.name])
        files = options.gamlss.glob(f"{job.name}.*.csv") if options.gamlss else ()
        if found := {file.suffixes[0][1:]: gap(rows["score"], pd.read_csv(file)["score"]) for file in files}:
            best = min(found, key=found.__getitem__)
            gamlss = "{:+.4f} ({:.4f}), {}".format(*found[best], best)
        scores = rows["score"].mean(), whole.loo().pointwise["elpd"][rows["score"].notna()].mean()
        table.row(
            job.name,
            f"{len(rows):,}",
            f"{converged + whole.converged}/6",
            *(f"{score:.4f}" for score in scores),
            gaussian,
            gamlss,
            f"{100 * rows['below'].mean():.1f}, {100 * rows['above'].mean():.1f}",
        )
    if options.plot:
        plot(gaps, options.plot)
    return 0 if is_converged else 1


if __name__ == "__main__":
    sys.exit(main())
