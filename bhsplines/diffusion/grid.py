"""The cells on which a drift and a diffusion are tabulated."""

from typing import NamedTuple

import numpy as np

from bhsplines.bases import bspline
from bhsplines.runtime.arrays import Array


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


def look_up(table: Array, x: Array) -> Array:
    """Interpolate between values at evenly spaced points of [0, 1]."""
    return bspline(table, x, len(table) - 1, order=2, clamped=False)
