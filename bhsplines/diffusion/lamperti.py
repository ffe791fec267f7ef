"""A diffusion's transitions in the coordinate where its noise is constant. Works on NumPy and JAX.

Y = integral of dx / sigma follows dY = a(Y) dt + dW, with a = b / sigma - sigma' / 2 (Lamperti). A
substep of length h is the exact transition of the straight line through a at Y +- sqrt(h / 2). That is
exact for an Ornstein-Uhlenbeck process and of second order in h for others. It is a proper density for
any drift, however rough, and needs no derivatives.
"""

from typing import NamedTuple

import numpy as np

from bhsplines.bases import bspline
from bhsplines.runtime.arrays import Array, namespace, pytree, static


class StateGrid(NamedTuple):
    """Cells along x, on which the drift and the diffusion are tabulated."""

    edges: np.ndarray
    periodic: bool

    @classmethod
    def cover(cls, x: np.ndarray, lower: float, upper: float, cells: int, periodic: bool) -> "StateGrid":
        """Cells from `lower` to `upper`, half of them spread evenly and half where the values `x` are."""
        shares = np.linspace(0, 1, 17)
        knots = np.concatenate([[lower], np.quantile(x, shares[1:-1]), [upper]])
        blend = (shares + (knots - lower) / (upper - lower)) / 2
        if np.any(np.diff(knots) < 1e-4 * (upper - lower)):  # keep the cells of a heap from having no width
            knots = 0.999 * knots + 0.001 * (lower + shares * (upper - lower))
        return cls(np.interp(np.linspace(0, 1, cells + 1), blend, knots), periodic)

    @property
    def middles(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def locate(self, x: np.ndarray) -> np.ndarray:
        """`x` on a scale that crosses the cells evenly from 0 to 1; if periodic, whole turns add to it."""
        turns = (x - self.edges[0]) // np.ptp(self.edges) if self.periodic else 0.0
        return turns + np.interp(
            x - turns * np.ptp(self.edges), self.edges, np.linspace(0, 1, len(self.edges))
        )

    def cell(self, x: np.ndarray) -> np.ndarray:
        """The index of the cell that holds each `x`."""
        position, cells = self.locate(x), len(self.edges) - 1
        return np.minimum((position % 1 if self.periodic else position) * cells, cells - 1).astype(int)

    def interpolate(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A function at `x`, from its `values` at the middles of the cells."""
        return np.interp(x, self.middles, values, period=np.ptp(self.edges) if self.periodic else None)


@pytree
class Lamperti:
    """Tables of Y and of its drift a. Beyond the grid, a wraps, or is mirrored about its straight trend."""

    at_edges: Array  # Y at the edges of the cells, from zero
    table: Array  # a at evenly spaced Y
    periodic: bool = static()

    @classmethod
    def of(cls, widths: Array, drift: Array, sigma: Array, periodic: bool) -> "Lamperti":
        """From b and sigma at the middles of cells of these `widths`."""
        xp = namespace(drift, sigma)
        at_edges = xp.concatenate([xp.zeros(1), xp.cumsum(widths / sigma)])
        length, y, log_sigma = at_edges[-1], (at_edges[1:] + at_edges[:-1]) / 2, xp.log(sigma)

        def extend(values: Array, turn: Array = 0.0) -> Array:
            ends = (values[-1:] - turn, values[:1] + turn) if periodic else (values[:1], values[-1:])
            return xp.concatenate([ends[0], values, ends[1]])

        y, log_sigma = extend(y, length), extend(log_sigma)
        a = drift / sigma - (log_sigma[2:] - log_sigma[:-2]) / (y[2:] - y[:-2]) / 2
        y, a = (y, extend(a)) if periodic else (y[1:-1], a)
        return cls(at_edges, xp.interp(length * np.linspace(0, 1, len(widths) + 1), y, a), periodic)

    def transform(self, position: Array) -> Array:
        """Y at positions from `StateGrid.locate`."""
        turns = namespace(position).floor(position) if self.periodic else 0.0
        return turns * self.at_edges[-1] + look_up(self.at_edges, position - turns)

    def drift(self, y: Array) -> Array:
        xp, share = namespace(y), y * (1 / self.at_edges[-1])
        if self.periodic:
            return look_up(self.table, share - xp.floor(share))
        # Holding the edge value instead would let one ill-determined number govern a whole half-line.
        mirrored, offsets = (
            xp.abs(share - 2 * xp.floor(share / 2 + 0.5)),
            np.linspace(-0.5, 0.5, len(self.table)),
        )
        return look_up(self.table, mirrored) + (self.table @ offsets / (offsets @ offsets)) * (
            share - mirrored
        )

    def transition(self, y: Array, h: Array) -> tuple[Array, Array]:
        """The mean change and the variance of Y, a time `h` after `y`."""
        xp = namespace(y, h, self.table)
        reach = xp.sqrt(h / 2)
        below, above = self.drift(y - reach), self.drift(y + reach)
        of_mean, of_variance = straight_line_factors((above - below) * reach)
        return (above + below) / 2 * h * of_mean, h * of_variance


def straight_line_factors(growth: Array) -> tuple[Array, Array]:
    """By which a drift whose slope times h is `growth` changes a step's mean from b h, and its variance."""
    xp = namespace(growth)
    growth = xp.minimum(growth, 30.0)
    is_small = xp.abs(growth) < 1e-4
    safe = xp.where(is_small, 1.0, growth)
    factor = xp.where(is_small, 1 + growth / 2 + growth**2 / 6, (xp.exp(safe) - 1) / safe)
    return factor, factor * (1 + growth * factor / 2)


def look_up(table: Array, x: Array) -> Array:
    """Interpolate between values at evenly spaced points of [0, 1]."""
    return bspline(table, x, len(table) - 1, order=2, clamped=False)
