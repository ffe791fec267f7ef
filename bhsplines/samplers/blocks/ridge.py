"""A Gaussian fit of a block with every term at its finest level, and its scales learnt."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bhsplines.samplers.blocks.columns import Layout, Quadratic

# Log-scales about the prior's typical one. The evidence can have a second mode far out, where a fast
# cycle is fitted, so all of this range is searched.
SCAN = np.arange(-14.0, 16.0, 0.25)
JITTERS = (1e-13, 1e-10, 1e-7, 1e-4)  # shares of a diagonal, added where rounding spoils a factorisation


class Ridge(NamedTuple):
    """The normal posterior of a layout's parameters."""

    likelihood: Quadratic  # in the parameters
    log_scale: np.ndarray
    parameters: np.ndarray  # their posterior mean
    root: np.ndarray  # their posterior covariance is root root'


def inverse_root(precision: np.ndarray, diagonal: np.ndarray | float = 0.0) -> np.ndarray:
    """An upper triangular R with R R' the inverse of `precision`, once `diagonal` is added to it."""
    if not len(precision):
        return precision
    own = precision.diagonal() + diagonal
    for jitter in JITTERS:
        matrix = precision.copy().T
        np.fill_diagonal(matrix, own + jitter * np.abs(own))
        factor, failed = lapack.dpotrf(matrix, overwrite_a=True)
        if not failed:
            return lapack.dtrtri(factor, overwrite_c=True)[0]
    raise np.linalg.LinAlgError("The precision is not positive definite.")


def generalised_root(gram: np.ndarray) -> np.ndarray:
    """R (columns, rank) with R' gram R = I, so that R R' is a generalised inverse of `gram`."""
    diagonal = np.diag(gram)
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    if not gram.size:
        return gram
    factor, order, rank, _ = lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-10)
    root = np.zeros((len(gram), rank))
    if rank:
        root[order[:rank] - 1] = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
    return root / norms[:, None]


def solve(layout: Layout, likelihood: Quadratic, log_scale: np.ndarray) -> Ridge:
    """The fit at these scales."""
    prior = np.zeros(len(likelihood.score))
    for own, value in zip(layout.parameter_spans, np.exp(-2 * log_scale), strict=True):
        prior[own] = value
    root = inverse_root(likelihood.gram, prior)
    return Ridge(likelihood, log_scale, root @ (likelihood.score @ root), root)


def learn_scales(
    layout: Layout, likelihood: Quadratic, log_scale: np.ndarray, noise: tuple[float, float] | None = None
) -> tuple[Ridge, float]:
    """The fit once each scale in turn has moved to its posterior mean, with all coefficients integrated out.

    With `noise`, the weighted sum of squared responses and the rows that are free to show it, the size
    of the noise is integrated out too, and the second result is the log of the factor that it is off by.
    """
    ridge = solve(layout, likelihood, log_scale)
    if not layout.spaces:
        return ridge, 0.0
    mean, covariance, log_scale = ridge.parameters, ridge.root @ ridge.root.T, log_scale.copy()
    log_size = np.zeros(len(SCAN))
    for i, (own, centre) in enumerate(zip(layout.parameter_spans, layout.typical_scales, strict=True)):
        variance, vectors = np.linalg.eigh(covariance[own, own])
        variance = np.maximum(variance, 1e-15 * variance[-1])
        curvature = np.maximum(1 / variance - np.exp(-2 * log_scale[i]), 0)
        pull = mean[own] @ vectors / variance
        explained, occam = evidence_parts(curvature, pull, centre + SCAN)
        if noise is not None:
            total, rows = noise
            left = total - mean @ likelihood.score + pull**2 @ variance - explained
            log_size = np.log(np.maximum(left, 1e-14 * total) / rows) / 2
            explained = -2 * rows * log_size
        prior = layout.spaces[i].term.scale.log_scale_logpdf(centre + SCAN + log_size)  # type: ignore[union-attr]
        law = normalised((explained - occam) / 2 + prior)
        log_scale[i] = centre + law @ SCAN
        # Only this term's marginal law has changed; the rest follow by their regression on it. Of the
        # covariance, only the later terms' columns are read again.
        slopes, later = covariance[:, own] @ (vectors / variance), slice(own.stop, None)
        change = 1 / (curvature + np.exp(-2 * log_scale[i])) - variance
        mean = mean + slopes @ (change * pull)
        covariance[:, later] += slopes @ (slopes[later] * change).T
    return solve(layout, likelihood, log_scale), float(law @ log_size)


def evidence_parts(curvature: np.ndarray, pull: np.ndarray, log_scales: np.ndarray) -> tuple[np.ndarray, ...]:
    """Twice the log-evidence of v (..., direction) is the first result less the second: (..., scale)."""
    variance = np.exp(2 * log_scales)
    ratio = curvature[..., None] * variance
    ratio += 1
    explained = (pull[..., None, :] ** 2 @ (1 / ratio))[..., 0, :]
    return variance * explained, np.ones(curvature.shape[-1]) @ np.log(ratio, out=ratio)


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
