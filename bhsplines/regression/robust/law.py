"""Learn the errors' law from standardised residuals.

The candidates are the normal law and Johnson's SU, each times exp(a cosine series in its own probability)
with a random number of terms. Laplace's approximation weighs them, and the answer is their average, or
the normal law itself if that holds most of the posterior.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from bhsplines.likelihoods.laws import ErrorLaw, NormalLaw
from bhsplines.likelihoods.learnt_law import LearntLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw, johnson_scale
from bhsplines.runtime.arrays import log_sum_exp, normalised

NORMAL_SHARE = 0.5  # of the prior, for the plain normal law
CELLS = 1024  # of the table
BIN = 4  # cells in a bin of the residuals
REACH = 12.0  # sds that the table covers at least, where the normal law has a score of 12 too
NARROWEST = 0.02  # sds; the finest scale of a heap in the law
TERMS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48])  # the lengths of the series, equally likely
AMPLITUDES = np.array([0.3, 1.0, 3.0])  # so are these; coefficient j has the prior sd amplitude / j
SHAPE_PRIOR = np.array([0.0, 0.0, -0.7, 0.0]), np.array([1.0, 1.0, 0.8, 1.5])  # see `_johnson_score`
MAX_STEPS = 40  # a guard for Newton's method
CLOSE = 0.5  # twice the gain of a Newton step that is short enough to be taken on trust
NEGLIGIBLE = 1e-3  # of the posterior, for a length of the series that is left out of the average
LEAST_ROWS = 10  # fewer cannot show Johnson's four parameters


class _Grid(NamedTuple):
    """Cells that are even in t = asinh((z - centre) / width), and the residuals' counts in bins of them."""

    centre: float
    width: float
    t: np.ndarray
    edges: np.ndarray
    counts: np.ndarray


class _Series(NamedTuple):
    """Each base law times a series of one length, at each amplitude. Arrays lead with (base, amplitude)."""

    theta: np.ndarray
    precision: np.ndarray
    mean: np.ndarray  # of the cosines
    log_evidence: np.ndarray  # over the base's


def learn_law(z: np.ndarray, weight: np.ndarray) -> tuple[ErrorLaw, np.ndarray]:
    """The law of residuals that each count for `weight` rows, and each one's gain from being among them."""
    if weight.sum() < LEAST_ROWS:
        return NormalLaw(), np.zeros(len(z))
    grid, bins = _bin(z, weight)
    parameters, log_occam, of_johnson = _fit_johnson(grid)
    scores = np.array([grid.edges, _johnson_score(parameters[None], grid.edges)[0]])
    log_base = _log_masses(scores[:, ::BIN])
    cosines = _cosines(scores[:, ::BIN], TERMS[-1])
    series = _fit_all_series(cosines, log_base, grid.counts)

    # Of the rest of the prior, half is for the plain Johnson law and a quarter for each kind of series.
    each = (1 - NORMAL_SHARE) / 4 / (len(TERMS) * len(AMPLITUDES))
    base = log_base[:, 1:-1] @ grid.counts + [0.0, log_occam]
    plain = base + np.log([NORMAL_SHARE, (1 - NORMAL_SHARE) / 2])
    tilted = base[:, None] + np.array([one.log_evidence for one in series]) + math.log(each)
    shares = normalised(np.append(plain, tilted))
    if shares[0] > 0.5:
        return NormalLaw(), np.zeros(len(z))

    plain, tilted = shares[:2], shares[2:].reshape(len(series), 2, -1)
    optimism = (plain[1] + tilted[:, 1].sum()) * of_johnson
    likely = [(one, own) for one, own in zip(series, tilted, strict=True) if own.sum() > NEGLIGIBLE]
    log_base, factor = _log_masses(scores), np.tile(plain[:, None], CELLS + 2)
    fine, mass = _cosines(scores, likely[-1][0].theta.shape[2] if likely else 0), np.exp(log_base)
    for one, own in likely:
        tilt = np.exp(one.theta @ fine[:, : (length := one.theta.shape[2])])
        factor += np.einsum("ba,bai->bi", own / np.vecdot(tilt, mass[:, None]), tilt)
        centred = cosines[:, None, :length, 1:-1] - one.mean[..., None]
        optimism = optimism + np.tensordot(own, _optimism(centred, one.precision))
    return _tabulated(grid, log_sum_exp(log_base + np.log(factor + 1e-300), 0)), weight * optimism[bins]


def _tabulated(grid: _Grid, log_mass: np.ndarray) -> LearntLaw:
    """The law with these masses in the cells, and in the two tails beyond them."""
    # The bins cannot show where in one of them a heap lies, so nothing finer than a bin is kept.
    near = np.lib.stride_tricks.sliding_window_view(np.pad(log_mass[1:-1], BIN, "symmetric"), CELLS)
    log_mass[1:-1] = log_sum_exp(near, 0) - math.log(2 * BIN + 1)
    log_mass -= log_sum_exp(log_mass)  # what the two halves lack would otherwise pile up where they meet
    below, above = np.logaddexp.accumulate(log_mass)[:-1], np.logaddexp.accumulate(log_mass[::-1])[-2::-1]
    scores = np.copysign(ndtri_exp(np.minimum(below, above)), below - above)
    scores = scores[0] + np.append(0.0, np.cumsum(np.maximum(np.diff(scores), 1e-9)))
    return LearntLaw(grid.centre, grid.width, float(grid.t[0]), float(grid.t[1] - grid.t[0]), scores)


