"""Rows that move the coefficients, or that stand apart from the others."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bhsplines.inputs import Side
from bhsplines.regression.checks.least_squares import Contrast
from bhsplines.regression.checks.shape import moments
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.residuals import Fitted

LARGE_SHIFT = 1.0  # in posterior sds
# A robust sd includes the row's own part, so the shift is measured in sds without the row. Long tails
# often give one of those, and seldom this many.
LARGE_ROBUST_SHIFT = 2.5
FALSE_ALARMS = 0.005  # of an outlier, for all rows together
_FAR = 20  # times the usual largest residual: more than a misplaced decimal point gives
_TAIL_ROWS = 25  # that show how the largest residuals are spaced
_MOST_OUTLIERS = 5  # more are the law's own tail


def influential_rows(fit: Estimate, fitted: Fitted, contrast: Contrast) -> pd.DataFrame:
    """The rows whose removal shifts a coefficient far, that are outliers, or that the fit bends to."""
    residual, leverage, (shift, coefficient) = fitted.normal_residual, contrast.leverage, contrast.shifts
    distance = np.abs(fitted.residual) * np.sqrt(fitted.weights)
    far = distance > _FAR * np.quantile(distance, 1 - max(0.01, min(4 / len(distance), 0.2)))
    if fitted.is_robust:
        shift = shift / np.sqrt(np.maximum(1 - shift**2, 0.01))
        outlier, is_large = (
            fitted.is_wild | _apart(residual, (leverage < ALONE) & ~fitted.is_wild),
            shift > LARGE_ROBUST_SHIFT,
        )
    else:
        outlier, is_large = np.abs(residual) > -ndtri(FALSE_ALARMS / len(residual)), shift > LARGE_SHIFT
    if fitted.is_binary:  # a rare event is no wrong value
        outlier, far, is_large = (np.zeros_like(far),) * 3
    rows = np.flatnonzero(is_large | contrast.is_alone | outlier | far)
    columns = {
        "residual": residual[rows],
        "leverage": leverage[rows],
        "shift": shift[rows],
        "coefficient": np.array([*fit.design.mean.names, ""])[coefficient[rows]],
        "outlier": outlier[rows],
        "far": far[rows],
        "influential": is_large[rows],
        "wild": fitted.is_wild[rows],
        "alone": contrast.is_alone[rows],
        "lone": (
            _is_lone(fit.design.mean, fitted.mean_data.linear)
            | (fitted.groups is not None and fitted.groups.is_lone)
        )[rows],
    }
    return pd.DataFrame(columns, fit.data.index[rows]).sort_values("shift", ascending=False)


def _is_lone(side: Side, linear: np.ndarray) -> np.ndarray:
    """Which rows are a category of their own."""
    return np.any(
        [sizes == 1 for sizes in side.category_sizes(linear).values()] or [linear[:, :0].any(1)], axis=0
    )


def _apart(residual: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Which of the largest residuals a gap sets apart, that is too wide for the spacing of the next ones.

    The spacings of a power law's largest values are exponential on the log scale (Renyi, 1953). Where the
    other residuals look normal, the tail need only be granted to be exponential itself.
    """
    sizes, found = np.abs(residual) * shown, np.zeros(len(residual), bool)
    n = int(np.count_nonzero(sizes))
    if (count := min(_MOST_OUTLIERS + _TAIL_ROWS + 1, n // 3)) < _MOST_OUTLIERS + 3:
        return found
    top = np.argpartition(-sizes, count)[:count]
    top = top[np.argsort(-sizes[top])]
    beyond = min(int(np.sum(sizes[top] > -ndtri(FALSE_ALARMS / n))), _MOST_OUTLIERS)
    skew, kurtosis = moments(np.delete(residual, [*top[:beyond], *np.flatnonzero(~shown)]))
    looks_normal = skew**2 * n / 6 + max(kurtosis - 3, 0) ** 2 * n / 24 < 4
    spacings = -np.diff(sizes[top] if looks_normal else np.log(sizes[top])) * np.arange(1, count)
    for rank in range(beyond):
        rest = spacings[rank + 1 :]
        if rest.sum() > 0 and -len(rest) * math.log1p(spacings[rank] / rest.sum()) < math.log(
            FALSE_ALARMS / 2**rank
        ):
            found[top[: rank + 1]] = True
    return found
