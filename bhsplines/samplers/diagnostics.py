"""Effective sample sizes and R-hat (Vehtari et al. 2021), for many quantities at once.

The values equal ArviZ's, which works through one quantity at a time and would take longer than
the sampling. The functions take NumPy or JAX arrays.
"""

import functools

import numpy as np
import scipy.fft
from scipy.special import ndtri

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import rows_beyond, running_max
from bhsplines.runtime.threads import in_threads

CACHED_VALUES = 50_000  # NumPy is quickest on pieces of about this size
# The sum of autocorrelations usually ends within the first of these lags, which are summed directly.
LAGS = (9, 33)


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
    if half < 2 or not quantities:
        return (xp.full(quantities, np.nan),) * 3
    draws = draws.transpose(2, 0, 1)
    flat = xp.concatenate([draws[..., :half], draws[..., -half:]], axis=1).reshape(
        quantities, 2 * chains * half
    )
    halves = (flat := np.ascontiguousarray(flat) if xp is np else flat).reshape(quantities, 2 * chains, half)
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


def _normal_scores(values: Array) -> tuple[Array, Array]:
    """Each row's normal scores, with ties sharing their average rank, and the sorted rows."""
    xp, size, (order, ordered) = namespace(values), values.shape[1], _sorted(values)
    if xp is np:
        unsorted = np.empty(values.size)
        unsorted[order] = _scores_of_ranks(size)[::2]
        _share_among_ties(unsorted, order.ravel(), ordered)
        return unsorted.reshape(values.shape), ordered
    before, after = rows_beyond(ordered)
    scores = xp.take(xp.asarray(_scores_of_ranks(size)), before + (size - 1) - after)
    return xp.zeros(values.size).at[order].set(scores, unique_indices=True).reshape(values.shape), ordered


def _sorted(values: Array) -> tuple[Array, Array]:
    """Each row's order, as flat positions, and its sorted values.

    NumPy sorts plain numbers three times as fast as it orders them, so each carries its own position in its
    last bits. Where those bits mattered, the row is ordered the slow way.
    """
    xp, (quantities, size) = namespace(values), values.shape
    starts = size * xp.arange(quantities)[:, None]
    if xp is not np or values.dtype != np.float64 or not np.isfinite(values.sum()):
        order = xp.argsort(values, axis=1) + starts
        return order, values.ravel()[order]
    mask = 2 ** (size - 1).bit_length() - 1
    order = values.view(np.int64) & ~mask
    order |= np.arange(size)
    order.view(float).sort(axis=1)
    order &= mask
    order += starts
    ordered = values.take(order)
    if (wrong := np.any(ordered[:, 1:] < ordered[:, :-1], axis=1)).any():
        order[wrong] = np.argsort(values[wrong], axis=1) + starts[wrong]
        ordered[wrong] = values.take(order[wrong])
    return order, ordered


def _share_among_ties(scores: np.ndarray, order: np.ndarray, ordered: np.ndarray) -> None:
    """Give tied values the score of their average rank, in work that grows only with their number."""
    size, repeats = ordered.shape[1], np.zeros(ordered.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, 1:])
    if (later := np.flatnonzero(repeats)).size:
        runs = np.flatnonzero(np.diff(later, prepend=-2) > 1)
        first, counts = later[runs] - 1, np.diff(runs, append=len(later))
        shared = _scores_of_ranks(size)[2 * (first % size) + counts]
        scores[order[first]], scores[order[later]] = shared, np.repeat(shared, counts)


def _r_hat(x: Array) -> Array:
    """Of normal scores, whose means are too near zero to cost the sums of squares any digits."""
    xp, length = namespace(x), x.shape[2]
    means = x @ xp.full(length, 1 / length)
    within = (xp.vecdot(x, x) - length * means**2).mean(1) / (length - 1)
    return ((length - 1) / length + means.var(1, ddof=1) / xp.where(within > 1e-13, within, 0.0)) ** 0.5


def _autocovariance(centred: Array, lags: int) -> Array:
    xp, length = namespace(centred), centred.shape[2]
    if lags <= LAGS[0] and xp is np:  # with zeros between the chains, one product serves them all
        padded = np.zeros((len(centred), centred.shape[1], length + lags), centred.dtype)
        padded[..., :length] = centred
        flat = padded.reshape(len(padded), -1)
        windows = np.lib.stride_tricks.sliding_window_view(flat, flat.shape[1] - lags + 1, axis=1)
        return np.vecdot(windows, windows[:, :1]) / (centred.shape[1] * length)
    fft, size = scipy.fft if xp is np else xp.fft, scipy.fft.next_fast_len(length + lags, real=True)
    spectrum = fft.rfft(centred, size)
    return fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), size)[:, :lags] / length


def _ess(x: Array, attempt: int = 0) -> Array:
    """Geyer's initial monotone sequence, on autocorrelations pooled over the chains."""
    xp, (_, chains, length) = namespace(x), x.shape
    lags = min((*LAGS, length)[attempt], length) if xp is np else length
    means = x @ xp.full(length, 1 / length, x.dtype)
    autocovariance = _autocovariance(x - means[:, :, None], lags)
    within = autocovariance[:, :1] * length / (length - 1)
    rho = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(1, ddof=1)[:, None])
    count = max((lags - 1) // 2, 1)
    pair = xp.arange(count)[None]
    even = xp.where(pair == 0, 1.0, rho[:, : 2 * count : 2])
    pairs = even + rho[:, 1 : 2 * count : 2]
    # The sum stops before the first pair that is not positive, and keeps that pair's even lag.
    last = xp.where(pairs <= 0, pair, count - 1).min(1, keepdims=True)
    body = xp.where(pair < last, -running_max(-pairs), 0).sum(1)
    extra = xp.where((pair == last) & ((pairs >= 0) | (even > 0)), even, 0).sum(1)
    ess = chains * length / xp.maximum(2 * body - 1 + extra, 1 / np.log10(chains * length))
    if lags < length and (goes_on := np.all(pairs > 0, axis=1)).any():
        ess[goes_on] = _ess(x[goes_on], attempt + 1)
    return ess
