"""A diffusion's transitions in the coordinate where its noise is constant, for its residuals.

Y = integral of dx / sigma follows dY = a(Y) dt + dW, with a = b / sigma - sigma' / 2 (Lamperti). A
substep of length h is the exact transition of the straight line through a at Y +- sqrt(h / 2). That is
exact for an Ornstein-Uhlenbeck process and of second order in h for others. In Y a coarse step is
nearly normal, so that the skew of a changing sigma does not pass for jumps.
"""

from typing import NamedTuple

import numpy as np

from bhsplines.diffusion.grid import look_up
from bhsplines.diffusion.moments import straight_line_factors
from bhsplines.runtime.arrays import Array, namespace


class Lamperti(NamedTuple):
    """Tables of Y and of its drift a. Beyond the grid, a wraps, or is mirrored about its straight trend."""

    at_edges: Array  # Y at the edges of the cells, from zero
    table: Array  # a at evenly spaced Y
    periodic: bool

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
