"""A Gaussian fit of a block with every term at its finest level, and its scales learnt."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from bhsplines.samplers.blocks.columns import Columns, Quadratic, spans

# Log-scales about the prior's typical one. The evidence can have a second mode far out, where a fast
# cycle is fitted, so all of this range is searched.
SCAN = np.arange(-14.0, 16.0, 0.25)
JITTERS = (
    1e-13,
    1e-10,
    1e-7,
    1e-4,
)  # shares of a diagonal, added to it where rounding spoils a factorisation


class Ridge(NamedTuple):
    """The parameters are the linear coefficients, and then each term's v ~ N(0, s^2 I)."""

    likelihood: Quadratic  # in the parameters
    log_scale: np.ndarray
    parameters: np.ndarray  # their posterior mean
    root: np.ndarray  # their posterior covariance is root root'
    prior_precision: np.ndarray


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """An upper triangular R with R R' the inverse of `precision`."""
    if not len(precision):
        return precision
    diagonal = np.abs(precision.diagonal())
    for jitter in JITTERS:
        factor, failed = lapack.dpotrf(precision + np.diag(jitter * diagonal))
        if not failed:
            return lapack.dtrtri(factor)[0]
    raise np.linalg.LinAlgError("The precision is not positive definite.")


def parameter_spans(columns: Columns) -> list[slice]:
    return spans([space.top.shape[1] for space in columns.spaces], columns.linear.shape[1])


def to_theta(columns: Columns, parameters: np.ndarray) -> np.ndarray:
    """From parameters along the first axis, to theta."""
    pairs = zip(columns.spaces, parameter_spans(columns), strict=True)
    return np.concatenate(
        [parameters[: columns.linear.shape[1]], *(s.top @ parameters[own] for s, own in pairs)]
    )


def from_theta(columns: Columns, values: np.ndarray) -> np.ndarray:
    """The transpose of `to_theta`."""
    pairs = zip(columns.spaces, columns.spans, strict=True)
    return np.concatenate([values[: columns.linear.shape[1]], *(s.top.T @ values[own] for s, own in pairs)])


def in_parameters(columns: Columns, quadratic: Quadratic) -> Quadratic:
    gram = from_theta(columns, from_theta(columns, quadratic.gram).T)
    return Quadratic(gram, from_theta(columns, quadratic.score))


def first_scales(columns: Columns) -> np.ndarray:
    return np.array([space.term.scale.typical_log_scale() for space in columns.spaces])  # type: ignore[union-attr]


def solve(columns: Columns, likelihood: Quadratic, log_scale: np.ndarray) -> Ridge:
    """The fit at these scales."""
    prior = np.zeros(len(likelihood.score))
    for own, value in zip(parameter_spans(columns), log_scale, strict=True):
        prior[own] = np.exp(-2 * value)
    root = inverse_root(likelihood.gram + np.diag(prior))
    return Ridge(likelihood, log_scale, root @ (likelihood.score @ root), root, prior)


def learn_scales(
    columns: Columns, ridge: Ridge, noise: tuple[float, float] | None = None
) -> tuple[Ridge, float]:
    """Move each scale in turn to its posterior mean, with all coefficients integrated out.

    With `noise`, the weighted sum of squared responses and the rows that are free to show it, the size
    of the noise is integrated out too, and the second result is the log of the factor that it is off by.
    """
    if not columns.spaces:
        return ridge, 0.0
    mean, covariance, log_scale = ridge.parameters, ridge.root @ ridge.root.T, ridge.log_scale.copy()
    log_size = np.zeros(len(SCAN))
    for i, (own, centre) in enumerate(zip(parameter_spans(columns), first_scales(columns), strict=True)):
        variance, vectors = np.linalg.eigh(covariance[own, own])
        variance = np.maximum(variance, 1e-15 * variance[-1])
        curvature, pull = (
            np.maximum(1 / variance - np.exp(-2 * log_scale[i]), 0),
            mean[own] @ vectors / variance,
        )
        explained, occam = evidence_parts(curvature, pull, centre + SCAN)
        if noise is not None:
            total, rows = noise
            left = total - mean @ ridge.likelihood.score + pull**2 @ variance - explained
            log_size = np.log(np.maximum(left, 1e-14 * total) / rows) / 2
            explained = -2 * rows * log_size
        prior = columns.spaces[i].term.scale.log_scale_logpdf(centre + SCAN + log_size)  # type: ignore[union-attr]
        law = softmax((explained - occam) / 2 + prior)
        log_scale[i] = centre + law @ SCAN
        # Only this term's marginal law has changed; the rest follow by their regression on it.
        slopes, new = covariance[:, own] @ (vectors / variance), 1 / (curvature + np.exp(-2 * log_scale[i]))
        mean = mean + slopes @ ((new - variance) * pull)
        covariance = covariance + (slopes * (new - variance)) @ slopes.T
    return solve(columns, ridge.likelihood, log_scale), float(law @ log_size)


def evidence_parts(curvature: np.ndarray, pull: np.ndarray, log_scales: np.ndarray) -> tuple[np.ndarray, ...]:
    """Twice the log-evidence of v (..., direction) is the first result less the second: (..., scale)."""
    variance = np.exp(2 * log_scales)
    ratio = 1 + curvature[..., None] * variance
    return variance * (pull[..., None] ** 2 / ratio).sum(-2), np.log(ratio).sum(-2)
