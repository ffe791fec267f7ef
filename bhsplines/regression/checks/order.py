"""Dependence that was not declared: residuals that are correlated in the order of the rows."""

import numpy as np
from scipy.special import ndtri

from bhsplines.regression.checks.least_squares import Contrast
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.draws import Estimate
from bhsplines.regression.residuals import Fitted

FALSE_ALARMS = 0.001
MATTERS = 1.15  # a factor on the intervals, at which those of 95% cover 91%
FEWEST_ROWS = 20
SORTED = 0.9  # the share of the response's steps that go one way


def undeclared_dependence(fit: Estimate, fitted: Fitted, contrast: Contrast) -> str:
    """What to say of it; empty if there is none, or it leaves the intervals as they are."""
    n = len(fitted.y)
    if fit.design.structure.is_dependent or n < FEWEST_ROWS or not fit.design.mean.names:
        return ""
    z = fitted.standardised * ~fitted.is_wild
    z = z.clip(-3, 3) - z.clip(-3, 3).mean()  # so that two neighbouring outliers do not decide it
    products = z[1:] * z[:-1]
    if not products.sum() > -ndtri(FALSE_ALARMS) * max(np.sqrt(products @ products), z @ z / np.sqrt(n)):
        return ""
    if _is_sorted_by_response(fitted):
        return ""
    errors, in_order = contrast.errors_by_row(), Dependence.in_order(np.arange(n))
    factors = np.sqrt(
        in_order.projected(errors).variances() / np.maximum(np.vecdot(errors.T, errors.T), 1e-300)
    )
    if factors.max() < MATTERS:
        return ""
    span = " to ".join(dict.fromkeys(f"{value:.1f}" for value in np.quantile(factors.clip(1), [0.5, 1])))
    return (
        f"The residuals are correlated in row order ({products.sum() / (z @ z):.2f} between neighbours), so "
        f"the intervals should be about {span} times as wide. For a panel or grouped rows give cluster=, and "
        "for a series time=. If the rows are only sorted by a covariate, the mean is missing a term in it."
    )


def _is_sorted_by_response(fitted: Fitted) -> bool:
    """Independent rows then look correlated. A trend rises steadily too, but so does its fitted mean."""
    steps, of_mean = np.diff(fitted.y), np.diff(fitted.mean)
    is_monotone = max(np.mean(steps >= 0), np.mean(steps <= 0)) > SORTED
    return bool(
        is_monotone and (of_mean @ of_mean > fitted.mean.var() * len(steps) / 10 or not of_mean.any())
    )
