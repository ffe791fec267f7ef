"""A Gaussian fit of a block with every term at its finest level, and its scales learnt."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bhsplines.runtime.arrays import Array, namespace, normalised
from bhsplines.runtime.stacks import each_lane, matvec, vecmat
from bhsplines.samplers.blocks.columns import Layout, Quadratic
from bhsplines.samplers.linalg import inverse_cholesky, symmetric_eigh

# Log-scales about the prior's typical one. The evidence can have a second mode far out, where a fast
# cycle is fitted, so all of this range is searched.
SCAN = np.arange(-14.0, 16.0, 0.25)
JITTERS = (1e-13, 1e-10, 1e-7, 1e-4)  # shares of a diagonal, added where rounding spoils a factorisation


class Ridge(NamedTuple):
    """The normal posterior of a layout's parameters."""

    likelihood: Quadratic  # in the parameters
    log_scale: Array
    parameters: Array  # their posterior mean
    root: Array  # their posterior covariance is root root'


def inverse_root(precision: Array, diagonal: Array = 0.0) -> Array:
    """An upper triangular R with R R' the inverse of `precision`, once `diagonal` is added to it."""
    if not precision.size:
        return precision
    if precision.ndim > 2:
        return each_lane(inverse_root, precision, diagonal + 0 * precision[:, 0])
    if namespace(precision) is not np:
        own = diagonal + JITTERS[0] * abs(precision.diagonal() + diagonal)
        return inverse_cholesky(precision + own * np.eye(len(precision))).T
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


def solve(layout: Layout, likelihood: Quadratic, log_scale: Array) -> Ridge:
    """The fit at these scales."""
    prior = namespace(log_scale).exp(-2 * log_scale) @ layout.owners
    root = inverse_root(likelihood.gram, prior)
    return Ridge(likelihood, log_scale, matvec(root, vecmat(likelihood.score, root)), root)


def learn_scales(
    layout: Layout, likelihood: Quadratic, log_scale: Array, noise: tuple[Array, Array] | None = None
) -> tuple[Ridge, Array]:
    """The fit once each scale in turn has moved to its posterior mean, with all coefficients integrated out.

    With `noise`, the weighted sum of squared responses and the rows that are free to show it, the size
    of the noise is integrated out too, and the second result is the log of the factor that it is off by.
    """
    ridge = solve(layout, likelihood, log_scale)
    if not layout.spaces:
        return ridge, 0.0
    xp, mean, log_size, learnt = namespace(ridge.root), ridge.parameters, np.zeros(len(SCAN)), []
    covariance = ridge.root @ ridge.root[..., layout.linear_size :, :].mT  # the columns of the terms to come
    for i, (own, centre) in enumerate(zip(layout.parameter_spans, layout.typical_scales, strict=True)):
        size = own.stop - own.start
        variance, vectors = symmetric_eigh(covariance[..., own, :size])
        variance = xp.maximum(variance, 1e-15 * variance[..., -1:])
        curvature = xp.maximum(1 / variance - xp.exp(-2 * log_scale[..., i, None]), 0)
        pull = vecmat(mean[..., own], vectors) / variance
        explained, occam = evidence_parts(curvature, pull, centre + SCAN)
        if noise is not None:
            total, rows = (a[..., None] for a in noise)
            without = total + (xp.vecdot(pull**2, variance) - xp.vecdot(mean, likelihood.score))[..., None]
            log_size = xp.log(xp.maximum(without - explained, 1e-14 * total) / rows) / 2
            explained = -2 * rows * log_size
        prior = layout.spaces[i].term.scale.log_scale_logpdf(centre + SCAN + log_size)  # type: ignore[union-attr]
        law = normalised((explained - occam) / 2 + prior, -1)
        learnt.append(centre + xp.vecdot(law, SCAN))
        if own.stop < mean.shape[-1]:
            # Only this term's marginal law has changed; the rest follow by their regression on it.
            slopes = covariance[..., :size] @ (vectors / variance[..., None, :])
            change = 1 / (curvature + xp.exp(-2 * learnt[-1][..., None])) - variance
            mean = mean + matvec(slopes, change * pull)
            later = slopes[..., own.stop :, :] * change[..., None, :]
            covariance = covariance[..., size:] + slopes @ later.mT
    return solve(layout, likelihood, xp.stack(learnt, axis=-1)), xp.sum(law * log_size, -1, keepdims=True)


def evidence_parts(curvature: Array, pull: Array, log_scales: Array) -> tuple[Array, Array]:
    """Twice the log-evidence of v (..., direction) is the first result less the second: (..., scale)."""
    xp = namespace(curvature)
    variance = xp.exp(2 * log_scales)
    ratio = curvature[..., None] * variance[..., None, :]
    ratio += 1
    return variance * vecmat(pull**2, 1 / ratio), np.ones(curvature.shape[-1]) @ xp.log(ratio)
