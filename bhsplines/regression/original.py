"""Means and sds of y itself, for a response such as log(y).

Under a heavy-tailed law the mean of exp(z) is infinite, however well the law fits. So the errors are
averaged over the fit's own residuals instead (Duan, 1983). Only a normal law is taken at its word.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs.names import Rows
from bhsplines.inputs.response import Transform
from bhsplines.inputs.transforms import learn_polynomials
from bhsplines.likelihoods.laws import NormalLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw
from bhsplines.priors.laws import normal_nodes
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.residuals import Fitted

UNITS = ("model", "original")
NODES = 12  # of a Gaussian quadrature, which has the residuals' first 23 moments


_OF_THE_MEAN, _NORMAL = normal_nodes(5), normal_nodes(NODES)


def transform_for(fit: Estimate, units: str) -> Transform:
    """From these units to those of the formula's response."""
    checks.one_of("units", units, UNITS)
    return fit.design.transform() if units == "original" else Transform(fit.design.response)


def log_jacobian(transform: Transform, frame: pd.DataFrame) -> Any:
    """What a row's log-density gains from being that of y itself."""
    if not transform.steps:
        return 0.0
    slope = np.abs(transform.slope(y := frame[transform.name].to_numpy(float)))
    if (is_steep := np.isinf(slope)).any():
        raise InputError(
            f"{transform.name!r} has no density at {y[is_steep][0]:g} under a root, and that is its value in "
            f"{Rows(frame.index).describe(is_steep)}. Add a constant under the root, or use log1p()."
        )
    return np.log(slope)


class Smearing(NamedTuple):
    """A few values of the standardised error that stand for all of them."""

    transform: Transform
    nodes: np.ndarray  # (node,); where the fit has a shape, those of the base law until `under` is called
    mass: np.ndarray
    ends: tuple[float, float] = (-np.inf, np.inf)  # the least and the greatest standardised error

    @classmethod
    def of(cls, fit: Estimate, transform: Transform) -> "Smearing":
        if transform.is_linear:
            return cls(transform, *_NORMAL)
        if isinstance(fit.draws.law, NormalLaw) and not fit.draws.shape:
            return cls(transform, *_NORMAL, (_NORMAL[0][0], _NORMAL[0][-1]))
        fitted = Fitted.of(fit)
        kept = ~fitted.is_wild & (fit.left_out is None or fit.left_out.leverage < ALONE)
        z = fitted.standardised[kept]
        # Residuals are a little smaller than errors, so they are brought to the law's own mean and sd.
        z = (z - z.mean()) / z.std() if fit.draws.law.scale_is_sd else z
        # Rows of different shapes have only their base law in common.
        pooled = fitted.law.take(kept).to_base(z) if isinstance(fitted.law, ShapedLaw) else z
        recurrence = learn_polynomials(pooled, min(NODES, max(len(np.unique(pooled.round(6))) - 1, 1)))
        nodes, vectors = eigh_tridiagonal(recurrence[1::2], recurrence[2:-1:2])  # Golub and Welsch (1969)
        return cls(transform, nodes, vectors[0] ** 2, (z.min(), z.max()))

    def under(self, law: ShapedLaw) -> "Smearing":
        """With each row's own nodes, (row, node), which keep the mean and the sigma that were fitted."""
        # A residual just past one row's short tail would lie absurdly far out in another's long one.
        z = law.take((slice(None), None)).from_base(self.nodes).clip(*self.ends)
        z -= (z @ self.mass)[:, None]
        return self._replace(nodes=z / np.sqrt(z**2 @ self.mass).clip(np.finfo(float).tiny)[:, None])

    def mean(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of y, where its transform has this location and scale."""
        return self._values(location, scale) @ self.mass

    def log_sd(self, location: np.ndarray, scale: np.ndarray, group_sd: Any = None) -> np.ndarray:
        """Of y; with `group_sd`, over a normal effect of that sd as well as over the errors."""
        if group_sd is None:
            variance = self._moments(location, scale)[1]
        else:
            nodes, mass = _NORMAL
            means, within = np.stack([self._moments(location + group_sd * node, scale) for node in nodes], 1)
            variance = mass @ (within + (means - mass @ means) ** 2)
        return np.log(np.maximum(variance, np.finfo(float).tiny)) / 2

    def mean_with_limits(self, mean: np.ndarray, sd: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of y. It, `mean` and `scale` are (row, 3) estimates with their limits, and `sd` is the mean's."""
        transform, (nodes, mass) = self.transform, _OF_THE_MEAN
        limits = _with_limits(lambda *at: transform.forward(self.mean(*at)), mean, scale)[:, 1:]
        average = mass @ [self.mean(mean[:, 0] + sd * node, scale[:, 0]) for node in nodes]
        return np.column_stack([average, np.sort(transform.inverse(limits), axis=1)])

    def sd_with_limits(self, *estimates: np.ndarray) -> np.ndarray:
        """Of y, from the arguments of `log_sd`. All are (row, 3) estimates with their limits."""
        return np.exp(_with_limits(self.log_sd, *estimates))

    def _moments(self, location: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = (values := self._values(location, scale)) @ self.mass
        return mean, (values - mean[:, None]) ** 2 @ self.mass

    def _values(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return self.transform.inverse(location[:, None] + scale[:, None] * self.nodes)


def _with_limits(function: Callable[..., np.ndarray], *estimates: np.ndarray) -> np.ndarray:
    """A nearly linear function of nearly independent estimates, each (row, 3) with its limits.

    The reaches of their limits are added in quadrature (Zou and Donner, 2008).
    """
    at = [one[:, 0] for one in estimates]
    moved = [[function(*at[:i], end, *at[i + 1 :]) for end in one.T[1:]] for i, one in enumerate(estimates)]
    centre = function(*at)
    below, above = np.hypot.reduce(np.sort(moved, axis=1) - centre)
    return np.column_stack([centre, centre - below, centre + above])
