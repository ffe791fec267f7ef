"""The joint density of a diffusion's observations and of the points imputed between them.

An imputed point is the straight line between two observations in Lamperti's coordinate, plus a bridge.
The bridges' own law is Brownian whatever sigma is, so they do not pin a learnt sigma down as the path
itself would (Roberts and Stramer 2001).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.arrays import Array, pytree, static
from bhsplines.likelihoods.lamperti import Grid, Lamperti
from bhsplines.likelihoods.points import Points, bucket
from bhsplines.likelihoods.regression import Coefficients, Regression


class Intervals(NamedTuple):
    """Observed steps, padded to a bucket."""

    start: Array  # positions from `Grid.locate`
    end: Array
    duration: Array
    weight: Array  # zero for padding
    arrivals: Array  # (cells,): how many steps end in each cell

    @classmethod
    def of(cls, grid: Grid, start: np.ndarray, increment: np.ndarray, duration: np.ndarray) -> "Intervals":
        extra = (0, bucket(len(start)) - len(start))
        padded = (
            np.pad(a, extra, "edge") for a in (grid.locate(start), grid.locate(start + increment), duration)
        )
        arrivals = np.bincount(grid.cell(start + increment), minlength=len(grid.middles))
        return cls(*padded, np.pad(np.ones(len(start)), extra), 1.0 * arrivals)  # type: ignore[call-arg]


@pytree
class BridgedDiffusion:
    """dX = b dt + sigma dW, where b is a regression's mean and sigma its sigma times `sigma_unit`.

    Bridges are arrays (substeps - 1, interval): Brownian bridges on [0, 1] at the inner times.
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

    def log_weights(self, tables: Lamperti, bridges: Array) -> Array:
        """Each interval's log-density of its path in Y, over that of its bridge, up to a constant."""
        m, (start, end, duration, *_) = self.substeps, self.intervals
        first, last = tables.transform(start)[None], tables.transform(end)[None]
        bridges = jnp.pad(bridges, ((1, 1), (0, 0)))
        y = first + (np.arange(m + 1) / m)[:, None] * (last - first) + jnp.sqrt(duration)[None] * bridges
        h = duration[None] / m
        mean, variance = tables.transition(y[:-1], h)
        squares = (y[1:] - y[:-1] - mean) ** 2 / variance - m * (bridges[1:] - bridges[:-1]) ** 2
        return -0.5 * jnp.sum(squares + jnp.log(variance / h), axis=0)

    def log_likelihood(self, coefficients: Coefficients, bridges: Array) -> Array:
        """log p(observations, bridges | coefficients), up to what does not depend on the coefficients."""
        tables, sigma = self.tables(coefficients)
        jacobian = self.intervals.arrivals @ jnp.log(sigma / self.sigma_unit)
        return self.intervals.weight @ self.log_weights(tables, bridges) - jacobian

    def draw_bridges(self, rng_key: Array) -> Array:
        """Independent Brownian bridges."""
        times = np.arange(1, self.substeps) / self.substeps
        root = np.linalg.cholesky(np.minimum.outer(times, times) - np.outer(times, times))
        return root @ jax.random.normal(rng_key, (self.substeps - 1, len(self.intervals.start)))
