"""Learn the errors' law from standardised residuals.

The candidates are the normal law and Johnson's SU, each times exp(a cosine series in its own probability)
with a random number of terms. Laplace's approximation weighs them, and the answer is their average, or
the normal law itself if that holds most of the posterior.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp, softmax

from bhsplines.likelihoods.laws import ErrorLaw, NormalLaw
from bhsplines.likelihoods.learnt_law import LearntLaw

NORMAL_SHARE = 0.5  # of the prior, for the plain normal law
CELLS = 1024  # of the table
BIN = 4  # cells in a bin of the residuals
REACH = 12.0  # sds that the table covers at least, where the normal law has a score of 12 too
NARROWEST = 0.02  # sds; the finest scale of a heap in the law
TERMS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])  # the lengths of the series, equally likely
AMPLITUDES = np.array([0.3, 1.0, 3.0])  # so are these; coefficient j has the prior sd amplitude / j
SHAPE_PRIOR = np.array([0.0, 0.0, -0.7, 0.0]), np.array([1.0, 1.0, 0.8, 1.5])  # see `_johnson_score`
MAX_STEPS = 40
LEAST_ROWS = 10


class _Grid(NamedTuple):
    """Cells that are even in t = asinh((z - centre) / width), and the residuals' counts in bins of them."""

    centre: float
    width: float
    t: np.ndarray
    edges: np.ndarray
    counts: np.ndarray


class _Candidate(NamedTuple):
    log_evidence: float
    log_mass: np.ndarray  # of each cell, and of the two tails beyond them
    optimism: np.ndarray  # by bin: how much one row there has raised its own log-density


def learn_law(z: np.ndarray, weight: np.ndarray) -> tuple[ErrorLaw, np.ndarray]:
    """The law of residuals that each count for `weight` rows, and each one's gain from being among them."""
    if weight.sum() < LEAST_ROWS:
        return NormalLaw(), np.zeros(len(z))
    grid, bins = _bin(z, weight)
    parameters, log_occam, optimism = _fit_johnson(grid)
    of_normal = _tilted(grid, grid.edges, 0.0, 0 * optimism)
    of_johnson = _tilted(grid, _johnson_score(parameters[None], grid.edges)[0], log_occam, optimism)
    # Of the rest of the prior, half is for the plain Johnson law and a quarter for each kind of series.
    series = np.full(len(of_normal) - 1, 0.25 / (len(of_normal) - 1))
    prior = np.concatenate(
        [[NORMAL_SHARE], *((1 - NORMAL_SHARE) * a for a in (series, np.append(0.5, series)))]
    )
    log_evidence, log_mass, optimism = map(np.array, zip(*of_normal, *of_johnson, strict=True))
    log_posterior = log_evidence + np.log(prior) - logsumexp(log_evidence + np.log(prior))
    if log_posterior[0] > math.log(0.5):
        return NormalLaw(), np.zeros(len(z))
    log_mass = logsumexp(log_mass + log_posterior[:, None], axis=0)
    # The bins cannot show where in one of them a heap lies, so nothing finer than a bin is kept.
    near = np.lib.stride_tricks.sliding_window_view(np.pad(log_mass[1:-1], BIN, "symmetric"), 2 * BIN + 1)
    log_mass[1:-1] = logsumexp(near, axis=1) - math.log(2 * BIN + 1)
    below, above = np.logaddexp.accumulate(log_mass)[:-1], np.logaddexp.accumulate(log_mass[::-1])[-2::-1]
    scores = np.copysign(ndtri_exp(np.minimum(below, above)), below - above)
    scores = scores[0] + np.append(0.0, np.cumsum(np.maximum(np.diff(scores), 1e-9)))
    law = LearntLaw(grid.centre, grid.width, float(grid.t[0]), float(grid.t[1] - grid.t[0]), scores)
    return law, weight * (np.exp(log_posterior) @ optimism)[bins]


