"""The tables of the contraction-rate studies, beside the theorems and an oracle that knows the best level.

The folder holds the outputs of configs/studies: rates_signal, rates_drift, rates_sigma_1d and rates_sigma_2d.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.peers.report import Text
from bhsplines.studies import truths


def series_risks(name, drift):
    """For J = 1, 2, ...: the squared bias, and n times a draw's variance about the projection."""
    (x,) = truths.lattice(1, 8192)
    f = truths.signal_truth(name)(x)
    basis = np.asarray(bh.series_basis(x, 512, "fourier" if drift else "cosine"))
    bias = np.mean(f**2) - np.cumsum((f @ basis / len(x)) ** 2)
    density = np.exp(2 * np.cumsum(f) / len(x)) if drift else np.ones_like(x)
    root = np.linalg.cholesky(basis.T * (density / density.sum()) @ basis)
    return bias, 2 * np.cumsum((np.linalg.inv(root) ** 2).sum(1))


@functools.cache
def spline_risks(name):
    """The same for K = 1, 2, ... in squared Hellinger distance, to second order, with beta's variance."""
    truth = truths.sigma_truth(name)
    d = truth.dimension
    (x,) = truths.lattice(1, 2039 if d == 1 else 251)
    f = np.log(truth(*np.meshgrid(*[x] * d)))
    bias, count = [], []
    for level in range(1, 257 if d == 1 else 41):
        q = np.linalg.qr(np.asarray(bh.bspline_basis(x, level)))[0]
        fitted = q @ (q.T @ f) if d == 1 else q @ (q.T @ f @ q) @ q.T
        bias.append(np.mean((f - fitted) ** 2) / 2)
        count.append(q.shape[1] ** d + d + 1)
    return np.array(bias), np.array(count) / 2


def oracle(risks, n):
    """The error of a flat-prior draw at the level that minimises it, for each n."""
    bias, variance = (part[:, None] for part in risks)
    best = (bias + variance / n).argmin(0)
    return np.sqrt(bias[best, 0] + variance[best, 0] / n)


def slope(n, error):
    return f"{np.polyfit(np.log(n), np.log(error), 1)[0]:.3f}"


def report(folder, text):
    is_sigma = "sigma" in folder.name
    score = "posterior_hellinger" if is_sigma else "posterior_l2"
    rates, study = (pd.read_csv(folder / f"{stem}.csv") for stem in ("rates", "study"))
    n = np.sort(study["n"].unique()).astype(float)
    print(f"{folder.name}: n from {n[0]:,.0f} to {n[-1]:,.0f}, {study['replicates'].max()} replicates\n")
    slopes, errors = [], []
    for name, part in rates[rates["score"] == score].groupby("truth", sort=False):
        rate = part["minimax"].iloc[0]
        if is_sigma:
            risks, log_power = spline_risks(name), 0.5 - rate  # Theorems 4.1 and 4.2 with t = 0
        else:
            risks = series_risks(name, "drift" in folder.name)
            log_power = -rate * (truths.signal_truth(name).smoothness > 1.5)  # Theorem 3.2, or else 3.1
        row = {"Truth": f"`{name}`", "Minimax": f"{rate:.3f}"}
        row["Theorem"] = slope(n, n**rate * np.log(n) ** log_power)
        row["Oracle"] = slope(n, oracle(risks, n))
        slopes.append(row | {f"`{r.prior}`": f"{r.slope:.3f} ({r.se:.3f})" for r in part.itertuples()})
        cells = study[study["truth"] == name].pivot(index="n", columns=["score", "prior"], values="mean")
        row = {"Truth": f"`{name}`", "Oracle": f"{oracle(risks, n)[-1]:.4f}"}
        errors.append(row | {f"`{prior}`": f"{cells[score][prior].iloc[-1]:.4f}" for prior in part["prior"]})
    text.table(slopes)
    text.paragraph(f"Error at n = {n[-1]:,.0f}")
    text.table(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for study in sorted(parser.parse_args().folder.glob("rates_*/rates.csv")):
        report(study.parent, Text())
