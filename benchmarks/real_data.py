"""Convergence and cross-validated scores on real data, with default settings.

    python -m benchmarks.real_data FOLDER [--folds] [--errors student] [--only NAME] [--plot FILE]

FOLDER holds cases.json, a list of objects with `name`, `mean` and `sigma`, and a NAME.csv for each. For
--folds a file also needs the columns `fold` and `peer_log_density`, another model's held-out log density.
The exit status is 1 if any fit has not converged.
"""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bhsplines as bh


def fit_case(case: dict, data: pd.DataFrame, errors: str) -> bh.RegressionFit:
    return bh.regress(case["mean"], data, sigma=case["sigma"], errors=errors, progress=False)


def convergence(fits: list[bh.RegressionFit]) -> dict[str, str]:
    """Each fit's convergence, side by side."""
    return {
        "converged": f"{sum(fit.converged for fit in fits)}/{len(fits)}",
        "ESS": " ".join(f"{fit.convergence.ess.min():.0f}" for fit in fits),
        "R-hat": " ".join(f"{fit.convergence.r_hat.max():.3f}" for fit in fits),
        "draws": " ".join(str(fit.draws.count) for fit in fits),
    }


def whole(case: dict, data: pd.DataFrame, errors: str) -> tuple[dict[str, str], bool]:
    start = time.perf_counter()
    fit = fit_case(case, data, errors)
    seconds = f"{time.perf_counter() - start:.1f}"
    return {"rows": f"{len(data):,}", **convergence([fit]), "seconds": seconds}, fit.converged


def by_fold(case: dict, data: pd.DataFrame, errors: str) -> tuple[dict[str, str], bool]:
    fits, score, collapse = [], np.empty(len(data)), np.inf
    for fold in np.unique(data["fold"]):
        held_out = (data["fold"] == fold).to_numpy()
        fits.append(fit := fit_case(case, data[~held_out], errors))
        score[held_out] = fit.log_predictive(data[held_out])
        sigma = fit.predict(data[held_out])["sigma"]
        collapse = min(collapse, sigma.min() / sigma.median())
    gap = score - data["peer_log_density"].to_numpy()
    return {
        **convergence(fits),
        "log score": f"{score.mean():.4f}",
        "less peer": f"{gap.mean():+.4f}",
        "se": f"{gap.std(ddof=1) / np.sqrt(len(gap)):.4f}",
        "least sigma / median": f"{collapse:.3f}",
    }, all(fit.converged for fit in fits)


def plot(rows: dict[str, dict[str, str]], path: Path) -> None:
    from matplotlib.figure import Figure

    gaps, errors = (np.array([float(row[key]) for row in rows.values()]) for key in ("less peer", "se"))
    figure = Figure((7, 1 + 0.35 * len(rows)), layout="constrained")
    ax = figure.add_subplot()
    ax.axvline(0, color="#999999")
    ax.errorbar(gaps, list(rows), xerr=errors, fmt="o", color="#0072B2")
    ax.set_xscale("symlog", linthresh=0.01)
    ax.set_xlabel("held-out log score less the best peer's, with one standard error")
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", action="store_true", help="also cross-validate")
    parser.add_argument("--errors", choices=["normal", "student"], default="normal")
    parser.add_argument("--only", metavar="NAME", action="append", help="may be repeated")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the scores of --folds")
    options = parser.parse_args()
    if not (listing := options.folder / "cases.json").is_file():
        parser.error(f"there is no {listing}")
    cases = {case["name"]: case for case in json.loads(listing.read_text())}
    if unknown := set(options.only or ()) - set(cases):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; there are {', '.join(cases)}")
    # The tables show convergence, and held-out rows beyond the fitted range are expected.
    warnings.simplefilter("ignore", bh.ConvergenceWarning)
    warnings.simplefilter("ignore", bh.DataWarning)

    tables = [
        (whole, "All rows (the seconds include compilation)"),
        (by_fold, "Cross-validation, fold by fold"),
    ]
    converged, rows = True, {}
    for measure, title in tables[: 1 + options.folds]:
        print(f"{title}, {options.errors} errors. ESS is the smallest and R-hat the largest.\n")
        for i, name in enumerate(options.only or cases):
            row, good = measure(cases[name], pd.read_csv(options.folder / f"{name}.csv"), options.errors)
            if i == 0:
                print(f"| data | {' | '.join(row)} |\n|---|{'---:|' * len(row)}")
            print(f"| {name} | {' | '.join(row.values())} |", flush=True)
            converged, rows[name] = converged and good, row
        print()
    if options.plot and options.folds:
        plot(rows, options.plot)
    return 0 if converged else 1


if __name__ == "__main__":
    sys.exit(main())
