"""Dependence that was not declared: in the order of the rows, or within a factor that is not clustered by."""

import numpy as np
from scipy.special import ndtri

from bhsplines.regression.checks.least_squares import Contrast
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.draws import Estimate
from bhsplines.regression.residuals import Fitted
from bhsplines.runtime.stacks import totals

FALSE_ALARMS = 0.001  # low, since every fit runs this test and warns of it
MATTERS = 1.15  # a factor on the intervals, at which those of 95% cover 91%
FEWEST_ROWS = 20  # with fewer, only a correlation near one would be beyond chance
# With so many groups, chance makes a clustered standard error so much too large under once in 1,000.
FEWEST_GROUPS, FAR_WIDER = 10, 1.8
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
        "for a series time=. Rows that are only sorted by something which the mean lacks do this too."
    )


def overlooked_factor(fit: Estimate, fitted: Fitted, contrast: Contrast) -> str:
    """What to say if the default clusters give far shorter intervals than another factor would."""
    structure, dependence, side = fit.design.structure, fitted.dependence, fit.design.mean
    if not (structure.is_default and dependence and dependence.ways and side.names and len(side.groups) > 1):
        return ""
    errors = contrast.errors_by_row()

    def sds(codes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(totals(codes, errors, codes.max() + 1), axis=0) + 1e-300

    for grouping, codes in zip(side.parsed.groupings, fitted.mean_data.groups, strict=True):
        if (
            codes.max() + 1 >= FEWEST_GROUPS
            and (factor := np.max(sds(codes) / sds(dependence.ways[0]))) > FAR_WIDER
        ):
            return (
                f"The rows are clustered by {':'.join(structure.ways[0])!r} by default. Clustering by "
                f"{grouping.label!r} would make some intervals about {factor:.1f} times as wide: "
                "choose with cluster=."
            )
    return ""


def _is_sorted_by_response(fitted: Fitted) -> bool:
    """Independent rows then look correlated. A trend rises steadily too, but so does its fitted mean."""
    steps, of_mean = np.diff(fitted.y), np.diff(fitted.mean)
    is_monotone = max(np.mean(steps >= 0), np.mean(steps <= 0)) > SORTED
    return bool(
        is_monotone and (of_mean @ of_mean > fitted.mean.var() * len(steps) / 10 or not of_mean.any())
    )
