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
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.residuals import Fitted

UNITS = ("model", "original")
NODES = 12  # of a Gaussian quadrature, which has the residuals' first 23 moments
_OF_THE_MEAN = np.polynomial.hermite_e.hermegauss(5)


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
    nodes: np.ndarray
    mass: np.ndarray
    ends: tuple[float, float] = (
        -np.inf,
        np.inf,
    )  # that simulated errors stay within, in a row's likeliest scale

    @classmethod
    def of(cls, fit: Estimate, transform: Transform) -> "Smearing":
        if transform.is_linear or (isinstance(fit.draws.law, NormalLaw) and not fit.draws.shape):
            nodes, mass = np.polynomial.hermite_e.hermegauss(NODES)
            ends = (-np.inf, np.inf) if transform.is_linear else (nodes[0], nodes[-1])
            return cls(transform, nodes, mass / mass.sum(), ends)
        fitted = Fitted.of(fit)
        z = fitted.standardised[~fitted.is_wild & (fit.left_out is None or fit.left_out.leverage < ALONE)]
        # Residuals are a little smaller than errors, so they are brought to the law's own mean and sd.
        z = (z - z.mean()) / z.std() if fit.draws.law.scale_is_sd else z
        recurrence = learn_polynomials(z, min(NODES, max(len(np.unique(z.round(6))) - 1, 1)))
        nodes, vectors = eigh_tridiagonal(recurrence[1::2], recurrence[2:-1:2])  # Golub and Welsch (1969)
        return cls(transform, nodes, vectors[0] ** 2, (z.min(), z.max()))

    def mean(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Of y, where its transform has this location and scale."""
        return self._values(location, scale) @ self.mass

    def log_sd(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        values = self._values(location, scale)
        variance = (values - (values @ self.mass)[:, None]) ** 2 @ self.mass
        return np.log(np.maximum(variance, np.finfo(float).tiny)) / 2

    def summaries(self, mean: np.ndarray, sd: np.ndarray, sigma: np.ndarray, per_sigma: Any) -> np.ndarray:
        """The mean and the sd of y, each with its limits: (row, 6).

        `mean` and `sigma` are (row, 3) estimates with their limits, `sd` is the mean's, and `per_sigma`
        turns sigma into the row's own scale. The two doubts are nearly independent. Their reaches are added
        in quadrature on the transform's scale, where each is nearly linear (Zou and Donner, 2008).
        """
        transform, (nodes, mass) = self.transform, _OF_THE_MEAN

        def on_its_scale(m: np.ndarray, s: np.ndarray) -> np.ndarray:
            return transform.forward(self.mean(m, s * per_sigma))

        def with_limits(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
            centre = function(mean[:, 0], sigma[:, 0])
            of_mean = [function(limit, sigma[:, 0]) for limit in mean.T[1:]]
            of_sigma = [function(mean[:, 0], limit) for limit in sigma.T[1:]]
            reach = np.sort([of_mean, of_sigma], axis=1) - centre
            return np.column_stack([centre, centre - np.hypot(*reach[:, 0]), centre + np.hypot(*reach[:, 1])])

        limits = np.sort(transform.inverse(with_limits(on_its_scale)[:, 1:]), axis=1)
        average = mass @ [self.mean(mean[:, 0] + sd * node, sigma[:, 0] * per_sigma) for node in nodes]
        return np.column_stack([average / mass.sum(), limits, np.exp(with_limits(self.log_sd))])

    def _values(self, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return self.transform.inverse(location[:, None] + np.outer(scale, self.nodes))
