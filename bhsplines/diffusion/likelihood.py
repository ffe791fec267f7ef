"""The joint density of a diffusion's observations and of the points imputed between them.

The points between two observations are held as innovations: in Lamperti's coordinate, they are the
bridge of a linear drift that fits the interval, driven by standard normal noise. So they pin down neither
a learnt sigma, as the path itself would (Roberts and Stramer 2001), nor a strong pull to the mean.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bhsplines.diffusion.lamperti import Lamperti, StateGrid
from bhsplines.likelihoods.points import Points, bucket
from bhsplines.likelihoods.regression import Coefficients, Regression
from bhsplines.runtime.arrays import Array, pytree, static

GUIDE_REACH = 0.5  # the drift is linearised over this many of an interval's Brownian sds either way


class Intervals(NamedTuple):
    """Observed steps, padded to a bucket."""

    start: Array  # positions from `StateGrid.locate`
    end: Array
    duration: Array
    weight: Array  # zero for padding
    arrivals: Array  # (cells,): how many steps end in each cell

    @classmethod
    def of(
        cls, grid: StateGrid, start: np.ndarray, increment: np.ndarray, duration: np.ndarray
    ) -> "Intervals":
        extra = (0, bucket(len(start)) - len(start))
        padded = (
            np.pad(a, extra, "edge") for a in (grid.locate(start), grid.locate(start + increment), duration)
        )
        arrivals = np.bincount(grid.cell(start + increment), minlength=len(grid.middles))
        return cls(*padded, np.pad(np.ones(len(start)), extra), 1.0 * arrivals)  # type: ignore[call-arg]


@pytree
class BridgedDiffusion:
    """dX = b dt + sigma dW, where b is a regression's mean and sigma its sigma times `sigma_unit`.

    Bridges are arrays (substeps - 1, interval): innovations that are close to N(0, 1).
    """

    model: Regression
    cells: Points  # the middles of the grid's cells
    widths: Array  # (cells,)
    sigma_unit: Array  # (cells,)
    intervals: Intervals
    substeps: int = static()
    periodic: bool = static()

    def tables(self, coefficients: Coefficients) -> tuple[Lamperti, Array]:
        """Lamperti's tables, and sigma in each cell."""
        drift, eta, _ = self.model.predictors(coefficients, self.cells)
        sigma = self.sigma_unit * self.model.link.variance(eta) ** 0.5
        return Lamperti.of(self.widths, drift[0], sigma, self.periodic), sigma

    def path(self, tables: Lamperti, bridges: Array) -> tuple[Array, Array]:
        """Y at the observed and imputed times (substeps + 1, interval), and each interval's log-Jacobian."""
        m, (start, end, duration, *_) = self.substeps, self.intervals
        first, last, h = tables.transform(start)[None], tables.transform(end)[None], duration[None] / m
        middle, reach = (first + last) / 2, jnp.sqrt(duration)[None] * GUIDE_REACH
        below, above = tables.drift(middle - reach), tables.drift(middle + reach)
        # Only a pull inwards guides: at a barrier, a narrow guide would miss the wells on either side.
        slope, inner = jnp.minimum(above - below, 0.0) / (2 * reach), np.arange(1, m)[:, None]
        # The bridge of this linear drift has a tridiagonal precision, whose eigenvectors are sines. The
        # fractions in `square` are Pade forms of its hyperbolic functions.
        sines, offsets = np.sqrt(2 / m) * np.sin(np.pi * inner * inner.T / m), inner / m - 0.5
        square = (slope * h) ** 2
        stiffness = 4 * np.sin(np.pi * inner / (2 * m)) ** 2 + square * (1 + square / 12)
        line_drift = sines.sum(1, keepdims=True) * (above + below) / 2 + sines @ offsets * slope * (
            last - first
        )
        pull, variance = (
            slope * h**2 * (1 + square / 12) * line_drift / stiffness,
            (1 + square / 6) / stiffness,
        )
        between = middle + offsets * (last - first) + sines @ (jnp.sqrt(h * variance) * bridges - pull)
        return jnp.concatenate([first, between, last]), 0.5 * jnp.log(variance).sum(0)

    def log_weights(self, tables: Lamperti, bridges: Array) -> Array:
        """Per interval, log p(Y at its end, innovations) - log N(innovations; 0, I), up to a constant."""
        (y, log_jacobian), h = self.path(tables, bridges), self.intervals.duration[None] / self.substeps
        mean, variance = tables.transition(y[:-1], h)
        of_path = jnp.sum((y[1:] - y[:-1] - mean) ** 2 / variance + jnp.log(variance / h), axis=0)
        return log_jacobian - 0.5 * (of_path - jnp.sum(bridges**2, axis=0))

    def log_likelihood(self, coefficients: Coefficients, bridges: Array) -> Array:
        """log p(observations, bridges | coefficients), up to what does not depend on the coefficients."""
        tables, sigma = self.tables(coefficients)
        jacobian = self.intervals.arrivals @ jnp.log(sigma / self.sigma_unit)
        return self.intervals.weight @ self.log_weights(tables, bridges) - jacobian