def square_variance(law: ErrorLaw, rows: float) -> float:
    """The variance of z^2 over its squared mean, as far into the tails as 20 samples of this size reach.

    A sample from a long tail usually lacks the values that make its variance uncertain, and the law has them.
    """
    scores = np.linspace(-1, 1, 201) * ndtri(1 / (20 * rows))
    squares, mass = law.quantile(ndtr(scores)) ** 2, normalised(-(scores**2) / 2)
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
    return ShapedLaw(NormalLaw(), tau, epsilon, *johnson_scale(tau, epsilon)).to_base(
        (z - mean) * np.exp(-log_sd)
    )


def _log_masses(scores: np.ndarray) -> np.ndarray:
    """The log-probabilities between successive normal scores, and of the two tails."""
    tails, is_upper = log_ndtr(-np.abs(scores := _with_tails(scores))), scores > 0
    near, far = np.maximum(tails[:, :-1], tails[:, 1:]), np.minimum(tails[:, :-1], tails[:, 1:])
    log_masses = near + np.log(-np.expm1(np.minimum(far - near, -1e-300)))
    middle = np.nonzero(is_upper[:, :-1] != is_upper[:, 1:])
    log_masses[middle] = np.log(np.maximum(1 - np.exp(near[middle]) - np.exp(far[middle]), 1e-300))
    return log_masses


def _with_tails(scores: np.ndarray) -> np.ndarray:
    ends = np.full((len(scores), 1), np.inf)
    return np.concatenate([-ends, scores, ends], axis=1)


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
    return np.log1p(np.einsum("...ij,...ij->...j", score, np.linalg.inv(precision) @ score))


def _cosines(scores: np.ndarray, count: int) -> np.ndarray:
    """Each cosine's average between the probabilities of these normal scores: (base, term, interval)."""
    edges, j = ndtr(_with_tails(scores))[:, None], np.pi * np.arange(1, count + 1, dtype=np.float32)[:, None]
    # Single precision is ample for a basis, and its sines are many times quicker.
    middle, half = ((a / 2).astype(np.float32) for a in (edges[..., 1:] + edges[..., :-1], np.diff(edges)))
    half = j * np.maximum(half, 1e-10)
    return (math.sqrt(2) * np.cos(j * middle) * (np.sin(half) / half)).astype(float)


def _fit_all_series(cosines: np.ndarray, log_base: np.ndarray, counts: np.ndarray) -> list[_Series]:
    """Series of growing length, each fitted from the last, until longer ones can only fall further."""
    found, theta = list[_Series](), np.zeros((len(cosines), len(AMPLITUDES), 0))
    for length in TERMS.tolist():
        start = np.zeros((*theta.shape[:2], length))
        start[..., : theta.shape[2]] = theta
        found.append(last := _fit_series(start, cosines[:, :length], log_base, counts))
        theta, best = last.theta, np.max([one.log_evidence for one in found], axis=0)
        if length >= 8 and np.all(last.log_evidence < best - 12):
            break
    return found


def _fit_series(theta: np.ndarray, columns: np.ndarray, log_base: np.ndarray, counts: np.ndarray) -> _Series:
    """Newton's method for the modes, from `theta` (base, amplitude, term)."""
    n, observed = counts.sum(), (columns[..., 1:-1] @ counts)[:, None]
    prior, rows = (np.arange(1, theta.shape[2] + 1) / AMPLITUDES[:, None]) ** 2, columns.mT[:, None]

    def at(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = log_base[:, None] + theta @ columns
        mass = np.exp(logs - (top := logs.max(2, keepdims=True)))
        total = mass.sum(2, keepdims=True)
        log_total = (top + np.log(total))[..., 0]
        return np.vecdot(theta, observed - prior * theta / 2) - n * log_total, mass / total

    value, mass = at(theta)
    for _ in range(MAX_STEPS):
        mean = mass @ columns.mT
        precision = n * ((columns[:, None] * mass[:, :, None]) @ rows - mean[..., None] * mean[:, :, None])
        np.einsum("...ii->...i", precision)[:] += prior
        gradient = observed - n * mean - prior * theta
        step = np.linalg.solve(precision, gradient[..., None])[..., 0]
        if (gain := np.vecdot(gradient, step)).max() < CLOSE:
            theta, value = theta + step, value + gain / 2
            break
        while (fell := (tried := at(theta + step))[0] < value - 1e-6).any() and np.abs(
            step[fell]
        ).max() > 1e-8:
            step[fell] /= 2
        theta, (value, mass) = theta + step, tried
    return _Series(
        theta, precision, mean, value + (np.log(prior).sum(1) - np.linalg.slogdet(precision)[1]) / 2
    )