def square_variance(law: ErrorLaw, rows: float) -> float:
    """The variance of z^2 over its squared mean, as far into the tails as 20 samples of this size reach.

    A sample from a long tail usually lacks the values that make its variance uncertain, and the law has them.
    """
    scores = np.linspace(-1, 1, 201) * ndtri(1 / (20 * rows))
    squares, mass = law.quantile(ndtr(scores)) ** 2, softmax(-(scores**2) / 2)
    return float(mass @ squares**2 / (mass @ squares) ** 2 - 1)


def _bin(z: np.ndarray, weight: np.ndarray) -> tuple[_Grid, np.ndarray]:
    seen = z[weight > 0]
    first, centre, third = np.quantile(seen, [0.25, 0.5, 0.75]).tolist()
    width = max((third - first) / 4, NARROWEST)
    ends = np.arcsinh((np.array([min(2 * seen.min(), -REACH), max(2 * seen.max(), REACH)]) - centre) / width)
    t = np.linspace(ends[0], ends[1], CELLS + 1)
    bins = ((np.arcsinh((z - centre) / width) - t[0]) / (t[BIN] - t[0])).clip(0, CELLS // BIN - 1).astype(int)
    return _Grid(centre, width, t, centre + width * np.sinh(t), np.bincount(bins, weight, CELLS // BIN)), bins


def _johnson_score(parameters: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The normal scores (law, point) under laws whose `parameters` are (mean, log sd, log tau, epsilon).

    A Johnson SU variable is sinh(tau u + epsilon), for a standard normal u, moved and scaled. It tends to
    the normal as tau tends to zero, and to the log-normal as epsilon grows.
    """
    mean, log_sd, log_tau, epsilon = parameters.T[..., None]
    tau = np.exp(log_tau)
    omega = np.exp(tau**2)
    own_sd = np.sqrt(np.expm1(tau**2) * (omega * np.cosh(2 * epsilon) + 1) / 2)
    return (
        np.arcsinh(np.sqrt(omega) * np.sinh(epsilon) + (z - mean) * own_sd * np.exp(-log_sd)) - epsilon
    ) / tau


def _log_masses(scores: np.ndarray) -> np.ndarray:
    """The log-probabilities between successive normal scores, and of the two tails."""
    scores = np.pad(scores, [(0, 0)] * (scores.ndim - 1) + [(1, 1)], constant_values=(-np.inf, np.inf))
    low, high = scores[..., :-1], scores[..., 1:]
    is_upper = low > 0
    near, far = log_ndtr(np.where(is_upper, -low, high)), log_ndtr(np.where(is_upper, -high, low))
    return near + np.log(-np.expm1(np.minimum(far - near, -1e-300)))


def _fit_johnson(grid: _Grid) -> tuple[np.ndarray, float, np.ndarray]:
    """The posterior mode by Fisher's scoring, the log of its Occam factor, and the optimism by bin.

    The residuals have mean zero and variance one but for chance, and the prior holds the law to that.
    """
    counts, edges, n = grid.counts, grid.edges[::BIN], grid.counts.sum()
    middles = (edges[1:] + edges[:-1]) / 2
    chance = np.sqrt([1 / n, max(counts @ middles**4 * n / (counts @ middles**2) ** 2 - 1, 2) / (4 * n)])
    centre, sd = SHAPE_PRIOR[0], np.append(chance, SHAPE_PRIOR[1][2:])

    def log_masses(parameters: np.ndarray) -> np.ndarray:
        return _log_masses(_johnson_score(parameters, edges))[:, 1:-1]

    def log_posterior(parameters: np.ndarray) -> np.ndarray:
        return log_masses(parameters) @ counts - np.sum(((parameters - centre) / sd) ** 2, axis=1) / 2

    starts = np.array(
        [[0, 0, log_tau, epsilon] for log_tau in (-1.5, -0.5, 0.2) for epsilon in (-2, -0.5, 0.5, 2)]
    )
    parameters, nudge, sizes = (
        starts[log_posterior(starts).argmax()],
        1e-6,
        np.array([0, 1.5, 1, 0.5, 0.2, 0.05]),
    )
    for _ in range(MAX_STEPS):
        here, *nudged = log_masses(parameters + nudge * np.eye(5, 4, -1))
        score = (np.array(nudged) - here) / nudge
        precision = (score * (n * np.exp(here))) @ score.T + np.diag(sd**-2.0)
        step = np.linalg.solve(precision, score @ counts - (parameters - centre) / sd**2)
        tried = parameters + np.outer(sizes, step / max(1, np.abs(step).max()))
        tried = tried.clip([-3, -3, -4, -6], [3, 3, 1, 6])  # far out in the prior's tails, against overflow
        values = log_posterior(tried)
        parameters = tried[values.argmax()]
        if values.max() - values[0] < 0.01:
            break
    log_occam = (
        -np.sum(((parameters - centre) / sd) ** 2) / 2
        - np.linalg.slogdet(precision * np.outer(sd, sd))[1] / 2
    )
    return parameters, log_occam, _optimism(score, precision)


def _optimism(score: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """To first order it is score' precision^-1 score; the logarithm tempers that for a lone row."""
    return np.log1p(np.sum(score * np.linalg.solve(precision, score), axis=0))


def _tilted(grid: _Grid, scores: np.ndarray, log_occam: float, optimism: np.ndarray) -> list[_Candidate]:
    """A base law with these scores at the edges, and then that law times each series."""
    counts, n = grid.counts, grid.counts.sum()
    log_base = _log_masses(scores)
    of_bins = np.pad(logsumexp(log_base[1:-1].reshape(-1, BIN), axis=1), 1, constant_values=log_base[[0, -1]])
    base = counts @ of_bins[1:-1] + log_occam
    probabilities = np.pad(ndtr(scores), 1, constant_values=(0, 1))

    def cosines(edges: np.ndarray) -> np.ndarray:
        """Each cosine's average between these probabilities, (term, interval)."""
        j = np.arange(1, TERMS[-1] + 1)[:, None]
        return (
            math.sqrt(2) * np.cos(np.pi * j * (edges[1:] + edges[:-1]) / 2) * np.sinc(j * np.diff(edges) / 2)
        )

    fine, coarse = cosines(probabilities), cosines(np.pad(probabilities[1:-1:BIN], 1, constant_values=(0, 1)))
    observed, found = coarse[:, 1:-1] @ counts, [_Candidate(base, log_base, optimism)]
    for amplitude in AMPLITUDES:
        theta, best = np.zeros(0), -np.inf
        for length in TERMS:
            if found[-1].log_evidence < best - 12 and length > 8:  # longer series only fall further
                found.append(found[-1]._replace(log_evidence=-np.inf))
                continue
            prior, columns = (np.arange(1, length + 1) / amplitude) ** 2, coarse[:length]
            theta, value, precision = _fit_series(
                np.pad(theta, (0, length - len(theta))), columns, of_bins, observed[:length], n, prior
            )
            log_evidence = base + value + (np.log(prior).sum() - np.linalg.slogdet(precision)[1]) / 2
            log_mass, mass = log_base + theta @ fine[:length], softmax(of_bins + theta @ columns)
            own = _optimism(columns[:, 1:-1] - (columns @ mass)[:, None], precision)
            found.append(_Candidate(log_evidence, log_mass - np.logaddexp.reduce(log_mass), optimism + own))
            best = max(best, log_evidence)
    return found


def _fit_series(
    theta: np.ndarray,
    columns: np.ndarray,
    log_base: np.ndarray,
    observed: np.ndarray,
    n: float,
    prior: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Newton's method for the mode: the coefficients, the gain in the log posterior, and its curvature."""

    def at(theta: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_base + theta @ columns
        mass = np.exp(logs - logs.max())
        return theta @ observed - n * (
            logs.max() + math.log(mass.sum())
        ) - prior @ theta**2 / 2, mass / mass.sum()

    value, mass = at(theta)
    for _ in range(MAX_STEPS):
        mean = columns @ mass
        precision = n * ((columns * mass) @ columns.T - np.outer(mean, mean)) + np.diag(prior)
        gradient = observed - n * mean - prior * theta
        step = np.linalg.solve(precision, gradient)
        if (gain := gradient @ step) < 0.02:
            break
        while (tried := at(theta + step))[0] < value and np.abs(step).max() > 1e-8:
            step /= 2
        theta, (value, mass), gain = theta + step, tried, 0.0
    return theta, value + gain / 2, precision
