"""Simulation-based calibration (Talts et al. 2018) of `regress` under each prior.

Each replicate draws the parameters from the prior and data from the model, and ranks the truth
among the posterior draws. A right sampler gives uniform ranks.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats

import bhsplines as bh
from benchmarks.common import Table

ROWS, BINS = 100, 5
PROBES = np.array([0.0, 0.35, 0.8])
TEN, EIGHT = bh.Geometric(0.3, max_level=10), bh.Geometric(0.3, max_level=8)
CASES = {
    "AdaptiveSpline": bh.AdaptiveSpline(),
    "GaussianSpline, logistic": bh.GaussianSpline(0.05, 3.0, "logistic", TEN),
    "GaussianSpline, probit": bh.GaussianSpline(0.05, 3.0, "probit", TEN),
    "LogSpline, Normal": bh.LogSpline(0.05, 1.0, bh.Normal(0, 1), TEN),
    "LogSpline, Gamma": bh.LogSpline(0.05, 1.0, bh.Gamma(2, 1), EIGHT),
    "LogSpline, Exponential": bh.LogSpline(0.05, 1.0, bh.Exponential(1), EIGHT),
    "LogSpline, Dirichlet": bh.LogSpline(0.05, 1.0, bh.Dirichlet(1), EIGHT),
    "LogSpline, learnt average": bh.LogSpline(0.0, None, bh.Normal(0, 1), TEN),
}


class Calibration(NamedTuple):
    p_value: float  # the smallest chi-square p-value over the quantities, times their number
    coverage: float  # of central 90% intervals
    skipped: int


def calibrate(prior, replicates, fitted_prior=None, seed=0):
    """Rank beta, sigma at three points and the level.

    An intercept of sigma is fixed at zero, not drawn: its prior is flat in effect, and under a flat
    prior the ranks of a scale parameter are uniform whatever its value.
    """
    rng, ranks, skipped = np.random.default_rng(seed), [], 0
    while len(ranks) < replicates:
        x, beta = rng.random(ROWS), rng.normal(0, 10, 2)
        truth = bh.sample_prior(prior, np.concatenate([x, PROBES]), draws=1, seed=int(rng.integers(2**31)))
        noise = truth.sigma[0, :ROWS] * rng.standard_normal(ROWS)
        # Skip sigmas that spread past the blur. The rule sees only the data, so ranks stay uniform.
        y = beta[0] + beta[1] * x + noise
        steps = np.abs(np.diff(y[np.argsort(x)]))
        if not np.isfinite(y).all() or steps.max() > 1e4 * np.quantile(steps, 0.1):
            skipped += 1
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # short runs, and bounds that a draw from the prior may press on
            fit = bh.regress(
                "y ~ x",
                {"x": x, "y": y},
                sigma="s(x)",
                prior=fitted_prior or prior,
                beta_prior=bh.Normal(0, 10),
                bounds={"x": (0, 1)},
                errors="normal",
                chains=2,
                draws=400,
                seed=len(ranks),
            )
        draws = np.concatenate([fit.posterior.beta, fit.sigma({"x": PROBES}), fit.posterior.level], axis=2)
        true = np.concatenate([beta, truth.sigma[0, ROWS:], truth.level])
        ranks.append((draws < true).mean((0, 1)) + rng.random(len(true)) * (draws == true).mean((0, 1)))
    counts = [np.histogram(column, BINS, (0, 1))[0] for column in np.transpose(ranks)]
    p_value = min(1.0, len(counts) * stats.chisquare(counts, axis=1).pvalue.min())
    return Calibration(p_value, np.mean(np.abs(np.array(ranks) - 0.5) < 0.45), skipped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES), metavar="PRIOR")
    options = parser.parse_args()
    replicates = options.replicates
    table = Table("Prior", "Replicates", "Skipped", "Uniformity of ranks, p", "Coverage of 90% intervals")
    for name in options.only:
        result = calibrate(CASES[name], replicates)
        table.row(name, replicates, result.skipped, f"{result.p_value:.2f}", f"{result.coverage:.1%}")


if __name__ == "__main__":
    main()
