"""Coverage and efficiency under errors that are not normal, with default settings.

    python -m benchmarks.coverage [--replicates 1000] [--rows 200 1000] [--errors normal] [--only LAW]

The model is y ~ x + z. Replicates take the three curves of sigma in turn. Coverage is of 95% intervals: for
each coefficient, and pointwise for sigma. The error ratio is the root mean squared error of the worst
coefficient over that of weighted least squares with the true sd.
"""

import argparse
import functools
import multiprocessing
import warnings

import numpy as np

import bhsplines as bh
from benchmarks.common import Table
from benchmarks.error_laws import CURVES, LAWS, simulate
from bhsplines.runtime.threads import cores

BAND_ROWS = 100


def replicate(seed: int, law: str, n: int, **options) -> np.ndarray:
    """By coefficient: covered, error, and the error with the true sd. Then sigma's coverage and error."""
    data, sigma, beta, sd = simulate(law, n, seed, list(CURVES)[seed % len(CURVES)])
    with warnings.catch_warnings(action="ignore"):
        fit = bh.regress("y ~ x + z", data, sigma=sigma, seed=seed, **options)
    draws = fit.draws.mean.linear
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    solver = np.linalg.pinv(np.column_stack([np.ones(n), data.x, data.z]) / sd[:, None])
    errors = np.array([draws.mean((0, 1)), solver @ (data.y / sd)]) - beta
    low, middle, high = np.quantile(
        fit.sigma(data[:BAND_ROWS]) / sd[:BAND_ROWS], [0.025, 0.5, 0.975], axis=(0, 1)
    )
    of_sigma = np.mean((low <= 1) & (high >= 1)), np.mean(np.log(middle) ** 2), fit.converged
    return np.array([(lower <= beta) & (beta <= upper), *errors / np.linalg.norm(solver, axis=1), of_sigma])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 200])
    parser.add_argument("--errors")
    parser.add_argument("--target-ess", type=float, default=1000)
    parser.add_argument("--only", choices=LAWS, nargs="+")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.replicates)
    table = Table(
        "Errors",
        "Rows",
        "Coverage, %",
        "Largest bias, sds",
        "Error ratio",
        "Sigma's bands, %",
        "Error of log sigma",
        "Converged",
    )
    with multiprocessing.get_context("spawn").Pool(cores()) as pool:
        for n in given.rows:
            for law in given.only or LAWS:
                one = functools.partial(
                    replicate, law=law, n=n, errors=given.errors, target_ess=given.target_ess
                )
                covered, error, best, of_sigma = np.moveaxis(pool.map(one, seeds), 1, 0)
                bias = max((error - best).mean(0), key=abs)
                ratio = np.sqrt(np.max(np.mean(error**2, axis=0) / np.mean(best**2, axis=0)))
                bands, square, converged = of_sigma.mean(0)
                coverage = ", ".join(f"{100 * share:.1f}" for share in covered.mean(0))
                table.row(
                    law,
                    f"{n:,}",
                    coverage,
                    f"{bias:+.2f}",
                    f"{ratio:.3f}",
                    f"{100 * bands:.1f}",
                    f"{square**0.5:.3f}",
                    f"{converged:.1%}",
                )


if __name__ == "__main__":
    main()
