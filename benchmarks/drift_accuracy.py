"""The bias and coverage of `drift` on coarsely sampled paths, and of its forecasts, under its defaults.

python -m benchmarks.drift_accuracy [--replicates N] [--only STUDY] [--quick]
"""

import argparse
import warnings

import numpy as np

import bhsplines as bh
from benchmarks.common import Table, machine, timed

RATE, SIGMA = 2.0, 0.7  # of the Ornstein-Uhlenbeck process
POINTS = np.linspace(0.025, 0.975, 20)  # quantiles of the path at which bands are checked


def ornstein_uhlenbeck(rng: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """An exact path and its uneven times, with rate x step from 0.2 to 1."""
    duration = rng.uniform(0.2, 1.0, steps) / RATE
    x = [SIGMA / np.sqrt(2 * RATE) * rng.standard_normal()]
    for memory, noise in zip(np.exp(-RATE * duration), rng.standard_normal(steps), strict=True):
        x.append(memory * x[-1] + SIGMA * np.sqrt((1 - memory**2) / (2 * RATE)) * noise)
    return np.array(x), np.append(0.0, duration.cumsum())


def bias(replicates: int, steps: int, sampling: dict) -> None:
    print(f"\nOrnstein-Uhlenbeck: {replicates} exact paths of {steps:,} uneven steps, rate x step 0.6\n")
    table = Table("substeps", "chosen", "rate error", "diffusion error", "converged", "seconds: median, most")
    for substeps in ("auto", 1):
        rows = []
        for seed in range(replicates):
            x, t = ornstein_uhlenbeck(np.random.default_rng(seed), steps)
            fit, seconds = timed(bh.drift, x, t, substeps=substeps, **sampling)
            at = np.quantile(x, POINTS)
            rate = -np.polyfit(at, fit.function(at).mean((0, 1)), 1)[0]
            rows.append(
                (fit.substeps, rate / RATE - 1, fit.diffusion(at).mean() / SIGMA - 1, fit.converged, seconds)
            )
        chosen, of_rate, of_sigma, converged, seconds = np.array(rows).T
        times = f"{np.median(seconds):.1f}, {seconds.max():.1f}"
        table.row(
            substeps, span(chosen), average(of_rate, "+"), average(of_sigma, "+"), count(converged), times
        )


def double_well(replicates: int, steps: int) -> tuple:
    """Wells at -1 and 1, where rate x step is 0.8."""
    drift, diffusion, step = (lambda x: 2 * x * (1 - x * x)), np.ones_like, 0.2
    times = step * np.arange(steps + 1)
    return (
        drift,
        diffusion,
        step,
        bh.simulate_paths(drift, 1.0, times, start=1.0, paths=replicates, substeps=200),
    )


def square_root(replicates: int, steps: int) -> tuple:
    """dX = (1 - X) dt + 0.6 sqrt(X) dW with rate x step 0.5, from its exact noncentral chi-squared law."""
    step, rng, x = 0.5, np.random.default_rng(0), [np.ones(replicates)]
    unit = 0.6**2 * -np.expm1(-step) / 4
    for _ in range(steps):
        x.append(unit * rng.noncentral_chisquare(4 / 0.6**2, x[-1] * np.exp(-step) / unit))
    return (lambda x: 1 - x), (lambda x: 0.6 * np.sqrt(np.abs(x))), step, np.transpose(x)


def coverage(replicates: int, steps: int, sampling: dict) -> None:
    print(f"\nCoverage of 95% bands at {len(POINTS)} states: {replicates} paths of {steps:,} steps\n")
    table = Table("process", "substeps", "chosen", "drift", "diffusion", "median smallest ESS")
    for process in (double_well, square_root):
        drift, diffusion, step, paths = process(replicates, steps)
        for substeps in ("auto", 1):
            rows = []
            for x in paths:
                fit, at = bh.drift(x, step, substeps=substeps, **sampling), np.quantile(x, POINTS)
                covered = covers(fit.function(at), drift(at)), covers(fit.diffusion(at), diffusion(at))
                rows.append((fit.substeps, *covered, fit.convergence.ess.min()))
            chosen, of_drift, of_sigma, ess = np.array(rows).T
            name = process.__name__.replace("_", " ")
            table.row(
                name, substeps, span(chosen), average(of_drift), average(of_sigma), f"{np.median(ess):,.0f}"
            )


def forecasts(replicates: int, steps: int, sampling: dict) -> None:
    """Each fit forecasts from the end of its path, and is scored on 1,000 true continuations."""
    print(f"\nCoverage of 95% forecast limits: {replicates} paths of {steps:,} steps\n")
    ahead = np.array([1, 5, 25])
    table = Table("process", *(f"{count} steps ahead" for count in ahead))
    for process in (slow_reversion, double_well, square_root):
        drift, diffusion, step, paths = process(replicates, steps)
        rows = []
        for seed, x in enumerate(paths, 1):
            limits = bh.drift(x, step, **sampling).forecast(step * ahead)[["lower", "upper"]].to_numpy().T
            times = step * np.arange(ahead[-1] + 1)
            later = bh.simulate_paths(drift, diffusion, times, start=x[-1], paths=1000, seed=seed)[:, ahead]
            rows.append(np.mean((limits[0] <= later) & (later <= limits[1]), axis=0))
        table.row(process.__name__.replace("_", " "), *map(average, np.transpose(rows)))


def slow_reversion(replicates: int, steps: int) -> tuple:
    """An Ornstein-Uhlenbeck process with rate x step 0.02."""
    paths = bh.simulate_paths(np.negative, 1.0, 0.02 * np.arange(steps + 1), paths=replicates)
    return np.negative, np.ones_like, 0.02, paths


def covers(draws: np.ndarray, truth: np.ndarray) -> float:
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    return float(np.mean((lower <= truth) & (truth <= upper)))


def average(values: np.ndarray, sign: str = "") -> str:
    """The mean and its standard error, in percent."""
    return f"{values.mean():{sign}.1%} ± {values.std(ddof=1) / np.sqrt(len(values)):.1%}"


def span(values: np.ndarray) -> str:
    return ", ".join(f"{value:.0f}" for value in np.unique(values))


def count(flags: np.ndarray) -> str:
    return f"{flags.sum():.0f} of {len(flags)}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--replicates", type=int, default=24, help="paths for coverage; bias takes half")
    parser.add_argument("--quick", action="store_true", help="two short paths of each kind, loosely sampled")
    parser.add_argument("--only", choices=("bias", "coverage", "forecasts"), help="run one of the studies")
    arguments = parser.parse_args()
    quick = arguments.quick
    replicates, sampling = (2, {"target_ess": 100}) if quick else (max(arguments.replicates, 2), {})
    print(machine())
    with warnings.catch_warnings(action="ignore"):  # the tables show what did not converge
        if arguments.only in (None, "bias"):
            bias(max(replicates // 2, 2), 500 if quick else 6000, sampling)
        if arguments.only in (None, "coverage"):
            coverage(replicates, 500 if quick else 1000, sampling)
        if arguments.only in (None, "forecasts"):
            forecasts(replicates, 500 if quick else 1000, sampling)


if __name__ == "__main__":
    main()
