"""Keep the coefficients' intervals honest when errors taken as normal are skewed.

A row in the long tail raises sigma around itself, and so loses weight; a row on the short side does
not. That pulls the weighted mean away from the tail, and makes it noisier than the posterior says.
"""

import dataclasses
import math

import numpy as np

from bhsplines.inputs import Arrays
from bhsplines.priors.links import LogLink
from bhsplines.regression.draws import RegressionDraws

EVIDENCE = 3.5  # standard errors of the residuals' skewness, under normal errors
MAX_ROWS = 30_000  # the bias falls as 1 / sqrt(rows), in posterior sds
TESTED_ROWS = 3000
DRAWS = 256
NEGLIGIBLE = 0.02  # posterior sds
INFLATION = 6.0  # of the variance, times skewness^2 times sigma's degrees of freedom per row; from simulation


def correct_for_skew(draws: RegressionDraws, arrays: Arrays) -> tuple[RegressionDraws, tuple[str, ...]]:
    """Shift and widen the draws of the mean's linear coefficients, with a note, if the residuals are skewed.

    To second order the bias is -2 skewness sum_i Cov(beta, m_i) (C_ii - sum_j H_ij C_ij), where C and H are
    the posterior covariances of log sigma and of m, the mean over the noise's scale.
    """
    assert arrays.y is not None and arrays.sigma is not None
    rows, sigma_varies = len(arrays.y), draws.eta.curves or arrays.sigma.linear.shape[1] > 1
    applies = draws.law.scale_is_sd and isinstance(draws.link, LogLink) and draws.mean.linear.size
    if not (applies and sigma_varies and rows <= MAX_ROWS):
        return draws, ()
    first = _standardised(draws.thinned(1), arrays, slice(None, None, math.ceil(rows / TESTED_ROWS)))[2]
    if abs(_skewness(first)) < EVIDENCE * math.sqrt(6 / len(first)):
        return draws, ()

    some = draws.thinned(DRAWS)
    if some.mean.curves and _linear_part_overlaps(some, arrays):
        return draws, ()
    mean, log_sigma, residuals = _standardised(some, arrays, slice(None))
    skewness, count = _skewness(residuals), len(mean)
    shared = np.sum((mean @ log_sigma.T) @ log_sigma * mean, axis=0) / count**2
    own = np.maximum(np.mean(log_sigma**2, axis=0) - shared, 0.0)
    shift = 2 * skewness * (mean @ own) @ (some.mean.linear[0] - some.mean.linear[0].mean(0)) / count
    widening = math.sqrt(1 + INFLATION * skewness**2 * 2 * own.mean())

    beta = draws.mean.linear
    centre, sd = beta.mean((0, 1)), beta.std((0, 1))
    if (moved := np.max(np.abs(shift) / sd)) < NEGLIGIBLE and widening < 1 + NEGLIGIBLE:
        return draws, ()
    corrected = dataclasses.replace(draws.mean, linear=centre + shift + widening * (beta - centre))
    note = (
        f"The residuals are skewed ({skewness:.1f}), which biases weighted estimates. The coefficients were "
        f"moved by up to {moved:.2f} sds, and their intervals widened by {widening - 1:.0%}."
    )
    return dataclasses.replace(draws, mean=corrected), (note,)


def _standardised(draws: RegressionDraws, arrays: Arrays, rows: slice) -> tuple[np.ndarray, ...]:
    """Centred draws (draw, row) of the mean over the noise's scale and of log sigma; and the residuals."""
    assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
    mean, log_sigma = draws.mean(arrays.mean.take(rows))[0], np.log(draws.sigma(arrays.sigma.take(rows))[0])
    centre, typical = mean.mean(0), log_sigma.mean(0)
    scale = np.exp(typical) / (1.0 if arrays.weights is None else np.sqrt(arrays.weights[rows]))
    return (mean - centre) / scale, log_sigma - typical, (arrays.y[rows] - centre) / scale


def _linear_part_overlaps(draws: RegressionDraws, arrays: Arrays) -> bool:
    """Whether the mean's curves cancel part of its linear terms, which then cannot be moved alone."""
    assert arrays.mean is not None
    data = arrays.mean.take(slice(None, None, math.ceil(len(arrays.mean.linear) / TESTED_ROWS)))
    return bool((draws.mean.linear[0] @ data.linear.T).var(0).sum() > draws.mean(data)[0].var(0).sum())


def _skewness(residuals: np.ndarray) -> float:
    centred = residuals - residuals.mean()
    return float(np.mean(centred * centred**2) / np.mean(centred**2) ** 1.5)
