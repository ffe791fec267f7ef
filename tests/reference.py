"""Posteriors by brute force, in NumPy and SciPy, sharing no code with the package."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.interpolate import BSpline

import bhsplines as bh

GRID = np.linspace(0, 1, 11)


class Answer(NamedTuple):
    probabilities: np.ndarray  # of the levels, in the order given
    mean: np.ndarray  # of each quantity
    sd: np.ndarray
    ess: float  # of the importance samples


def splines(x, level, order=4, clamped=True):
    knots = np.arange(1 - order, level + order) / level
    knots = knots.clip(0, 1) if clamped else knots
    return BSpline.design_matrix(x, knots, order - 1, extrapolate=True).toarray()


def cosine_features(x, level, decay=1.0, centre_on=None):
    """The functions that AdaptiveSpline's Z_j multiply."""
    size, fine = level + 3, (np.arange(2000) + 0.5) / 2000
    j = np.arange(1, size)
    modes = np.cos(np.pi * np.outer(np.arange(size) + 0.5, j) / size) / j**decay
    at = lambda points: splines(points, level, clamped=False) @ modes  # noqa: E731
    return (at(x) - at(fine if centre_on is None else centre_on).mean(0)) / np.sqrt(at(fine).var(0).sum())


def default_prior(cap):
    """docs/priors.md's mixture: for each part, its level, its probability, and its features as a function."""
    fine = (np.arange(2000) + 0.5) / 2000

    def standardised(level, coefficients):
        on_grid = splines(fine, level, clamped=False) @ coefficients
        size = np.sqrt(on_grid.var(0).sum()) or 1.0
        return lambda x: (splines(x, level, clamped=False) @ coefficients - on_grid.mean(0)) / size

    even = 0.4 * special.softmax(-0.1 * np.arange(cap))
    parts = [(k, even[k - 1], functools.partial(cosine_features, level=k)) for k in range(1, cap + 1)]
    parts += [(1, 0.15, standardised(1, np.zeros((4, 1)))), (1, 0.2, standardised(1, np.c_[0.0:4]))]
    j = np.arange(1, 27)
    cosines, sines = (
        np.cos(np.pi * np.outer(np.arange(27) + 0.5, j) / 27),
        np.sin(np.pi * np.outer(j, j) / 27),
    )
    for share, centres, decay, height, width, power in ((0.1, 7, 1.5, 300, 1, 1), (0.06, 9, 1, 100, 2, 3)):
        for centre in np.linspace(0, 24, centres):
            scale = np.sqrt(1 + height**2 * (1 + ((j - 1.5 - centre) / width) ** 2) ** -power)
            parts.append((24, share / centres, standardised(24, cosines / j**decay @ sines * scale)))
    total = sum(part[1] for part in parts)
    return [(level, share / total, features) for level, share, features in parts]


def half_cauchy_of_log(log_s, scale):
    return stats.halfcauchy.logpdf(np.exp(log_s), scale=scale) + log_s


def integrate_mean(design, y, sigma, prior_sd, rng):
    """log p(y | sigma) with N(0, prior_sd^2) coefficients integrated out, and one draw of them each."""
    weight, prior_sd = sigma**-2.0, np.broadcast_to(prior_sd, (len(sigma), design.shape[1]))
    outer = (design[:, :, None] * design[:, None, :]).reshape(len(y), -1)
    precision = (weight @ outer).reshape(len(sigma), *[design.shape[1]] * 2) + np.eye(
        design.shape[1]
    ) / prior_sd[:, None] ** 2
    root = np.linalg.cholesky(precision)
    half = np.linalg.solve(root, ((weight * y) @ design)[..., None])
    log_det = np.log(np.diagonal(root, axis1=1, axis2=2) * prior_sd).sum(1) + np.log(sigma).sum(1)
    draw = np.linalg.solve(root.transpose(0, 2, 1), half + rng.standard_normal(half.shape))[..., 0]
    return 0.5 * ((half**2).sum((1, 2)) - weight @ y**2) - log_det, draw


def _importance_sample(log_joint, dimension, rng, size):
    """Student-t importance sampling, with the proposal fitted by tempered moment matching."""
    centre, root = np.zeros(dimension), np.eye(dimension)
    for count in [4000] * 7 + [size]:
        z = rng.standard_normal((count, dimension)) / np.sqrt(rng.chisquare(7, (count, 1)) / 7)
        x = centre + z @ root.T
        log_p, quantities = log_joint(x)
        log_q = stats.multivariate_t(np.zeros(dimension), df=7).logpdf(z) - np.log(np.diag(root)).sum()
        log_w = log_p - log_q - np.log(count)
        tempered = (special.softmax(power * log_w) for power in 0.7 ** np.arange(30))
        w = next(w for w in tempered if 1 / (w @ w) > 300)
        centre, root = w @ x, np.linalg.cholesky(np.cov(x.T, aweights=w))
    return log_w, quantities


def solve(levels, log_level_prior, dimension, log_joint, size=30_000):
    """Combine `log_joint(level, x) -> (log density, quantities)` over levels and parameters."""
    rng = np.random.default_rng(0)
    parts = [_importance_sample(functools.partial(log_joint, k), dimension(k), rng, size) for k in levels]
    w = special.softmax([log_w + prior for (log_w, _), prior in zip(parts, log_level_prior, strict=True)])
    quantities = np.concatenate([part[1] for part in parts])
    mean = w.ravel() @ quantities
    return Answer(w.sum(1), mean, np.sqrt(w.ravel() @ (quantities - mean) ** 2), 1 / np.sum(w**2))


def worst_error(answer, level_index, quantities):
    """The largest error of the draws' level probabilities and means, in Monte Carlo standard errors."""
    p = answer.probabilities
    draws = np.concatenate([level_index[..., None] == np.arange(len(p)), quantities], axis=2)
    ess = bh.samplers.diagnose(draws)[0]
    sd = np.concatenate([np.sqrt(p * (1 - p) + 1e-3), answer.sd])
    return np.max(np.abs(draws.mean((0, 1)) - [*p, *answer.mean]) / (sd * np.sqrt(1 / ess + 1 / answer.ess)))
