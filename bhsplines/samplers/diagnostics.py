"""Effective sample sizes and R-hat (Vehtari et al. 2021), for many quantities at once.

The values equal ArviZ's, which works through one quantity at a time and would take longer than
the sampling. The functions take NumPy or JAX arrays.
"""

import functools

import jax
import numpy as np
import scipy.fft
from scipy.special import ndtri

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.threads import in_threads

CACHED_VALUES = 50_000  # NumPy is quickest on pieces of about this size
FIRST_LAGS = 32  # within which the sum of autocorrelations usually ends


def diagnose(draws: Array, threads: int = 1) -> tuple[Array, Array]:
    """The bulk ESS and rank-normalised split R-hat of each column of (chain, draw, quantity) draws.

    A quantity that never varies has nothing to mix: its ESS is the number of draws and its R-hat 1.
    """
    return diagnose_with_tails(draws, threads, tails=False)[:2]


def diagnose_with_tails(draws: Array, threads: int = 1, tails: bool = True) -> tuple[Array, Array, Array]:
    """`diagnose`, and the tail ESS: the smaller of those of the 5% and 95% quantiles."""
    if namespace(draws) is not np or (pieces := min(-(-draws.size // CACHED_VALUES), draws.shape[2])) < 2:
        return _diagnose(draws, tails)
    parts = in_threads(
        functools.partial(_diagnose, tails=tails), np.array_split(draws, pieces, axis=2), threads
    )
    ess, r_hat, tail_ess = np.concatenate(parts, axis=1)
    return ess, r_hat, tail_ess


def _diagnose(draws: Array, tails: bool) -> tuple[Array, Array, Array]:
    xp, (chains, length, quantities) = namespace(draws), draws.shape
    half = length // 2
    if half < 2:
        return (xp.full(quantities, np.nan),) * 3
    halves = xp.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1)
    flat = halves.reshape(quantities, 2 * chains * half)
    bulk, ordered = _normal_scores(flat)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        bulk, tail = (
            bulk.reshape(halves.shape),
            _normal_scores(xp.abs(flat - median))[0].reshape(halves.shape),
        )
        ess, r_hat = _ess(bulk), xp.fmax(_r_hat(bulk), _r_hat(tail))
        tail_ess = _tail_ess(halves, ordered) if tails else ess
    constant, finite = ordered[:, 0] == ordered[:, -1], xp.isfinite(ordered[:, 0] + ordered[:, -1])
    return (
        xp.where(finite, xp.where(constant, flat.shape[1], ess), np.nan),
        xp.where(finite, xp.where(constant, 1.0, r_hat), np.nan),
        xp.where(finite, tail_ess, np.nan),
    )


def _tail_ess(halves: Array, ordered: Array) -> Array:
    xp, size = namespace(halves), ordered.shape[1]
    limits = ordered[:, np.floor(np.array([0.05, 0.95]) * (size - 1)).astype(int)].T
    below = (halves[None] <= limits[..., None, None]).astype(np.float32).reshape(-1, *halves.shape[1:])
    return xp.where(below.min((1, 2)) == 1, size, _ess(below)).reshape(2, -1).min(0)


@functools.lru_cache(maxsize=4)
def _scores_of_ranks(size: int) -> np.ndarray:
    """The normal scores of the ranks 1, 1.5, 2, ..., size."""
    return ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25))


def _running_max(x: Array) -> Array:
    return np.maximum.accumulate(x, axis=1) if namespace(x) is np else jax.lax.cummax(x, axis=1)


def _normal_scores(values: Array) -> tuple[Array, Array]:
    """Each row's normal scores, with ties sharing their average rank, and the sorted rows."""
    xp, (quantities, size) = namespace(values), values.shape
    order = xp.argsort(values, axis=1) + size * xp.arange(quantities)[:, None]
    ordered = values.ravel()[order]
    if xp is np:
        unsorted = np.empty(values.size)
        unsorted[order] = _scores_of_sorted(ordered)
        return unsorted.reshape(values.shape), ordered
    is_edge = xp.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    position = xp.arange(size, dtype=xp.int32)[None]
    before = _running_max(is_edge[:, :-1] * position)  # how many values lie below each tie
    after = _running_max(is_edge[:, :0:-1] * position)[:, ::-1]
    scores = xp.take(xp.asarray(_scores_of_ranks(size)), before + (size - 1) - after)
    return xp.zeros(values.size).at[order].set(scores, unique_indices=True).reshape(values.shape), ordered


def _scores_of_sorted(ordered: np.ndarray) -> np.ndarray:
    """As in `_normal_scores`, by way of the ties' starts, which arrays of fixed shapes cannot hold."""
    size, is_first = ordered.shape[1], np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
    if is_first.all():
        return _scores_of_ranks(size)[::2]
    starts = np.flatnonzero(is_first)
    counts = np.diff(starts, append=ordered.size)
    return np.repeat(
        _scores_of_ranks(size)[2 * (starts - starts // size * size) + counts - 1], counts
    ).reshape(ordered.shape)


def _r_hat(x: Array) -> Array:
    length = x.shape[2]
    return ((length - 1) / length + x.mean(2).var(1, ddof=1) / x.var(2, ddof=1).mean(1)) ** 0.5


def _ess(x: Array, lags: int = FIRST_LAGS) -> Array:
    """Geyer's initial monotone sequence, on autocorrelations pooled over the chains."""
    xp, (_, chains, length) = namespace(x), x.shape
    lags = min(lags, length) if xp is np else length
    means, size = x.mean(2), scipy.fft.next_fast_len(length + lags, real=True)
    fft = scipy.fft if xp is np else xp.fft
    spectrum = fft.rfft(x - means[:, :, None], size)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), size)[:, :lags] / length
    within = autocovariance[:, :1] * length / (length - 1)
    rho = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(1, ddof=1)[:, None])
    count = max((lags - 1) // 2, 1)
    pair = xp.arange(count)[None]
    even = xp.where(pair == 0, 1.0, rho[:, : 2 * count : 2])
    pairs = even + rho[:, 1 : 2 * count : 2]
    # The sum stops before the first pair that is not positive, and keeps that pair's even lag.
    last = xp.where(pairs <= 0, pair, count - 1).min(1, keepdims=True)
    body = xp.where(pair < last, -_running_max(-pairs), 0).sum(1)
    extra = xp.where((pair == last) & ((pairs >= 0) | (even > 0)), even, 0).sum(1)
    ess = chains * length / xp.maximum(2 * body - 1 + extra, 1 / np.log10(chains * length))
    if lags < length and (goes_on := np.all(pairs > 0, axis=1)).any():
        ess[goes_on] = _ess(x[goes_on], length)
    return ess
