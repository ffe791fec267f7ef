"""The shape of the quantile residuals, which are standard normal if the model is right."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, ndtri

from bhsplines.regression.residuals import Fitted

# A finding must be both beyond chance and large enough to matter, as a million rows detect anything.
_CHANCE = 1e-3
_TAIL_FACTOR = 1.5
_SKEW = 0.3
_EXCESS_KURTOSIS = 0.7
_HEAP = 0.1


class Shape(NamedTuple):
    tails: pd.DataFrame
    skew: float
    kurtosis: float
    findings: list[str]


def error_shape(fitted: Fitted) -> Shape:
    """Coverage in each tail, skew and kurtosis, and what to try where they are off."""
    z, n = fitted.quantile_residual, len(fitted.y)
    tails, unit = _tails(z), _standardised(z)
    square = unit * unit
    skew, kurtosis = float(square @ unit / n), float(square @ square / n)

    findings = _heap(fitted.y)
    if kurtosis - 3 > max(_EXCESS_KURTOSIS, 4.5 * math.sqrt(24 / n)):
        remedy = 'Try errors="student"' if fitted.law.scale_is_sd else "Look for wrong values, or transform y"
        findings.append(f"Heavy tails: the residuals' kurtosis is {kurtosis:.3g}, against 3. {remedy}.")
    elif 3 - kurtosis > max(_EXCESS_KURTOSIS, 2.5 * math.sqrt(24 / n)):
        findings.append(
            f"Light tails: the residuals' kurtosis is {kurtosis:.3g}, against 3. Look for a missing "
            "category in the mean, or bounds on y."
        )
    # Clipped, and scaled by its own error, so that a few outliers do not pass for skew.
    clipped = _standardised(unit.clip(-3, 3))
    cubic = clipped * (clipped**2 - 3)
    if abs(skew) > _SKEW and np.sign(skew) * cubic.mean() * math.sqrt(n) > -ndtri(_CHANCE / 2) * cubic.std():
        remedy = "log(y) or sqrt(y)" if skew > 0 and fitted.y.min() > 0 else "a transform of y"
        findings.append(
            f"The residuals are skewed to the {'right' if skew > 0 else 'left'} ({skew:.2f}). Try {remedy}."
        )
    factor = tails["observed"] / tails["expected"]
    off = tails[(tails["p_value"] < _CHANCE) & ((factor > _TAIL_FACTOR) | (factor < 1 / _TAIL_FACTOR))]
    if len(off):
        name = off["p_value"].idxmin()
        findings.append(
            f"Prediction limits are off: {off.loc[name, 'observed']:.2%} of the rows lie {name}, "
            f"not {off.loc[name, 'expected']:.1%}." + ("" if findings else " See plot_residuals().")
        )
    return Shape(tails, skew, kurtosis, findings)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0)


def _tails(z: np.ndarray) -> pd.DataFrame:
    rows, n = {}, len(z)
    for prob in (0.005, 0.025, 0.975, 0.995):
        expected, low = round(min(prob, 1 - prob), 3), prob < 0.5
        count = np.count_nonzero(z < ndtri(prob) if low else z > ndtri(prob))
        p_value = min(1.0, 2 * min(bdtr(count, n, expected), bdtrc(count - 1, n, expected)))
        rows[f"{'below' if low else 'above'} the {prob:.1%} limit"] = (expected, count / n, count, p_value)
    return pd.DataFrame(list(rows.values()), list(rows), ["expected", "observed", "rows", "p_value"])


def _heap(y: np.ndarray) -> list[str]:
    values, counts = np.unique(y, return_counts=True)
    second, most = np.sort(counts)[-2:]
    if most < max(_HEAP * len(y), 3 * second, 10):
        return []
    return [
        f"{most / len(y):.0%} of the responses equal {values[counts.argmax()]:g}, which continuous errors "
        "cannot produce. Consider modelling those rows apart."
    ]
