"""Coverage of 95% intervals where rows are dependent, and their width beside least squares'.

Sigma is exp(0.6 sin(2 pi z)), for a covariate z that is half shared within a cluster, or persistent in time.
Least squares is the same fit under sigma="1". Coefficients' coverage is the worst of them; a smooth mean's
and sigma's are averages over 20 points.
"""

import argparse
import functools
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr

import bhsplines as bh
from benchmarks.common import Table, machine
from bhsplines.runtime.threads import cores

TRUTH = pd.Series({"Intercept": 1.0, "x": 0.5, "w": -0.3})
POINTS = np.linspace(0.05, 0.95, 20)


def sigma_at(z):
    return np.exp(0.6 * np.sin(2 * np.pi * z))


def finish(frame, errors, effects=0.0, is_smooth=False):
    mean = TRUTH["Intercept"] + TRUTH["x"] * frame.x + TRUTH["w"] * frame.w + is_smooth * np.cos(5 * frame.z)
    return frame.assign(y=mean + effects + sigma_at(frame.z) * errors)


def clustered(rng, count, rows=1200, is_smooth=False):
    """Sizes vary tenfold. Half of the variance of x, z and the errors is shared; w is the cluster's."""
    sizes = np.exp(np.linspace(0, 2.3, count))
    g = np.repeat(np.arange(count), np.maximum(np.rint(rows * sizes / sizes.sum()), 1).astype(int))
    x, z, errors = (rng.standard_normal((3, count))[:, g] + rng.standard_normal((3, len(g)))) / np.sqrt(2)
    frame = pd.DataFrame({"g": g, "x": x, "w": rng.standard_normal(count)[g], "z": ndtr(z)})
    return finish(frame, errors, is_smooth=is_smooth)


def serial(rng, steps=300, rho=0.65):
    x, w, z, errors = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.standard_normal((4, steps + 50)))[:, 50:]
    return finish(pd.DataFrame({"t": np.arange(steps), "x": x, "w": w, "z": ndtr(z)}), errors)


def panel(rng, units, periods, is_random=False):
    """Fixed effects are correlated with x. Under random ones, w is the unit's."""
    g, effects = np.repeat(np.arange(units), periods), rng.standard_normal(units)
    x, w, errors = rng.standard_normal((3, len(g)))
    frame = pd.DataFrame({"g": g, "x": x + (not is_random) * effects[g], "z": rng.random(len(g))})
    return finish(frame.assign(w=rng.standard_normal(units)[g] if is_random else w), errors, effects[g])


LINEAR, BY = "y ~ x + w", {"cluster": "g"}
CASES = {
    **{
        f"{count} clusters": (functools.partial(clustered, count=count), LINEAR, BY)
        for count in (12, 30, 200)
    },
    "30 clusters, smooth mean": (
        functools.partial(clustered, count=30, is_smooth=True),
        LINEAR + " + s(z)",
        BY,
    ),
    "300 steps, autocorrelation 0.65": (serial, LINEAR, {"time": "t"}),
    "Absorbed, 600 groups of 2": (functools.partial(panel, units=600, periods=2), LINEAR + " | g", {}),
    "Absorbed, 100 groups of 8": (functools.partial(panel, units=100, periods=8), LINEAR + " | g", {}),
    "Random, 12 groups of 30": (
        functools.partial(panel, units=12, periods=30, is_random=True),
        LINEAR + " + (1 | g)",
        {},
    ),
    "Random, 200 groups of 3": (
        functools.partial(panel, units=200, periods=3, is_random=True),
        LINEAR + " + (1 | g)",
        {},
    ),
}


def holds(draws, truth):
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    return np.mean((lower <= truth) & (truth <= upper))


def replicate(name, seed):
    simulate, formula, options = CASES[name]
    frame, new = simulate(np.random.default_rng(seed)), pd.DataFrame({"x": 0.0, "w": 0.0, "z": POINTS})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit, plain = (bh.regress(formula, frame, sigma=s, seed=seed, **options) for s in ("s(z)", "1"))
        of_sigma = holds(fit.sigma(new), sigma_at(POINTS))
        of_mean = holds(fit.mean(new), 1 + np.cos(5 * POINTS)) if "s(z)" in formula else np.nan
        says_varies = fit.check().left_over_p_value < 0.05
    table, other = (one.summary().drop("Intercept" if "s(z)" in formula else []) for one in (fit, plain))
    covers = (table["lower"] <= TRUTH[table.index]) & (TRUTH[table.index] <= table["upper"])
    width = ((table["upper"] - table["lower"]) / (other["upper"] - other["lower"]))["x"]
    return covers.to_dict() | {"mean": of_mean, "sigma": of_sigma, "width": width, "alarm": says_varies}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("only", nargs="*", help="words in the cases' names")
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    table = Table(
        "Rows", "Coefficients", "Smooth mean", "Sigma", "Width over least squares'", "False alarms at 5%"
    )
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        for name in (name for name in CASES if any(word in name for word in arguments.only or [""])):
            found = pd.DataFrame(
                pool.map(functools.partial(replicate, name), range(arguments.replicates))
            ).mean()
            smooth = "" if np.isnan(found["mean"]) else f"{found['mean']:.1%}"
            worst, shares = found.filter(TRUTH.index).min(), found[["sigma", "alarm"]].map("{:.1%}".format)
            table.row(name, f"{worst:.1%}", smooth, shares["sigma"], f"{found['width']:.2f}", shares["alarm"])


if __name__ == "__main__":
    main()
