"""The measures of Zhao (2015) between two normal regression models, in corrected closed form.

Each function takes the mean and sigma of a model, then of the reference (true) model, at the same
covariate values along the last axis, and averages over that axis. Leading axes broadcast, so
posterior draws give draws of the distance. They work on NumPy and JAX arrays.
"""

import numpy as np

from bhsplines.errors import InputError
from bhsplines.runtime.arrays import Array, namespace


def hellinger(mean: Array, sigma: Array, mean0: Array, sigma0: Array) -> Array:
    """The Hellinger distance, from 0 to sqrt(2): the square root of equation (4).

    d^2 = 2 - 2 E[sqrt(2 sigma sigma0 / (sigma^2 + sigma0^2)) exp(-delta^2 / (4 (sigma^2 + sigma0^2)))],
    where delta = mean - mean0.

    Examples
    --------
    >>> round(float(hellinger(0.0, 1.0, 0.0, 1.1)) ** 2, 4)
    0.0045
    """
    xp, (delta, sigma, sigma0) = _prepare(mean, sigma, mean0, sigma0)
    log_affinity = -0.5 * xp.log1p((sigma - sigma0) ** 2 / (2 * sigma * sigma0)) - delta**2 / (
        4 * (sigma**2 + sigma0**2)
    )
    return xp.sqrt(xp.abs(2 * xp.expm1(log_affinity).mean(-1)))


def kullback_leibler(mean: Array, sigma: Array, mean0: Array, sigma0: Array) -> Array:
    """K of equation (1): the mean of log(f0 / f) under the reference model f0.

    K = E[k], with k = (r - 1 - log r + delta^2 / sigma^2) / 2 and r = sigma0^2 / sigma^2.

    Examples
    --------
    >>> float(kullback_leibler(1.0, 1.0, 0.0, 1.0))
    0.5
    """
    return _log_ratio_moments(mean, sigma, mean0, sigma0)[0].mean(-1)


def kl_second_moment(mean: Array, sigma: Array, mean0: Array, sigma0: Array) -> Array:
    """V of equation (2): the mean of log(f0 / f)^2 under the reference model f0.

    V = E[k^2 + (r - 1)^2 / 2 + r delta^2 / sigma^2]. The form printed in Lemma A.3 is wrong.

    Examples
    --------
    >>> round(float(kl_second_moment(1.0, 2.0, 0.0, 1.0)), 4)
    0.5401
    """
    first, variance = _log_ratio_moments(mean, sigma, mean0, sigma0)
    return (first**2 + variance).mean(-1)


def d2(mean: Array, sigma: Array, mean0: Array, sigma0: Array) -> Array:
    """The L2 distance of equation (5): sqrt(E[delta^2 + (sigma - sigma0)^2]).

    Examples
    --------
    >>> float(d2(3.0, 5.0, 0.0, 1.0))
    5.0
    """
    xp, (delta, sigma, sigma0) = _prepare(mean, sigma, mean0, sigma0)
    return xp.sqrt((delta**2 + (sigma - sigma0) ** 2).mean(-1))


def _log_ratio_moments(mean: Array, sigma: Array, mean0: Array, sigma0: Array) -> tuple[Array, Array]:
    """The mean and variance of log(f0 / f) under f0, given x."""
    xp, (delta, sigma, sigma0) = _prepare(mean, sigma, mean0, sigma0)
    log_r, shift = 2 * xp.log(sigma0 / sigma), (delta / sigma) ** 2
    excess = xp.expm1(log_r)
    return (excess - log_r + shift) / 2, excess**2 / 2 + (1 + excess) * shift


def _prepare(*arrays: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    xp = namespace(*arrays)
    arrays = tuple(xp.atleast_1d(xp.asarray(array)) * 1.0 for array in arrays)
    try:
        mean, sigma, mean0, sigma0 = xp.broadcast_arrays(*arrays)
    except ValueError:
        raise InputError(
            f"The means and sigmas have shapes {[a.shape for a in arrays]}, which do not match."
        ) from None
    if xp is np and not (np.all(sigma > 0) and np.all(sigma0 > 0)):
        raise InputError("sigma and sigma0 must be positive everywhere.")
    return xp, (mean - mean0, sigma, sigma0)
