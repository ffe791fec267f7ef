"""Bulk effective sample size and R-hat (Vehtari et al. 2021), for many quantities at once.

The values equal ArviZ's, which works through one quantity at a time and would take longer than
the sampling.
"""

import functools

import numpy as np
import scipy.fft
from scipy.special import ndtri


def diagnose(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bulk ESS and rank-normalised split R-hat of each column of (chain, draw, quantity) draws.

    A quantity that never varies has nothing to mix: its ESS is the number of draws and its R-hat 1.
    """
    chains, length, quantities = draws.shape
    half = length // 2
    if half < 2:
        return np.full(quantities, np.nan), np.full(quantities, np.nan)
    by_quantity = draws.transpose(2, 0, 1)
    halves = np.concatenate([by_quantity[:, :, :half], by_quantity[:, :, -half:]], axis=1)
    flat = halves.reshape(quantities, 2 * chains * half)
    bulk, ordered = _normal_scores(flat)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(1, keepdims=True)
    tail, _ = _normal_scores(np.abs(flat - median))
    bulk, tail = bulk.reshape(halves.shape), tail.reshape(halves.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        ess, r_hat = _ess(bulk), np.fmax(_r_hat(bulk), _r_hat(tail))
    constant, broken = ordered[:, 0] == ordered[:, -1], ~np.isfinite(ordered[:, [0, -1]]).all(1)
    return (
        np.select([broken, constant], [np.nan, flat.shape[1]], ess),
        np.select([broken, constant], [np.nan, 1.0], r_hat),
    )


@functools.lru_cache(maxsize=4)
def _scores_of_ranks(size: int) -> np.ndarray:
    """The normal scores of the ranks 1, 1.5, 2, ..., size."""
    return ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25))


def _normal_scores(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's normal scores, with ties sharing their average rank, and the sorted rows."""
    quantities, size = values.shape
    order = (np.argsort(values, axis=1) + size * np.arange(quantities)[:, None]).ravel()
    ordered = values.ravel()[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    is_new[::size] = True
    starts = np.flatnonzero(is_new)
    ties = np.diff(starts, append=len(order))
    scores = np.empty(len(order))
    scores[order] = np.repeat(_scores_of_ranks(size)[2 * (starts % size) + ties - 1], ties)
    return scores.reshape(values.shape), ordered.reshape(values.shape)


def _r_hat(x: np.ndarray) -> np.ndarray:
    length = x.shape[2]
    return np.sqrt((length - 1) / length + x.mean(2).var(1, ddof=1) / x.var(2, ddof=1).mean(1))


def _ess(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence, on autocorrelations pooled over the chains."""
    _, chains, length = x.shape
    means, size = x.mean(2), scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = scipy.fft.rfft(x - means[:, :, None], size)
    autocovariance = scipy.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), size)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    rho = 1 - (within - autocovariance) / (autocovariance[:, :1] + means.var(1, ddof=1)[:, None])
    rho[:, 0] = 1
    count = max((length - 1) // 2, 1)
    even, pairs = rho[:, : 2 * count : 2], rho[:, : 2 * count].reshape(-1, count, 2).sum(2)
    # The sum stops before the first pair that is not positive, and keeps that pair's even lag.
    is_last = pairs <= 0
    is_last[:, -1] = True
    last, row = is_last.argmax(1), np.arange(len(x))
    body = np.where(np.arange(count) < last[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(1)
    extra = np.where((pairs[row, last] >= 0) | (even[row, last] > 0), even[row, last], 0)
    return chains * length / np.maximum(2 * body - 1 + extra, 1 / np.log10(chains * length))
