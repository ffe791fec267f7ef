"""The shape of the residuals, and whether the prediction limits hold their shares of the rows."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, ndtri

from bhsplines.regression.residuals import Fitted

# A finding must be both beyond chance and large enough to matter, as a million rows detect anything.
_CHANCE = 1e-3
_TAIL_FACTOR = 1.5  # a 2.5% tail that holds 3.75%
_SKEW = 0.3  # it moves a 2.5% limit by 0.14 sd
_EXCESS_KURTOSIS = 0.7  # normal errors' bands for sigma are then 14% too short
HEAP = 0.1  # of the rows: four times a tail's share, so that it can swallow a limit
_LIMITS = (0.005, 0.025, 0.975, 0.995)
_USE_DEFAULT = 'errors="robust" allows for that'


class Shape(NamedTuple):
    tails: pd.DataFrame
    skew: float
    kurtosis: float
    findings: list[str]


def error_shape(fitted: Fitted, leverage: np.ndarray, shown: np.ndarray) -> Shape:
    """Coverage in each tail, skew and kurtosis of the `shown` rows, and what to try where they are off."""
    values, counts = np.unique(fitted.y, return_counts=True)
    findings, z = _heap(values, counts, fitted.is_robust), fitted.quantile_residual[shown]
    skew, kurtosis = moments(fitted.normal_residual[shown])
    if not fitted.is_robust:  # a learnt law has whatever shape the residuals have
        findings += _against_the_law(fitted, z, skew, kurtosis)
    if not (fitted.is_robust and (findings or fitted.is_binary)):  # a heap explains the limits too
        # A rounded response stands for an interval, and a residual is smaller than its error.
        half = np.diff(values).min() / 2 / fitted.scale if counts.max() > 1 else 0.0
        ends = ((fitted.standardised + sign * half)[shown] / np.sqrt(1 - leverage[shown]) for sign in (-1, 1))
        low, high = map(fitted.law.normal_score, ends)
        findings += _limits(low, high, has_advice=bool(findings))
    return Shape(_tails(z, z), skew, kurtosis, findings)


def moments(values: np.ndarray) -> tuple[float, float]:
    """The skew and the kurtosis."""
    unit, n = _standardised(values), max(len(values), 1)
    square = unit * unit
    return float(square @ unit / n), float(square @ square / n)


def _against_the_law(fitted: Fitted, z: np.ndarray, skew: float, kurtosis: float) -> list[str]:
    findings, n = [], max(len(z), 1)
    if kurtosis - 3 > max(_EXCESS_KURTOSIS, 4.5 * math.sqrt(24 / n)):
        remedy = 'so does errors="student"' if fitted.law.scale_is_sd else "or look for wrong values"
        findings.append(
            f"Heavy tails: the residuals' kurtosis is {kurtosis:.3g}, against 3. {_USE_DEFAULT}; {remedy}."
        )
    elif 3 - kurtosis > max(_EXCESS_KURTOSIS, 2.5 * math.sqrt(24 / n)):
        findings.append(
            f"Light tails: the residuals' kurtosis is {kurtosis:.3g}, against 3. {_USE_DEFAULT}; or look for "
            "a missing category in the mean."
        )
    # Clipped, and scaled by its own error, so that a few outliers do not pass for skew.
    clipped = _standardised(_standardised(z).clip(-3, 3))
    cubic = clipped * (clipped**2 - 3)
    if abs(skew) > _SKEW and np.sign(skew) * cubic.mean() * math.sqrt(n) > -ndtri(_CHANCE / 2) * cubic.std():
        side = "right" if skew > 0 else "left"
        findings.append(f"The residuals are skewed to the {side} ({skew:.2f}). {_USE_DEFAULT}.")
    return findings


def _limits(low: np.ndarray, high: np.ndarray, has_advice: bool) -> list[str]:
    """For quantile residuals that are known to lie between `low` and `high`."""
    fewest, most = _tails(high, low), _tails(low, high)
    too_many = fewest[fewest["observed"] > _TAIL_FACTOR * fewest["expected"]]
    off = pd.concat([too_many, most[most["observed"] < most["expected"] / _TAIL_FACTOR]])
    if not (off["p_value"] < _CHANCE).any():
        return []
    worst = off.iloc[off["p_value"].argmin()]
    return [
        f"Prediction limits are off: {worst['observed']:.2%} of the rows lie {worst.name}, "
        f"not {worst['expected']:.1%}." + ("" if has_advice else " plot_residuals() shows where.")
    ]


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0) if len(values) else values


def _tails(for_lower: np.ndarray, for_upper: np.ndarray) -> pd.DataFrame:
    rows, n = {}, max(len(for_lower), 1)
    for prob in _LIMITS:
        expected, low = round(min(prob, 1 - prob), 3), prob < 0.5
        count = np.count_nonzero(for_lower < ndtri(prob) if low else for_upper > ndtri(prob))
        p_value = min(1.0, 2 * min(bdtr(count, n, expected), bdtrc(count - 1, n, expected)))
        rows[f"{'below' if low else 'above'} the {prob:.1%} limit"] = (expected, count / n, count, p_value)
    return pd.DataFrame(list(rows.values()), list(rows), ["expected", "observed", "rows", "p_value"])


def _heap(values: np.ndarray, counts: np.ndarray, is_robust: bool) -> list[str]:
    second, most = np.sort(counts)[-2:]
    if most < max(HEAP * counts.sum(), 3 * second, 10):
        return []
    if not is_robust:
        consequence = f"Continuous errors cannot give that; for the coefficients and sigma, {_USE_DEFAULT}."
    else:
        advice = (
            "the mean gives the probability" if len(values) == 2 else "for those, fit the other rows apart"
        )
        consequence = f"The coefficients and sigma allow for that, but prediction limits do not: {advice}."
    share = "Over 99%" if most > 0.99 * counts.sum() else f"{most / counts.sum():.0%}"
    return [f"{share} of the responses equal {values[counts.argmax()]:g}. {consequence}"]
